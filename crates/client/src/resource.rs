//! Where things are in the Kubernetes API.

use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tiphys_object::{Gvk, Str};

use crate::Error;

/// A kind at one version, as a server offers it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub gvk: Gvk,
    /// The name in URLs and RBAC rules: `deployments`.
    pub plural: Str,
    pub namespaced: bool,
}

impl Resource {
    pub fn namespaced(api_version: &str, kind: &str, plural: &str) -> Self {
        Self {
            gvk: Gvk::new(api_version, kind),
            plural: plural.into(),
            namespaced: true,
        }
    }

    pub fn cluster_scoped(api_version: &str, kind: &str, plural: &str) -> Self {
        Self {
            namespaced: false,
            ..Self::namespaced(api_version, kind, plural)
        }
    }

    pub fn applications() -> Self {
        Self::namespaced("argoproj.io/v1alpha1", "Application", "applications")
    }

    pub fn app_projects() -> Self {
        Self::namespaced("argoproj.io/v1alpha1", "AppProject", "appprojects")
    }

    pub fn config_maps() -> Self {
        Self::namespaced("v1", "ConfigMap", "configmaps")
    }

    pub fn events() -> Self {
        Self::namespaced("v1", "Event", "events")
    }

    pub fn leases() -> Self {
        Self::namespaced("coordination.k8s.io/v1", "Lease", "leases")
    }

    pub fn pods() -> Self {
        Self::namespaced("v1", "Pod", "pods")
    }

    pub fn secrets() -> Self {
        Self::namespaced("v1", "Secret", "secrets")
    }

    /// One object. The namespace is ignored for a cluster-scoped kind.
    pub fn object(&self, namespace: &str, name: &str) -> ObjectPath {
        ObjectPath {
            collection: self.within(namespace),
            name: name.into(),
        }
    }

    /// The objects of one namespace, which is ignored for a cluster-scoped kind.
    pub fn within(&self, namespace: &str) -> Collection {
        Collection {
            namespace: if self.namespaced {
                namespace.into()
            } else {
                Str::default()
            },
            ..self.everywhere()
        }
    }

    /// The objects of every namespace.
    pub fn everywhere(&self) -> Collection {
        Collection {
            resource: self.clone(),
            namespace: Str::default(),
            labels: String::new(),
            fields: String::new(),
            metadata_only: false,
        }
    }
}

/// Objects to list or watch, or the place to create one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collection {
    pub resource: Resource,
    /// Empty for all namespaces.
    pub namespace: Str,
    pub(crate) labels: String,
    pub(crate) fields: String,
    pub(crate) metadata_only: bool,
}

impl Collection {
    /// Only the objects that match a label selector.
    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self {
            labels: selector.into(),
            ..self
        }
    }

    /// Only the objects that match a field selector, such as `metadata.name=argocd-cm`.
    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self {
            fields: selector.into(),
            ..self
        }
    }

    /// Asks for nothing but each object's `metadata`. Its `kind` then means nothing.
    pub fn metadata_only(self) -> Self {
        Self {
            metadata_only: true,
            ..self
        }
    }

    pub(crate) fn path(&self) -> Result<String, Error> {
        let mut path = group_version_path(&self.resource.gvk)?;
        if !self.namespace.is_empty() {
            path.push_str("/namespaces");
            push_segment(&mut path, "namespace", &self.namespace)?;
        }
        push_segment(&mut path, "resource", &self.resource.plural)?;
        Ok(path)
    }
}

/// The address of one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectPath {
    pub collection: Collection,
    pub name: Str,
}

impl ObjectPath {
    pub fn path(&self) -> Result<String, Error> {
        if self.collection.resource.namespaced && self.collection.namespace.is_empty() {
            let message = "an empty namespace may not be set when a resource name is provided";
            return Err(Error::Invalid(message.into()));
        }
        let mut path = self.collection.path()?;
        push_segment(&mut path, "resource name", &self.name)?;
        Ok(path)
    }
}

/// `/api/v1` or `/apis/apps/v1`.
pub fn group_version_path(gvk: &Gvk) -> Result<String, Error> {
    let mut path = String::from("/api");
    if !gvk.group.is_empty() {
        path.push('s');
        push_segment(&mut path, "group", &gvk.group)?;
    }
    push_segment(&mut path, "version", &gvk.version)?;
    Ok(path)
}

/// Names come from users' manifests. An empty one would turn a delete of one object into a delete
/// of all, and one with a slash would reach another object.
fn push_segment(path: &mut String, what: &str, segment: &str) -> Result<(), Error> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b':');
    let problem = match segment {
        "" => return Err(Error::Invalid(format!("{what} may not be empty"))),
        "." | ".." => format!("may not be '{segment}'"),
        _ if segment.contains('/') => "may not contain '/'".into(),
        _ if segment.contains('%') => "may not contain '%'".into(),
        _ => {
            let _ = write!(path, "/{}", utf8_percent_encode(segment, ESCAPED));
            return Ok(());
        }
    };
    Err(Error::Invalid(format!(
        "invalid {what} {segment:?}: [{problem}]"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(object: ObjectPath, expected: Result<&str, &str>) {
        let path = object.path().map_err(|error| error.to_string());
        assert_eq!(path.as_deref().map_err(String::as_str), expected);
    }

    #[test]
    fn paths_follow_scope_and_group() {
        let roles = Resource::cluster_scoped(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            "clusterroles",
        );
        check(
            Resource::pods().object("a", "b"),
            Ok("/api/v1/namespaces/a/pods/b"),
        );
        check(
            roles.object("a", "x:y z?"),
            Ok("/apis/rbac.authorization.k8s.io/v1/clusterroles/x:y%20z%3F"),
        );
    }

    #[test]
    fn a_name_cannot_reach_another_object() {
        let pods = Resource::pods();
        check(pods.object("a", ""), Err("resource name may not be empty"));
        check(
            pods.object("a", ".."),
            Err("invalid resource name \"..\": [may not be '..']"),
        );
        check(
            pods.object("a/b", "c"),
            Err("invalid namespace \"a/b\": [may not contain '/']"),
        );
        check(
            pods.object("", "c"),
            Err("an empty namespace may not be set when a resource name is provided"),
        );
    }
}
