//! The operator's own HTTP endpoints.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;

/// What the engine tells the endpoints.
#[derive(Debug, Default)]
pub(super) struct Probes {
    /// Whether every config has been listed.
    pub ready: AtomicBool,
}

/// `/healthz` needs no check: it shares its thread with the engine, and so stalls if that does.
pub(super) fn router(probes: Arc<Probes>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(probes)
}

async fn readiness(State(probes): State<Arc<Probes>>) -> (StatusCode, &'static str) {
    if probes.ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        let why = "not watching CanaryConfigs\n";
        (StatusCode::SERVICE_UNAVAILABLE, why)
    }
}
