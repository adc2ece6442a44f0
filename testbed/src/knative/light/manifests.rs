//! Services and Revisions of the size that they have in production.

use serde_json::{Value, json};

use crate::knative::{API_VERSION, key};

const VARIABLES: u32 = 24;
const LONG_AGO: &str = "2026-01-01T00:00:00Z";

pub(super) fn revision_name(service: &str, number: u32) -> String {
    format!("{service}-{number:05}")
}

pub(super) fn service(name: &str, revisions: u32) -> Value {
    let pinned = revision_name(name, revisions);
    let mut service = json!({
        "apiVersion": API_VERSION,
        "kind": "Service",
        "metadata": {"name": name, "labels": {"app.kubernetes.io/name": name}},
        "spec": {
            "template": template(name, revisions),
            "traffic": [{"revisionName": pinned, "latestRevision": false, "percent": 100}],
        },
    });
    service["metadata"]["annotations"] =
        json!({"kubectl.kubernetes.io/last-applied-configuration": service.to_string()});
    service
}

pub(super) fn template(service: &str, number: u32) -> Value {
    let variable = |index| {
        let value = format!("https://dependency-{index}.{service}.svc.cluster.local/v1?timeout=5s");
        json!({"name": format!("DEPENDENCY_{index}_URL"), "value": value})
    };
    let resources = json!({"cpu": "500m", "memory": "512Mi"});
    json!({
        "metadata": {"name": revision_name(service, number)},
        "spec": {
            "containerConcurrency": 50,
            "timeoutSeconds": 300,
            "serviceAccountName": service,
            "containers": [{
                "name": "user-container",
                "image": format!("registry.example.com/shop/{service}@sha256:{number:064x}"),
                "env": Vec::from_iter((0..VARIABLES).map(variable)),
                "resources": {"requests": resources, "limits": resources},
                "readinessProbe": {"httpGet": {"path": "/readyz"}, "successThreshold": 1},
                "volumeMounts": [{"name": "settings", "mountPath": "/etc/settings"}],
            }],
            "volumes": [{"name": "settings", "configMap": {"name": service}}],
        },
    })
}

pub(super) fn revision(service: &str, uid: &str, number: u32) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": "Revision",
        "metadata": {"name": revision_name(service, number), "labels": {
            key("configuration"): service,
            key("configurationGeneration"): number.to_string(),
            key("service"): service,
            key("serviceUID"): uid,
        }},
        "spec": template(service, number)["spec"],
        "status": {
            "actualReplicas": 1,
            "observedGeneration": 1,
            "conditions": (["Active", "ContainerHealthy", "Ready", "ResourcesAvailable"].map(holds)),
        },
    })
}

/// The status of a Service whose route is in force.
pub(super) fn confirmation(generation: i64, latest: &str, traffic: Value) -> Value {
    json!({
        "observedGeneration": generation,
        "latestCreatedRevisionName": latest,
        "latestReadyRevisionName": latest,
        "traffic": traffic,
        "conditions": (["ConfigurationsReady", "Ready", "RoutesReady"].map(holds)),
    })
}

fn holds(condition: &str) -> Value {
    json!({"type": condition, "status": "True", "lastTransitionTime": LONG_AGO})
}
