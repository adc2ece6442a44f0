//! A permission that is taken away in mid-rollout.

use anyhow::Result;
use serde_json::json;
use serin_testbed::{Operator, eventually};

use super::subject::{Kind, Subject, allow};
use crate::support::{Config, assert_mentions, last_rollout};

/// A route at 50 % whose serin may no longer read `resource`, and has been asked to abort.
async fn aborted_without(resource: &str) -> Result<(Subject<'static>, Config, Operator)> {
    let (mut subject, serin) = Subject::running(Kind::HttpRoute).await?;
    let config = subject.hand_over(json!({"interval": "1h"})).await?;
    let canary = subject.release(2, 0.0).await?;
    config.wait_for_step(&canary, 50).await?;

    // A watch that is open outlives its permission.
    serin.kill().await?;
    let mut granted = Kind::HttpRoute.permissions();
    granted.retain(|rule| rule["resources"][0] != resource);
    let scene = &subject.scene;
    allow(scene, granted.clone()).await?;
    let user = format!("--as=system:serviceaccount:{}:serin", scene.namespace);
    let list = ["get", resource, &user];
    let refusal = async || Ok(format!("{:?}", scene.kubectl(&list).await.err()));
    eventually("the Role to apply", refusal, |it| it.contains("forbidden")).await?;
    let serin = subject.operator(granted).await?;

    let status = (config.wait_for_phase("Progressing", "PermissionDenied")).await?;
    assert_mentions(status["message"].clone(), &[resource]);
    let abort = json!({"serin.dev/abort": status["rolloutId"]});
    (config.patch(json!({"metadata": {"annotations": abort}}))).await?;
    Ok((subject, config, serin))
}

#[tokio::test]
async fn rolls_back_without_the_permission_to_read_endpoints() -> Result<()> {
    let (subject, config, _serin) = aborted_without("endpointslices").await?;

    let status = config.wait_for_phase("Pending", "PermissionDenied").await?;
    assert_eq!(last_rollout(&status)["reason"], "AbortedByUser");
    subject.wait_for_weight(0).await
}

#[tokio::test]
async fn says_what_traffic_is_left_and_rolls_back_once_it_may_read_the_route() -> Result<()> {
    let (subject, config, _serin) = aborted_without("httproutes").await?;
    let status = (config.wait_for_phase("RollingBack", "PermissionDenied")).await?;
    let advice = ["shop-v2 still has 50 %", "give shop-v1 the traffic by hand"];
    assert_mentions(status["message"].clone(), &advice);

    allow(&subject.scene, Kind::HttpRoute.permissions()).await?;

    (config.expect_end("shop-v2", "Aborted", "AbortedByUser")).await?;
    subject.wait_for_weight(0).await
}
