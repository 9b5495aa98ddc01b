//! The set of fields that some managers own, read from `managedFields`.

use std::collections::HashMap;

use serde_json::Value;
use tiphys_object::{Manifest, Str};

use super::merge::Step;

#[derive(Default)]
pub(super) struct Owned {
    member: bool,
    keys: HashMap<Str, Owned>,
    items: HashMap<String, Owned>,
}

impl Owned {
    /// The union of the entries that `chosen` accepts.
    pub fn by(object: &Value, chosen: impl Fn(&Value) -> bool) -> Self {
        Self::among(object.list_at(&["metadata", "managedFields"]), chosen)
    }

    pub fn among(entries: &[Value], chosen: impl Fn(&Value) -> bool) -> Self {
        let mut owned = Self::default();
        for entry in entries {
            if chosen(entry) {
                owned.add(&entry["fieldsV1"]);
            }
        }
        owned
    }

    fn add(&mut self, fields: &Value) {
        let Some(fields) = fields.as_object() else {
            return;
        };
        self.member |= fields.is_empty() || fields.contains_key(".");
        for (step, inner) in fields {
            match step.split_once(':') {
                Some(("f", key)) => self.keys.entry(key.into()).or_default().add(inner),
                // Parsed and printed again, because Go escapes strings differently.
                Some(("k" | "v", id)) => {
                    if let Ok(id) = id.parse::<Value>() {
                        self.items.entry(id.to_string()).or_default().add(inner);
                    }
                }
                _ => {}
            }
        }
    }

    /// `None` if nothing at or under that step is owned.
    pub fn child(&self, step: Step) -> Option<&Self> {
        match step {
            Step::Key(key) => self.keys.get(key),
            Step::Item(id) => self.items.get(id),
        }
    }

    /// Whether the value itself is owned, not only something inside it.
    pub fn is_member(&self) -> bool {
        self.member
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.items.is_empty()
    }
}
