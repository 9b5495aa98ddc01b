//! The checker: what the audit log says about overlaps and gaps in ownership.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::Owners;
use crate::argo::Argo;
use crate::audit::{AuditEvent, Refresh};

/// The writes to one install's Applications and Leases, in the order in which they arrived.
#[derive(Debug, Clone)]
pub struct History(Vec<AuditEvent>);

/// Two replicas wrote one Application in turn, and its ownership record did not change between.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Overlap {
    pub first: AuditEvent,
    pub second: AuditEvent,
}

/// The time from a request for a refresh to the write that answers it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wait {
    pub application: String,
    pub asked: Timestamp,
    /// `None` if the history ends first.
    pub answered: Option<Timestamp>,
}

impl Wait {
    /// How long it lasted after `start`. One that is still open has lasted until now.
    pub fn length_after(&self, start: Timestamp) -> Duration {
        let end = self.answered.unwrap_or_else(Timestamp::now);
        end.duration_since(self.asked.max(start))
            .try_into()
            .unwrap_or_default()
    }

    pub fn length(&self) -> Duration {
        self.length_after(self.asked)
    }
}

fn is_by_replica(event: &AuditEvent) -> bool {
    event.user_agent != "sandbox" && !event.user.starts_with("argocd-server")
}

fn is_lease_write(event: &AuditEvent) -> bool {
    event.resource == "leases" && event.succeeded()
}

impl History {
    pub fn read(argo: &Argo, start: Timestamp) -> Result<Self> {
        let events = argo.hub().audit().events(|event| {
            event.received >= start
                && event.namespace == argo.namespace()
                && matches!(event.resource.as_str(), "applications" | "leases")
                && event.is_write()
        })?;
        Ok(Self::new(events))
    }

    fn new(mut events: Vec<AuditEvent>) -> Self {
        events.sort_by_key(|event| event.received);
        Self(events)
    }

    /// Every attempt by a replica to write an Application, refused or not.
    pub fn attempts(&self) -> impl Iterator<Item = &AuditEvent> {
        self.0
            .iter()
            .filter(|event| event.resource == "applications" && is_by_replica(event))
    }

    /// The attempts that the hub accepted.
    pub fn writes(&self) -> impl Iterator<Item = &AuditEvent> {
        self.attempts().filter(|event| event.succeeded())
    }

    /// The accepted writes to Leases.
    pub fn lease_writes(&self) -> impl Iterator<Item = &AuditEvent> {
        self.0.iter().filter(|event| is_lease_write(event))
    }

    /// The accepted writes that answered a request for a refresh.
    pub fn answers(&self) -> impl Iterator<Item = &AuditEvent> {
        self.writes()
            .filter(|event| event.refresh == Some(Refresh::Answered))
    }

    /// The accepted writes that turned an Application Unknown.
    pub fn unknowns(&self) -> Vec<&AuditEvent> {
        self.writes().filter(|it| it.unknown.is_some()).collect()
    }

    /// The updates of one replica's Lease by another.
    pub fn evictions(&self) -> Vec<&AuditEvent> {
        let mut holders = HashMap::new();
        self.lease_writes()
            .filter(|write| write.name.starts_with("tiphys-replica-") && write.verb != "delete")
            .filter(|write| *holders.entry(&write.name).or_insert(&write.user) != &write.user)
            .collect()
    }

    /// Who wrote each of `applications`.
    pub fn owners(&self, applications: &[String]) -> Owners {
        let mut owners = Owners(
            applications
                .iter()
                .map(|name| (name.clone(), Default::default()))
                .collect(),
        );
        for write in self.writes() {
            if let Some(writers) = owners.0.get_mut(&write.name) {
                writers.insert(write.user.clone());
            }
        }
        owners
    }

    /// Each pair of consecutive writes to one Application by different replicas.
    pub fn changes_of_writer(&self) -> Vec<(&AuditEvent, &AuditEvent)> {
        let mut latest = HashMap::new();
        self.writes()
            .filter_map(|write| Some((latest.insert(&write.name, write)?, write)))
            .filter(|(previous, write)| previous.user != write.user)
            .collect()
    }

    /// The changes of writer that no change of ownership explains.
    ///
    /// Ownership is a stored fact. So when one replica writes an Application after another, the
    /// record of its destination must have been written between the two. That also catches a
    /// former owner's late write, whether it comes before or after its successor's first.
    /// `records` names each Application's record; see [`super::Fleet::records`].
    pub fn overlaps(&self, records: &BTreeMap<String, String>) -> Vec<Overlap> {
        let is_explained = |first: &AuditEvent, second| {
            self.lease_writes_between(first, second)
                .any(|write| Some(&write.name) == records.get(&first.name))
        };
        self.changes_of_writer()
            .into_iter()
            .filter(|(first, second)| !is_explained(first, second))
            .map(|(first, second)| Overlap {
                first: first.clone(),
                second: second.clone(),
            })
            .collect()
    }

    /// For each planned handoff, the time from the owner's release to the successor's first write.
    ///
    /// An owner releases by writing the record or, as it exits, by the last write to its own Lease.
    pub fn handoff_gaps(&self, records: &BTreeMap<String, String>) -> Vec<Duration> {
        let gap = |(first, second): (&AuditEvent, &AuditEvent)| {
            let by_owner = || {
                self.lease_writes_between(first, second)
                    .filter(|write| write.user == first.user)
            };
            let to_record =
                by_owner().filter(|write| Some(&write.name) == records.get(&first.name));
            let release = to_record.last().or_else(|| by_owner().last())?;
            second
                .completed
                .duration_since(release.received)
                .try_into()
                .ok()
        };
        self.changes_of_writer()
            .into_iter()
            .filter_map(gap)
            .collect()
    }

    fn lease_writes_between(
        &self,
        first: &AuditEvent,
        second: &AuditEvent,
    ) -> impl Iterator<Item = &AuditEvent> {
        let position = |write: &AuditEvent| {
            self.0
                .partition_point(|event| event.received < write.received)
        };
        self.0[position(first)..position(second)]
            .iter()
            .filter(|event| is_lease_write(event))
    }

    /// How long each request for a refresh waited. Requests that repeat an open one add nothing.
    pub fn waits(&self) -> Vec<Wait> {
        let mut open: BTreeMap<&str, Timestamp> = BTreeMap::new();
        let mut waits = Vec::new();
        let wait = |name: &str, asked, answered| Wait {
            application: name.to_owned(),
            asked,
            answered,
        };
        for event in self
            .0
            .iter()
            .filter(|event| event.resource == "applications" && event.succeeded())
        {
            if event.refresh == Some(Refresh::Answered) || event.verb == "delete" {
                let asked = open.remove(event.name.as_str());
                waits.extend(asked.map(|asked| wait(&event.name, asked, Some(event.completed))));
            } else if event.refresh == Some(Refresh::Requested) {
                open.entry(&event.name).or_insert(event.received);
            }
        }
        waits.extend(
            open.into_iter()
                .map(|(name, asked)| wait(name, asked, None)),
        );
        waits
    }

    pub fn longest_wait(&self) -> Duration {
        self.waits()
            .iter()
            .map(Wait::length)
            .max()
            .unwrap_or_default()
    }
}

impl fmt::Display for Overlap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, second } = self;
        write!(
            f,
            "{} was written by {} at {} and by {} at {}, with no change of owner between",
            first.name, first.user, first.received, second.user, second.received
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One write a second, each `USER:OBJECT` and perhaps `:STATUS`. The user `test` asks for
    /// refreshes, and all others but `marker` answer. Objects whose names end in `record` are Leases.
    fn history(script: &str) -> History {
        let event = |(second, step): (i64, &str)| {
            let words: Vec<&str> = step.split(':').collect();
            let time = Timestamp::from_second(second).unwrap();
            AuditEvent {
                user: words[0].to_owned(),
                user_agent: if words[0] == "test" {
                    "sandbox"
                } else {
                    "controller"
                }
                .to_owned(),
                resource: if words[1].ends_with("record") {
                    "leases"
                } else {
                    "applications"
                }
                .to_owned(),
                name: words[1].to_owned(),
                code: words.get(2).map_or(200, |code| code.parse().unwrap()),
                received: time,
                completed: time,
                refresh: match words[0] {
                    "test" => Some(Refresh::Requested),
                    "marker" => None,
                    _ => Some(Refresh::Answered),
                },
                ..AuditEvent::default()
            }
        };
        History::new((0..).zip(script.split(' ')).map(event).collect())
    }

    fn records() -> BTreeMap<String, String> {
        [("web".to_owned(), "record".to_owned())].into()
    }

    #[test]
    fn a_change_of_writer_needs_a_change_of_record() {
        for (script, overlaps_at) in [
            ("a:web a:web test:web a:web", &[][..]),
            ("a:web a:record b:web b:record a:web", &[]),
            ("a:web b:record b:web a:web:409 b:web", &[]),
            ("a:web b:other", &[]),
            ("a:web b:web", &[1]),
            ("a:web b:record b:web a:web b:web", &[3, 4]),
            ("a:web b:record a:web b:web", &[3]),
            ("a:web b:record:409 b:web", &[2]),
            ("a:web b:other-record b:web", &[2]),
        ] {
            let overlaps = history(script).overlaps(&records());
            let found: Vec<i64> = overlaps
                .iter()
                .map(|overlap| overlap.second.received.as_second())
                .collect();
            assert_eq!(found, overlaps_at, "{script}");
        }
    }

    #[test]
    fn a_wait_runs_from_the_first_request_to_an_accepted_answer() {
        for (script, expected) in [
            ("test:web a:web", &[(0, Some(1))][..]),
            ("test:web test:web a:web:409 a:other a:web", &[(0, Some(4))]),
            ("test:web a:web a:web test:web", &[(0, Some(1)), (3, None)]),
            ("test:web marker:web a:web", &[(0, Some(2))]),
            ("test:web:500 a:web", &[]),
        ] {
            let waits = history(script).waits();
            let found: Vec<_> = waits
                .iter()
                .map(|wait| {
                    (
                        wait.asked.as_second(),
                        wait.answered.map(Timestamp::as_second),
                    )
                })
                .collect();
            assert_eq!(found, expected, "{script}");
        }
    }

    #[test]
    fn a_handoff_gap_starts_at_the_owners_own_release() {
        let gaps = |script| history(script).handoff_gaps(&records());
        assert_eq!(
            gaps("a:web b:record a:record test:web b:web"),
            [Duration::from_secs(2)]
        );
        assert!(gaps("a:web b:record b:web").is_empty());
    }
}
