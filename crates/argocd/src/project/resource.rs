//! The AppProject resource, as far as the controller reads it.

use super::SourceIntegrity;
use crate::wire::{open, wire};
use crate::{Destination, Metadata, Unread};

wire! {
    pub struct AppProject {
        always {
            metadata: Metadata,
            spec: ProjectSpec,
        }
    }
}

open! {
    pub struct ProjectSpec {
        omit_empty {
            source_repos: Vec<String>,
            source_namespaces: Vec<String>,
            destinations: Vec<Destination>,
            permit_only_project_scoped_clusters: bool,
            cluster_resource_whitelist: Vec<ResourcePattern>,
            cluster_resource_blacklist: Vec<ResourcePattern>,
            /// Absent allows everything, and empty allows nothing.
            namespace_resource_whitelist: Option<Vec<ResourcePattern>>,
            namespace_resource_blacklist: Vec<ResourcePattern>,
            orphaned_resources: Option<OrphanedResources>,
            sync_windows: Vec<SyncWindow>,
            signature_keys: Vec<SignatureKey>,
            source_integrity: Option<SourceIntegrity>,
            destination_service_accounts: Vec<DestinationServiceAccount>,
            description: Unread,
            roles: Unread,
        }
    }

    pub struct ResourcePattern {
        always {
            group: String,
            kind: String,
        }
        omit_empty {
            name: String,
        }
    }

    pub struct OrphanedResources {
        omit_empty {
            warn: bool,
            ignore: Vec<ResourcePattern>,
        }
    }

    pub struct SyncWindow {
        omit_empty {
            kind: String,
            schedule: String,
            duration: String,
            time_zone: String,
            applications: Vec<String>,
            namespaces: Vec<String>,
            clusters: Vec<String>,
            and_operator: bool,
            manual_sync: bool,
            /// A sync that began while it was permitted may finish.
            sync_overrun: bool,
            description: Unread,
        }
    }

    pub struct SignatureKey {
        always {
            #[serde(rename = "keyID")]
            key_id: String,
        }
    }

    pub struct DestinationServiceAccount {
        always {
            server: String,
            default_service_account: String,
        }
        omit_empty {
            namespace: String,
        }
    }
}

impl ProjectSpec {
    /// Appends what a global project passes on.
    pub(super) fn inherit(&mut self, global: &Self) {
        let global = global.clone();
        self.source_repos.extend(global.source_repos);
        self.destinations.extend(global.destinations);
        self.sync_windows.extend(global.sync_windows);
        (self.destination_service_accounts).extend(global.destination_service_accounts);
        (self.cluster_resource_whitelist).extend(global.cluster_resource_whitelist);
        (self.cluster_resource_blacklist).extend(global.cluster_resource_blacklist);
        (self.namespace_resource_blacklist).extend(global.namespace_resource_blacklist);
        for pattern in global.namespace_resource_whitelist.into_iter().flatten() {
            let whitelist = self.namespace_resource_whitelist.get_or_insert_default();
            whitelist.push(pattern);
        }
    }
}
