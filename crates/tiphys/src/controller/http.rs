//! The routes of the metrics port.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tiphys_controller::Controller;

use crate::server::PROMETHEUS_TEXT;

/// Empty until the hub's Applications and AppProjects have been listed.
pub type Started = Arc<OnceLock<Arc<Controller>>>;

pub fn routes(started: Started) -> Router {
    Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .with_state(started)
}

pub const STARTING: (StatusCode, &str) = (StatusCode::SERVICE_UNAVAILABLE, "starting\n");

/// A replica that owns nothing is ready too, or a rollout would wait for it for ever.
async fn health(State(started): State<Started>) -> impl IntoResponse {
    started.get().map_or(STARTING, |_| (StatusCode::OK, "ok\n"))
}

async fn metrics(State(started): State<Started>) -> Response {
    let Some(controller) = started.get().cloned() else {
        return STARTING.into_response();
    };
    match tokio::task::spawn_blocking(move || controller.metrics_text()).await {
        Ok(text) => ([(CONTENT_TYPE, PROMETHEUS_TEXT)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
