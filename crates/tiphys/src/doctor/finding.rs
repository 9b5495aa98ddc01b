//! One thing that is wrong, and how the doctor prints it.

use std::fmt;

use console::style;
use serde::Serialize;

use crate::output::plain;

/// The table names this many objects of a finding. The JSON names all.
const OBJECTS_SHOWN: usize = 8;

/// In the order of the report, which is roughly that of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum Kind {
    NoController,
    Unowned,
    Stale,
    UnansweredRefresh,
    StuckOperation,
    MissingRights,
    ReplicaCount,
    ShardMap,
    BadPin,
    BadSecret,
    UnresolvedDestination,
    Skew,
}

impl Kind {
    pub const ALL: [(Self, &str); 12] = [
        (Self::NoController, "no-controller"),
        (Self::Unowned, "unowned"),
        (Self::Stale, "stale"),
        (Self::UnansweredRefresh, "unanswered-refresh"),
        (Self::StuckOperation, "stuck-operation"),
        (Self::MissingRights, "missing-rights"),
        (Self::ReplicaCount, "replica-count"),
        (Self::ShardMap, "shard-map"),
        (Self::BadPin, "bad-pin"),
        (Self::BadSecret, "bad-secret"),
        (Self::UnresolvedDestination, "unresolved-destination"),
        (Self::Skew, "skew"),
    ];
}

impl From<Kind> for &'static str {
    fn from(kind: Kind) -> Self {
        Kind::ALL[kind as usize].1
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
