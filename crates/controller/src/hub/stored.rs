//! One version of an Application, as every replica keeps it.

use std::fmt;

use serde_json::Value;
use tiphys_argocd::{Application, DEFAULT_PROJECT, Metadata, Time, names, split_instance_name};
use tiphys_object::{Manifest, Object, Str};
use tiphys_ownership::{AppHash, Destination};

use super::facts::{Facts, Members, member};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AppKey {
    pub namespace: Str,
    pub name: Str,
}

impl AppKey {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            namespace: metadata.namespace.as_str().into(),
            name: metadata.name.as_str().into(),
        }
    }

    pub(crate) fn of_instance(instance: &str, controller_namespace: &str) -> Self {
        let (namespace, name) = split_instance_name(instance, controller_namespace);
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

impl fmt::Display for AppKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The compressed body, and the few facts that are needed without parsing it. The facts are read
/// leniently, so that even a malformed Application has an owner to report it.
#[derive(Debug)]
pub struct StoredApp {
    pub key: AppKey,
    pub destination: Destination,
    pub hash: AppHash,
    pub project: Str,
    pub destination_namespace: Str,
    pub reconciled_at: Option<Time>,
    /// Its last check or else its creation. `None` while its spec is invalid, as it then gets none.
    pub awaits_check_since: Option<Time>,
    /// The Application's own `skip-reconcile` annotation.
    pub paused: bool,
    /// Whether the sync status is Unknown or has never been set.
    pub sync_unknown: bool,
    pub health_unknown: bool,
    /// Whether a refresh, an operation or a deletion has been asked for and is not done.
    pub awaited: bool,
    pub(crate) automation: Automation,
    pub(crate) uid: String,
    pub(crate) resource_version: Str,
    body: Object,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Automation {
    Manual,
    Sync,
    SyncAndHeal,
}

/// An Application that does not fit the types, with as much of it as does.
#[derive(Debug)]
pub struct Malformed {
    pub readable: Box<Application>,
    pub message: String,
}

impl StoredApp {
    /// Fails only for what an API server never sends. It drops `managedFields`, which is often
    /// half of the object.
    pub(crate) fn read(json: &[u8]) -> Result<Self, serde_json::Error> {
        let Facts {
            metadata,
            spec,
            status,
            operation,
        } = Facts::read(json)?;
        let body = Object::from_json(&metadata.without_managed_fields(json));
        let metadata = Metadata::from(metadata);
        let automated = spec
            .sync_policy
            .get("automated")
            .filter(|automated| automated.is_object() && automated["enabled"] != false);
        Ok(Self {
            key: AppKey::of(&metadata),
            destination: Destination::of(
                spec.destination.str_at(&["server"]),
                spec.destination.str_at(&["name"]),
            ),
            hash: AppHash::of(&metadata.namespace, &metadata.name),
            project: spec
                .project
                .as_str()
                .filter(|name| !name.is_empty())
                .unwrap_or(DEFAULT_PROJECT)
                .into(),
            destination_namespace: spec.destination.str_at(&["namespace"]).into(),
            reconciled_at: status.reconciled_at,
            awaits_check_since: (status.reconciled_at.or(metadata.creation_timestamp))
                .filter(|_| !status.is_invalid()),
            paused: metadata.skips_reconcile(),
            sync_unknown: status.sync.is_unknown(),
            health_unknown: status.health.is_unknown(),
            awaited: operation.is_some()
                || metadata.is_deleting()
                || metadata.annotation(names::annotation::REFRESH).is_some(),
            automation: match automated {
                None => Automation::Manual,
                Some(automated) if automated["selfHeal"] == true => Automation::SyncAndHeal,
                Some(_) => Automation::Sync,
            },
            resource_version: metadata.resource_version.as_str().into(),
            uid: metadata.uid,
            body,
        })
    }

    /// Null if it nests too deeply to be read.
    pub fn to_value(&self) -> Value {
        self.body.to_value().unwrap_or_default()
    }

    pub fn parse(&self) -> Result<Application, Malformed> {
        let json = self.body.to_json();
        serde_json::from_slice(&json).map_err(|_| {
            let reader = &mut serde_json::Deserializer::from_slice(&json);
            let error = serde_path_to_error::deserialize::<_, Application>(reader).err();
            let field = error.map(|error| error.path().to_string()).unwrap_or_default();
            let members: Members<'_> = serde_json::from_slice(&json).unwrap_or_default();
            Malformed {
                readable: Box::new(Application { metadata: member(&members, "metadata"), status: member(&members, "status"), ..Application::default() }),
                // The value itself is left out: Helm values may hold credentials.
                message: format!("Application {} cannot be read: `{field}` has the wrong type or nests too deeply. Correct or remove that field.", self.key),
            }
        })
    }

    /// A reply to our own write can overtake the watch. Versions that are not numbers have no
    /// order, and then the later arrival wins.
    pub(crate) fn is_older_than(&self, other: &Self) -> bool {
        match (
            self.resource_version.parse::<u64>(),
            other.resource_version.parse::<u64>(),
        ) {
            (Ok(ours), Ok(theirs)) => ours < theirs,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(spec: Value) -> StoredApp {
        let metadata =
            json!({"namespace": "argocd", "name": "web", "managedFields": [{"manager": "x"}]});
        let app =
            json!({"metadata": metadata, "spec": spec, "status": {"sync": {"status": "Synced"}}});
        StoredApp::read(app.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn facts_are_read_and_managed_fields_dropped() {
        let app = read(
            json!({"destination": {"name": "prod"}, "syncPolicy": {"automated": {"selfHeal": true}}}),
        );
        assert_eq!(app.destination.to_string(), "name:prod");
        assert_eq!(
            (app.project.as_str(), app.automation),
            ("default", Automation::SyncAndHeal)
        );
        assert_eq!(
            (app.sync_unknown, app.health_unknown, app.awaited),
            (false, true, false)
        );
        assert_eq!(
            app.body.to_value().unwrap()["metadata"],
            json!({"namespace": "argocd", "name": "web", "managedFields": null})
        );
    }

    #[test]
    fn only_the_managed_fields_of_its_own_metadata_are_dropped() {
        let values = json!({"metadata": {"managedFields": [1]}});
        let spec = json!({"source": {"helm": {"valuesObject": values}}});
        assert_eq!(read(spec.clone()).to_value()["spec"], spec);
        let bare = json!({"metadata": {"name": "web"}, "spec": spec});
        let app = StoredApp::read(format!("{bare:#}").as_bytes()).unwrap();
        assert_eq!(app.to_value(), bare);
    }

    #[test]
    fn a_part_of_the_wrong_type_costs_no_fact_of_another() {
        let metadata = json!({
            "name": "web", "uid": null, "labels": 1, "managedFields": [],
            "annotations": {"argocd.argoproj.io/skip-reconcile": "true"},
        });
        let spec = json!({"destination": {"name": "prod"}});
        let app = json!({"metadata": metadata, "spec": spec, "operation": {}, "status": 1});
        let app = StoredApp::read(app.to_string().as_bytes()).unwrap();
        assert_eq!(app.key.name, "web");
        assert_eq!(app.destination.to_string(), "name:prod");
        assert!(app.paused && app.awaited && app.sync_unknown);
        assert!(app.to_value()["metadata"]["managedFields"].is_null());
        assert!(StoredApp::read(br#"{},"more":{}"#).is_err());
    }

    #[test]
    fn a_malformed_application_keeps_its_destination_and_names_the_field() {
        let app = read(
            json!({"destination": {"name": "prod"}, "source": {"helm": {"valueFiles": "hunter2"}}}),
        );
        assert_eq!(app.destination.to_string(), "name:prod");
        let malformed = app.parse().unwrap_err();
        assert_eq!(malformed.readable.metadata.name, "web");
        assert_eq!(
            malformed.message,
            "Application argocd/web cannot be read: `spec.source.helm.valueFiles` has the wrong type or nests too deeply. Correct or remove that field."
        );
    }
}
