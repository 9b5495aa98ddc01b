//! Takes what the hub says into the view, and marks what must be thought about again.

use std::collections::BTreeSet;

use super::claim::Claim;
use super::lease::Membership;
use super::peers::Roster;
use super::{Due, Replica};
use crate::{
    Content, Holder, Incarnation, Name, Notice, Revision, Snapshot, State, Stored, Time,
    WatchEvent, WriteResult,
};

impl Replica {
    pub fn handle_watch(&mut self, now: Time, event: WatchEvent) {
        self.watch_heard = self.lease.uptime.at(now);
        match event {
            WatchEvent::Reset(snapshot) => {
                // The events that follow go on from here, even if the view was further.
                self.view.complete_to = snapshot.revision;
                self.merge(now, &snapshot);
            }
            WatchEvent::Changed(stored) => {
                let revision = stored.version.revision;
                self.insert(now, stored, revision);
                self.view.complete_to = self.view.complete_to.max(revision);
            }
            WatchEvent::Deleted(stored) => {
                self.remove(now, stored.name, stored.version.revision);
                if let (Name::Replica(id), Some(member)) = (stored.name, stored.member()) {
                    self.peers.deleted_with_term(id, member.term);
                }
                self.view.complete_to = self.view.complete_to.max(stored.version.revision);
            }
        }
    }

    /// The answer to [`Output::List`](super::Output::List), or `None` if it failed.
    pub fn handle_list(&mut self, now: Time, snapshot: Option<Snapshot>) {
        let Some(known) = self.outbox.finish_list(now) else {
            return;
        };
        self.due.peers = Due::NOW;
        let Some(snapshot) = snapshot else { return };
        if known.is_ahead_of(&snapshot) {
            return self.start_over(now, &snapshot);
        }
        self.merge(now, &snapshot);
        let is_listed = |id| {
            snapshot
                .leases
                .iter()
                .any(|it| it.name == Name::Replica(id))
        };
        self.peers.listed(self.lease.uptime.at(now), is_listed);
    }

    /// How the [`Output::Write`](super::Output::Write) to `name` ended.
    pub fn handle_write_result(&mut self, now: Time, name: Name, result: WriteResult) {
        let base = match name {
            Name::Replica(id) if id == self.lease.id => return self.handle_renewal(now, result),
            Name::Replica(id) => {
                self.due.peers = Due::NOW;
                if let WriteResult::Written(stored) = &result
                    && let Some(member) = stored.member().filter(|it| it.state == State::Evicted)
                {
                    let host = member.host.clone();
                    self.outbox.notice(Notice::Evicted(Holder { id, host }));
                }
                self.peers
                    .slot(id)
                    .and_then(|slot| slot.finish(now, &result))
            }
            Name::Record(key) => {
                self.due.everything_about_records();
                let claim = self.claims.get_mut(&key);
                claim.and_then(|claim| claim.finish(now, &result, &mut self.outbox))
            }
        };
        match (result, base) {
            (WriteResult::Written(stored), _) => {
                let revision = stored.version.revision;
                self.insert(now, stored, revision);
            }
            (WriteResult::Deleted, Some(base)) => self.remove(now, name, base.revision),
            _ => {}
        }
    }

    fn handle_renewal(&mut self, now: Time, result: WriteResult) {
        let was_awaited =
            !self.lease.is_valid(now) || self.lease.urgent_beat > self.lease.confirmed_beat;
        self.lease
            .finish(now, &result, self.timing, &mut self.outbox);
        (self.due.lease, self.due.peers) = (Due::NOW, Due::NOW);
        if let WriteResult::Written(stored) = result {
            if was_awaited {
                self.due.everything_about_records();
            }
            let revision = stored.version.revision;
            self.insert(now, stored, revision);
        }
    }

    /// Nothing known about the hub can be trusted, not even that this replica's Lease is its own.
    fn start_over(&mut self, now: Time, snapshot: &Snapshot) {
        self.outbox.notice(Notice::HubRewound);
        self.expel();
        for (id, _) in std::mem::take(&mut self.view).replicas() {
            self.peers.lost(id, false);
        }
        self.merge(now, snapshot);
        self.roster_changed();
        self.outbox.queue.push_back(super::Output::Rewatch);
    }

    fn merge(&mut self, now: Time, snapshot: &Snapshot) {
        let listed: BTreeSet<_> = snapshot.leases.iter().map(|stored| stored.name).collect();
        let names = self.view.leases().map(|stored| stored.name);
        for name in names
            .filter(|name| !listed.contains(name))
            .collect::<Vec<_>>()
        {
            self.remove(now, name, snapshot.revision);
        }
        for stored in &snapshot.leases {
            self.insert(now, stored.clone(), snapshot.revision);
        }
        self.view.complete_to = self.view.complete_to.max(snapshot.revision);
        if !self.has_listed {
            (self.has_listed, self.due.lease) = (true, Due::NOW);
        }
        self.find_records_to_open(snapshot);
    }

    /// Finds the new records that are safe to open. Whoever holds part of a deleted record noted it
    /// before it was deleted, so any snapshot that has the new record has those notes too.
    fn find_records_to_open(&mut self, snapshot: &Snapshot) {
        let mut members = Vec::new();
        for stored in &snapshot.leases {
            match (stored.name, stored.member()) {
                (Name::Replica(_), None) => return,
                (_, member) => members.extend(member.filter(|it| !it.state.is_final())),
            }
        }
        if self.peers.unaccounted().next().is_some()
            || self.lease.membership == Membership::Expelled
        {
            return;
        }
        for stored in &snapshot.leases {
            let (Name::Record(key), Some(record)) = (stored.name, stored.record()) else {
                continue;
            };
            let incarnation = Incarnation::from(stored.version.uid);
            let mut notes = members.iter().filter_map(|member| member.note(key));
            if !record.open
                && notes.all(|note| note.incarnation == incarnation)
                && let Some(claim) = self.claims.get_mut(&key)
            {
                claim.cleared = Some(incarnation);
                self.due.claims = Due::NOW;
            }
        }
    }

    fn insert(&mut self, now: Time, stored: Stored, as_of: Revision) {
        let name = stored.name;
        let Some(old) = self.view.insert(stored, as_of) else {
            return;
        };
        let Some(new) = self.view.get(name) else {
            return;
        };
        if let Content::Unreadable(problem) = &new.content
            && old.as_ref().is_none_or(|old| old.content != new.content)
        {
            self.outbox.notice(Notice::Unreadable {
                name,
                problem: problem.clone(),
            });
        }
        match name {
            Name::Record(key) => {
                self.due.everything_about_records();
                let Some(record) = new.record() else { return };
                let claim = self.claims.entry(key);
                claim
                    .or_insert_with(|| Claim::new(record.destination.clone(), now))
                    .changed_at = now;
                for owner in record.slices.iter().filter_map(|entry| entry.owner_id()) {
                    if owner != self.lease.id && self.peers.heard_of(owner) {
                        self.due.peers = Due::NOW;
                    }
                }
            }
            Name::Replica(id) => {
                if id == self.lease.id {
                    self.due.lease = Due::NOW;
                } else {
                    self.peers.saw(id, self.lease.uptime.at(now));
                }
                let (old, new) = (old.as_ref().and_then(Stored::member), new.member());
                match old.zip(new) {
                    Some((old, new))
                        if (old.state, old.behind, old.drained, old.shard)
                            == (new.state, new.behind, new.drained, new.shard) =>
                    {
                        if id != self.lease.id && old.notes != new.notes {
                            self.due.claims = Due::NOW;
                        }
                    }
                    _ => self.roster_changed(),
                }
            }
        }
    }

    fn remove(&mut self, now: Time, name: Name, revision: Revision) {
        let Some(old) = self.view.remove(name, revision) else {
            return;
        };
        match name {
            Name::Record(key) => {
                self.due.everything_about_records();
                if let Some(claim) = self.claims.get_mut(&key) {
                    claim.changed_at = now;
                }
            }
            Name::Replica(id) => {
                if id != self.lease.id {
                    self.peers
                        .lost(id, old.member().is_some_and(|it| it.state.is_final()));
                }
                self.roster_changed();
            }
        }
    }

    fn roster_changed(&mut self) {
        self.roster = Roster::of(&self.view);
        self.due = Due::ALL;
    }
}
