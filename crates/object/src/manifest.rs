//! Reading and editing the fields that every Kubernetes object has.

use serde_json::{Map, Value};

use crate::{Gvk, ObjectKey};

/// A parsed object. Manifests come from users, so a field that is absent or of the wrong type
/// reads as empty, and no method panics.
pub trait Manifest {
    /// The value under a chain of map keys.
    fn at(&self, path: &[&str]) -> Option<&Value>;

    /// Stores a value under a chain of map keys, replacing whatever is not a map on the way.
    fn set_at(&mut self, path: &[&str], value: Value);

    /// Takes out the value under a chain of map keys.
    fn remove_at(&mut self, path: &[&str]) -> Option<Value>;

    fn str_at(&self, path: &[&str]) -> &str {
        self.at(path).and_then(Value::as_str).unwrap_or_default()
    }

    fn i64_at(&self, path: &[&str]) -> Option<i64> {
        self.at(path).and_then(Value::as_i64)
    }

    fn list_at(&self, path: &[&str]) -> &[Value] {
        self.at(path)
            .and_then(Value::as_array)
            .map_or(&[], Vec::as_slice)
    }

    fn kind(&self) -> &str {
        self.str_at(&["kind"])
    }

    fn group(&self) -> &str {
        self.str_at(&["apiVersion"])
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    fn is_kind(&self, group: &str, kind: &str) -> bool {
        self.kind() == kind && self.group() == group
    }

    fn gvk(&self) -> Gvk {
        Gvk::new(self.str_at(&["apiVersion"]), self.kind())
    }

    fn key(&self) -> ObjectKey {
        ObjectKey::new(self.group(), self.kind(), self.namespace(), self.name())
    }

    fn name(&self) -> &str {
        self.str_at(&["metadata", "name"])
    }

    fn namespace(&self) -> &str {
        self.str_at(&["metadata", "namespace"])
    }

    fn uid(&self) -> &str {
        self.str_at(&["metadata", "uid"])
    }

    fn resource_version(&self) -> &str {
        self.str_at(&["metadata", "resourceVersion"])
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.at(&["metadata", "annotations", key])
            .and_then(Value::as_str)
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.at(&["metadata", "labels", key])
            .and_then(Value::as_str)
    }

    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.list_at(&["metadata", "finalizers"])
            .iter()
            .any(|name| name == finalizer)
    }

    fn is_terminating(&self) -> bool {
        !self.str_at(&["metadata", "deletionTimestamp"]).is_empty()
    }
}

impl Manifest for Value {
    fn at(&self, path: &[&str]) -> Option<&Value> {
        path.iter().try_fold(self, |value, key| value.get(key))
    }

    fn set_at(&mut self, path: &[&str], value: Value) {
        let mut slot = self;
        for key in path {
            if !slot.is_object() {
                *slot = Map::new().into();
            }
            slot = &mut slot[key];
        }
        *slot = value;
    }

    fn remove_at(&mut self, path: &[&str]) -> Option<Value> {
        let (last, parents) = path.split_last()?;
        let parent = parents
            .iter()
            .try_fold(self, |value, key| value.get_mut(key))?;
        parent.as_object_mut()?.remove(*last)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_of_the_wrong_type_read_as_empty() {
        let object =
            json!({"apiVersion": 1, "kind": "Pod", "metadata": {"name": [], "labels": "x"}});
        assert_eq!(object.key(), ObjectKey::new("", "Pod", "", ""));
        assert_eq!(object.label("app"), None);
    }

    #[test]
    fn setting_a_field_replaces_what_is_in_the_way() {
        let mut object = json!({"metadata": {"name": "a", "labels": 7}});
        object.set_at(&["metadata", "labels", "app"], "web".into());
        assert_eq!(object.remove_at(&["metadata", "name"]), Some("a".into()));
        assert_eq!(object, json!({"metadata": {"labels": {"app": "web"}}}));
    }
}
