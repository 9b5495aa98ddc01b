//! Kubernetes Secrets, and values that must stay out of logs.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use serde::{Deserialize, Deserializer};

use crate::names::label;
use crate::{Metadata, Time};

/// A value that `Debug` does not show and that has no `Display` or `Serialize`.
#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(transparent)]
pub struct Secret<T = String>(T);

impl<T> Secret<T> {
    pub fn new(value: T) -> Self {
        Self(value)
    }

    pub fn expose(&self) -> &T {
        &self.0
    }
}

impl<T: Default + PartialEq> Secret<T> {
    pub fn is_empty(&self) -> bool {
        self.0 == T::default()
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// A Secret as the API server returns it, with its data decoded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct SecretObject {
    #[serde(deserialize_with = "without_last_applied")]
    pub metadata: Metadata,
    #[serde(deserialize_with = "decoded_data")]
    pub data: BTreeMap<String, Secret>,
}

impl SecretObject {
    /// The value of `argocd.argoproj.io/secret-type`.
    pub fn secret_type(&self) -> &str {
        self.metadata.label(label::SECRET_TYPE).unwrap_or_default()
    }

    /// Empty for an absent key.
    pub(crate) fn text(&self, key: &str) -> &str {
        self.data.get(key).map_or("", |value| value.expose())
    }
}

/// Something wrong with a stored object that does not stop the others from being used.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{kind} {name}: {message}")]
pub struct Problem {
    pub kind: &'static str,
    pub name: String,
    pub message: String,
}

impl Problem {
    pub(crate) fn of_secret(name: &str, message: String) -> Self {
        Self {
            kind: "Secret",
            name: name.to_owned(),
            message,
        }
    }
}

/// The Secrets of one type, oldest first, so that every replica prefers the same duplicate and a
/// newcomer displaces nothing.
pub(crate) fn oldest_first<'a>(
    secrets: impl IntoIterator<Item = &'a SecretObject>,
    secret_type: &str,
) -> Vec<&'a SecretObject> {
    fn age(secret: &SecretObject) -> (Option<Time>, &str) {
        (secret.metadata.creation_timestamp, &secret.metadata.name)
    }
    let mut secrets: Vec<_> = secrets.into_iter().collect();
    secrets.retain(|secret| secret.secret_type() == secret_type);
    secrets.sort_by(|a, b| age(a).cmp(&age(b)));
    secrets
}

/// Base64 as Go reads it: line breaks are skipped and stray bits in the last digit pass.
pub(crate) fn decode_base64<E: serde::de::Error>(text: &str) -> Result<Vec<u8>, E> {
    let config = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    GeneralPurpose::new(&base64::alphabet::STANDARD, config)
        .decode(text.replace(['\r', '\n'], ""))
        .map_err(|_| E::custom("not valid base64"))
}

fn decoded_data<'de, D: Deserializer<'de>>(data: D) -> Result<BTreeMap<String, Secret>, D::Error> {
    let encoded: BTreeMap<String, Option<String>> = crate::wire::null_as_default(data)?;
    let decode = |(key, value): (String, Option<String>)| {
        let bytes = decode_base64(&value.unwrap_or_default())?;
        Ok((key, Secret(String::from_utf8_lossy(&bytes).into_owned())))
    };
    encoded.into_iter().map(decode).collect()
}

/// `kubectl apply` copies the whole Secret into this annotation.
fn without_last_applied<'de, D: Deserializer<'de>>(metadata: D) -> Result<Metadata, D::Error> {
    let mut metadata = Metadata::deserialize(metadata)?;
    (metadata.annotations).remove(crate::names::annotation::LAST_APPLIED);
    Ok(metadata)
}

#[cfg(test)]
pub(crate) fn test_secret(secret_type: &str, name: &str, data: &[(&str, &str)]) -> SecretObject {
    let encode = |text| base64::engine::general_purpose::STANDARD.encode(text);
    let data: BTreeMap<_, _> = data.iter().map(|&(k, v)| (k, encode(v))).collect();
    let metadata = serde_json::json!({
        "name": name, "uid": format!("uid-{name}"), "labels": {label::SECRET_TYPE: secret_type},
        "annotations": {crate::names::annotation::LAST_APPLIED: "hunter2"},
    });
    serde_json::from_value(serde_json::json!({"metadata": metadata, "data": data})).unwrap()
}
