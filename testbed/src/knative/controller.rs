//! Watches Services and Revisions, and runs one reconciler for each Service.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, ResourceExt};

use super::reconcile::Reconciler;
use super::state::Registry;
use super::{API_VERSION, key};
use crate::background::{self, Task};
use crate::cluster::resource;
use crate::{Cluster, Prometheus};

const REWATCH_DELAY: Duration = Duration::from_millis(200);

pub(super) async fn start(
    cluster: &Arc<Cluster>,
    prometheus: &Arc<Prometheus>,
    registry: &Arc<Registry>,
) -> Result<Task> {
    let cluster = Arc::clone(cluster);
    let client = background::spawn(async move { cluster.client() }).await??;
    Ok(Task::start(run(
        client,
        Arc::clone(prometheus),
        Arc::clone(registry),
    )))
}

async fn run(client: Client, prometheus: Arc<Prometheus>, registry: Arc<Registry>) {
    let watch = |kind: &'static str| {
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource(API_VERSION, kind));
        watcher(api, watcher::Config::default()).map(move |event| (kind, event))
    };
    let mut events = pin!(stream::select(watch("Service"), watch("Revision")));
    let mut reconcilers = BTreeMap::new();
    while let Some((kind, event)) = events.next().await {
        let object = match event {
            Ok(Event::Apply(object) | Event::InitApply(object) | Event::Delete(object)) => object,
            Ok(Event::Init) => continue,
            // A new list does not say what was deleted meanwhile.
            Ok(Event::InitDone) => {
                registry
                    .all()
                    .iter()
                    .for_each(|service| service.changed.notify_one());
                continue;
            }
            Err(_) => {
                tokio::time::sleep(REWATCH_DELAY).await;
                continue;
            }
        };
        let name = match kind {
            "Service" => object.metadata.name.as_ref(),
            _ => object.labels().get(&key("service")),
        };
        let Some(name) = name else { continue };
        let service = registry.entry(&object.namespace().unwrap_or_default(), name);
        if kind == "Service" {
            let uid = object.uid().unwrap_or_default();
            let generation = object.metadata.generation.unwrap_or_default();
            service
                .state()
                .record(uid, generation, &object.data["spec"]["traffic"]);
        }
        service.changed.notify_one();
        reconcilers.entry(service.id.clone()).or_insert_with(|| {
            Task::start(Reconciler::new(&client, service, Arc::clone(&prometheus)).run())
        });
    }
}
