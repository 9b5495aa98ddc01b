//! Members and records as Kubernetes Leases. This is a stored format: whatever a release has
//! written, every later release must read.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tiphys_ownership::placement::Load;
use tiphys_ownership::{
    Content, Incarnation, Member, Name, Note, Record, RecordKey, Revision, STANDARD_TERM, Slice,
    State, Stored, Time, Uid, Version, Vouch,
};

/// The newest format that this release reads. Format 2 adds a replica's `term`, which a reader must
/// not overlook. Only a Lease with a longer term than the standard one is written in it.
pub const FORMAT: u32 = 2;

/// The label on every Lease of ours, for people to select by.
const LABEL: &str = "tiphys/lease";
pub(crate) const DRAIN: &str = "tiphys/drain";
const FORMAT_KEY: &str = "tiphys/format";
const REPLICA: &str = "tiphys/replica";
const NOTES: &str = "tiphys/notes";
const LOADS: &str = "tiphys/loads";
/// Optional in every format, since a reader that overlooks it loses only an explanation.
const REPORT: &str = "tiphys/report";
/// Optional too. Nobody relies on a vouch while a replica's Lease lacks this annotation.
const CHECKED: &str = "tiphys/checked";
const RECORD: &str = "tiphys/record";

type Annotations = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Lease {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Timestamp,
    #[serde(default)]
    annotations: Annotations,
}

#[derive(Serialize, Deserialize)]
struct ReplicaFields {
    host: String,
    beat: u64,
    renewed: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    term: Option<u64>,
    state: State,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    behind: bool,
    shard: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    standby: Option<Arc<str>>,
}

/// Why a Lease with one of our names cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error(
        "it has format {0}, and this release reads up to format {FORMAT}: run the newer release \
         again, or stop all its replicas and then delete the Lease"
    )]
    Newer(u32),
    #[error("its annotation {0} is damaged ({1}): delete the Lease, and it is made again")]
    Damaged(&'static str, String),
}

fn damaged(key: &'static str, cause: impl ToString) -> Problem {
    Problem::Damaged(key, cause.to_string())
}

/// `None` for a Lease that is not ours. One of ours that cannot be read is
/// [`Content::Unreadable`], because to ignore it would free what it protects.
pub(crate) fn decode(json: &[u8]) -> Option<Stored> {
    let metadata = serde_json::from_slice::<Lease>(json).ok()?.metadata;
    let name = Name::parse(&metadata.name)?;
    let content = content(name, &metadata.annotations);
    Some(Stored {
        name,
        version: Version {
            uid: Uid(u128::from_str_radix(&metadata.uid.replace('-', ""), 16).ok()?),
            revision: Revision(metadata.resource_version.parse().ok()?),
        },
        created: metadata.creation_timestamp.as_second(),
        content: content.unwrap_or_else(|problem| Content::Unreadable(problem.to_string().into())),
    })
}

/// The Lease's name and format, if a later release wrote it.
pub(crate) fn newer_format(json: &[u8]) -> Option<(Name, u32)> {
    let metadata = serde_json::from_slice::<Lease>(json).ok()?.metadata;
    match check_format(&metadata.annotations) {
        Err(Problem::Newer(format)) => Some((Name::parse(&metadata.name)?, format)),
        _ => None,
    }
}

fn check_format(annotations: &Annotations) -> Result<(), Problem> {
    match parse(annotations, FORMAT_KEY)? {
        1..=FORMAT => Ok(()),
        0 => Err(damaged(FORMAT_KEY, "there is no format 0")),
        newer => Err(Problem::Newer(newer)),
    }
}

fn text<'a>(annotations: &'a Annotations, key: &'static str) -> Result<&'a str, Problem> {
    let text = annotations.get(key).map(String::as_str);
    text.ok_or_else(|| damaged(key, "it is missing"))
}

fn parse<'a, T: Deserialize<'a>>(
    annotations: &'a Annotations,
    key: &'static str,
) -> Result<T, Problem> {
    serde_json::from_str(text(annotations, key)?).map_err(|error| damaged(key, error))
}

fn content(name: Name, annotations: &Annotations) -> Result<Content, Problem> {
    check_format(annotations)?;
    match name {
        Name::Replica(_) => Ok(Content::Member(Arc::new(member(annotations)?))),
        Name::Record(key) => match parse::<Record>(annotations, RECORD)? {
            record if record.destination.key() != key => {
                Err(damaged(RECORD, "it is the record of another destination"))
            }
            record if !record.is_whole() => {
                Err(damaged(RECORD, "its slices do not cover every hash once"))
            }
            record => Ok(Content::Record(Arc::new(record))),
        },
    }
}

fn member(annotations: &Annotations) -> Result<Member, Problem> {
    let fields: ReplicaFields = parse(annotations, REPLICA)?;
    let notes = text(annotations, NOTES)?.split_whitespace().map(note);
    let mut notes: Vec<_> =
        (notes.collect::<Option<_>>()).ok_or_else(|| damaged(NOTES, "a note is not KEY:UID"))?;
    notes.sort_by_key(|note| note.key);
    // Load only informs balance, so what cannot be read is left out.
    let loads = text(annotations, LOADS).unwrap_or_default();
    let mut loads: Vec<_> = loads.split_whitespace().filter_map(load).collect();
    loads.sort_by_key(|(key, _)| *key);
    Ok(Member {
        host: fields.host.into(),
        beat: fields.beat,
        renewed: fields.renewed,
        term: fields.term.unwrap_or(0).max(STANDARD_TERM),
        state: fields.state,
        behind: fields.behind,
        drained: annotations.get(DRAIN).is_some_and(|value| value == "true"),
        shard: fields.shard,
        standby: fields.standby,
        notes: notes.into(),
        loads: loads.into(),
        report: annotations.get(REPORT).map(|text| text.as_str().into()),
        vouches: (annotations.get(CHECKED))
            .map(|text| text.split_whitespace().filter_map(vouch).collect()),
    })
}

/// `KEY:SECONDS`, and `:FIRST-LAST` for part of a destination.
fn vouch(text: &str) -> Option<Vouch> {
    let hash = |text| u32::from_str_radix(text, 16).ok();
    let (key, checked_at, slice) = match Vec::from_iter(text.split([':', '-']))[..] {
        [key, at] => (key, at, Slice::WHOLE),
        [key, at, first, last] => (key, at, Slice::new(hash(first)?, hash(last)?)),
        _ => return None,
    };
    Some(Vouch {
        key: RecordKey(u64::from_str_radix(key, 16).ok()?),
        slice,
        checked_at: checked_at.parse().ok()?,
    })
}

fn vouch_text(vouch: &Vouch) -> String {
    match vouch.slice {
        Slice::WHOLE => format!("{}:{}", vouch.key, vouch.checked_at),
        part => format!("{}:{}:{part}", vouch.key, vouch.checked_at),
    }
}

fn note(text: &str) -> Option<Note> {
    let (key, incarnation) = text.trim_end_matches('+').split_once(':')?;
    Some(Note {
        key: RecordKey(u64::from_str_radix(key, 16).ok()?),
        incarnation: Incarnation(u32::from_str_radix(incarnation, 16).ok()?),
        ready: text.ends_with('+'),
    })
}

fn load(text: &str) -> Option<(RecordKey, Load)> {
    let (key, numbers) = text.split_once(':')?;
    let mut numbers = numbers.split(',').map(|number| number.parse::<u64>().ok());
    let load = Load {
        applications: numbers.next()??.try_into().ok()?,
        application_bytes: numbers.next()??,
        work_millis_a_minute: numbers.next()??,
        watch_bytes: numbers.next()??,
        events_a_minute: numbers.next()??,
    };
    Some((RecordKey(u64::from_str_radix(key, 16).ok()?), load))
}

/// The Lease to create, or with a `version` to put in place of that one. Its `spec` is only for
/// `kubectl get leases`.
pub(crate) fn encode(name: Name, version: Option<Version>, content: &Content) -> Value {
    let (kind, mut annotations, spec) = match content {
        Content::Member(member) => ("replica", member_annotations(member), member_spec(member)),
        Content::Record(record) => {
            let annotations = json!({RECORD: json!(record).to_string()});
            ("destination", annotations, record_spec(record))
        }
        Content::Unreadable(_) => unreachable!("the protocol never rewrites what it cannot read"),
    };
    let is_stretched = matches!(content, Content::Member(member) if member.is_stretched());
    annotations[FORMAT_KEY] = if is_stretched { "2" } else { "1" }.into();
    let mut metadata = json!({
        "name": name.to_string(),
        "labels": {LABEL: kind},
        "annotations": annotations,
    });
    if let Some(version) = version {
        metadata["uid"] = uid_text(version.uid).into();
        metadata["resourceVersion"] = version.revision.0.to_string().into();
    }
    json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
}

fn member_annotations(member: &Member) -> Value {
    let fields = ReplicaFields {
        host: member.host.to_string(),
        beat: member.beat,
        renewed: member.renewed,
        term: member.is_stretched().then_some(member.term),
        state: member.state,
        behind: member.behind,
        shard: member.shard,
        standby: member.standby.clone(),
    };
    let (mut notes, mut loads) = (String::new(), String::new());
    // Writing to a string cannot fail.
    for Note {
        key,
        incarnation,
        ready,
    } in member.notes.iter()
    {
        let ready = if *ready { "+" } else { "" };
        let _ = write!(notes, "{key}:{:08x}{ready} ", incarnation.0);
    }
    for (key, load) in member.loads.iter() {
        let _ = write!(
            loads,
            "{key}:{},{},{},{},{} ",
            load.applications,
            load.application_bytes,
            load.work_millis_a_minute,
            load.watch_bytes,
            load.events_a_minute
        );
    }
    let mut annotations = json!({
        REPLICA: json!(fields).to_string(),
        NOTES: notes.trim_end(),
        LOADS: loads.trim_end(),
    });
    if let Some(report) = &member.report {
        annotations[REPORT] = (**report).into();
    }
    if let Some(vouches) = &member.vouches {
        annotations[CHECKED] = (Vec::from_iter(vouches.iter().map(vouch_text)).join(" ")).into();
    }
    if member.drained {
        annotations[DRAIN] = "true".into();
    }
    annotations
}

fn member_spec(member: &Member) -> Value {
    let holder = match member.state {
        State::Active => member.host.to_string(),
        state => format!("{} ({})", member.host, state.as_str()),
    };
    json!({"holderIdentity": holder, "renewTime": format!("{:.6}", timestamp(member.renewed))})
}

fn record_spec(record: &Record) -> Value {
    let owners = record
        .slices
        .iter()
        .filter_map(|entry| entry.owner.as_ref());
    let mut hosts: Vec<_> = owners.map(|owner| owner.host.as_str()).collect();
    hosts.sort_unstable();
    hosts.dedup();
    json!({"holderIdentity": hosts.join(",")})
}

pub(crate) fn uid_text(uid: Uid) -> String {
    let mut text = format!("{:032x}", uid.0);
    [20, 16, 12, 8]
        .into_iter()
        .for_each(|at| text.insert(at, '-'));
    text
}

/// A time from a Lease as a date. One beyond the calendar becomes its last day.
pub fn timestamp(time: Time) -> Timestamp {
    let millis = i64::try_from(time.0).ok();
    (millis.and_then(|millis| Timestamp::from_millisecond(millis).ok())).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use tiphys_ownership::placement::Reason;
    use tiphys_ownership::{AppHash, Cause, ReplicaId};

    use super::*;

    const UID: &str = "0aecff21-eb62-4b17-9557-92e7d430e604";
    const REPLICA_NAME: &str = "tiphys-replica-00000000000000a1";
    const RECORD_NAME: &str = "tiphys-destination-c721764cc09c795e";

    // Format 1 as released. Later formats add cases; these never change.
    const IDENTITY_1: &str =
        r#"{"beat":7,"host":"controller-0","renewed":1800000000000,"shard":0,"state":"active"}"#;
    const RECORD_1: &str = r#"{"destination":"name:prod","moves":[{"at":1800000000000,"cause":"evicted","first":0,"from":{"host":"controller-1","id":"00000000000000b2"},"last":9,"to":{"host":"controller-0","id":"00000000000000a1"}}],"open":true,"serial":5,"slices":[{"cause":"evicted","first":0,"last":9,"owner":{"host":"controller-0","id":"00000000000000a1"},"since":1800000000000,"strikes":1},{"cause":"split","first":10,"last":4294967295,"owner":null,"previous":{"host":"controller-0","id":"00000000000000a1"},"since":1800000000001,"strikes":0,"successor":{"cause":"split","id":"00000000000000c3"}}]}"#;

    fn read(name: &str, annotations: &Value) -> Stored {
        let lease = json!({"metadata": {
            "name": name,
            "uid": UID,
            "resourceVersion": "42",
            "creationTimestamp": "2027-01-15T08:00:00Z",
            "annotations": annotations,
        }});
        decode(lease.to_string().as_bytes()).unwrap()
    }

    fn check_round_trip(name: &str, annotations: Value) -> Stored {
        let stored = read(name, &annotations);
        let written = encode(stored.name, Some(stored.version), &stored.content);
        assert_eq!(written["metadata"]["annotations"], annotations);
        assert_eq!(written["metadata"]["name"], name);
        assert_eq!(written["metadata"]["uid"], UID);
        assert_eq!(written["metadata"]["resourceVersion"], "42");
        stored
    }

    #[test]
    fn a_replica_of_format_1_is_read_and_written_whole() {
        let annotations = json!({
            FORMAT_KEY: "1",
            REPLICA: IDENTITY_1,
            NOTES: "0000000000000001:d430e604 0000000000000002:0000000f+",
            LOADS: "0000000000000001:1,2,3,4,5",
            DRAIN: "true",
        });
        let stored = check_round_trip(REPLICA_NAME, annotations);
        let member = stored.member().unwrap();
        assert!(member.drained && member.note(RecordKey(2)).unwrap().ready);
        let incarnation = member.note(RecordKey(1)).unwrap().incarnation;
        assert_eq!(incarnation, stored.version.uid.into());
        assert_eq!(member.load(RecordKey(1)).unwrap().watch_bytes, 4);
    }

    #[test]
    fn a_record_of_format_1_is_read_and_written_whole() {
        let stored = check_round_trip(RECORD_NAME, json!({FORMAT_KEY: "1", RECORD: RECORD_1}));
        let entry = |hash| stored.record().unwrap().entry(AppHash(hash)).unwrap();
        assert_eq!(entry(9).owner_id(), Some(ReplicaId(0xa1)));
        assert_eq!(entry(10).cause, Cause::Planned(Reason::Split));
        assert_eq!(
            [entry(9).cause.code(), entry(10).cause.code()],
            ["evicted", "split"]
        );
    }

    /// The Leases of release 0.1.0 after a split, a crash and a SIGTERM, with a canary beside.
    #[test]
    fn what_the_first_release_stored_is_read_and_written_whole() {
        let lines = include_str!("../fixtures/format-1.jsonl").lines();
        assert_eq!(lines.clone().count(), 8);
        for line in lines {
            let (stored, lease) = (
                decode(line.as_bytes()).unwrap(),
                line.parse::<Value>().unwrap(),
            );
            let written = encode(stored.name, Some(stored.version), &stored.content);
            for part in [
                "/metadata/annotations",
                "/metadata/labels",
                "/metadata/uid",
                "/spec",
            ] {
                assert_eq!(written.pointer(part), lease.pointer(part));
            }
        }
    }

    #[test]
    fn a_report_leaves_a_lease_in_format_1() {
        let annotations =
            json!({FORMAT_KEY: "1", REPLICA: IDENTITY_1, NOTES: "", LOADS: "", REPORT: "{"});
        let stored = check_round_trip(REPLICA_NAME, annotations);
        assert_eq!(stored.member().unwrap().report.as_deref(), Some("{"));
    }

    #[test]
    fn vouches_leave_a_lease_in_format_1() {
        let vouches = "0000000000000001:1800000000 0000000000000002:1800000001:00000000-00000009";
        let annotations =
            json!({FORMAT_KEY: "1", REPLICA: IDENTITY_1, NOTES: "", LOADS: "", CHECKED: vouches});
        let stored = check_round_trip(REPLICA_NAME, annotations);
        let second = stored.member().unwrap().vouches.as_ref().unwrap()[1];
        assert_eq!((second.slice.last, second.checked_at), (9, 1_800_000_001));
    }

    #[test]
    fn only_a_longer_term_takes_format_2() {
        let lease = |format: &str, identity: String| json!({FORMAT_KEY: format, REPLICA: identity, NOTES: "", LOADS: ""});
        let stretched = IDENTITY_1.replace('}', r#","term":16000}"#);
        let stored = check_round_trip(REPLICA_NAME, lease("2", stretched));
        assert_eq!(stored.member().unwrap().term, 16_000);

        let behind = IDENTITY_1.replace(r#""host""#, r#""behind":true,"host""#);
        let stored = check_round_trip(REPLICA_NAME, lease("1", behind));
        assert_eq!(stored.member().unwrap().term, STANDARD_TERM);
        let reconciled = RECORD_1.replace(
            r#""since":1800000000000"#,
            r#""reconciled":true,"since":1800000000000"#,
        );
        let stored = check_round_trip(RECORD_NAME, json!({FORMAT_KEY: "1", RECORD: reconciled}));
        assert!(stored.record().unwrap().slices[0].reconciled);
    }

    #[test]
    fn what_cannot_be_read_says_why() {
        let record = |text: String| json!({FORMAT_KEY: "1", RECORD: text});
        for (name, annotations, expected) in [
            (
                RECORD_NAME,
                json!({FORMAT_KEY: "3", RECORD: RECORD_1}),
                "it has format 3",
            ),
            (
                RECORD_NAME,
                json!({RECORD: RECORD_1}),
                "tiphys/format is damaged (it is missing)",
            ),
            (
                RECORD_NAME,
                record("{".into()),
                "tiphys/record is damaged (EOF",
            ),
            (
                RECORD_NAME,
                record(RECORD_1.replace("prod", "test")),
                "another destination",
            ),
            (
                RECORD_NAME,
                record(RECORD_1.replace(":10,", ":11,")),
                "every hash once",
            ),
            (
                REPLICA_NAME,
                json!({FORMAT_KEY: "1", REPLICA: IDENTITY_1}),
                "tiphys/notes",
            ),
            (
                REPLICA_NAME,
                json!({FORMAT_KEY: "1", REPLICA: IDENTITY_1, NOTES: "x"}),
                "KEY:UID",
            ),
        ] {
            match read(name, &annotations).content {
                Content::Unreadable(problem) => assert!(problem.contains(expected), "{problem}"),
                content => panic!("{annotations} gave {content:?}"),
            }
        }
    }
}
