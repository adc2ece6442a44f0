//! Between one client and the API server: counts its requests, and can push back.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, RETRY_AFTER};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use kube::Client;

use super::{Cluster, kubeconfig};
use crate::Scratch;
use crate::background::{Server, lock, spawn};

/// A request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    /// With the query.
    pub path: String,
    pub body: String,
}

impl Call {
    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    pub fn is_watch(&self) -> bool {
        self.path.contains("watch=true")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Forward,
    /// Forwards it after this long.
    Delay(Duration),
    /// Answers 429 with `Retry-After: 1`, as the API server does.
    Throttle,
    /// Forwards it, and answers 504 whatever the API server said.
    LoseReply,
}

type Policy = Box<dyn FnMut(&Call) -> Treatment + Send>;

/// A loopback HTTPS proxy that forwards as the administrator. It stops when dropped.
pub struct ApiProxy {
    shared: Arc<Shared>,
    kubeconfig: PathBuf,
    _server: Server,
    _scratch: Scratch,
}

struct Shared {
    upstream: Client,
    policy: Mutex<Policy>,
    calls: Mutex<Vec<(Call, Treatment)>>,
}

impl Cluster {
    /// A proxy that forwards everything at first.
    pub async fn proxy(&self) -> Result<ApiProxy> {
        let mut config = self.config.clone();
        config.default_retry = false;
        let shared = Arc::new(Shared {
            upstream: spawn(async { Client::try_from(config) }).await??,
            policy: Mutex::new(Box::new(|_| Treatment::Forward)),
            calls: Mutex::default(),
        });
        let router = Router::new().fallback(answer);
        let server = self.identity.serve(router.with_state(shared.clone()))?;
        let scratch = Scratch::new()?;
        let config = kubeconfig(&server.addr, &self.identity, "unused");
        Ok(ApiProxy {
            shared,
            kubeconfig: scratch.write("kubeconfig", config)?,
            _server: server,
            _scratch: scratch,
        })
    }
}

impl ApiProxy {
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Decides what becomes of each request from now on.
    pub fn set_policy(&self, policy: impl FnMut(&Call) -> Treatment + Send + 'static) {
        *lock(&self.shared.policy) = Box::new(policy);
    }

    /// Every request so far, oldest first.
    pub fn calls(&self) -> Vec<(Call, Treatment)> {
        lock(&self.shared.calls).clone()
    }
}

async fn answer(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let reply = treat(&shared, request).await;
    reply.unwrap_or_else(|error| (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response())
}

async fn treat(shared: &Shared, request: Request) -> Result<Response> {
    let (mut head, body) = request.into_parts();
    let body = to_bytes(body, usize::MAX).await?;
    let call = Call {
        method: head.method.clone(),
        path: head.uri.to_string(),
        body: String::from_utf8_lossy(&body).into_owned(),
    };
    let treatment = lock(&shared.policy)(&call);
    lock(&shared.calls).push((call, treatment));
    match treatment {
        Treatment::Forward | Treatment::LoseReply => {}
        Treatment::Delay(delay) => tokio::time::sleep(delay).await,
        Treatment::Throttle => {
            let text = "Too many requests, please try again later.";
            return Ok((StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "1")], text).into_response());
        }
    }
    head.headers.remove(HOST);
    head.headers.remove(AUTHORIZATION);
    let request = Request::from_parts(head, body.into());
    let reply = shared.upstream.send(request).await?;
    if treatment == Treatment::LoseReply {
        return Ok(StatusCode::GATEWAY_TIMEOUT.into_response());
    }
    Ok(reply.map(Body::new))
}
