//! A loser that is deleted after its rollout has ended.

use anyhow::Result;
use serde_json::{Value, json};
use serin_testbed::eventually;

use super::subject::{Kind, Subject};

#[tokio::test]
async fn takes_a_function_that_is_deleted_after_it_lost_out_of_the_trigger() -> Result<()> {
    let (mut subject, _serin) = Subject::running(Kind::HttpTrigger).await?;
    let config = subject.hand_over(json!({})).await?;
    let canary = subject.release(2, 0.0).await?;
    config.expect_end(&canary, "Succeeded", "Promoted").await?;
    let weights =
        async || Ok(subject.get().await?["spec"]["functionref"]["functionweights"].take());
    assert_eq!(weights().await?["shop-v1"], 0);

    let delete = ["delete", "functions.fission.io", "shop-v1"];
    subject.scene.kubectl(&delete).await?;

    let is_tidy = |weights: &Value| *weights == json!({&canary: 80, "legacy": 20});
    eventually("the loser to be taken out", weights, is_tidy).await?;
    config.wait_for_event("EntryRemoved").await.map(drop)
}
