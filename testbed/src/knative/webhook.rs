//! The admission rules as real webhooks of the API server.

use anyhow::Result;
use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::ByteString;
use kube::api::PostParams;
use serde_json::{Value, json};

use super::{API_VERSION, Behaviour, admission};
use crate::background::Server;
use crate::{Cluster, eventually};

/// Returns once the API server calls both webhooks.
pub(super) async fn install(cluster: &Cluster) -> Result<Server> {
    let router = Router::new()
        .route("/Mutating", post(mutate))
        .route("/Validating", post(validate));
    let server = cluster.identity.serve(router)?;
    for (kind, name) in [
        ("Mutating", "webhook.serving.knative.dev"),
        ("Validating", "validation.webhook.serving.knative.dev"),
    ] {
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": format!("{kind}WebhookConfiguration"),
            "metadata": {"name": name},
            "webhooks": [{
                "name": name,
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
                "clientConfig": {
                    "url": format!("https://{}/{kind}", server.addr),
                    "caBundle": ByteString(cluster.identity.authority_pem.clone().into()),
                },
                "rules": [{
                    "apiGroups": ["serving.knative.dev"],
                    "apiVersions": ["v1"],
                    "resources": ["services"],
                    "operations": ["CREATE", "UPDATE"],
                }],
            }],
        });
        cluster.apply_object("", &configuration).await?;
    }
    wait_until_called(cluster).await?;
    Ok(server)
}

async fn wait_until_called(cluster: &Cluster) -> Result<()> {
    let api = cluster.api(API_VERSION, "Service", "default")?;
    // The sum is this refusal's only fault once, and only once, the entry has its defaults.
    let probe = serde_json::from_value(json!({
        "apiVersion": API_VERSION,
        "kind": "Service",
        "metadata": {"name": "probe"},
        "spec": {"template": Behaviour::healthy().template("probe", 1), "traffic": [{"percent": 1}]},
    }))?;
    let dry_run = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    let refusal = || async { Ok(api.create(&dry_run, &probe).await.err()) };
    eventually("the webhooks to be called", refusal, |refusal| {
        matches!(refusal, Some(kube::Error::Api(status))
            if status.message.ends_with("failed: Traffic targets sum to 1, want 100: spec.traffic"))
    })
    .await?;
    Ok(())
}

async fn mutate(Json(review): Json<Value>) -> Json<Value> {
    let request = &review["request"];
    let user = request["userInfo"]["username"].as_str().unwrap_or_default();
    let patch = admission::default(&request["object"], &request["oldObject"], user);
    let allowed = patch.map(|patch| {
        let patch = ByteString(patch.to_string().into());
        json!({"allowed": true, "patchType": "JSONPatch", "patch": patch})
    });
    respond(request, allowed)
}

async fn validate(Json(review): Json<Value>) -> Json<Value> {
    let request = &review["request"];
    let verdict = admission::validate(&request["object"], &request["oldObject"]);
    respond(request, verdict.map(|()| json!({"allowed": true})))
}

fn respond(request: &Value, allowed: Result<Value, String>) -> Json<Value> {
    let mut response = allowed.unwrap_or_else(|message| {
        let status = json!({"code": 400, "reason": "BadRequest", "message": message});
        json!({"allowed": false, "status": status})
    });
    response["uid"] = request["uid"].clone();
    Json(
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
    )
}
