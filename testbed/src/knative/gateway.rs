//! Routes real HTTP requests by the live split.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::header::HOST;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

use super::route::DOMAIN;
use super::state::Registry;
use super::workload::Answer;
use crate::background::{Server, lock};

/// The response header that names the revision to which a request was sent.
pub(super) const REVISION_HEADER: &str = "knative-serving-revision";

pub(super) fn start(registry: Arc<Registry>) -> Result<Server> {
    Server::start(Router::new().fallback(respond).with_state(registry))
}

async fn respond(State(registry): State<Arc<Registry>>, headers: HeaderMap) -> Response {
    let host = headers.get(HOST).and_then(|host| host.to_str().ok());
    let Some((revision, answer)) = host.and_then(|host| dispatch(&registry, host)) else {
        return (StatusCode::NOT_FOUND, "no route for this Host\n").into_response();
    };
    let code = match answer {
        Some(answer) => {
            if !answer.latency.is_zero() {
                tokio::time::sleep(answer.latency).await;
            }
            lock(&answer.metrics).record(answer.code, answer.latency);
            StatusCode::from_u16(answer.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
        }
        // The activator's answer, without its wait. No queue-proxy counts it.
        None => StatusCode::GATEWAY_TIMEOUT,
    };
    let body = format!("{revision} answers {code}\n");
    (code, [(REVISION_HEADER, revision)], body).into_response()
}

fn dispatch(registry: &Registry, host: &str) -> Option<(String, Option<Answer>)> {
    let (name, rest) = host.split(':').next()?.split_once('.')?;
    let (namespace, domain) = rest.split_once('.')?;
    if domain != DOMAIN && domain != "svc.cluster.local" {
        return None;
    }
    registry.in_namespace(namespace).iter().find_map(|service| {
        let tag = match name.strip_suffix(&service.id.name)? {
            "" => "",
            prefix => prefix.strip_suffix('-')?,
        };
        let mut state = service.state();
        let revision = state.live.pick(tag)?;
        let answer = state.workloads.get_mut(&revision).and_then(|workload| {
            if workload.activate() {
                service.changed.notify_one();
            }
            workload.serve()
        });
        Some((revision, answer))
    })
}
