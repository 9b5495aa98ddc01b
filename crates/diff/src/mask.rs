//! Replaces a Secret's values with plus signs, so that equal values stay equal and others differ.

use std::collections::HashMap;

use serde_json::Value;
use tiphys_argocd::names::annotation::LAST_APPLIED;
use tiphys_object::{Manifest, secret_fields};

use crate::{kinds, last_applied};

const SHORTEST_MASK: &str = "++++++++";

pub(crate) fn mask_secret(
    mut target: Option<&mut Value>,
    mut live: Option<&mut Value>,
    annotations: &[String],
) {
    let mut recorded = live.as_deref().and_then(last_applied::read);
    let versions = [
        target.as_deref_mut(),
        live.as_deref_mut(),
        recorded.as_mut(),
    ];
    let mut masks = Masks::default();
    for secret in versions.into_iter().flatten() {
        masks.apply(secret, annotations);
    }
    // An exported manifest brings a copy of its own along, and an unreadable copy is still a copy.
    for secret in [target, recorded.as_mut()].into_iter().flatten() {
        mask_last_applied(secret, None);
    }
    if let Some(live) = live {
        let is_listed = annotations.iter().any(|name| name == LAST_APPLIED);
        mask_last_applied(live, recorded.as_ref().filter(|_| !is_listed));
    }
}

fn mask_last_applied(secret: &mut Value, masked: Option<&Value>) {
    if secret.at(&last_applied::PATH).is_some() {
        let text = masked.map_or_else(|| SHORTEST_MASK.into(), last_applied::go_json);
        secret.set_at(&last_applied::PATH, text.into());
    }
}

/// The distinct values seen so far under each field and key.
#[derive(Default)]
struct Masks(HashMap<(String, String), Vec<Value>>);

impl Masks {
    fn apply(&mut self, secret: &mut Value, annotations: &[String]) {
        kinds::normalize_secret(secret);
        for path in secret_fields(secret) {
            let field = path.join(".");
            match path
                .iter()
                .try_fold(&mut *secret, |value, key| value.get_mut(key))
            {
                Some(Value::Object(data)) => data
                    .iter_mut()
                    .for_each(|(key, value)| self.mask(&field, key, value)),
                None | Some(Value::Null) => {}
                Some(malformed) => self.mask("", &field, malformed),
            }
        }
        if let Some(Value::Object(present)) = secret.pointer_mut("/metadata/annotations") {
            for (key, value) in present
                .iter_mut()
                .filter(|(key, _)| annotations.contains(key))
            {
                self.mask("annotations", key, value);
            }
        }
    }

    fn mask(&mut self, field: &str, key: &str, value: &mut Value) {
        let seen = self.0.entry((field.into(), key.into())).or_default();
        let place = seen
            .iter()
            .position(|earlier| earlier == value)
            .unwrap_or(seen.len());
        let plain = std::mem::replace(
            value,
            format!("{SHORTEST_MASK}{}", "++++".repeat(place)).into(),
        );
        if place == seen.len() {
            seen.push(plain);
        }
    }
}
