//! The parts of an Application's JSON that its summary is made from, read in one pass.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;
use tiphys_argocd::{SourceHydrator, Time};
use tiphys_object::{Manifest, Str};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Excerpt<'a> {
    #[serde(borrow)]
    pub metadata: MetadataExcerpt<'a>,
    #[serde(borrow)]
    pub spec: SpecExcerpt<'a>,
    #[serde(borrow)]
    pub status: StatusExcerpt<'a>,
    pub operation: Option<IgnoredAny>,
}

impl<'a> Excerpt<'a> {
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
pub(super) struct MetadataExcerpt<'a> {
    pub name: Option<Str>,
    pub namespace: Option<Str>,
    pub uid: Option<String>,
    pub resource_version: Option<Str>,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    pub labels: Value,
    pub annotations: Value,
    pub finalizers: Value,
    #[serde(borrow)]
    managed_fields: Option<&'a RawValue>,
}

impl<'a> MetadataExcerpt<'a> {
    /// `json`, from which this was read, with null for its `managedFields`.
    pub fn without_managed_fields(&self, json: &'a [u8]) -> Cow<'a, [u8]> {
        let cut = self.managed_fields.and_then(|fields| {
            let start = json.element_offset(fields.get().as_bytes().first()?)?;
            let (before, rest) = json.split_at(start);
            Some([before, b"null", rest.get(fields.get().len()..)?].concat())
        });
        cut.map_or(json.into(), Cow::Owned)
    }

    /// Requests carry no time, but the API server notes when the writer of each field last wrote.
    pub fn written_at(&self, field: &[&str]) -> Option<Time> {
        let writers: Vec<Value> = lenient(self.managed_fields?);
        let writers = (writers.iter()).filter(|writer| writer["fieldsV1"].at(field).is_some());
        (writers.filter_map(|writer| Time::parse(writer.str_at(&["time"])))).min()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SpecExcerpt<'a> {
    pub destination: Value,
    pub project: Value,
    pub sync_policy: Value,
    #[serde(borrow)]
    source: Option<&'a RawValue>,
    #[serde(borrow)]
    sources: Option<&'a RawValue>,
    #[serde(borrow)]
    pub source_hydrator: Option<&'a RawValue>,
}

impl SpecExcerpt<'_> {
    pub fn hydrator(&self) -> Option<SourceHydrator> {
        serde_json::from_str(self.source_hydrator?.get()).ok()
    }

    /// The URL of the first source.
    pub fn repository(&self) -> Str {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Source {
            #[serde(rename = "repoURL")]
            url: Str,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Hydrator {
            dry_source: Source,
        }
        let sources: Vec<Source> = self.sources.map(lenient).unwrap_or_default();
        let hydrated = || Some(lenient::<Hydrator>(self.source_hydrator?).dry_source);
        let first = hydrated()
            .or_else(|| sources.into_iter().next())
            .or_else(|| self.source.map(lenient));
        first.unwrap_or_default().url
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct StatusExcerpt<'a> {
    pub reconciled_at: Option<Time>,
    #[serde(borrow)]
    pub sync: Colour<'a>,
    #[serde(borrow)]
    pub health: Colour<'a>,
    pub conditions: Value,
    #[serde(borrow)]
    pub resources: Option<&'a RawValue>,
    #[serde(borrow)]
    pub operation_state: Option<OperationExcerpt<'a>>,
    pub source_hydrator: Value,
}

/// The members that are left unparsed are wanted only when something is amiss.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Colour<'a> {
    pub status: Str,
    #[serde(borrow)]
    pub last_transition_time: Option<&'a RawValue>,
    #[serde(borrow)]
    pub revision: Option<&'a RawValue>,
    #[serde(borrow)]
    pub revisions: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct OperationExcerpt<'a> {
    pub phase: Str,
    pub message: Option<String>,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    pub retry_count: Value,
    #[serde(borrow)]
    pub operation: Option<&'a RawValue>,
    #[serde(borrow)]
    pub sync_result: Option<&'a RawValue>,
}

pub(super) type Members<'a> = BTreeMap<Str, &'a RawValue>;

pub(super) fn member<'a, T: Deserialize<'a> + Default>(members: &Members<'a>, name: &str) -> T {
    members.get(name).copied().map(lenient).unwrap_or_default()
}

pub(super) fn lenient<'a, T: Deserialize<'a> + Default>(raw: &'a RawValue) -> T {
    serde_json::from_str(raw.get()).unwrap_or_default()
}
