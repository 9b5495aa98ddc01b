//! The read-only status page, and the JSON that it draws. It asks the hub nothing: every replica
//! already has all Applications and Leases in memory.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tiphys_argocd::Time;
use tiphys_controller::Controller;
use tokio::sync::Mutex;

use super::http::{STARTING, Started};
use crate::install::Install;
use crate::status::overview::Overview;
use crate::why::Answer;

const RESULTS_SHOWN: usize = 25;
const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'";

pub fn routes(started: Started) -> Router {
    let file = |content_type, text: &'static str| {
        let headers = [
            (CONTENT_TYPE, content_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        get((headers, text))
    };
    Router::new()
        .route(
            "/",
            file("text/html; charset=utf-8", include_str!("index.html")),
        )
        .route(
            "/page.css",
            file("text/css; charset=utf-8", include_str!("page.css")),
        )
        .route(
            "/page.js",
            file("text/javascript; charset=utf-8", include_str!("page.js")),
        )
        .route("/overview.json", get(overview))
        .route("/search.json", get(search))
        .with_state(Page {
            started,
            snapshot: Arc::default(),
        })
}

#[derive(Clone)]
struct Page {
    started: Started,
    /// Requests take turns at it, so that any number of viewers cost one thread at most.
    snapshot: Arc<Mutex<Snapshot>>,
}

#[derive(Default)]
struct Snapshot {
    /// It is renewed once a second at most.
    taken_at: Option<Time>,
    install: Install,
}

impl Snapshot {
    fn renew(&mut self, controller: &Controller, now: Time) {
        if self.taken_at.replace(now) == Some(now) {
            return;
        }
        let (config, apps) = (controller.config(), controller.applications());
        self.install = Install {
            namespace: config.namespace.clone(),
            apps: apps.iter().map(|app| app.summary().clone()).collect(),
            clusters: controller.assignments().definitions.clusters.clone(),
            stale_after: config.resync.stale_after(),
            fleet: (*controller.fleet().view()).clone(),
            ..Install::default()
        };
    }
}

impl Page {
    async fn answer<T: Serialize>(
        self,
        describe: impl FnOnce(&Install, Time) -> T + Send + 'static,
    ) -> Response {
        let Some(controller) = self.started.get().cloned() else {
            return STARTING.into_response();
        };
        // Its picture of the others is frozen, and would show them as silent.
        if !controller.fleet().holdings().borrow().lease_valid {
            let excuse = "this replica is not in touch with the hub\n";
            return (StatusCode::SERVICE_UNAVAILABLE, excuse).into_response();
        }
        let mut snapshot = self.snapshot.lock_owned().await;
        let work = tokio::task::spawn_blocking(move || {
            let now = Time::now();
            snapshot.renew(&controller, now);
            (
                [(CACHE_CONTROL, "no-store")],
                Json(describe(&snapshot.install, now)),
            )
                .into_response()
        });
        work.await
            .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
    }
}

async fn overview(State(page): State<Page>) -> Response {
    page.answer(Overview::new).await
}

#[derive(Deserialize)]
struct Search {
    q: String,
}

#[derive(Serialize)]
struct Found {
    total: usize,
    applications: Vec<Answer>,
}

async fn search(State(page): State<Page>, Query(search): Query<Search>) -> Response {
    page.answer(move |install, now| find(install, &search.q, now))
        .await
}

/// An exact name comes first, then whatever is stale.
fn find(install: &Install, query: &str, now: Time) -> Found {
    let (query, sites) = (query.to_lowercase(), install.sites());
    let mut matches = Vec::new();
    for site in &sites {
        let is_meant = site.label.to_lowercase().contains(&query);
        let apps = site
            .apps
            .iter()
            .filter(|app| is_meant || app.key.to_string().contains(&query));
        matches.extend(apps.map(|app| (site, *app)));
    }
    matches.sort_by_key(|(_, app)| {
        (
            app.key.name != query,
            !app.is_stale(install.stale_after, now),
            &app.key.name,
        )
    });
    let shown = matches.iter().take(RESULTS_SHOWN);
    Found {
        total: matches.len(),
        applications: shown
            .map(|(site, app)| Answer::new(install, site, app, now))
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::install::fixtures::{ago, split_fleet};

    #[test]
    fn search_matches_names_and_clusters_and_shows_a_bounded_number() {
        for (query, total, shown, first) in [
            ("BIG", 100, 25, "argocd/big-0"),
            ("big-7", 11, 11, "argocd/big-7"),
            ("d/small-2", 1, 1, "argocd/small-2"),
        ] {
            let found = find(&split_fleet(), query, ago(0));
            assert_eq!((found.total, found.applications.len()), (total, shown));
            assert_eq!(found.applications[0].application, first);
        }
    }
}
