//! What the UI shows about an object besides its name and health.

mod amounts;
mod gateway;
mod networking;
mod pod;

use serde::Serialize;
use serde_json::Value;
use tiphys_object::{GroupKind, Gvk, Manifest, Str};

pub(crate) use amounts::{Amounts, RESOURCES};
pub(crate) use networking::{LINK_PREFIX, Networking};
pub(crate) use pod::Pod;

use crate::documents::is_default;
use crate::{Node, Uid};

/// It holds nothing that tells replicas apart, so the Pods of one ReplicaSet share one.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Info {
    items: Box<[Item]>,
    pub networking: Option<Box<Networking>>,
    pub facts: Facts,
}

/// What only one kind has.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Facts {
    #[default]
    None,
    Pod(Box<Pod>),
    Machine(Box<Machine>),
    /// The names of a StatefulSet's volume claim templates.
    ClaimTemplates(Box<[Str]>),
}

/// A Kubernetes Node.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Machine {
    pub capacity: Amounts,
    /// `status.nodeInfo`, as JSON.
    pub system_info: String,
    pub labels: StringMap,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Item {
    name: Str,
    #[serde(skip_serializing_if = "is_default")]
    value: Str,
}

impl Item {
    fn new(name: &str, value: impl Into<Str>) -> Self {
        Self {
            name: name.into(),
            value: value.into(),
        }
    }
}

impl Info {
    pub fn items(&self, host: Option<&str>) -> Vec<Item> {
        let mut items = self.items.to_vec();
        if let Facts::Pod(pod) = &self.facts {
            items.extend(pod.items(host.unwrap_or_default()));
        }
        items
    }

    pub fn images(&self) -> &[Str] {
        match &self.facts {
            Facts::Pod(pod) => &pod.images,
            _ => &[],
        }
    }
}

/// `None` for the many objects that have nothing to show.
pub(crate) fn of(object: &Value, gvk: &Gvk, custom_labels: &[String]) -> Option<Info> {
    let mut items = Vec::new();
    items.extend(revision(object).map(|number| Item::new("Revision", format!("Rev:{number}"))));
    items.extend(
        custom_labels
            .iter()
            .filter_map(|label| Some(Item::new(label, object.label(label)?))),
    );
    let facts = match (gvk.group.as_str(), gvk.kind.as_str()) {
        ("", "Pod") => Facts::Pod(Box::new(Pod::of(object))),
        ("", "Node") => Facts::Machine(Box::new(Machine {
            capacity: Amounts::of(object.at(&["status", "capacity"])),
            system_info: object["status"]["nodeInfo"].to_string(),
            labels: StringMap::of(object.at(&["metadata", "labels"])),
        })),
        ("apps", "StatefulSet") => match object.list_at(&["spec", "volumeClaimTemplates"]) {
            [] => Facts::None,
            claims => {
                Facts::ClaimTemplates(claims.iter().map(|claim| claim.name().into()).collect())
            }
        },
        ("argoproj.io", "Application") => {
            let url = object.annotation("argocd.argoproj.io/managed-by-url");
            items.extend(url.map(|url| Item::new("managed-by-url", url)));
            Facts::None
        }
        _ => Facts::None,
    };
    let info = Info {
        items: items.into(),
        networking: networking::of(object, gvk).map(Box::new),
        facts,
    };
    (!is_default(&info)).then_some(info)
}

pub(crate) fn needs_body(kind: &GroupKind) -> bool {
    matches!(
        (kind.group.as_str(), kind.kind.as_str()),
        ("", "Pod" | "Node" | "Service")
            | ("apps", "StatefulSet" | "ControllerRevision")
            | ("extensions" | "networking.k8s.io", "Ingress")
            | ("networking.istio.io", "VirtualService" | "ServiceEntry")
            | (gateway::GROUP, "Gateway")
    ) || (kind.group == gateway::GROUP && gateway::is_route(&kind.kind))
}

fn revision(object: &Value) -> Option<i64> {
    let annotated = [
        "deployment.kubernetes.io/revision",
        "rollout.argoproj.io/revision",
    ]
    .into_iter()
    .find_map(|key| object.annotation(key));
    match annotated {
        Some(text) => text.parse().ok(),
        None => object.i64_at(&["revision"]),
    }
    .filter(|number| *number > 0)
}

/// Labels or a selector, in one allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct StringMap(Box<[(Str, Str)]>);

impl StringMap {
    fn of(map: Option<&Value>) -> Self {
        let entries = map.and_then(Value::as_object).into_iter().flatten();
        let texts = entries.filter_map(|(key, value)| Some((key.into(), value.as_str()?.into())));
        Self(texts.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn only(&self, keys: &[String]) -> Self {
        let entries = self
            .0
            .iter()
            .filter(|(key, _)| keys.iter().any(|wanted| wanted == key));
        Self(entries.cloned().collect())
    }
}

impl Serialize for StringMap {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

/// The name of an object in the tree: a node's own, its parent's, or a Service's that it routes to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Reference {
    #[serde(skip_serializing_if = "is_default")]
    group: Str,
    #[serde(skip_serializing_if = "is_default")]
    version: Str,
    #[serde(skip_serializing_if = "is_default")]
    kind: Str,
    #[serde(skip_serializing_if = "is_default")]
    namespace: Str,
    #[serde(skip_serializing_if = "is_default")]
    name: Str,
    #[serde(skip_serializing_if = "Uid::is_empty")]
    uid: Uid,
}

impl Reference {
    pub fn new(gvk: &Gvk, namespace: &str, name: &str, uid: &Uid) -> Self {
        Self {
            group: gvk.group.clone(),
            version: gvk.version.clone(),
            kind: gvk.kind.clone(),
            namespace: namespace.into(),
            name: name.into(),
            uid: uid.clone(),
        }
    }

    pub fn to(node: &Node) -> Self {
        Self::new(node.gvk(), node.namespace(), node.name(), node.uid())
    }
}
