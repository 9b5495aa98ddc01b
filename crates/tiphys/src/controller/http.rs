//! The routes of the metrics port.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tiphys_controller::Controller;
use tiphys_object::Redacted;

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

async fn health(State(started): State<Started>) -> Response {
    match started.get().map(|controller| controller.not_ready()) {
        None => STARTING.into_response(),
        Some(Some(cause)) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("{}\n", Redacted(&cause.to_string())),
        )
            .into_response(),
        Some(None) => "ok\n".into_response(),
    }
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
