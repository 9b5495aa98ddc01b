//! The few things that every replica reads of every write to an Application, in one pass.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;
use tiphys_argocd::{ConditionType, Metadata, Time};
use tiphys_object::Str;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Facts<'a> {
    #[serde(borrow)]
    pub metadata: MetadataFacts<'a>,
    pub spec: SpecFacts,
    pub status: StatusFacts,
    pub operation: Option<IgnoredAny>,
}

impl<'a> Facts<'a> {
    /// A part that does not fit reads as empty, and spoils no other.
    pub fn read(json: &'a [u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json).or_else(|_| {
            let members: Members<'_> = serde_json::from_slice(json)?;
            Ok(Self {
                metadata: member(&members, "metadata"),
                spec: member(&members, "spec"),
                status: member(&members, "status"),
                operation: member(&members, "operation"),
            })
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct MetadataFacts<'a> {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    annotations: Option<BTreeMap<String, String>>,
    #[serde(borrow)]
    managed_fields: Option<&'a RawValue>,
}

impl<'a> MetadataFacts<'a> {
    /// `json`, from which these facts were read, with null for its `managedFields`.
    pub fn without_managed_fields(&self, json: &'a [u8]) -> Cow<'a, [u8]> {
        let cut = self.managed_fields.and_then(|fields| {
            let start = json.element_offset(fields.get().as_bytes().first()?)?;
            let (before, rest) = json.split_at(start);
            Some([before, b"null", rest.get(fields.get().len()..)?].concat())
        });
        cut.map_or(json.into(), Cow::Owned)
    }
}

impl From<MetadataFacts<'_>> for Metadata {
    fn from(facts: MetadataFacts<'_>) -> Self {
        Self {
            name: facts.name.unwrap_or_default(),
            namespace: facts.namespace.unwrap_or_default(),
            uid: facts.uid.unwrap_or_default(),
            resource_version: facts.resource_version.unwrap_or_default(),
            creation_timestamp: facts.creation_timestamp,
            deletion_timestamp: facts.deletion_timestamp,
            annotations: facts.annotations.unwrap_or_default(),
            ..Self::default()
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SpecFacts {
    pub destination: Value,
    pub project: Value,
    pub sync_policy: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct StatusFacts {
    pub reconciled_at: Option<Time>,
    pub sync: Verdict,
    pub health: Verdict,
    conditions: Value,
}

impl StatusFacts {
    pub fn is_invalid(&self) -> bool {
        let mut conditions = self.conditions.as_array().into_iter().flatten();
        conditions.any(|it| it["type"] == ConditionType::InvalidSpecError.as_str())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Verdict {
    status: Str,
}

impl Verdict {
    pub fn is_unknown(&self) -> bool {
        matches!(self.status.as_str(), "" | "Unknown")
    }
}

pub(super) type Members<'a> = BTreeMap<Str, &'a RawValue>;

pub(super) fn member<'a, T: Deserialize<'a> + Default>(members: &Members<'a>, name: &str) -> T {
    let raw = members.get(name);
    raw.and_then(|raw| serde_json::from_str(raw.get()).ok())
        .unwrap_or_default()
}
