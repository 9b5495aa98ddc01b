//! What an inquiry must know of the other Applications.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::claims::{Line, Stake};

/// Each line's commit, and when Git was asked for it.
pub(super) type Resolved = BTreeMap<Line, (String, Instant)>;

/// At which commits other Applications must be known.
#[derive(PartialEq)]
pub(super) struct Question {
    /// The lines that the asker reads, with their commits if it knows them to be current.
    pub lines: BTreeMap<Line, Option<String>>,
    /// Any other line of those repositories must have been resolved since then.
    pub since: Instant,
}

impl Question {
    /// By source, the lines of `stake` that are in a repository of the asker's.
    pub fn shared<'a>(&'a self, stake: &'a Stake) -> impl Iterator<Item = Option<&'a Line>> {
        let is_shared =
            move |line: &&Line| (self.lines.keys()).any(|it| it.repository == line.repository);
        (stake.lines.iter()).map(move |it| it.as_ref().filter(is_shared))
    }

    pub fn is_answered_by(&self, stake: &Stake, revisions: &[String], heads: &Resolved) -> bool {
        self.shared(stake).enumerate().all(|(index, line)| {
            let revision = revisions.get(index).map(String::as_str);
            line.is_none_or(|line| revision.is_some() && self.commit_of(line, heads) == revision)
        })
    }

    pub fn commit_of<'a>(&'a self, line: &'a Line, heads: &'a Resolved) -> Option<&'a str> {
        let head = || heads.get(line).filter(|(_, at)| *at >= self.since);
        match self.lines.get(line) {
            Some(Some(own)) => Some(own.as_str()),
            _ if line.is_a_commit() => Some(line.target.as_str()),
            _ => head().map(|(commit, _)| commit.as_str()),
        }
    }
}
