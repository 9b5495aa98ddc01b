//! The record that a cluster's cache keeps of every object.

use std::sync::Arc;

use serde_json::Value;
use tiphys_argocd::{Health, Time};
use tiphys_object::{GroupKind, Gvk, Manifest, Object, ObjectKey, Str};

use crate::Uid;
use crate::info::{self, Info};
use crate::pool::Pool;

/// What the tree needs of one object. There is one for everything in every cluster, so whatever
/// siblings have in common (kind, namespace, owners, labels, images) is shared between them.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    place: Arc<Place>,
    name: Str,
    uid: Uid,
    resource_version: Str,
    /// Unix seconds, or [`UNDATED`]. An `Option<Time>` is three times the size.
    created_at: i64,
    details: Option<Arc<Details>>,
}

const UNDATED: i64 = i64::MIN;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Place {
    gvk: Arc<Gvk>,
    namespace: Str,
}

/// What most objects of a crowded cluster have none of.
#[derive(Debug, Default, PartialEq)]
struct Details {
    owners: Option<Arc<Box<[Owner]>>>,
    instance: Option<Arc<Str>>,
    health: Option<Arc<Health>>,
    host: Option<Arc<Str>>,
    info: Option<Arc<Info>>,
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
        let gvk = Arc::new(Gvk {
            group: key.group.clone(),
            version: version.into(),
            kind: key.kind.clone(),
        });
        let namespace = key.namespace.clone();
        Self {
            place: Arc::new(Place { gvk, namespace }),
            name: key.name.clone(),
            uid: Uid::default(),
            resource_version: Str::default(),
            created_at: UNDATED,
            details: Some(Arc::new(Details {
                health: Some(health),
                ..Details::default()
            })),
        }
    }

    pub fn key(&self) -> ObjectKey {
        let Place { gvk, namespace } = &*self.place;
        ObjectKey::new(&gvk.group, &gvk.kind, namespace, &self.name)
    }

    pub fn gvk(&self) -> &Arc<Gvk> {
        &self.place.gvk
    }

    pub fn is_kind(&self, group: &str, kind: &str) -> bool {
        self.gvk().kind == kind && self.gvk().group == group
    }

    pub fn namespace(&self) -> &str {
        &self.place.namespace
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
        self.details.as_ref()?.instance.as_deref().map(Str::as_str)
    }

    pub fn health(&self) -> Option<&Health> {
        self.details.as_ref()?.health.as_deref()
    }

    /// The Kubernetes Node that a Pod is scheduled on.
    pub fn host(&self) -> Option<&str> {
        self.details.as_ref()?.host.as_deref().map(Str::as_str)
    }

    /// Whether the object itself shows an owner. A StatefulSet's claim does not:
    /// [`is_ownerless`](crate::is_ownerless) covers that too.
    pub fn has_owners(&self) -> bool {
        !self.owners().is_empty()
    }

    /// What [`Graph::owned_by`](crate::Graph::owned_by) indexes.
    pub fn owner_uids(&self) -> impl Iterator<Item = &Uid> {
        let uids = self.owners().iter().map(|owner| &owner.uid);
        uids.filter(|uid| !uid.is_empty())
    }

    pub(crate) fn owners(&self) -> &[Owner] {
        let owners = self.details.as_ref().and_then(|it| it.owners.as_deref());
        owners.map_or(&[], |owners| owners)
    }

    pub(crate) fn info(&self) -> Option<&Info> {
        self.details.as_ref()?.info.as_deref()
    }

    pub(crate) fn created_at(&self) -> Option<Time> {
        (self.created_at != UNDATED).then(|| Time::from_unix(self.created_at))
    }
}

/// A live object, whole.
#[derive(Clone, Debug)]
pub struct LiveObject {
    /// Its identity, versions, tracking and health.
    pub node: Node,
    pub body: Object,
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
    places: Pool<Place>,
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
        let details = Details {
            instance: verdicts.instance.filter(|_| owners.is_empty()).map(name),
            owners: (!owners.is_empty()).then(|| self.owners.share(owners.into())),
            health: verdicts.health.map(|health| self.health.share(health)),
            host: (!host.is_empty()).then(|| name(host)),
            info: info::of(object, gvk, custom_labels).map(|info| self.info.share(info)),
        };
        Node {
            place: self.places.share(Place {
                gvk: Arc::clone(gvk),
                namespace: object.namespace().into(),
            }),
            name: object.name().into(),
            uid: object.uid().into(),
            resource_version: object.resource_version().into(),
            created_at: Time::parse(created_at).map_or(UNDATED, Time::unix),
            details: (details != Details::default()).then(|| details.into()),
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
