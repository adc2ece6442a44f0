//! A stand-in for Elpio's operator on its Knative engine.

use anyhow::{Result, ensure};
use kube::Api;
use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};

use crate::Cluster;
use crate::background::Task;
use crate::cluster::to_json;
use crate::wait::POLL;

const API_VERSION: &str = "elpio.io/v1alpha1";
const KIND: &str = "ElpioService";

/// Turns one ElpioService, which need not exist yet, into a Knative Service of the same name. Like
/// Elpio it acts once on each generation, and not at all on traffic in Knative's spelling. It stops
/// when dropped.
pub struct Elpio {
    _task: Task,
}

impl Elpio {
    pub fn start(cluster: &Cluster, namespace: &str, name: &str) -> Result<Self> {
        let own = cluster.api(API_VERSION, KIND, namespace)?;
        let knative = cluster.api("serving.knative.dev/v1", "Service", namespace)?;
        let name = name.to_owned();
        let _task = Task::start(async move {
            loop {
                // Elpio too leaves status as it was after an error, and tries again.
                let _ = reconcile(&own, &knative, &name).await;
                tokio::time::sleep(POLL).await;
            }
        });
        Ok(Self { _task })
    }
}

async fn reconcile(
    own: &Api<DynamicObject>,
    knative: &Api<DynamicObject>,
    name: &str,
) -> Result<()> {
    let object = to_json(own.get(name).await?)?;
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    if object["status"]["observedGeneration"] == metadata["generation"] {
        return Ok(());
    }
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let image = [&spec["image"]["repository"], &spec["image"]["tag"]].map(text);
    let env = spec["env"].as_array().cloned().unwrap_or_default();
    let mut service = json!({
        "apiVersion": "serving.knative.dev/v1",
        "kind": "Service",
        "metadata": {"name": name, "ownerReferences": [{
            "apiVersion": API_VERSION,
            "kind": KIND,
            "name": name,
            "uid": metadata["uid"],
            "controller": true,
        }]},
        "spec": {"template": {"spec": {"containers": [{"image": image.join(":"), "env": env}]}}},
    });
    for entry in spec["traffic"].as_array().into_iter().flatten() {
        let [named, floating] = ["revisionName", "latestRevision"].map(|key| entry.get(key));
        ensure!(named.is_some() != floating.is_some(), "invalid: {entry}");
        service["spec"]["traffic"] = spec["traffic"].clone();
    }
    let params = PatchParams::apply("elpio").force();
    knative.patch(name, &params, &Patch::Apply(service)).await?;
    let status = json!({"engine": "knative", "observedGeneration": metadata["generation"]});
    let patch = Patch::Merge(json!({"status": status}));
    own.patch_status(name, &Default::default(), &patch).await?;
    Ok(())
}
