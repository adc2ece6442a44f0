//! Steering a rollout with kubectl alone, and pausing one in its spec.

use anyhow::Result;
use serde_json::{Value, json};
use serin_testbed::Behaviour;

use super::{V1, V2, split, steer, weights};
use crate::support::{Scene, last_rollout, named};

fn verbs(record: &Value) -> Vec<&Value> {
    let controls = record["controls"].as_array().into_iter().flatten();
    controls.map(|control| &control["verb"]).collect()
}

#[tokio::test]
async fn pauses_resumes_aborts_retries_promotes_and_undoes_by_annotation() -> Result<()> {
    let scene = Scene::new("controls").await?;
    let shop = scene.shop(json!({})).await?;
    let ask = async |verb| steer(&scene, &shop.config, verb, "").await;
    shop.service.push_revision(Behaviour::healthy()).await?;
    shop.config.wait_for_step(V2, 50).await?;

    ask("pause").await?;
    shop.config.wait_for_phase("Paused", "Suspended").await?;
    ask("resume").await?;
    let running = |status: &Value| status["phase"] == "Progressing";
    shop.config.wait_for("it to go on", running).await?;
    ask("abort").await?;
    let first = shop
        .config
        .expect_end(V2, "Aborted", "AbortedByUser")
        .await?;
    assert_eq!(shop.service.traffic().await?, json!([named(V1, 100)]));

    // The annotations of the first attempt are still there, and do nothing to the second.
    ask("retry").await?;
    let second = shop.config.wait_for_step(V2, 50).await?;
    assert_ne!(second["rolloutId"], first["rolloutId"]);
    ask("promote").await?;
    (shop.config.expect_end(V2, "Succeeded", "PromotedUnjudged")).await?;
    assert_eq!(shop.service.traffic().await?, json!([named(V2, 100)]));

    ask("undo").await?;
    let status = shop.config.wait_for_phase("Aborted", "Undone").await?;
    assert_eq!(shop.service.traffic().await?, json!([named(V1, 100)]));
    let history = &status["history"];
    assert_eq!(verbs(&history[0]), ["pause", "resume", "abort", "retry"]);
    assert_eq!(verbs(&history[1]), ["promote", "undo"]);
    Ok(())
}

#[tokio::test]
async fn advances_once_for_each_approval_and_rolls_back_without_one() -> Result<()> {
    let scene = Scene::new("approval").await?;
    let steps = [30, 50, 70].map(|weight| json!({"weight": weight, "approval": true}));
    let mut shop = scene.shop(json!({"steps": steps})).await?;
    let _load = shop.service.load(100)?;
    let canary = shop.service.push_revision(Behaviour::healthy()).await?;

    for (weight, suffix) in [(30, Some("")), (50, Some("/again")), (70, None)] {
        let waits = |it: &Value| it["reason"] == "AwaitingApproval" && it["canaryWeight"] == weight;
        shop.config.wait_for("the next gate", waits).await?;
        // A new process sees the last approval for the first time.
        shop.serin.kill().await?;
        shop.serin = scene.operator().start().await?;
        if let Some(suffix) = suffix {
            steer(&scene, &shop.config, "approve", suffix).await?;
        }
    }
    canary.set_failure_percent(100.0)?;

    let status = (shop.config.expect_end(V2, "Failed", "FailureRateExceeded")).await?;
    assert_eq!(weights(&status), [30, 50, 70]);
    assert_eq!(verbs(last_rollout(&status)), ["approve", "approve"]);
    Ok(())
}

#[tokio::test]
async fn a_suspended_rollout_does_not_start_or_advance_but_is_still_judged() -> Result<()> {
    let scene = Scene::new("suspend").await?;
    let shop = scene.shop(json!({})).await?;
    let suspend = async |suspend: bool| {
        shop.config
            .patch(json!({"spec": {"suspend": suspend}}))
            .await
    };
    suspend(true).await?;
    let canary = shop.service.push_revision(Behaviour::healthy()).await?;
    shop.config.wait_for_phase("Paused", "Suspended").await?;
    assert_eq!(shop.service.traffic().await?, json!([named(V1, 100)]));

    suspend(false).await?;
    shop.config.wait_for_step(V2, 50).await?;
    suspend(true).await?;
    shop.config.wait_for_phase("Paused", "Suspended").await?;
    assert_eq!(shop.service.traffic().await?, split(50));

    canary.set_failure_percent(100.0)?;
    let _load = shop.service.load(100)?;
    (shop.config.expect_end(V2, "Failed", "FailureRateExceeded")).await?;
    Ok(())
}
