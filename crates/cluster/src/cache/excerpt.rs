//! Parses the part of an object that the cache looks at, and skips the rest without allocating.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Map, Value};

/// Which members of a JSON object to keep.
pub(super) struct Excerpt {
    /// Members that are dropped (`None`) or cut down in their turn.
    named: &'static [(&'static str, Option<&'static Excerpt>)],
    keep_others: bool,
}

impl Excerpt {
    pub const EVERYTHING: Self = Self::all_but(&[]);

    /// `managedFields` is often half of an object, and the most expensive half to parse.
    pub const CONTENT: Self =
        Self::all_but(&[("metadata", Some(&Self::all_but(&[("managedFields", None)])))]);

    pub const METADATA: Self = Self {
        named: &[(
            "metadata",
            Some(&Self::all_but(&[
                ("managedFields", None),
                (
                    "annotations",
                    Some(&Self::all_but(&[(
                        "kubectl.kubernetes.io/last-applied-configuration",
                        None,
                    )])),
                ),
            ])),
        )],
        keep_others: false,
    };

    const fn all_but(named: &'static [(&'static str, Option<&'static Self>)]) -> Self {
        Self {
            named,
            keep_others: true,
        }
    }

    pub fn parse(&self, json: &[u8]) -> serde_json::Result<Value> {
        let mut reader = serde_json::Deserializer::from_slice(json);
        let excerpt = self.deserialize(&mut reader)?;
        reader.end().map(|()| excerpt)
    }
}

impl<'de> DeserializeSeed<'de> for &Excerpt {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &Excerpt {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(key) = members.next_key::<String>()? {
            let value = match self.named.iter().find(|(name, _)| *name == key) {
                Some((_, Some(inner))) => members.next_value_seed(*inner)?,
                None if self.keep_others => members.next_value()?,
                _ => {
                    members.next_value::<IgnoredAny>()?;
                    continue;
                }
            };
            kept.insert(key, value);
        }
        Ok(kept.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_excerpt_is_kept() {
        let json = br#"{"metadata":{"name":"a","managedFields":[{}],"annotations":null},"spec":{"managedFields":1}}"#;
        let metadata = json!({"name": "a", "annotations": null});
        assert_eq!(
            Excerpt::METADATA.parse(json).unwrap(),
            json!({"metadata": metadata})
        );
        assert_eq!(
            Excerpt::CONTENT.parse(json).unwrap(),
            json!({"metadata": metadata, "spec": {"managedFields": 1}})
        );
    }

    #[test]
    fn nothing_may_follow_the_object() {
        assert!(Excerpt::METADATA.parse(br#"{},"more":{}"#).is_err());
    }

    #[test]
    fn metadata_can_be_read_however_deep_the_rest_nests() {
        let json = format!(
            r#"{{"spec":{}{},"metadata":{{}}}}"#,
            "[".repeat(5000),
            "]".repeat(5000)
        );
        assert!(Excerpt::CONTENT.parse(json.as_bytes()).is_err());
        assert!(Excerpt::METADATA.parse(json.as_bytes()).is_ok());
    }
}
