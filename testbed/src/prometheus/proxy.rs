//! Faults between one client and a Prometheus that others share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::background::{Server, http};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyMode {
    /// Passes requests on.
    Forward,
    /// Answers 503.
    Unavailable,
    /// Holds requests until the mode changes.
    Hang,
    /// Adds `warnings` to real replies, as a store does when its data is partial.
    Warn,
}

/// A loopback proxy in front of Prometheus, forwarding at first. It stops when dropped.
pub struct PrometheusProxy {
    mode: watch::Sender<ProxyMode>,
    shared: Arc<Shared>,
    server: Server,
}

struct Shared {
    upstream: String,
    mode: watch::Receiver<ProxyMode>,
    queries: AtomicU64,
}

impl PrometheusProxy {
    pub fn start(prometheus_url: impl Into<String>) -> Result<Self> {
        let mode = watch::Sender::new(ProxyMode::Forward);
        let shared = Arc::new(Shared {
            upstream: prometheus_url.into(),
            mode: mode.subscribe(),
            queries: AtomicU64::new(0),
        });
        let router = Router::new().fallback(answer);
        let server = Server::start(router.with_state(Arc::clone(&shared)))?;
        Ok(Self {
            mode,
            shared,
            server,
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server.addr)
    }

    pub fn set_mode(&self, mode: ProxyMode) {
        self.mode.send_replace(mode);
    }

    /// How many instant and range queries have arrived, in any mode.
    pub fn queries(&self) -> u64 {
        self.shared.queries.load(Ordering::Relaxed)
    }
}

async fn answer(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    if request.uri().path().starts_with("/api/v1/query") {
        shared.queries.fetch_add(1, Ordering::Relaxed);
    }
    let mut modes = shared.mode.clone();
    let released = modes.wait_for(|mode| *mode != ProxyMode::Hang).await;
    let mode = released.map_or(ProxyMode::Unavailable, |mode| *mode);
    if mode == ProxyMode::Unavailable {
        return (StatusCode::SERVICE_UNAVAILABLE, "Service Unavailable").into_response();
    }
    forward(&shared.upstream, request, mode)
        .await
        .unwrap_or_else(|error| (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response())
}

async fn forward(upstream: &str, request: Request, mode: ProxyMode) -> Result<Response> {
    let (head, body) = request.into_parts();
    let mut request = http().request(head.method, format!("{upstream}{}", head.uri));
    if let Some(content_type) = head.headers.get(CONTENT_TYPE) {
        request = request.header(CONTENT_TYPE, content_type);
    }
    let body = axum::body::to_bytes(body, usize::MAX).await?;
    let reply = request.body(body).send().await?;
    let status = reply.status();
    let content_type = reply.headers().get(CONTENT_TYPE).cloned();
    let mut body = reply.bytes().await?;
    if mode == ProxyMode::Warn
        && let Ok(Value::Object(mut envelope)) = serde_json::from_slice(&body)
    {
        envelope.insert("warnings".into(), json!(["a store did not answer"]));
        body = serde_json::to_vec(&envelope)?.into();
    }
    let content_type = content_type.map(|value| [(CONTENT_TYPE, value)]);
    Ok((status, content_type, body).into_response())
}
