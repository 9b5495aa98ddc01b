//! The Leases of a Kubernetes API server, as far as the protocol relies on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use tiphys_ownership::{
    Change, Content, Member, Name, Revision, Snapshot, Stored, Uid, Version, WatchEvent, Write,
    WriteResult,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Hub {
    pub leases: BTreeMap<Name, Stored>,
    pub revision: u64,
}

impl Hub {
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            revision: Revision(self.revision),
            leases: self.leases.values().cloned().collect(),
        }
    }

    pub fn version(&self, name: Name) -> Option<Version> {
        self.leases.get(&name).map(|stored| stored.version)
    }

    /// Returns the reply, and what watchers are told. `second` is the hub's wall clock.
    pub fn apply(
        &mut self,
        Write { name, change }: Write,
        second: i64,
    ) -> (WriteResult, Option<WatchEvent>) {
        let revision = Revision(self.revision + 1);
        let stored = match (change, self.leases.get_mut(&name)) {
            (Change::Create(content), None) => {
                let version = Version {
                    uid: Uid(revision.0.into()),
                    revision,
                };
                let stored = Stored {
                    name,
                    version,
                    created: second,
                    content,
                };
                self.leases.insert(name, stored.clone());
                stored
            }
            (Change::Update(version, content), Some(stored)) if stored.version == version => {
                if stored.content == content {
                    // The real server, too, keeps the version of an object rewritten unchanged.
                    return (WriteResult::Written(stored.clone()), None);
                }
                (stored.version.revision, stored.content) = (revision, content);
                stored.clone()
            }
            (Change::Delete(version), Some(stored)) if stored.version == version => {
                let last = Stored {
                    version: Version {
                        revision,
                        ..version
                    },
                    ..stored.clone()
                };
                self.leases.remove(&name);
                self.revision = revision.0;
                return (WriteResult::Deleted, Some(WatchEvent::Deleted(last)));
            }
            _ => return (WriteResult::Conflict, None),
        };
        self.revision = revision.0;
        (
            WriteResult::Written(stored.clone()),
            Some(WatchEvent::Changed(stored)),
        )
    }

    /// What `kubectl delete` would send.
    pub fn deletion(&self, name: Name) -> Option<Write> {
        Some(Write {
            name,
            change: Change::Delete(self.version(name)?),
        })
    }

    /// An edit of a replica's Lease by somebody else.
    pub fn edit(&self, name: Name, edit: impl FnOnce(&mut Member)) -> Option<Write> {
        let stored = self.leases.get(&name)?;
        let mut member = stored.member()?.clone();
        edit(&mut member);
        Some(Write {
            name,
            change: Change::Update(stored.version, Content::Member(Arc::new(member))),
        })
    }

    /// Plants [`Bug::NoCompareAndSwap`](crate::Bug::NoCompareAndSwap) in a write.
    pub fn make_unconditional(&self, write: &mut Write) {
        if let (Name::Record(_), Change::Update(version, _)) = (write.name, &mut write.change) {
            *version = self.version(write.name).unwrap_or(*version);
        }
    }
}
