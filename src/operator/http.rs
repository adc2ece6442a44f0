//! The operator's own HTTP endpoints.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::telemetry::{self, Telemetry};

/// What the engine tells the endpoints.
#[derive(Default)]
pub(super) struct Probes {
    /// Whether every config has been listed.
    pub ready: AtomicBool,
    pub telemetry: Telemetry,
}

/// `/healthz` needs no check: it shares its thread with the engine, and so stalls if that does.
pub(super) fn router(probes: Arc<Probes>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(probes)
}

async fn metrics(State(probes): State<Arc<Probes>>) -> Response {
    match probes.telemetry.page().await {
        Ok(page) => ([(CONTENT_TYPE, telemetry::CONTENT_TYPE)], page).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn readiness(State(probes): State<Arc<Probes>>) -> (StatusCode, &'static str) {
    if probes.ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        let why = "not watching CanaryConfigs\n";
        (StatusCode::SERVICE_UNAVAILABLE, why)
    }
}
