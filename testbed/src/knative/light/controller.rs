//! Puts each route in force as soon as it is seen, and then confirms it in status.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use axum::http::{Method, Request};
use futures::{AsyncBufReadExt, TryStreamExt};
use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Semaphore;

use super::{API_VERSION, Routes, manifests, path, send};
use crate::background::lock;

const WRITES_AT_ONCE: usize = 16;

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: String,
    object: Service,
}

#[derive(Deserialize)]
struct Service {
    metadata: Metadata,
    spec: Spec,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Metadata {
    namespace: String,
    name: String,
    generation: i64,
    resource_version: String,
}

#[derive(Deserialize)]
struct Spec {
    template: Template,
    traffic: Vec<Entry>,
}

#[derive(Deserialize)]
struct Template {
    metadata: Metadata,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    /// Empty for the entry that follows the latest revision.
    #[serde(default)]
    revision_name: String,
    latest_revision: bool,
    percent: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
}

pub(super) async fn run(client: Client, routes: Arc<Routes>) {
    let writes = Arc::new(Semaphore::new(WRITES_AT_ONCE));
    let mut version = "0".to_owned();
    loop {
        if let Err(error) = follow(&client, &routes, &writes, &mut version).await {
            eprintln!("The Knative stand-in watches again from the start: {error:#}");
            version = "0".to_owned();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

async fn follow(
    client: &Client,
    routes: &Routes,
    writes: &Arc<Semaphore>,
    version: &mut String,
) -> Result<()> {
    let url = format!("/apis/{API_VERSION}/services?watch=true&resourceVersion={version}");
    let stream = client.request_stream(Request::get(url).body(Vec::new())?);
    let mut lines = pin!(stream.await?.lines());
    while let Some(line) = lines.try_next().await? {
        let Ok(Event { kind, object }) = serde_json::from_str(&line) else {
            bail!("unexpected event: {line:.300}");
        };
        version.clone_from(&object.metadata.resource_version);
        let observed = (object.status.as_ref()).map(|status| status.observed_generation);
        if kind == "DELETED" || observed == Some(object.metadata.generation) {
            continue;
        }
        if let Some(traffic) = lock(routes).get(&object.metadata.name) {
            lock(traffic).route(|revision| {
                let entries = object.spec.traffic.iter();
                let own = entries.filter(|entry| entry.revision_name == revision);
                own.map(|entry| entry.percent).sum()
            });
        }
        tokio::spawn(confirm(client.clone(), Arc::clone(writes), object));
    }
    Ok(())
}

async fn confirm(client: Client, writes: Arc<Semaphore>, service: Service) {
    let Service { metadata, spec, .. } = service;
    let _turn = writes.acquire().await;
    let latest = &spec.template.metadata.name;
    let patch = json!({
        "metadata": {"resourceVersion": metadata.resource_version},
        "status": manifests::confirmation(metadata.generation, latest, json!(spec.traffic)),
    });
    let status = format!("services/{}/status", metadata.name);
    let path = path(&metadata.namespace, &status);
    while let Err(error) = send(&client, Method::PATCH, &path, &patch).await {
        // A newer version, or its deletion, is on its way through the watch.
        let code = match error.downcast_ref() {
            Some(kube::Error::Api(status)) => status.code,
            _ => 0,
        };
        if matches!(code, 404 | 409) {
            return;
        }
        eprintln!("The Knative stand-in tries again: {error:#}");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
