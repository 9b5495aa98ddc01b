//! The few kinds that have a normal form of their own: Secrets, roles and Endpoints.

use base64::Engine;
use serde_json::{Map, Value};
use tiphys_object::Manifest;

use crate::defaults;
use crate::schema::builtin;
use crate::typed::{self, BASE64, Form, Unknown};

pub(crate) fn normalize(object: &mut Value, ignore_aggregated_roles: bool) {
    object.remove_at(&["metadata", "creationTimestamp"]);
    match (object.group(), object.kind()) {
        ("", "Secret") => normalize_secret(object),
        ("", "Endpoints") => normalize_endpoints(object),
        ("rbac.authorization.k8s.io", "Role" | "ClusterRole") => {
            let is_aggregated = ignore_aggregated_roles && object["aggregationRule"].is_object();
            if is_aggregated || object["rules"].as_array().is_some_and(Vec::is_empty) {
                object.set_at(&["rules"], Value::Null);
            }
        }
        _ => {}
    }
}

/// Folds `stringData` into `data`, as an API server does.
pub(crate) fn normalize_secret(secret: &mut Value) {
    if secret["stringData"].is_object()
        && let Some(Value::Object(plain)) = secret.remove_at(&["stringData"])
    {
        if !secret["data"].is_object() {
            secret.set_at(&["data"], Map::new().into());
        }
        for (key, value) in plain {
            let encoded = value.as_str().map(|text| BASE64.encode(text).into());
            secret.set_at(&["data", &key], encoded.unwrap_or(value));
        }
    }
    if let Some(of) = builtin::named("v1", "Secret")
        && typed::fits(secret, of, Unknown::Allow)
        && let Some(Value::Object(data)) = secret.get_mut("data")
    {
        for value in data.values_mut() {
            match value {
                Value::Null => *value = "".into(),
                _ => typed::normalize(value, of.child("data").child(""), Form::Full),
            }
        }
    }
}

pub(crate) fn secret_has_key(secret: &Value, key: &str) -> bool {
    ["data", "stringData"]
        .iter()
        .any(|field| secret.at(&[field, key]).is_some())
}

/// An API server reorders Endpoints, so both sides are put into one order.
fn normalize_endpoints(endpoints: &mut Value) {
    let Some(of) =
        builtin::named("v1", "Endpoints").filter(|of| typed::fits(endpoints, of, Unknown::Allow))
    else {
        return;
    };
    typed::normalize(endpoints, of, Form::Full);
    defaults::fill(endpoints, of);
    let Some(Value::Array(subsets)) = endpoints.get_mut("subsets") else {
        return;
    };
    let sort_key = |item: &Value| {
        let (ip, uid) = (item.str_at(&["ip"]), item.str_at(&["targetRef", "uid"]));
        (ip.to_owned(), uid.to_owned(), item.to_string())
    };
    let lists = subsets
        .iter_mut()
        .filter_map(Value::as_object_mut)
        .flat_map(Map::values_mut);
    for list in lists.filter_map(Value::as_array_mut) {
        list.sort_by_cached_key(sort_key);
    }
    subsets.sort_by_cached_key(Value::to_string);
}
