//! Tags that cannot be routed, targets that change under a rollout, and losers that are deleted.

use anyhow::Result;
use serde_json::json;
use serin_testbed::Behaviour;

use crate::support::{Scene, assert_mentions, last_rollout, named, wait_for_traffic};

const V1: &str = "shop-00001";
const V2: &str = "shop-00002";

#[tokio::test]
async fn takes_off_a_tag_that_is_too_long_so_that_a_rollback_lands() -> Result<()> {
    let scene = Scene::new("long-tag").await?;
    let shop = scene.shop(json!({"interval": "1h"})).await?;
    shop.service.push_revision(Behaviour::healthy()).await?;
    shop.config.wait_for_step(V2, 50).await?;
    let (tag, mut stable) = ("x".repeat(60), named(V1, 50));
    stable["tag"] = tag.as_str().into();
    let traffic = json!({"spec": {"traffic": [stable, named(V2, 50)]}});
    shop.service.patch(traffic).await?;

    shop.service.revision(V2).crash()?;

    let status = (shop.config.expect_end(V2, "Failed", "CanaryUnhealthy")).await?;
    assert_mentions(status["message"].clone(), &[&tag]);
    assert_eq!(shop.service.traffic().await?, json!([named(V1, 100)]));
    assert_eq!(shop.service.send(10).await?.requests(V1), 10);
    Ok(())
}

#[tokio::test]
async fn pulls_a_canary_from_a_service_that_has_gained_a_controller() -> Result<()> {
    let scene = Scene::new("adopted").await?;
    let shop = scene.shop(json!({"interval": "1h"})).await?;
    shop.service.push_revision(Behaviour::healthy()).await?;
    shop.config.wait_for_step(V2, 50).await?;
    let owner = json!({"apiVersion": "example.com/v1", "kind": "App", "name": "mall", "uid": "1", "controller": true});
    (shop
        .service
        .patch(json!({"metadata": {"ownerReferences": [owner]}})))
    .await?;
    let held = shop
        .config
        .wait_for_phase("Progressing", "UnsupportedTarget");
    assert_mentions(held.await?["message"].clone(), &["App mall", "50 %"]);

    shop.service.revision(V2).crash()?;

    let status = (shop.config.wait_for_phase("Pending", "UnsupportedTarget")).await?;
    assert_eq!(last_rollout(&status)["reason"], "CanaryUnhealthy");
    wait_for_traffic(&shop.service, json!([named(V1, 100)])).await
}
