//! serin, the API server and Prometheus are killed in mid-rollout.

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};
use serin_testbed::{Behaviour, Testbed};

use super::{V1, V2, floating, split, steps, weights};
use crate::support::{Scene, Shop, install_crd, named, wait_for_traffic};

fn time(value: &Value) -> Result<DateTime<Utc>> {
    Ok(serde_json::from_value(value.clone())?)
}

async fn start_again(scene: &Scene<'_>, shop: &mut Shop) -> Result<()> {
    shop.serin = scene.operator().start().await?;
    Ok(())
}

#[tokio::test]
async fn resumes_after_a_kill_in_every_shift_and_step_and_counts_each_request_once() -> Result<()> {
    let scene = Scene::new("kill").await?;
    let planned = json!([{"weight": 25, "interval": "4s"}, {"weight": 50}]);
    let mut shop = (scene.shop(json!({"steps": planned, "minRequests": 40}))).await?;
    shop.service.hold_route_confirmation(true);
    shop.service.push_revision(Behaviour::healthy()).await?;

    let mut started = Vec::new();
    for (done, weight) in [(0, 25), (40, 50), (80, 100)] {
        let intended = |status: &Value| status["canaryWeight"] == weight;
        shop.config.wait_for("the next step", intended).await?;
        let shifted = |service: &Value| service["spec"]["traffic"] == split(weight);
        shop.service.wait_for("the next split", shifted).await?;
        shop.serin.kill().await?;
        shop.service.hold_route_confirmation(false);
        start_again(&scene, &mut shop).await?;
        let status = shop.config.wait_for_step(V2, weight).await?;
        started.extend(steps(&status).last().map(|step| step["startedAt"].clone()));
        shop.service.hold_route_confirmation(weight < 100);

        // Requests count fully towards minRequests once both pods have been scraped in this step.
        let scraped = format!(
            r#"count(timestamp(target_info{{k8s_namespace_name="{}"}}) > {}) == 2"#,
            scene.namespace,
            Utc::now().timestamp_millis() as f64 / 1000.0
        );
        scene.testbed.prometheus().wait_for(&scraped).await?;

        // Half of the step's requests come before the kill, and half while serin is dead.
        let half = 20 * 100 / weight;
        assert_eq!(shop.service.send(half).await?.requests(V2), 20);
        if done > 0 {
            let stored = |status: &Value| status["analysis"]["canary"]["requests"] == done + 20;
            shop.config.wait_for("the counts so far", stored).await?;
        }
        shop.serin.kill().await?;
        assert_eq!(shop.service.send(half).await?.requests(V2), 20);
        start_again(&scene, &mut shop).await?;
    }

    let status = shop.config.expect_end(V2, "Succeeded", "Promoted").await?;
    assert_eq!(status["history"].as_array().map(Vec::len), Some(1));
    assert_eq!(weights(&status), [25, 50, 100]);
    for ((step, started), least) in steps(&status).iter().zip(started).zip([4000, 500, 500]) {
        assert_eq!(
            (&step["startedAt"], &step["outcome"]),
            (&started, &json!("Passed"))
        );
        let lasted = time(&step["finishedAt"])? - time(&started)?;
        assert!(lasted >= TimeDelta::milliseconds(least), "{step}");
        assert_eq!(step["canary"]["requests"], 40, "{step}");
    }
    assert_eq!(status["analysis"]["canary"]["requests"], 120);
    assert!(status["analysis"]["stable"]["requests"].as_u64() <= Some(160));
    let [first, last] = [V1, V2].map(|revision| json!([named(revision, 100)]));
    let written = [floating(), first, split(25), split(50), split(100), last];
    assert_eq!(shop.service.stored_traffic().await?, written);
    Ok(())
}

#[tokio::test]
async fn does_not_try_a_failed_revision_again_after_a_restart() -> Result<()> {
    let scene = Scene::new("stays-failed").await?;
    let mut shop = scene.shop(json!({})).await?;
    let canary = shop.service.push_revision(Behaviour::healthy()).await?;
    shop.config.wait_for_step(V2, 50).await?;
    shop.serin.kill().await?;
    canary.set_failure_percent(100.0)?;
    let load = shop.service.load(100)?;
    start_again(&scene, &mut shop).await?;
    (shop.config.expect_end(V2, "Failed", "FailureRateExceeded")).await?;
    drop(load);

    shop.serin.kill().await?;
    let before = (
        shop.config.get().await?,
        shop.service.stored_traffic().await?,
    );
    start_again(&scene, &mut shop).await?;
    // By the time that a newer config is served, the older one has been decided too.
    let cart = scene.service("cart").await?;
    scene.declare("cart", json!({})).await?;
    wait_for_traffic(&cart, json!([named("cart-00001", 100)])).await?;

    let after = (
        shop.config.get().await?,
        shop.service.stored_traffic().await?,
    );
    assert_eq!(after, before);
    Ok(())
}

#[tokio::test]
async fn holds_through_restarts_of_the_api_server_and_prometheus_and_then_goes_on() -> Result<()> {
    let testbed = Testbed::start().await?;
    install_crd(&testbed).await?;
    let scene = Scene::on(&testbed, "servers").await?;
    let lease = [
        "--leader-elect",
        "--lease-duration=5s",
        "--lease-namespace",
        &scene.namespace,
    ];
    let operator = scene.operator().args(lease);
    let never_enough = json!({"minRequests": 1_000_000});
    let shop = scene.shop_with(operator, never_enough).await?;
    let load = shop.service.load(100)?;
    shop.service.push_revision(Behaviour::healthy()).await?;
    shop.config.wait_for_step(V2, 50).await?;
    let counted = |status: &Value| status["analysis"]["canary"]["requests"].as_u64() > Some(0);
    let before = shop.config.wait_for("some evidence", counted).await?;

    testbed.stop_apiserver();
    shop.serin.wait_for_log("lost the Lease").await?;
    testbed.prometheus().stop();
    testbed.restart_apiserver().await?;
    let blind = shop
        .config
        .wait_for_phase("Progressing", "MetricsUnavailable");
    assert_eq!(blind.await?["canaryWeight"], 50);
    testbed.prometheus().restart().await?;
    (shop.config.patch(json!({"spec": {"minRequests": 20}}))).await?;

    let status = shop.config.expect_end(V2, "Succeeded", "Promoted").await?;
    assert_eq!(status["rolloutId"], before["rolloutId"]);
    assert_eq!(weights(&status), [50, 100]);
    assert_eq!(
        steps(&status)[0]["startedAt"],
        steps(&before)[0]["startedAt"]
    );
    let sent = load.stop().await;
    for (side, revision) in [("canary", V2), ("stable", V1)] {
        let counted = status["analysis"][side]["requests"].as_u64().unwrap_or(0);
        assert!((1..=sent.requests(revision)).contains(&counted), "{status}");
    }
    Ok(())
}
