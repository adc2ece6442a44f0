//! What is particular to Fission's HTTPTrigger. The router is a stand-in.

use anyhow::Result;
use serde_json::json;

use super::subject::{Kind, Subject};
use crate::support::assert_mentions;

#[tokio::test]
async fn takes_a_deleted_function_out_of_the_trigger() -> Result<()> {
    let (mut subject, _serin) = Subject::running(Kind::HttpTrigger).await?;
    let config = subject.hand_over(json!({"interval": "1h"})).await?;
    let canary = subject.release(2, 0.0).await?;
    config.wait_for_step(&canary, 50).await?;

    let delete = ["delete", "functions.fission.io", &canary];
    subject.scene.kubectl(&delete).await?;

    (config.expect_end(&canary, "Failed", "CanaryUnhealthy")).await?;
    assert_eq!(
        subject.get().await?["spec"]["functionref"]["functionweights"],
        json!({"shop-v1": 80, "legacy": 20})
    );
    Ok(())
}

#[tokio::test]
async fn names_the_writer_who_took_traffic_off_the_canary() -> Result<()> {
    let (mut subject, _serin) = Subject::running(Kind::HttpTrigger).await?;
    let config = subject.hand_over(json!({"interval": "1h"})).await?;
    let canary = subject.release(2, 0.0).await?;
    config.wait_for_step(&canary, 50).await?;

    let weights = json!({"functionweights": {"shop-v1": 80, &canary: 0}});
    (subject.edit("fission-cli", json!({"functionref": weights}))).await?;

    let status = config.wait_for_phase("Paused", "TrafficOverridden").await?;
    assert_mentions(status["message"].clone(), &["fission-cli"]);
    subject.wait_for_weight(0).await
}

#[tokio::test]
async fn says_how_to_give_weights_to_a_trigger_that_has_none() -> Result<()> {
    let (subject, _serin) = Subject::running(Kind::HttpTrigger).await?;
    let by_name = json!({"type": "name", "name": "shop-v1", "functionweights": null});
    (subject.edit("fission-cli", json!({"functionref": by_name}))).await?;

    let config = subject.declare(json!({})).await?;

    let status = config
        .wait_for_phase("Pending", "UnsupportedTarget")
        .await?;
    let advice = ["type: function-weights", "{shop-v1: 100}"];
    assert_mentions(status["message"].clone(), &advice);
    Ok(())
}
