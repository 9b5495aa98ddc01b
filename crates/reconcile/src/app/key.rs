//! The name of an Application.

use std::fmt;

use tiphys_argocd::{Metadata, instance_name, split_instance_name};
use tiphys_object::Str;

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

    pub fn instance(&self, controller_namespace: &str) -> String {
        instance_name(&self.namespace, &self.name, controller_namespace)
    }

    /// From the name in an object's tracking metadata.
    pub fn of_instance(instance: &str, controller_namespace: &str) -> Self {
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
