//! The record that a cluster's cache keeps of every object.

use std::sync::Arc;

use serde_json::Value;
use tiphys_argocd::{Health, Time};
use tiphys_object::{GroupKind, Gvk, Manifest, ObjectKey, Str};

use crate::Uid;
use crate::info::{self, Info};
use crate::pool::Pool;

/// What the tree needs of one object. There is one for everything in every cluster, so whatever
/// siblings have in common (kind, namespace, owners, labels, images) is shared between them.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    gvk: Arc<Gvk>,
    namespace: Arc<Str>,
    name: Str,
    uid: Uid,
    resource_version: Str,
    pub(crate) created_at: Option<Time>,
    owners: Option<Arc<Box<[Owner]>>>,
    instance: Option<Arc<Str>>,
    health: Option<Arc<Health>>,
    host: Option<Arc<Str>>,
    pub(crate) info: Option<Arc<Info>>,
}

/// An owner reference. One that is inferred from a name has no UID.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Owner {
    pub gvk: Gvk,
    pub name: Str,
    pub uid: Uid,
}

impl Node {
    /// Stands in the tree for a desired object that does not exist.
    pub(crate) fn missing(key: &ObjectKey, version: &str, health: Arc<Health>) -> Self {
        Self {
            gvk: Arc::new(Gvk {
                group: key.group.clone(),
                version: version.into(),
                kind: key.kind.clone(),
            }),
            namespace: Arc::new(key.namespace.clone()),
            name: key.name.clone(),
            uid: Uid::default(),
            resource_version: Str::default(),
            created_at: None,
            owners: None,
            instance: None,
            health: Some(health),
            host: None,
            info: None,
        }
    }

    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.gvk.group, &self.gvk.kind, &self.namespace, &self.name)
    }

    pub fn gvk(&self) -> &Arc<Gvk> {
        &self.gvk
    }

    pub fn is_kind(&self, group: &str, kind: &str) -> bool {
        self.gvk.kind == kind && self.gvk.group == group
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn uid(&self) -> &Uid {
        &self.uid
    }

    pub fn resource_version(&self) -> &str {
        &self.resource_version
    }

    /// The Application that tracks this object. An object with owners is tracked by none,
    /// whatever it says: controllers copy labels and annotations to their children.
    pub fn instance(&self) -> Option<&str> {
        self.instance.as_deref().map(Str::as_str)
    }

    pub fn health(&self) -> Option<&Health> {
        self.health.as_deref()
    }

    /// The Kubernetes Node that a Pod is scheduled on.
    pub fn host(&self) -> Option<&str> {
        self.host.as_deref().map(Str::as_str)
    }

    /// Whether the object itself shows an owner. A StatefulSet's claim does not:
    /// [`is_ownerless`](crate::is_ownerless) covers that too.
    pub fn has_owners(&self) -> bool {
        self.owners.is_some()
    }

    /// What [`Graph::owned_by`](crate::Graph::owned_by) indexes.
    pub fn owner_uids(&self) -> impl Iterator<Item = &Uid> {
        let uids = self.owners().iter().map(|owner| &owner.uid);
        uids.filter(|uid| !uid.is_empty())
    }

    pub(crate) fn owners(&self) -> &[Owner] {
        self.owners.as_deref().map_or(&[], |owners| owners)
    }
}

/// What other crates have decided about an object.
#[derive(Debug, Default)]
pub struct Verdicts<'a> {
    /// The Application that its tracking label or annotation names.
    pub instance: Option<&'a str>,
    pub health: Option<Health>,
}

/// Makes the [`Node`]s of one cluster, and holds what they share.
#[derive(Default)]
pub struct Nodes {
    names: Pool<Str>,
    owners: Pool<Box<[Owner]>>,
    health: Pool<Health>,
    info: Pool<Info>,
}

impl Nodes {
    /// The kind is an argument because the items of a list do not carry theirs.
    /// `custom_labels` is the setting `resource.customLabels`.
    pub fn read(
        &self,
        object: &Value,
        gvk: &Arc<Gvk>,
        verdicts: Verdicts<'_>,
        custom_labels: &[String],
    ) -> Node {
        let owners = owners(object, gvk);
        let name = |name: &str| self.names.share(name.into());
        let host = match (gvk.group.as_str(), gvk.kind.as_str()) {
            ("", "Pod") => object.str_at(&["spec", "nodeName"]),
            _ => "",
        };
        let created_at = object.str_at(&["metadata", "creationTimestamp"]);
        Node {
            gvk: Arc::clone(gvk),
            namespace: name(object.namespace()),
            name: object.name().into(),
            uid: object.uid().into(),
            resource_version: object.resource_version().into(),
            created_at: Time::parse(created_at),
            instance: verdicts.instance.filter(|_| owners.is_empty()).map(name),
            owners: (!owners.is_empty()).then(|| self.owners.share(owners.into())),
            health: verdicts.health.map(|health| self.health.share(health)),
            host: (!host.is_empty()).then(|| name(host)),
            info: info::of(object, gvk, custom_labels).map(|info| self.info.share(info)),
        }
    }
}

/// Whether [`Nodes::read`] looks at more of this kind than its metadata.
pub fn needs_body(kind: &GroupKind) -> bool {
    kind.is("", "Secret") || info::needs_body(kind)
}

/// The object's owner references, and the owner that can be inferred from it alone.
fn owners(object: &Value, gvk: &Gvk) -> Vec<Owner> {
    let owner = |api_version: &str, kind: &str, name: &str, uid: &str| Owner {
        gvk: Gvk::new(api_version, kind),
        name: name.into(),
        uid: uid.into(),
    };
    let annotation = |key| object.annotation(key).filter(|value| !value.is_empty());
    let mut owners: Vec<_> = object
        .list_at(&["metadata", "ownerReferences"])
        .iter()
        .map(|reference| {
            let field = |name| reference.str_at(&[name]);
            owner(
                field("apiVersion"),
                field("kind"),
                field("name"),
                field("uid"),
            )
        })
        .collect();
    owners.extend(match (gvk.group.as_str(), gvk.kind.as_str()) {
        ("", "Endpoints") if owners.is_empty() => Some(owner("v1", "Service", object.name(), "")),
        ("", "Secret") if object.str_at(&["type"]) == "kubernetes.io/service-account-token" => {
            annotation("kubernetes.io/service-account.name")
                .zip(annotation("kubernetes.io/service-account.uid"))
                .map(|(name, uid)| owner("v1", "ServiceAccount", name, uid))
        }
        ("operators.coreos.com", "ClusterServiceVersion") => annotation("olm.operatorGroup")
            .map(|name| owner("operators.coreos.com/v1", "OperatorGroup", name, "")),
        _ => None,
    });
    owners
}
