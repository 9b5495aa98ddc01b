//! Finds Applications for the page, a page of results at a time.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::checkup::{Case, Checkup};
use crate::why::Answer;

const PAGE_SIZE: usize = 25;
const MOST_WORDS: usize = 8;

/// An empty member asks for nothing. All but `q` must match exactly.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    /// Words, each a part of a name, or the whole of a state, cause, sync status or health.
    q: String,
    state: String,
    cause: String,
    cluster: String,
    replica: String,
    /// From 1. One that is too high means the last.
    page: usize,
}

#[derive(Serialize)]
pub struct Found {
    total: usize,
    page: usize,
    pages: usize,
    pub applications: Vec<Answer>,
}

impl Search {
    /// An exact name comes first, then what most needs a person.
    pub fn run(&self, checkup: &Checkup<'_>) -> Found {
        let query = self.q.trim().to_lowercase();
        let mut matches: Vec<_> = checkup
            .cases()
            .filter(|it| self.admits(checkup, it, &query))
            .collect();
        matches.sort_by_key(|it| {
            (
                it.app.key.name != query,
                Reverse(it.diagnosis.state),
                &it.app.key,
            )
        });
        let pages = matches.len().div_ceil(PAGE_SIZE).max(1);
        let page = self.page.clamp(1, pages);
        let shown = matches.iter().skip((page - 1) * PAGE_SIZE).take(PAGE_SIZE);
        Found {
            total: matches.len(),
            page,
            pages,
            applications: shown.map(|case| Answer::new(checkup, *case)).collect(),
        }
    }

    fn admits(
        &self,
        checkup: &Checkup<'_>,
        Case {
            site,
            app,
            diagnosis,
        }: &Case<'_>,
        query: &str,
    ) -> bool {
        let fleet = &checkup.install.fleet;
        let owner = fleet
            .entry(&app.destination, app.hash)
            .and_then(|it| fleet.live_owner(it));
        let owner = owner.map_or("", |it| &it.member.host);
        let (state, cause): (&str, &str) = (diagnosis.state.into(), diagnosis.cause.into());
        let (sync, health) = (
            app.sync.map_or("", |it| it.as_str()),
            app.health.map_or("", |it| it.as_str()),
        );
        let has = |word: &str| {
            [state, cause, sync, health]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(word))
                || [&app.key.to_string(), &site.label, owner]
                    .iter()
                    .any(|it| it.to_lowercase().contains(word))
        };
        let filters = [
            (&self.state, state),
            (&self.cause, cause),
            (&self.cluster, &site.label),
            (&self.replica, owner),
        ];
        filters
            .iter()
            .all(|(wanted, is)| wanted.is_empty() || wanted == is)
            && query.split_whitespace().take(MOST_WORDS).all(has)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::install::fixtures::{ago, split_fleet};

    #[test]
    fn every_match_by_name_state_cluster_or_replica_is_on_some_page() {
        let mut install = split_fleet();
        let stale = install.apps.iter_mut().find(|it| it.key.name == "small-1");
        stale.unwrap().reconciled_at = Some(ago(9_000));
        for (search, total, shown, first) in [
            (json!({}), 103, 25, "small-1"),
            (json!({"q": "BIG"}), 100, 25, "big-0"),
            (json!({"q": "big-7"}), 11, 11, "big-7"),
            (json!({"q": "healthy d/small-2"}), 1, 1, "small-2"),
            (json!({"q": "blocked"}), 1, 1, "small-1"),
            (
                json!({"state": "deployed", "cluster": "small"}),
                2,
                2,
                "small-0",
            ),
            (json!({"replica": "controller-1"}), 56, 25, "big-0"),
            (json!({"page": 99}), 103, 3, "big-99"),
        ] {
            let found = Search::deserialize(&search)
                .unwrap()
                .run(&Checkup::new(&install, ago(0)));
            assert_eq!(
                (found.total, found.applications.len()),
                (total, shown),
                "{search}"
            );
            assert_eq!(found.applications[0].application, format!("argocd/{first}"));
        }
    }
}
