//! What is particular to ElpioService. Elpio's operator and Knative are stand-ins.

use anyhow::Result;
use kube::api::Patch;
use serde_json::{Value, json};
use serin_testbed::{Crds, Elpio, eventually};

use super::subject::{Kind, Subject};
use crate::support::{Scene, assert_mentions};

/// An ElpioService with no traffic list, and nothing that acts on it.
async fn unattended() -> Result<Scene<'static>> {
    let scene = Scene::new("elpio").await?;
    scene.testbed.install_crds(Crds::Elpio).await?;
    let service = json!({
        "apiVersion": "elpio.io/v1alpha1",
        "kind": "ElpioService",
        "metadata": {"name": "shop"},
        "spec": {"image": {"repository": "dev.local/shop", "tag": "v1"}},
    });
    (scene.testbed.apply_object(&scene.namespace, &service)).await?;
    Ok(scene)
}

#[tokio::test]
async fn pins_in_elpios_spelling_and_waits_for_elpio_to_pass_a_step_on() -> Result<()> {
    let scene = unattended().await?;
    let (testbed, namespace) = (scene.testbed, &scene.namespace);
    let knative = testbed.knative().service(namespace, "shop")?;
    let elpio = Elpio::start(testbed, namespace, "shop")?;
    let _serin = scene.operator().start().await?;
    let spec = json!({"targetRef": Kind::Elpio.target_ref(), "suspend": true, "interval": "1h"});
    let config = scene.declare("shop", spec).await?;
    let pinned = |service: &Value| service["spec"]["traffic"][0]["revisionName"] == "shop-00001";
    knative.wait_for("the pin", pinned).await?;
    let own = testbed.api("elpio.io/v1alpha1", "ElpioService", namespace)?;
    let next = Patch::Merge(json!({"spec": {"image": {"tag": "v2"}}}));
    own.patch("shop", &Default::default(), &next).await?;
    let built = |service: &Value| service["status"]["latestReadyRevisionName"] == "shop-00002";
    knative.wait_for("the new revision", built).await?;

    drop(elpio);
    config.patch(json!({"spec": {"suspend": false}})).await?;

    let split = json!([
        {"revisionName": "shop-00001", "percent": 50},
        {"revisionName": "shop-00002", "percent": 50},
    ]);
    let traffic = || async { Ok(own.get("shop").await?.data["spec"]["traffic"].take()) };
    eventually("the split", traffic, |found| *found == split).await?;
    config.patch(json!({"spec": {"interval": "500ms"}})).await?;
    let waits = |status: &Value| status["message"].to_string().contains("Elpio has not yet");
    let status = config.wait_for("Elpio", waits).await?;
    assert_eq!(status["progress"]["stage"], "Shifting");

    let _elpio = Elpio::start(testbed, namespace, "shop")?;
    config.wait_for_step("shop-00002", 50).await.map(drop)
}

#[tokio::test]
async fn refuses_the_keda_engine() -> Result<()> {
    let scene = unattended().await?;
    let own = (scene.testbed).api("elpio.io/v1alpha1", "ElpioService", &scene.namespace)?;
    let keda = Patch::Merge(json!({"status": {"engine": "keda"}}));
    own.patch_status("shop", &Default::default(), &keda).await?;
    let _serin = scene.operator().start().await?;

    let spec = json!({"targetRef": Kind::Elpio.target_ref()});
    let config = scene.declare("shop", spec).await?;

    let status = config
        .wait_for_phase("Pending", "UnsupportedTarget")
        .await?;
    assert_mentions(status["message"].clone(), &["keda", "ELPIO_ENGINE=knative"]);
    Ok(())
}

#[tokio::test]
async fn refuses_the_knative_service_that_elpio_owns() -> Result<()> {
    let (subject, _serin) = Subject::running(Kind::Elpio).await?;

    let config = subject.scene.declare("shop", json!({})).await?;

    let status = config
        .wait_for_phase("Pending", "UnsupportedTarget")
        .await?;
    assert_mentions(status["message"].clone(), &["ElpioService shop", "instead"]);
    Ok(())
}

#[tokio::test]
async fn warms_up_the_knative_revision() -> Result<()> {
    let (mut subject, _serin) = Subject::running(Kind::Elpio).await?;
    let spec = json!({"warmUp": true, "interval": "1h"});
    let config = subject.hand_over(spec).await?;

    let canary = subject.release(2, 0.0).await?;

    config.wait_for_step(&canary, 50).await?;
    let Scene { testbed, namespace } = &subject.scene;
    // The step waits for a ready replica, which it has, and not for a write that met a conflict.
    let revision = || testbed.get("serving.knative.dev/v1", "Revision", namespace, &canary);
    let held =
        |it: &Value| it["metadata"]["annotations"]["autoscaling.knative.dev/min-scale"] == "1";
    eventually("a minimum scale", revision, held)
        .await
        .map(drop)
}
