//! What the replicas' Leases say about checks that `reconciledAt` does not show.
//!
//! A check that finds nothing new is not worth a write in a large fleet. Its owner vouches for a
//! whole slice instead: "each Application in it that is not Unknown was checked at this time or
//! later". That stays true whatever becomes of the owner, so its successor and the commands go by it.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tiphys_argocd::Time;
use tiphys_ownership::{Holdings, MAX_VOUCHES, Member, RecordKey, Slice, Vouch};

use super::key::AppKey;
use super::stored::StoredApp;
use super::summary::Summary;
use crate::{Config, Resync};

/// The share of the writes allowed at rest that a large fleet spends on keeping `reconciledAt` moving.
const SHARE_FOR_TURNS: f64 = 0.25;
/// Replicas whose clocks differ by more cannot judge each other's times.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// The newest word on each slice, from any replica.
#[derive(Clone, Debug, Default)]
pub struct Vouches(BTreeMap<(RecordKey, Slice), Time>);

/// What is known of an Application's checks besides its `reconciledAt`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checks {
    /// It was checked at this time or later.
    pub last: Option<Time>,
    pub storing: Storing,
}

/// Whether the next check is stored, if it finds nothing new.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Storing {
    /// In a small fleet, where one that is left out is forgotten.
    #[default]
    UnlessEarly,
    /// In a large fleet, where one that is forgotten would hold its slice's vouch back.
    Always,
    VouchedFor,
}

/// What the schedule knows of an Application that this replica serves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    /// The last check that may have gone unstored.
    pub checked_at: Option<Time>,
    /// Its last refresh went well or it has had none, and the next only waits for a worker or has just begun.
    pub is_only_queued: bool,
}

/// What to put on the Lease, and the Applications whose turn must come soon for that to stay recent.
pub struct Renewal {
    pub vouches: Vec<Vouch>,
    pub overdue: Vec<AppKey>,
}

impl Vouches {
    pub fn of<'a>(members: impl IntoIterator<Item = &'a Member>, now: Time) -> Self {
        let mut this = Self::default();
        let vouches = members.into_iter().filter_map(|it| it.vouches.as_deref());
        this.learn(vouches.flatten(), now);
        this
    }

    /// When `app` is known to have been checked, if that is later than its `reconciledAt` says.
    pub fn checked_at(&self, app: &Summary) -> Option<Time> {
        if self.0.is_empty() || app.is_unknown() {
            return None;
        }
        self.of_slice(app)
            .filter(|at| Some(*at) > app.reconciled_at)
    }

    /// `app` as if every check had been stored.
    pub fn apply<'a>(&self, app: &'a Summary) -> Cow<'a, Summary> {
        app.as_checked_at(self.checked_at(app))
    }

    fn of_slice(&self, app: &Summary) -> Option<Time> {
        let key = app.destination.key();
        let slices =
            (self.0.range((key, Slice::new(0, 0))..)).take_while(|((it, _), _)| *it == key);
        let around = slices.filter(|((_, slice), _)| slice.contains(app.hash));
        around.map(|(_, at)| *at).max()
    }

    fn learn<'a>(&mut self, vouches: impl Iterator<Item = &'a Vouch>, now: Time) {
        for vouch in vouches {
            let at = Time::from_unix(vouch.checked_at);
            if at.since(now) <= CLOCK_SKEW {
                let known = self.0.entry((vouch.key, vouch.slice)).or_insert(at);
                *known = at.max(*known);
            }
        }
    }
}

/// One replica's part: what it says on its Lease, and which checks it may therefore leave unstored.
#[derive(Default)]
pub struct Vouching {
    known: Arc<Vouches>,
    /// What this replica last said, and what of that the hub has.
    said: Vec<Vouch>,
    stored: Vouches,
    /// The slices whose time is held back by an Application that a free worker would not help.
    held_back: BTreeSet<(RecordKey, Slice)>,
    /// How long it takes until every Application has had its turn. `None` if each check is stored.
    round: Option<Duration>,
}

impl Vouching {
    /// Also what Leases said that have gone since.
    pub fn known(&self) -> &Arc<Vouches> {
        &self.known
    }

    /// How often to call [`Self::renew`].
    pub fn period(resync: Resync) -> Duration {
        let longest = Duration::from_secs(10);
        resync.period.map_or(longest, |it| longest.min(it / 8))
    }

    /// `own` is this replica's Lease, and `all` includes it.
    pub fn handle_leases(
        &mut self,
        own: Option<&Member>,
        all: &[&Member],
        applications: usize,
        config: &Config,
        now: Time,
    ) {
        let (resync, most_writes) = (config.resync, config.most_writes_at_rest);
        let Some((period, limit)) = resync.period.zip(resync.stale_after()) else {
            return;
        };
        let known = Arc::make_mut(&mut self.known);
        let vouches = all.iter().filter_map(|it| it.vouches.as_deref());
        known.learn(vouches.flatten(), now);
        known
            .0
            .retain(|_, at| now.since(*at) < limit.saturating_mul(2));
        self.stored = Vouches::of(own, now);

        // Any replica ends a stale green, so all must know of vouches. An earlier release does not.
        let would_see = |member: &&Member| {
            let skew = (member.renewed.0 / 1_000).abs_diff(now.unix().unsigned_abs());
            member.state.is_final() || member.vouches.is_some() && skew <= CLOCK_SKEW.as_secs()
        };
        let between_checks = period.saturating_add(resync.jitter / 2);
        let is_large = applications as f64 > between_checks.as_secs_f64() * most_writes;
        // In whole minutes, so that a few new Applications do not deal the turns anew.
        let round =
            ((applications as f64 / most_writes / SHARE_FOR_TURNS) as u64).next_multiple_of(60);
        self.round = (is_large && all.iter().all(would_see)).then(|| Duration::from_secs(round));
    }

    pub fn renew(
        &mut self,
        apps: &[Arc<StoredApp>],
        holdings: &Holdings,
        standing: impl Fn(&AppKey) -> Standing,
        resync: Resync,
        now: Time,
    ) -> Renewal {
        let lag = resync.stale_after().map_or(Duration::MAX, |it| it / 2);
        let mut overdue = Vec::new();
        self.held_back.clear();
        #[derive(Default)]
        struct Tally {
            oldest: Option<Time>,
            applications: usize,
            is_needed: bool,
        }
        let mut tallies = BTreeMap::<_, Tally>::new();
        let is_checked = |app: &&Arc<StoredApp>| !app.is_paused && !app.is_unknown();
        for app in apps.iter().filter(is_checked) {
            let Some(held) = holdings.find(&app.destination, app.hash) else {
                continue;
            };
            let standing = standing(&app.key);
            let unstored = standing.checked_at.max(self.known.checked_at(app));
            let at = unstored.max(app.reconciled_at).unwrap_or_default();
            // One that lags holds its slice's time back, so the others store their checks before
            // they could be taken for stale. But not for a long queue, which writes would lengthen.
            match (now.since(at) >= lag, standing.is_only_queued) {
                (false, _) => {}
                (true, true) => overdue.push(app.key.clone()),
                (true, false) => _ = self.held_back.insert((app.destination.key(), held.slice)),
            }
            let tally = tallies.entry((&app.destination, held.slice)).or_default();
            tally.oldest = Some(tally.oldest.map_or(at, |oldest| oldest.min(at)));
            tally.applications += 1;
            tally.is_needed |= self.round.is_some() || unstored > app.reconciled_at;
        }
        let mut tallies = Vec::from_iter(tallies.into_iter().filter(|(_, it)| it.is_needed));
        tallies.sort_by_key(|(_, it)| Reverse(it.applications));
        let vouch =
            |((destination, slice), tally): ((&tiphys_ownership::Destination, _), Tally)| Vouch {
                key: destination.key(),
                slice,
                checked_at: tally.oldest.unwrap_or_default().unix(),
            };
        let mut said: Vec<_> = tallies.into_iter().map(vouch).collect();

        // What it has handed over stays for a while, for a successor that has not started yet.
        let held = holdings
            .destinations
            .iter()
            .map(|(it, held)| (it.key(), held));
        let held = BTreeMap::from_iter(held);
        let was_handed_over = |it: &Vouch| {
            let slices = held.get(&it.key).into_iter().flat_map(|it| &it.slices);
            self.known.0.contains_key(&(it.key, it.slice))
                && !slices.into_iter().any(|held| held.slice.covers(it.slice))
        };
        said.extend(self.said.iter().copied().filter(was_handed_over));
        said.truncate(MAX_VOUCHES);
        self.said.clone_from(&said);
        Renewal {
            vouches: said,
            overdue,
        }
    }

    /// `own` is the last check that this replica has left unstored.
    pub fn checks(&self, app: &Summary, own: Option<Time>, now: Time) -> Checks {
        let is_vouched_for = |round: Duration| {
            let key = app.destination.key();
            let mut held_back = self.held_back.iter();
            let is_fresh = self.stored.of_slice(app).is_some()
                && !held_back.any(|(it, slice)| *it == key && slice.contains(app.hash));
            let turns = |at: Time| {
                (at.unix() + i64::from(app.hash.0))
                    .checked_div_euclid(round.as_secs().cast_signed())
            };
            is_fresh && !app.is_unknown() && app.reconciled_at.map(turns) == Some(turns(now))
        };
        Checks {
            last: own.max(self.known.checked_at(app)).filter(|at| *at <= now),
            storing: match self.round.map(is_vouched_for) {
                None => Storing::UnlessEarly,
                Some(false) => Storing::Always,
                Some(true) => Storing::VouchedFor,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tiphys_ownership::{STANDARD_TERM, State};

    use super::*;
    use crate::fixtures::{held, here, holdings, stored};

    const LARGE: usize = 10_000;

    fn at(second: i64) -> Time {
        Time::from_unix(1_800_000_000 + second)
    }

    fn green(name: &str, checked: i64) -> Arc<StoredApp> {
        let status = json!({"reconciledAt": at(checked), "sync": {"status": "Synced"}});
        stored(name, json!({"status": status}))
    }

    fn member(vouches: Option<&[Vouch]>, renewed: i64) -> Member {
        Member {
            host: "host".into(),
            beat: 0,
            renewed: tiphys_ownership::Time(at(renewed).unix().unsigned_abs() * 1_000),
            term: STANDARD_TERM,
            state: State::Active,
            behind: false,
            drained: false,
            shard: None,
            standby: None,
            notes: Arc::default(),
            loads: Arc::default(),
            report: None,
            vouches: vouches.map(Into::into),
        }
    }

    fn whole(checked: i64) -> Vouch {
        Vouch {
            key: here().key(),
            slice: Slice::WHOLE,
            checked_at: at(checked).unix(),
        }
    }

    /// At second `now`, with a Lease that vouches for second 0.
    fn vouching(applications: usize, peer: &Member, now: i64) -> Vouching {
        let (mut vouching, own) = (Vouching::default(), member(Some(&[whole(0)]), now));
        let all = [&own, peer];
        vouching.handle_leases(
            Some(&own),
            &all,
            applications,
            &Config::new("argocd"),
            at(now),
        );
        vouching
    }

    /// How many of 1,000 Applications that were stored 100 s ago must store their next check.
    fn stores(applications: usize, peer: Member, now: i64) -> usize {
        let vouching = vouching(applications, &peer, now);
        let apps = (0..1_000).map(|it| green(&it.to_string(), now - 100));
        let checks = apps.map(|app| vouching.checks(&app, None, at(now)));
        checks
            .filter(|it| it.storing != Storing::VouchedFor)
            .count()
    }

    #[test]
    fn a_large_fleet_stores_its_checks_in_turn() {
        // Five a second of 10,000, for 100 s.
        assert!((30..70).contains(&stores(LARGE, member(Some(&[]), 0), 0)));
    }

    #[test]
    fn each_check_is_stored_in_a_small_fleet_and_wherever_a_vouch_could_be_missed() {
        assert_eq!(stores(3_000, member(Some(&[]), 0), 0), 1_000);
        assert_eq!(stores(LARGE, member(None, 0), 0), 1_000);
        assert_eq!(stores(LARGE, member(Some(&[]), 3_600), 0), 1_000);
    }

    fn said(
        vouching: &mut Vouching,
        apps: &[Arc<StoredApp>],
        held: &Holdings,
        checked_at: impl Fn(&AppKey) -> Option<Time>,
    ) -> Vec<Vouch> {
        let standing = |key: &AppKey| Standing {
            checked_at: checked_at(key),
            is_only_queued: false,
        };
        (vouching.renew(apps, held, standing, Resync::default(), at(100))).vouches
    }

    #[test]
    fn a_stuck_application_has_its_slice_stored_but_one_in_the_queue_is_only_hurried() {
        for is_only_queued in [false, true] {
            let mut vouching = vouching(LARGE, &member(Some(&[]), 300), 300);
            let (apps, held) = (
                [green("late", 0), green("b", 300)],
                holdings(here(), held()),
            );
            let standing = |_: &AppKey| Standing {
                checked_at: None,
                is_only_queued,
            };
            let renewal = vouching.renew(&apps, &held, standing, Resync::default(), at(300));
            assert_eq!(renewal.overdue.len(), usize::from(is_only_queued));
            assert_eq!(
                vouching.checks(&apps[1], None, at(300)).storing == Storing::VouchedFor,
                is_only_queued
            );
        }
    }

    #[test]
    fn a_vouch_is_for_the_oldest_check_and_is_inherited() {
        let mut vouching = vouching(LARGE, &member(Some(&[whole(20)]), 100), 100);
        let unknown = stored("c", json!({"status": {"reconciledAt": at(-9_000)}}));
        let apps = [green("a", -9_000), green("b", -9_000), unknown];
        let held = holdings(here(), held());
        let only_a = |key: &AppKey| (key.name == "a").then(|| at(90));
        assert_eq!(said(&mut vouching, &apps, &held, only_a), [whole(20)]);
        assert_eq!(
            said(&mut vouching, &apps, &held, |_| Some(at(90))),
            [whole(90)]
        );
        let nothing = Holdings::default();
        assert_eq!(said(&mut vouching, &apps, &nothing, |_| None), [whole(90)]);
        let checked = apps.map(|app| vouching.known().checked_at(&app));
        assert_eq!(checked, [Some(at(20)), Some(at(20)), None]);
    }

    #[test]
    fn a_small_fleet_vouches_for_nothing_and_a_time_far_ahead_counts_for_nothing() {
        let mut vouching = vouching(10, &member(Some(&[whole(3_600)]), 100), 100);
        let (apps, held) = ([green("a", 50)], holdings(here(), held()));
        assert_eq!(said(&mut vouching, &apps, &held, |_| None), []);
    }
}
