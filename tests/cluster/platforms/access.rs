//! Platforms that a cluster lacks, and permissions that serin lacks.

use anyhow::Result;
use serde_json::json;
use serin_testbed::{Backend, Crds, Testbed, Traefik, eventually};

use super::subject::{Kind, Subject, allow};
use crate::support::{Scene, assert_mentions, install_crd};

/// The platforms' resources that the API server says are being watched.
async fn watched(scene: &Scene<'_>) -> Result<Vec<&'static str>> {
    let metrics = scene.kubectl(&["get", "--raw", "/metrics"]).await?;
    let is_watched = |resource: &&str| {
        metrics.lines().any(|line| {
            line.starts_with("apiserver_longrunning_requests{")
                && line.contains(&format!("resource=\"{resource}\""))
                && !line.ends_with(" 0")
        })
    };
    let resources = [
        "httproutes",
        "grpcroutes",
        "httptriggers",
        "functions",
        "elpioservices",
    ];
    Ok(resources.into_iter().filter(is_watched).collect())
}

#[tokio::test]
async fn follows_crds_that_come_and_go_and_watches_only_those_in_use() -> Result<()> {
    let testbed = Testbed::start_without_knative().await?;
    install_crd(&testbed).await?;
    testbed.install_crds(Crds::Fission).await?;
    testbed.install_crds(Crds::Elpio).await?;
    let scene = Scene::on(&testbed, "late").await?;
    let _backend = Backend::start(&testbed, &scene.namespace, "shop-v1", 0).await?;
    let _serin = scene.operator().start().await?;
    let spec = json!({"targetRef": Kind::HttpRoute.target_ref(), "canaryRevision": "shop-v1"});
    let config = scene.declare("shop", spec).await?;
    let status = config
        .wait_for_phase("Pending", "UnsupportedTarget")
        .await?;
    assert_mentions(status["message"].clone(), &["install the Gateway API CRDs"]);

    testbed.install_crds(Crds::GatewayApi).await?;
    let route = Traefik::route("shop", "shop.example.com", &[("shop-v1", 1)]);
    testbed.apply_object(&scene.namespace, &route).await?;

    config.wait_for_phase("Idle", "AwaitingRevision").await?;
    let in_use = eventually("a watch", || watched(&scene), |all| !all.is_empty()).await?;
    assert_eq!(in_use, ["httproutes"]);

    let delete = ["delete", "crd", "httproutes.gateway.networking.k8s.io"];
    scene.kubectl(&delete).await?;

    config
        .wait_for_phase("Pending", "UnsupportedTarget")
        .await?;
    config.delete().await?;
    config.wait_until_gone().await
}

#[tokio::test]
async fn reports_a_missing_permission_only_on_the_config_that_needs_it() -> Result<()> {
    let mut subject = Subject::new(Kind::HttpRoute).await?;
    subject.create().await?;
    let scene = &subject.scene;
    let _service = scene.service("cart").await?;
    let all = [Kind::HttpRoute, Kind::Knative]
        .map(Kind::permissions)
        .concat();
    let mut granted = all.clone();
    granted.retain(|rule| rule["resources"][0] != "endpointslices");
    let _serin = subject.operator(granted).await?;

    let route = subject.declare(json!({})).await?;
    let cart = scene.declare("cart", json!({})).await?;

    let status = route.wait_for_phase("Pending", "PermissionDenied").await?;
    let advice = [
        "list and watch endpointslices.discovery.k8s.io",
        &scene.namespace,
    ];
    assert_mentions(status["message"].clone(), &advice);
    cart.wait_for_phase("Idle", "AwaitingRevision").await?;

    allow(scene, all).await?;
    subject.wait_until_held(&route).await
}
