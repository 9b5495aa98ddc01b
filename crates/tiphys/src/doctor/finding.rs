//! One thing that is wrong, and how the doctor prints it.

use std::collections::BTreeSet;
use std::fmt;

use console::style;
use serde::Serialize;
use tiphys_argocd::Time;
use tiphys_reconcile::diagnose::{Cause, State};

use crate::checkup::{Issue, Problem};
use crate::output::{age, plain};

/// The table names this many objects of a finding. The JSON names all.
const OBJECTS_SHOWN: usize = 8;

/// In the order of the report, which is roughly that of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum Kind {
    Diagnosed(Issue),
    MissingRights,
    ReplicaCount,
    ShardMap,
    BadPin,
    BadSecret,
    Skew,
}

impl Kind {
    /// Two causes go by the kinds that the doctor has always given them.
    pub fn of(cause: Cause) -> Self {
        Self::Diagnosed(Issue::Blocked(match cause {
            Cause::Quarantined => Cause::Unowned,
            Cause::SyncNotStarted => Cause::StuckSync,
            cause => cause,
        }))
    }

    pub fn all() -> BTreeSet<Self> {
        use Kind::*;
        let causes = Cause::ALL.iter().filter(|it| it.state() == State::Blocked);
        (causes
            .map(|it| Self::of(*it))
            .chain(Issue::OF_THE_FLEET.map(Diagnosed)))
        .chain([
            MissingRights,
            ReplicaCount,
            ShardMap,
            BadPin,
            BadSecret,
            Skew,
        ])
        .collect()
    }
}

impl From<Kind> for &'static str {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Diagnosed(issue) => issue.into(),
            Kind::MissingRights => "missing-rights",
            Kind::ReplicaCount => "replica-count",
            Kind::ShardMap => "shard-map",
            Kind::BadPin => "bad-pin",
            Kind::BadSecret => "bad-secret",
            Kind::Skew => "skew",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub summary: String,
    pub objects: Vec<String>,
    /// What was read from the hub.
    pub observed: Vec<String>,
    /// What follows from stock's rules, which a running replica may be getting wrong.
    pub computed: Vec<String>,
    pub cause: String,
    pub remedy: String,
}

impl Finding {
    pub fn of(problem: Problem, now: Time) -> Self {
        let (kind, what) = match problem.kind {
            Issue::Blocked(cause) => (Kind::of(cause), cause.words().summary),
            issue => (Kind::Diagnosed(issue), problem.summary.as_str()),
        };
        let (initial, rest) = what.split_at(what.ceil_char_boundary(1));
        let lasted = problem
            .since
            .map(|at| format!("for {}, since {at}", age(now.since(at))));
        Self {
            kind,
            cause: format!("{}{rest}. {}", initial.to_uppercase(), problem.next),
            summary: problem.summary,
            objects: problem.objects,
            observed: problem.details.into_iter().chain(lasted).collect(),
            computed: Vec::new(),
            remedy: problem.remedy,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = style(format!("[{}]", <&str>::from(self.kind))).red();
        writeln!(f, "{kind} {}", style(plain(&self.summary)).bold())?;
        let (shown, rest) = self.objects.split_at(self.objects.len().min(OBJECTS_SHOWN));
        let more = (!rest.is_empty()).then(|| format!(" and {} more", rest.len()));
        let objects = shown.join(", ") + &more.unwrap_or_default();
        let lines = [("objects", &objects)].into_iter();
        let lines = lines
            .chain(self.observed.iter().map(|text| ("observed", text)))
            .chain(self.computed.iter().map(|text| ("computed", text)))
            .chain([("likely cause", &self.cause), ("remedy", &self.remedy)]);
        for (label, text) in lines {
            writeln!(
                f,
                "  {}{}",
                style(format!("{label:<14}")).dim(),
                plain(text)
            )?;
        }
        Ok(())
    }
}
