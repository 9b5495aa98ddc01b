//! The Leases as a replica that reads only format 1 sees them, for fleets in the middle of an upgrade.

use std::sync::Arc;

use tiphys_ownership::{Content, STANDARD_TERM, Snapshot, Stored, WatchEvent, WriteResult};

use crate::Bug;

/// Which formats a process reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Current,
    Format1 { bug: Option<Bug> },
}

impl Reader {
    fn stored(self, stored: &mut Stored) {
        let Self::Format1 { bug } = self else { return };
        match &mut stored.content {
            Content::Member(member)
                if member.is_stretched() && bug != Some(Bug::TermOverlooked) =>
            {
                stored.content = Content::Unreadable("format 2".into());
            }
            Content::Member(member) => {
                let member = Arc::make_mut(member);
                (member.term, member.behind) = (STANDARD_TERM, false);
            }
            Content::Record(record) => {
                let entries = Arc::make_mut(record).slices.iter_mut();
                entries.for_each(|entry| entry.reconciled = false);
            }
            Content::Unreadable(_) => {}
        }
    }

    pub fn snapshot(self, mut snapshot: Snapshot) -> Snapshot {
        snapshot.leases.iter_mut().for_each(|it| self.stored(it));
        snapshot
    }

    pub fn event(self, mut event: WatchEvent) -> WatchEvent {
        match &mut event {
            WatchEvent::Reset(snapshot) => {
                snapshot.leases.iter_mut().for_each(|it| self.stored(it))
            }
            WatchEvent::Changed(stored) | WatchEvent::Deleted(stored) => self.stored(stored),
        }
        event
    }

    pub fn result(self, mut result: WriteResult) -> WriteResult {
        if let WriteResult::Written(stored) = &mut result {
            self.stored(stored);
        }
        result
    }
}
