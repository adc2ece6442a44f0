//! From a pushed revision to its promotion or rollback.

use anyhow::Result;
use serde_json::{Value, json};
use serin_testbed::{Behaviour, Startup, condition, eventually};

use crate::support::{Scene, assert_mentions, last_rollout, named, wait_for_traffic};

const V1: &str = "shop-00001";
const V2: &str = "shop-00002";
const V3: &str = "shop-00003";

fn tagged(revision: &str, percent: u32, tag: &str) -> Value {
    let mut entry = named(revision, percent);
    entry["tag"] = tag.into();
    entry
}

#[tokio::test]
async fn promotes_a_good_revision_step_by_step() -> Result<()> {
    let scene = Scene::new("promote").await?;
    let steps = json!({"steps": [{"weight": 20}, {"weight": 60}]});
    let shop = scene.shop(steps).await?;
    let _load = shop.service.load(150)?;

    shop.service.push_revision(Behaviour::healthy()).await?;
    let status = shop.config.expect_end(V2, "Succeeded", "Promoted").await?;

    assert_eq!(status["stableRevision"], V2);
    assert_eq!(
        condition(&json!({"status": status}), "Ready")["status"],
        "True"
    );
    let steps = last_rollout(&status)["steps"].as_array().unwrap();
    let weights: Vec<_> = steps.iter().map(|step| &step["weight"]).collect();
    assert_eq!(weights, [20, 60, 100]);
    for step in steps {
        assert_eq!(step["outcome"], "Passed");
        assert!(step["canary"]["requests"].as_u64() >= Some(20), "{step}");
    }
    let mut shares: Vec<_> = (shop.service.live_splits().iter())
        .map(|split| split.get(V2).copied().unwrap_or(0))
        .collect();
    shares.dedup();
    assert_eq!(shares, [0, 20, 60, 100]);
    assert_eq!(shop.service.traffic().await?, json!([named(V2, 100)]));

    shop.config.wait_for_event("Promoted").await?;
    // Events are sent side by side, so an earlier one may land later.
    let shifts = || async {
        let events = shop.config.events().await?.into_iter();
        Ok(events
            .filter(|it| it["reason"] == "ShiftingTraffic")
            .count())
    };
    assert_eq!(
        eventually("the steps' Events", shifts, |n| *n >= 3).await?,
        3
    );
    let described = scene.kubectl(&["describe", "scc", "shop"]).await?;
    assert_mentions(described.split("Events:").nth(1), &["Promoted", "serin"]);
    let table = scene.kubectl(&["get", "scc"]).await?;
    let mut rows = table
        .lines()
        .map(|row| Vec::from_iter(row.split_whitespace()));
    let header = [
        "NAME", "TARGET", "PHASE", "WEIGHT", "CANARY", "REASON", "AGE",
    ];
    assert_eq!(rows.next().unwrap(), header);
    let row = ["shop", "shop", "Succeeded", "100", V2, "Promoted"];
    assert_eq!(rows.next().unwrap()[..6], row);
    Ok(())
}

#[tokio::test]
async fn rolls_back_a_bad_revision_at_the_first_look_and_says_why() -> Result<()> {
    let scene = Scene::new("rollback").await?;
    let shop = scene
        .shop(json!({"interval": "1h", "failureThreshold": 2}))
        .await?;
    let _load = shop.service.load(200)?;

    shop.service.push_revision(Behaviour::failing(60.0)).await?;
    let status = (shop.config.expect_end(V2, "Failed", "FailureRateExceeded")).await?;

    assert_eq!(shop.service.traffic().await?, json!([named(V1, 100)]));
    assert_eq!(shop.service.send(20).await?.count(V1, 200), 20);
    let analysis = &status["analysis"];
    assert!(
        analysis["canary"]["failures"].as_u64() > Some(0),
        "{status}"
    );
    assert_eq!(analysis["failureThreshold"].as_f64(), Some(2.0));
    assert!(analysis["from"].is_string() && analysis["until"].is_string());
    assert_mentions(status["message"].clone(), &["50 %", "failed", "limit 2 %"]);
    let event = shop.config.wait_for_event("FailureRateExceeded").await?;
    assert_eq!(event["type"], "Warning");
    Ok(())
}

#[tokio::test]
async fn judges_a_single_step_of_100() -> Result<()> {
    let scene = Scene::new("single-step").await?;
    let shop = scene.shop(json!({"weightIncrement": 100})).await?;
    let _load = shop.service.load(100)?;

    (shop.service.push_revision(Behaviour::failing(100.0))).await?;

    (shop.config.expect_end(V2, "Failed", "FailureRateExceeded")).await?;
    assert_eq!(shop.service.traffic().await?, json!([named(V1, 100)]));
    Ok(())
}

#[tokio::test]
async fn pins_the_revision_that_serves_and_not_the_newest() -> Result<()> {
    let scene = Scene::new("pin").await?;
    let (_serin, service) = tokio::try_join!(scene.operator().start(), scene.service("shop"))?;
    let newest = (service.push_revision(Behaviour::starting(Startup::Hang))).await?;

    let config = scene
        .declare("shop", json!({"weightIncrement": 10}))
        .await?;

    let status = config.wait_for_phase("Pending", "CanaryNotReady").await?;
    assert_eq!(status["stableRevision"], V1);
    wait_for_traffic(&service, json!([named(V1, 100)])).await?;
    newest.recover()?;
    config.wait_for_step(V2, 10).await?;
    assert_eq!(service.send(100).await?.requests(V2), 10);
    Ok(())
}

#[tokio::test]
async fn leaves_other_entries_and_tags_as_they_are() -> Result<()> {
    let scene = Scene::new("others").await?;
    let (_serin, service) = tokio::try_join!(scene.operator().start(), scene.service("shop"))?;
    service.push_revision(Behaviour::healthy()).await?;
    let (old, preview) = (tagged(V1, 20, "old"), tagged(V1, 0, "preview"));
    let traffic = json!([old, named(V2, 80), preview]);
    service.set_traffic(traffic.clone()).await?;
    wait_for_traffic(&service, traffic).await?;
    let config = scene.declare("shop", json!({})).await?;
    config.wait_for_phase("Idle", "AwaitingRevision").await?;
    let _load = service.load(150)?;

    service.push_revision(Behaviour::healthy()).await?;
    config.expect_end(V3, "Succeeded", "Promoted").await?;

    let lists = service.stored_traffic().await?;
    let has = |list: &Value, entry: &Value| list.as_array().unwrap().contains(entry);
    assert!(lists.iter().any(|list| has(list, &named(V3, 40))));
    assert!(has(lists.last().unwrap(), &named(V3, 80)));
    for list in lists.iter().skip_while(|list| !has(list, &old)) {
        assert!(has(list, &old) && has(list, &preview), "{list}");
    }
    Ok(())
}

#[tokio::test]
async fn shows_the_url_of_a_tagged_canary_until_the_end() -> Result<()> {
    let scene = Scene::new("tag").await?;
    let shop = scene.shop(json!({"tag": "canary"})).await?;

    shop.service.push_revision(Behaviour::healthy()).await?;
    let status = shop.config.wait_for_step(V2, 50).await?;
    let url = format!("http://canary-shop.{}.example.com", scene.namespace);
    assert_eq!(status["canaryUrl"], url);
    let answers = shop.service.send_to_tag("canary", 5).await?;
    assert_eq!(answers.requests(V2), 5);

    let _load = shop.service.load(150)?;
    let status = shop.config.expect_end(V2, "Succeeded", "Promoted").await?;
    assert_eq!(status["canaryUrl"], Value::Null);
    assert_eq!(shop.service.traffic().await?, json!([named(V2, 100)]));
    Ok(())
}

#[tokio::test]
async fn removes_the_entry_of_a_canary_that_crashes() -> Result<()> {
    let scene = Scene::new("crash").await?;
    let shop = scene.shop(json!({"interval": "1h"})).await?;
    let canary = shop.service.push_revision(Behaviour::healthy()).await?;
    shop.config.wait_for_step(V2, 50).await?;

    canary.crash()?;

    let status = (shop.config.expect_end(V2, "Failed", "CanaryUnhealthy")).await?;
    assert_mentions(status["message"].clone(), &["ExitCode1", "boom"]);
    assert_eq!(shop.service.traffic().await?, json!([named(V1, 100)]));
    assert_eq!(shop.service.send(20).await?.count(V1, 200), 20);
    Ok(())
}

#[tokio::test]
async fn starts_a_newer_revision_at_the_first_step_with_no_evidence() -> Result<()> {
    let scene = Scene::new("supersede").await?;
    let steps = json!([{"weight": 20}, {"weight": 40, "interval": "1h"}]);
    let shop = scene.shop(json!({"steps": steps})).await?;
    let load = shop.service.load(200)?;
    shop.service.push_revision(Behaviour::healthy()).await?;
    shop.config.wait_for_step(V2, 40).await?;
    load.stop().await;

    shop.service.push_revision(Behaviour::healthy()).await?;

    let status = shop.config.wait_for_step(V3, 20).await?;
    assert_eq!(status["stableRevision"], V1);
    assert_eq!(status["history"][0]["reason"], "Superseded");
    let status = (shop.config.wait_for_phase("Progressing", "NoTraffic")).await?;
    assert_eq!(status["analysis"]["canary"]["requests"], 0);
    let traffic = json!([named(V1, 80), named(V3, 20)]);
    assert_eq!(shop.service.traffic().await?, traffic);
    Ok(())
}

#[tokio::test]
async fn starts_no_clock_on_a_split_that_is_never_confirmed() -> Result<()> {
    let scene = Scene::new("unconfirmed").await?;
    let shop = scene.shop(json!({"maxIterations": 3})).await?;
    shop.service.hold_route_confirmation(true);

    shop.service.push_revision(Behaviour::healthy()).await?;

    let status = (shop
        .config
        .expect_end(V2, "Aborted", "MaxIterationsReached"))
    .await?;
    assert_mentions(status["message"].clone(), &["confirm"]);
    let steps = last_rollout(&status)["steps"].as_array().unwrap();
    assert_eq!((steps.len(), &steps[0]["startedAt"]), (1, &Value::Null));
    assert_eq!(shop.service.traffic().await?, json!([named(V1, 100)]));
    Ok(())
}

#[tokio::test]
async fn keeps_the_last_ten_rollouts_whole() -> Result<()> {
    let scene = Scene::new("history").await?;
    let shop = scene.shop(json!({})).await?;
    let earlier = |number: u32| {
        let at = format!("2020-01-{:02}T00:00:00Z", number + 1);
        let counts = json!({"requests": 100 + number, "failures": 1});
        let step = |weight: u32| {
            json!({
                "weight": weight, "startedAt": at, "finishedAt": at, "outcome": "Passed",
                "canary": counts, "stable": counts,
            })
        };
        json!({
            "rolloutId": format!("{number:08x}"), "attempt": 1,
            "canaryRevision": format!("old-{number}"), "startedAt": at, "finishedAt": at,
            "phase": "Succeeded", "reason": "Promoted", "message": format!("number {number}"),
            "steps": [step(50), step(100)],
        })
    };
    let mut history = Vec::from_iter((0..10).map(earlier));
    // One that is still owed its hooks is edited, by taking this field out.
    history[5]["hooksDueUntil"] = "2020-02-01T00:00:00Z".into();
    (shop.config.patch_status(json!({"history": history}))).await?;
    let _load = shop.service.load(100)?;

    shop.service.push_revision(Behaviour::healthy()).await?;

    let status = shop.config.expect_end(V2, "Succeeded", "Promoted").await?;
    let mut history: Vec<Value> = serde_json::from_value(status["history"].clone())?;
    let last = history.pop().unwrap_or_default();
    assert_eq!(last["steps"].as_array().map(Vec::len), Some(2), "{last}");
    assert_eq!(history, Vec::from_iter((1..10).map(earlier)));
    Ok(())
}
