//! `approve`, `pause`, `resume`, `promote`, `abort`, `retry` and `undo`.

use anyhow::Result;
use serde_json::json;
use serin_testbed::{Behaviour, eventually};

use super::{Running, exits, report, serin};
use crate::support::{Scene, assert_mentions, last_rollout, named, wait_for_traffic};

#[tokio::test]
async fn a_person_pauses_aborts_retries_promotes_and_undoes_a_rollout() -> Result<()> {
    let scene = Scene::new("steer").await?;
    let shop = scene.shop(json!({})).await?;
    let (config, service) = (&shop.config, &shop.service);
    let early = exits(2, serin(&scene, "abort shop")).await?;
    assert_mentions(early.stderr, &["no rollout yet", "nothing to abort"]);

    // With no requests, the rollout stays at its first step.
    service.push_revision(Behaviour::healthy()).await?;
    config.wait_for_step("shop-00002", 50).await?;
    let generation = config.get().await?["metadata"]["generation"].take();
    let paused = exits(0, serin(&scene, "pause shop")).await?;
    assert_mentions(
        paused.stdout,
        &["pause was carried out", "Paused (Suspended)"],
    );
    let twice = exits(1, serin(&scene, "pause shop")).await?;
    assert_mentions(twice.stderr, &["pause was refused", "already paused"]);
    exits(0, serin(&scene, "resume shop")).await?;
    assert_eq!(config.status().await?["phase"], "Progressing");

    exits(0, serin(&scene, "abort shop")).await?;
    let aborted = exits(1, serin(&scene, "wait shop")).await?;
    assert_mentions(aborted.stdout, &["AbortedByUser"]);
    wait_for_traffic(service, json!([named("shop-00001", 100)])).await?;

    exits(0, serin(&scene, "retry shop")).await?;
    let wait = Running::start(serin(&scene, "wait shop"))?;
    wait.says("shop-00002 Progressing").await?;
    exits(0, serin(&scene, "promote shop")).await?;
    assert_mentions(wait.exits(0).await?, &["PromotedUnjudged"]);
    wait_for_traffic(service, json!([named("shop-00002", 100)])).await?;

    exits(0, serin(&scene, "undo shop")).await?;
    let undone = exits(1, serin(&scene, "wait shop")).await?;
    assert_mentions(undone.stdout, &["Undone"]);
    wait_for_traffic(service, json!([named("shop-00001", 100)])).await?;

    let history = exits(0, serin(&scene, "history shop")).await?;
    assert_mentions(
        history.stdout,
        &["pause refused at", "undo carried out at", "attempt 2"],
    );
    assert_eq!(config.get().await?["metadata"]["generation"], generation);
    Ok(())
}

#[tokio::test]
async fn approve_opens_a_gate_only_once_the_step_has_passed() -> Result<()> {
    let scene = Scene::new("approve").await?;
    let gated = json!({"steps": [{"weight": 50, "approval": true}]});
    let shop = scene.shop(gated).await?;
    shop.service.push_revision(Behaviour::healthy()).await?;
    shop.config.wait_for_step("shop-00002", 50).await?;
    let early = exits(1, serin(&scene, "approve shop")).await?;
    assert_mentions(early.stderr, &["approve was refused"]);

    let _load = shop.service.load(100)?;
    (shop.config.wait_for_phase("Paused", "AwaitingApproval")).await?;
    let status = exits(0, serin(&scene, "status shop")).await?;
    assert_mentions(status.stdout, &["needs approval", "serin approve shop"]);
    exits(0, serin(&scene, "approve shop")).await?;
    let promoted = exits(0, serin(&scene, "wait shop")).await?;
    assert_mentions(promoted.stdout, &["(Promoted)"]);
    Ok(())
}

#[tokio::test]
async fn with_no_operator_the_request_stands_and_is_taken_once_when_one_returns() -> Result<()> {
    let scene = Scene::new("unanswered").await?;
    let shop = scene.shop(json!({})).await?;
    shop.service.push_revision(Behaviour::healthy()).await?;
    shop.config.wait_for_step("shop-00002", 50).await?;
    shop.serin.kill().await?;

    let first = exits(3, serin(&scene, "abort shop --timeout 300ms")).await?;
    assert_mentions(
        first.stderr,
        &["No operator answered", "still stands", "serin.dev/abort-"],
    );
    let token = shop.config.get().await?["metadata"]["annotations"]["serin.dev/abort"].take();
    exits(3, serin(&scene, "abort shop --timeout 300ms")).await?;
    let status = exits(0, serin(&scene, "status shop")).await?;
    assert_mentions(status.stdout, &["a request to abort has no answer yet"]);

    let _serin = scene.operator().start().await?;
    let status = (shop.config)
        .expect_end("shop-00002", "Aborted", "AbortedByUser")
        .await?;
    let answers = &last_rollout(&status)["controls"];
    assert_eq!(answers.as_array().map(Vec::len), Some(1));
    assert_eq!(answers[0]["token"], token);
    Ok(())
}

#[tokio::test]
async fn a_request_that_the_next_rollout_overtakes_is_reported_as_refused() -> Result<()> {
    let scene = Scene::new("overtaken").await?;
    let config = scene.declare("shop", json!({})).await?;
    report(&config, "shop-00002", "Progressing", "NoTraffic", "").await?;
    let promote = Running::start(serin(&scene, "promote shop --timeout 5m"))?;
    let stored = |object: &serde_json::Value| object["metadata"]["annotations"].is_object();
    eventually("the request", || config.get(), stored).await?;
    report(&config, "shop-00003", "Progressing", "NoTraffic", "").await?;
    assert_mentions(promote.exits(1).await?, &["another rollout has begun"]);
    Ok(())
}
