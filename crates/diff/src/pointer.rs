//! JSON pointers, read as leniently as stock reads them.

use serde_json::Value;
use tiphys_object::Str;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pointer(Vec<Str>);

impl Pointer {
    /// Whatever precedes the first `/` is dropped, so `spec/replicas` means `/replicas`.
    pub fn new(text: &str) -> Self {
        let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~").into();
        Self(text.split('/').skip(1).map(unescape).collect())
    }

    pub fn steps(&self) -> &[Str] {
        &self.0
    }

    /// Removes what the pointer names, if it exists. A negative index counts from the end.
    pub fn remove_from(&self, value: &mut Value) -> Option<Value> {
        let (last, parents) = self.0.split_last()?;
        let parent = parents.iter().try_fold(value, |value, step| match value {
            Value::Array(items) => {
                let place = place_in(items, step.parse().ok()?)?;
                items.get_mut(place)
            }
            _ => value.get_mut(step.as_str()),
        })?;
        match parent {
            Value::Array(items) => Some(items.remove(place_in(items, last.parse().ok()?)?)),
            _ => parent.as_object_mut()?.remove(last.as_str()),
        }
    }
}

/// The position of an existing item, where a negative index counts from the end.
pub(crate) fn place_in(items: &[Value], index: isize) -> Option<usize> {
    let from = if index < 0 { items.len() } else { 0 };
    from.checked_add_signed(index)
        .filter(|place| *place < items.len())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pointer_removes_what_it_names_or_nothing() {
        let whole = json!({"a/b": 1, "list": [{"x": 1}, 2]});
        for (pointer, left) in [
            ("/a~1b", json!({"list": [{"x": 1}, 2]})),
            ("/list/0/x", json!({"a/b": 1, "list": [{}, 2]})),
            ("/list/-1", json!({"a/b": 1, "list": [{"x": 1}]})),
            ("spec/list", json!({"a/b": 1})),
            ("/list/2", whole.clone()),
            ("/list/-3", whole.clone()),
            ("/list/*/x", whole.clone()),
            ("list", whole.clone()),
            ("", whole.clone()),
        ] {
            let mut value = whole.clone();
            Pointer::new(pointer).remove_from(&mut value);
            assert_eq!(value, left, "{pointer}");
        }
    }
}
