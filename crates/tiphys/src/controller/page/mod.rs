//! The read-only status page, and the JSON that it draws. It asks the hub nothing: every replica
//! already has all Applications and Leases in memory.

mod search;

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use tiphys_argocd::Time;
use tiphys_controller::Controller;
use tokio::sync::Mutex;

use self::search::Search;
use super::http::{STARTING, Started};
use crate::checkup::Checkup;
use crate::install::Install;
use crate::status::overview::Overview;

/// So many of a problem's objects are sent. A search gives the rest.
const OBJECTS_SENT: usize = 3;
const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'";

/// Without `shows_details`, no answer holds an error's text or the name of a deployed object.
pub fn routes(started: Started, shows_details: bool) -> Router {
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
            shows_details,
            started,
            snapshot: Arc::default(),
        })
}

#[derive(Clone)]
struct Page {
    started: Started,
    shows_details: bool,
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
        let definitions = controller.assignments().definitions.clone();
        self.install = Install {
            namespace: config.namespace.clone(),
            apps: apps.iter().map(|app| app.summary().clone()).collect(),
            // The clusters are known, and nothing here needs their Secrets.
            secrets: Some(Vec::new()),
            clusters: definitions.clusters.clone(),
            self_heal: config.self_heal,
            stale_after: config.resync.stale_after(),
            fleet: (*controller.fleet().view()).clone(),
            ..Install::default()
        };
        self.install.set_projects(&definitions.projects);
        self.install.apply_vouches(now);
    }
}

impl Page {
    async fn answer<T: Serialize>(
        self,
        describe: impl FnOnce(&Checkup<'_>) -> T + Send + 'static,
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
                Json(describe(&Checkup::new(&snapshot.install, now))),
            )
                .into_response()
        });
        work.await
            .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
    }
}

async fn overview(State(page): State<Page>) -> Response {
    let shows_details = page.shows_details;
    page.answer(move |checkup| {
        let mut overview = Overview::new(checkup);
        for problem in &mut overview.problems {
            problem.objects.truncate(OBJECTS_SENT);
            problem.details.retain(|_| shows_details);
        }
        overview
    })
    .await
}

async fn search(State(page): State<Page>, Query(search): Query<Search>) -> Response {
    let shows_details = page.shows_details;
    page.answer(move |checkup| {
        let mut found = search.run(checkup);
        for answer in &mut found.applications {
            answer.diagnosis.details.retain(|_| shows_details);
        }
        found
    })
    .await
}
