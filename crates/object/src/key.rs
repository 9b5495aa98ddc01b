//! The names of kinds and objects.

use std::cmp::Ordering;
use std::fmt;

use crate::Str;

/// A kind at any version. The core group is the empty string.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GroupKind {
    pub group: Str,
    pub kind: Str,
}

impl GroupKind {
    pub fn new(group: &str, kind: &str) -> Self {
        Self {
            group: group.into(),
            kind: kind.into(),
        }
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }
}

/// Kubernetes' spelling: `Deployment.apps`, or `Pod` in the core group.
impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group.as_str() {
            "" => f.write_str(&self.kind),
            group => write!(f, "{}.{group}", self.kind),
        }
    }
}

/// A kind at one version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Gvk {
    pub group: Str,
    pub version: Str,
    pub kind: Str,
}

impl Gvk {
    /// From the `apiVersion` and `kind` of a manifest.
    pub fn new(api_version: &str, kind: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Self {
            group: group.into(),
            version: version.into(),
            kind: kind.into(),
        }
    }

    pub fn api_version(&self) -> String {
        match self.group.as_str() {
            "" => self.version.to_string(),
            group => format!("{group}/{}", self.version),
        }
    }

    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.group, &self.kind)
    }
}

/// Kubernetes' spelling, which appears in conditions: `apps/v1, Kind=Deployment`.
impl fmt::Display for Gvk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}, Kind={}", self.group, self.version, self.kind)
    }
}

/// One object in one cluster. The namespace is empty for a cluster-scoped object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ObjectKey {
    pub group: Str,
    pub kind: Str,
    pub namespace: Str,
    pub name: Str,
}

impl ObjectKey {
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            group: group.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.group, &self.kind)
    }

    pub fn is_kind(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }

    pub fn is_crd(&self) -> bool {
        self.is_kind("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    fn parts(&self) -> [&str; 4] {
        [&self.group, &self.kind, &self.namespace, &self.name]
    }
}

/// `group/kind/namespace/name`.
impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}/{}/{}/{}",
            self.group, self.kind, self.namespace, self.name
        )
    }
}

/// The order of the printed form, in which Argo CD lists resources. It differs from field order
/// because `-` and `.` sort before the separator.
impl Ord for ObjectKey {
    fn cmp(&self, other: &Self) -> Ordering {
        let (ours, theirs) = (self.parts(), other.parts());
        let mut separated = ours.iter().zip(theirs).take(3);
        match separated.find(|(a, b)| *a != b) {
            Some((a, b)) => a.bytes().chain(*b"/").cmp(b.bytes().chain(*b"/")),
            None => self.name.cmp(&other.name),
        }
    }
}

impl PartialOrd for ObjectKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_like_their_printed_form() {
        let mut keys = [
            ObjectKey::new("apps", "Deployment", "a", "web-1"),
            ObjectKey::new("apps", "Deployment", "a", "web"),
            ObjectKey::new("apps", "Deployment", "a-b", "web"),
            ObjectKey::new("apps.example.com", "Thing", "", "x"),
            ObjectKey::new("", "ServiceAccount", "a", "x"),
            ObjectKey::new("", "Service", "a", "x"),
        ];
        let mut printed = keys.clone().map(|key| key.to_string());
        keys.sort();
        printed.sort();
        assert_eq!(keys.map(|key| key.to_string()), printed);
    }

    #[test]
    fn the_core_group_has_no_prefix() {
        assert_eq!(Gvk::new("v1", "Pod").api_version(), "v1");
        assert_eq!(Gvk::new("v1", "Pod").to_string(), "/v1, Kind=Pod");
        assert_eq!(
            Gvk::new("apps/v1", "Deployment").group_kind().to_string(),
            "Deployment.apps"
        );
    }
}
