//! One line on each part of an install. The lines name nothing, so the page may show them.

use std::collections::BTreeMap;

use serde::Serialize;
use tiphys_reconcile::diagnose::{Cause, Peer, Report, State};

use super::Checkup;
use crate::install::Site;
use crate::output::count;
use crate::status::overview::state_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Good,
    Notable,
    Bad,
}

#[derive(Debug, Serialize)]
pub struct Component {
    pub name: &'static str,
    pub tone: Tone,
    pub text: String,
}

/// How a cluster stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum Reach {
    Reachable,
    /// No replica has reported on it.
    Unreported,
    Paused,
    Slow,
    Unreachable,
    Unregistered,
}

impl Reach {
    pub fn tone(self) -> Tone {
        match self {
            Self::Reachable | Self::Paused | Self::Unreported => Tone::Good,
            Self::Slow => Tone::Notable,
            Self::Unreachable | Self::Unregistered => Tone::Bad,
        }
    }
}

impl From<Reach> for &'static str {
    fn from(reach: Reach) -> Self {
        match reach {
            Reach::Reachable => "reachable",
            Reach::Unreported => "unreported",
            Reach::Paused => "paused",
            Reach::Slow => "slow",
            Reach::Unreachable => "unreachable",
            Reach::Unregistered => "unregistered",
        }
    }
}

impl Checkup<'_> {
    pub fn components(&self) -> Vec<Component> {
        let in_use = self.sites.iter().filter(|site| !site.apps.is_empty());
        let clusters = in_use
            .map(|site| self.reach(site).0)
            .map(|it| (it, it.tone()));
        let states = self.cases().map(|case| match case.diagnosis.state {
            State::Blocked => (State::Blocked, Tone::Bad),
            state => (state, Tone::Good),
        });
        vec![
            self.controller(),
            self.peer("Repo-server", |it| &it.repo_server),
            self.peer("Redis", |it| &it.redis),
            tally("Clusters", clusters),
            tally("Applications", states),
        ]
    }

    /// The worst that any holder reports, with its latency in milliseconds.
    pub fn reach(&self, site: &Site) -> (Reach, Option<u32>) {
        let reported = self
            .reports
            .values()
            .filter_map(|(_, it)| it.cluster(&site.label));
        let worst = reported.map(|it| match &it.peer {
            peer if peer.outage.is_some() => (Reach::Unreachable, None),
            peer if peer.is_slow() => (Reach::Slow, peer.latency_millis),
            Peer {
                latency_millis: None,
                ..
            } => (Reach::Unreported, None),
            peer => (Reach::Reachable, peer.latency_millis),
        });
        match worst.max() {
            _ if site.is_paused() => (Reach::Paused, None),
            _ if site.secrets.is_empty() && self.install.secrets.is_some() => {
                (Reach::Unregistered, None)
            }
            worst => worst.unwrap_or((Reach::Unreported, None)),
        }
    }

    fn controller(&self) -> Component {
        let name = "Controller";
        if self.absence.is_some() {
            return Component {
                name,
                tone: Tone::Bad,
                text: Cause::NoController.words().summary.into(),
            };
        }
        let states = self
            .install
            .replicas()
            .map(|it| match state_of(it, self.now) {
                state @ ("active" | "standby") => (state, Tone::Good),
                state @ ("silent" | "stalled") => (state, Tone::Bad),
                state => (state, Tone::Notable),
            });
        let evicted = self.lost_replicas().into_iter().filter(|lost| {
            self.install
                .replicas()
                .all(|it| lost.objects != [it.member.host.as_str()])
        });
        tally(name, states.chain(evicted.map(|_| ("lost", Tone::Bad))))
    }

    fn peer(&self, name: &'static str, pick: fn(&Report) -> &Peer) -> Component {
        let peers = || self.reports.values().map(|(_, report)| pick(report));
        let (all, down) = (
            peers().count(),
            peers().filter(|it| it.outage.is_some()).count(),
        );
        let (tone, text) = match peers().filter_map(|it| it.latency_millis).max() {
            _ if all == 0 => (Tone::Notable, "no replica has reported on it".to_owned()),
            _ if down == all => (Tone::Bad, "does not answer".to_owned()),
            _ if down > 0 => (
                Tone::Bad,
                format!("does not answer {down} of {}", count(all, "replica")),
            ),
            Some(millis) if peers().any(Peer::is_slow) => {
                (Tone::Notable, format!("answers in {millis} ms"))
            }
            _ => (Tone::Good, "answers".to_owned()),
        };
        Component { name, tone, text }
    }
}

/// `5 reachable, 1 slow`.
fn tally<T: Ord + Into<&'static str>>(
    name: &'static str,
    all: impl Iterator<Item = (T, Tone)>,
) -> Component {
    let (mut counts, mut tone) = (BTreeMap::<T, usize>::new(), Tone::Good);
    for (word, its_tone) in all {
        *counts.entry(word).or_default() += 1;
        tone = tone.max(its_tone);
    }
    let parts = Vec::from_iter(
        counts
            .into_iter()
            .map(|(word, number)| format!("{number} {}", word.into())),
    );
    let text = if parts.is_empty() {
        "none".to_owned()
    } else {
        parts.join(", ")
    };
    Component { name, tone, text }
}
