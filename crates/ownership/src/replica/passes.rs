//! The passes that turn a replica's state into requests. Each runs when something it depends on
//! has changed or its alarm is due, and works everything out afresh.

use super::claim::{Claim, Effects};
use super::holds::Issuer;
use super::lease::Membership;
use super::peers::Inspection;
use super::planner::Planner;
use super::situation::Situation;
use super::{Output, Replica};
use crate::placement::{Peer, ShardChoice};
use crate::time::{
    ABORT, Alarm, LEAVE_DRAIN, LEAVE_GIVE_UP, Millis, PLAN, VACANCY, VACANCY_PER_DESTINATION,
    WATCH_SILENCE,
};
use crate::{MAX_NOTES, Member, Name, Notice, ReplicaId, STANDARD_TERM, State, Time};

/// How many records one replica writes at once.
const WRITES_IN_FLIGHT: usize = 32;
/// Plans are this far apart, and a millisecond more for every ten destinations.
const PLAN_SPACING: Millis = 50;

/// When each pass is next to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Due {
    pub peers: Time,
    pub plan: Time,
    pub claims: Time,
    pub lease: Time,
}

impl Due {
    pub const NOW: Time = Time(0);
    pub const ALL: Self = Self::all(Self::NOW);

    const fn all(time: Time) -> Self {
        Self {
            peers: time,
            plan: time,
            claims: time,
            lease: time,
        }
    }

    pub fn everything_about_records(&mut self) {
        (self.plan, self.claims) = (Self::NOW, Self::NOW);
    }

    pub fn earliest(self) -> Time {
        self.peers.min(self.plan).min(self.claims).min(self.lease)
    }
}

impl Replica {
    pub(super) fn run_due_passes(&mut self, now: Time, issuer: &mut impl Issuer) {
        if self.due.lease <= now {
            self.check_membership();
        }
        if self.lease.is_joined() && self.issued_until < self.lease.expires {
            self.issued_until = self.lease.expires;
            issuer.renew(self.issued_until);
        }
        if self.due.peers <= now {
            self.due.peers = self.inspect_peers(now);
        }
        if self.due.plan <= now {
            self.due.plan = self.plan(now);
        }
        if self.due.claims <= now {
            self.due.claims = self.review_claims(now, issuer);
        }
        if self.due.lease <= now {
            self.due.lease = self.renew_lease(now);
        }
        if self.outbox.list_due() <= now {
            self.peers.list_sent();
            self.outbox.send_list(self.view.known());
        }
    }

    pub(super) fn situation(&self, now: Time) -> Situation<'_> {
        Situation {
            now,
            id: self.lease.id,
            evicted_id: self.evicted_id,
            host: &self.settings.host,
            view: &self.view,
            roster: &self.roster,
            peers: &self.peers,
            is_joined: self.lease.is_joined(),
            lease_valid: self.lease.is_valid(now),
            next_beat: self.lease.beat + 1,
            confirmed_beat: self.lease.confirmed_beat,
            writes_end: self.issued_until + ABORT,
            leaving_since: self.leaving_since,
            is_stalled: self.progress.is_stalled(),
            patience: VACANCY,
        }
    }

    fn check_membership(&mut self) {
        let Membership::Joined(uid) = self.lease.membership else {
            return;
        };
        let own = self.view.get(Name::Replica(self.lease.id));
        match own
            .filter(|it| it.version.uid == uid)
            .and_then(|it| it.member())
        {
            Some(member) if member.state == State::Left => self.lease.membership = Membership::Left,
            Some(member) if member.state != State::Evicted => self.drained = member.drained,
            member => {
                if member.is_some() {
                    self.evicted_id = Some(self.lease.id);
                }
                self.outbox.notice(Notice::Expelled);
                self.expel();
            }
        }
    }

    pub(super) fn expel(&mut self) {
        if !self.has_left() {
            self.lease.membership = Membership::Expelled;
            self.claims.values_mut().for_each(Claim::cancel_grants);
            self.due = Due::ALL;
        }
    }

    fn inspect_peers(&mut self, now: Time) -> Time {
        if !self.lease.is_valid(now) {
            return Time::NEVER;
        }
        let uptime = self.lease.uptime;
        if self
            .progress
            .check(uptime.at(now), self.roster.any_keeps_up)
        {
            self.due = Due::ALL;
            if self.progress.is_stalled() {
                self.outbox.notice(Notice::Stalled);
            }
        }
        // The watch carries this replica's own renewals, so it is never quiet for long.
        if uptime.at(now) >= self.watch_heard + WATCH_SILENCE.max(2 * self.timing.renew) {
            self.watch_heard = uptime.at(now);
            self.outbox.queue.push_back(Output::Rewatch);
        }
        // Evicted before this replica is active, its predecessor's slices would go to the others, only
        // to be handed back.
        let own = self.view.member(self.lease.id);
        let is_active = own.is_some_and(|it| it.state != State::Starting);
        let inspection = Inspection {
            view: &self.view,
            uptime,
            longest_term: self.timing.longest_term,
            kept: &self.kept,
            exited: if is_active { &self.exited } else { &[] },
            is_planner: self.roster.planner() == Some(self.lease.id),
        };
        let mut alarm = Alarm::new(now);
        if self
            .peers
            .inspect(&inspection, &mut alarm, &mut self.outbox)
        {
            self.due.everything_about_records();
        }
        alarm.next
    }

    fn plan(&mut self, now: Time) -> Time {
        let situation = self.situation(now);
        if !situation.is_planner() {
            self.planner = Planner::default();
            return Time::NEVER;
        }
        // A plan made before the last one is in the records would place the same load twice.
        let is_busy = self.claims.values().any(Claim::has_orders);
        let Some(workload) = self
            .workload
            .clone()
            .filter(|_| situation.lease_valid && !is_busy)
        else {
            return Time::NEVER;
        };
        let earliest = self.planned_at + PLAN_SPACING + self.claims.len() as Millis / 10;
        if now < earliest {
            return earliest;
        }
        let mut planner = std::mem::take(&mut self.planner);
        let (orders, warnings) = planner.plan(
            &self.situation(now),
            &workload,
            self.settings.method,
            self.shard_count(),
        );
        (self.planner, self.planned_at) = (planner, now);
        for order in orders {
            let stored = self.view.get(Name::Record(order.key));
            let is_readable = stored.is_none_or(|stored| stored.record().is_some());
            if let Some(claim) = self.claims.get_mut(&order.key).filter(|_| is_readable) {
                claim.orders.push((order.slice, order.successor));
                self.due.claims = Due::NOW;
            }
        }
        warnings
            .into_iter()
            .for_each(|it| self.outbox.notice(Notice::Placement(it)));
        now + PLAN
    }

    fn review_claims(&mut self, now: Time, issuer: &mut impl Issuer) -> Time {
        self.note_lapse(now);
        let (mut claims, mut outbox) = (
            std::mem::take(&mut self.claims),
            std::mem::take(&mut self.outbox),
        );
        let (mut writing, mut vacant) = (0, 0);
        for claim in claims.values() {
            writing += usize::from(claim.is_writing());
            vacant += Millis::from(claim.vacant_since.is_some());
        }
        let situation = Situation {
            patience: VACANCY + vacant * VACANCY_PER_DESTINATION,
            ..self.situation(now)
        };
        issuer.set_planner(situation.is_joined && situation.is_planner());
        let mut effects = Effects {
            alarm: Alarm::new(now),
            outbox: &mut outbox,
            issuer,
            write_budget: WRITES_IN_FLIGHT.saturating_sub(writing),
            note_budget: MAX_NOTES - self.lease.notes.len(),
            replan: false,
        };
        let (mut notes_changed, mut is_urgent) = (false, false);
        claims.retain(|&key, claim| {
            let before = claim.note;
            claim.review(key, &situation, &mut effects);
            if claim.note != before {
                notes_changed = true;
                // A note that goes, or stops being ready, can wait for the next renewal.
                is_urgent |= claim
                    .note
                    .is_some_and(|(note, beat)| note.ready || beat == situation.next_beat);
            }
            claim.wanted
                || claim.note.is_some()
                || claim.is_writing()
                || situation.view.record(key).is_some()
        });
        let Effects {
            mut alarm, replan, ..
        } = effects;
        if situation.lease_valid {
            alarm.set(self.lease.expires);
        }
        if let Some(since) = self.leaving_since {
            alarm.reached(since + LEAVE_DRAIN);
        }

        (self.claims, self.outbox, self.holdings_changed) = (claims, outbox, true);
        if notes_changed {
            self.lease.notes = self
                .claims
                .values()
                .filter_map(|it| Some(it.note?.0))
                .collect();
        }
        if is_urgent && self.lease.notes.len() == MAX_NOTES {
            self.outbox.notice(Notice::Full);
        }
        if is_urgent {
            self.lease.urgent_beat = self.lease.beat + 1;
        }
        if is_urgent || self.leaving_since.is_some() || !self.lease.is_joined() {
            self.due.lease = Due::NOW;
        }
        if replan {
            self.due.plan = Due::NOW;
        }
        alarm.next
    }

    fn note_lapse(&mut self, now: Time) {
        let has_lapsed = self.lease.is_joined() && !self.lease.is_valid(now);
        match (
            std::mem::replace(&mut self.has_lapsed, has_lapsed),
            has_lapsed,
        ) {
            (false, true) => self.outbox.notice(Notice::Lapsed),
            (true, false) if self.lease.is_joined() => self.outbox.notice(Notice::Resumed),
            _ => {}
        }
    }

    fn holds_nothing(&self) -> bool {
        self.claims.values().all(|claim| claim.holds.is_empty())
    }

    /// Whether it is leaving, and waits only for revoked Permits to run out. It may have to exit
    /// before they do, and then each further renewal would have put off its eviction.
    fn awaits_revoked_permits(&self) -> bool {
        self.leaving_since.is_some()
            && !self.holds_nothing()
            && self.claims.values().all(|claim| claim.holds.are_revoked())
    }

    fn renew_lease(&mut self, now: Time) -> Time {
        let mut alarm = Alarm::new(now);
        if let Some(since) = self.leaving_since {
            let has_no_lease = !self.lease.is_joined() && !self.lease.is_in_flight();
            let is_done =
                has_no_lease && self.holds_nothing() || alarm.reached(since + LEAVE_GIVE_UP);
            if is_done && !self.has_left() {
                self.lease.membership = Membership::Left;
                self.due.claims = Due::NOW;
            }
        }
        if self.lease.membership == Membership::Expelled
            && !self.lease.is_in_flight()
            && self.holds_nothing()
        {
            match self.view.get(Name::Replica(self.lease.id)) {
                Some(_) => self.peers.saw(self.lease.id, self.lease.uptime.at(now)),
                None => self.peers.lost(self.lease.id, true),
            }
            self.lease.take_next_id();
        }
        let own = match self.lease.membership {
            Membership::Joining if self.has_listed => None,
            Membership::Joined(_) => self.view.get(Name::Replica(self.lease.id)),
            Membership::Joining | Membership::Expelled | Membership::Left => return alarm.next,
        };
        let (state, shard) = (self.state(), self.next_shard());
        let published = own.and_then(|stored| stored.member());
        let differs = published.is_none_or(|it| {
            (it.state, it.shard, &it.standby) != (state, Some(shard), &self.standby)
        });
        if self.awaits_revoked_permits() && !differs {
            return alarm.next;
        }
        if self
            .lease
            .is_due(own, differs, self.timing.renew, &mut alarm)
        {
            self.shard = Some(shard);
            let member = Member {
                host: self.settings.host.clone(),
                beat: 0,
                renewed: now,
                term: STANDARD_TERM,
                state,
                behind: self.progress.is_behind(),
                drained: self.drained,
                shard: self.shard,
                standby: self.standby.clone(),
                notes: self.lease.notes.clone(),
                loads: self.loads.clone(),
                report: self.report.clone(),
                vouches: Some(self.vouches.clone()),
            };
            self.lease
                .send(now, own, member, self.timing, &mut self.outbox);
        }
        alarm.next
    }

    fn state(&self) -> State {
        match self.leaving_since {
            Some(_) if self.holds_nothing() => State::Left,
            Some(_) => State::Leaving,
            None if self.workload.is_none() => State::Starting,
            None if self.progress.is_stalled() => State::Stalled,
            None => State::Active,
        }
    }

    /// The other replicas that are staying.
    fn staying_peers(&self) -> impl Iterator<Item = (ReplicaId, &Member)> {
        self.view.members().filter(|(id, member)| {
            *id != self.lease.id && member.state != State::Leaving && !member.state.is_final()
        })
    }

    fn shard_count(&self) -> u32 {
        let alive = || self.staying_peers().count() as u32 + 1;
        self.settings.shard_count.unwrap_or_else(alive)
    }

    fn next_shard(&self) -> u32 {
        if let ShardChoice::Fixed(shard) = self.settings.shard {
            return shard;
        }
        let seniority = self.view.seniority(self.lease.id);
        let peers = self.staying_peers().filter_map(|(id, member)| {
            let is_older = self.view.seniority(id) < seniority;
            Some(Peer {
                shard: member.shard?,
                is_older,
            })
        });
        (self.settings.shard).next(self.shard, &peers.collect::<Vec<_>>(), self.shard_count())
    }
}
