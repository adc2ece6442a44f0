//! What is particular to Gateway API routes. The gateway is a stand-in.

use anyhow::Result;
use serde_json::{Value, json};
use serin_testbed::eventually;

use super::subject::{Kind, Subject};
use crate::support::assert_mentions;

/// Waits until these are the weights, rule by rule.
async fn wait_for_weights(subject: &Subject<'_>, expected: Value) -> Result<()> {
    let weights = || async {
        let route = subject.get().await?;
        let of_rule = |rule: &Value| -> Value {
            let backends = rule["backendRefs"].as_array().unwrap().iter();
            backends.map(|to| to["weight"].clone()).collect()
        };
        let rules = route["spec"]["rules"].as_array().unwrap();
        Ok(rules.iter().map(of_rule).collect::<Value>())
    };
    let what = format!("the weights {expected}");
    eventually(&what, weights, |found| *found == expected).await?;
    Ok(())
}

#[tokio::test]
async fn an_edit_of_one_rule_is_undone_or_pauses_the_rollout() -> Result<()> {
    let (mut subject, _serin) = Subject::running(Kind::HttpRoute).await?;
    let spec = json!({"interval": "1h", "steps": [{"weight": 25}]});
    let config = subject.hand_over(spec).await?;
    let canary = subject.release(2, 0.0).await?;
    config.wait_for_step(&canary, 25).await?;
    let at_the_step = json!([[3, 1, 1], [75, 25], [7]]);
    wait_for_weights(&subject, at_the_step.clone()).await?;
    let rules = subject.get().await?["spec"]["rules"].take();
    let backends = &rules[0]["backendRefs"];
    assert_eq!(backends[2]["filters"], backends[0]["filters"]);
    let with_second_rule = |stable: u32, canary: u32| {
        let mut rules = rules.clone();
        rules[1]["backendRefs"][0]["weight"] = stable.into();
        rules[1]["backendRefs"][1]["weight"] = canary.into();
        json!({"rules": rules})
    };

    subject.edit("hasty", with_second_rule(0, 1)).await?;
    let event = config.wait_for_event("TrafficRestored").await?;
    assert_mentions(event["message"].clone(), &["hasty", &canary]);
    wait_for_weights(&subject, at_the_step).await?;

    subject.edit("on-call", with_second_rule(1, 0)).await?;
    let status = config.wait_for_phase("Paused", "TrafficOverridden").await?;
    assert_mentions(status["message"].clone(), &["on-call"]);
    wait_for_weights(&subject, json!([[4, 1, 0], [100, 0], [7]])).await
}

#[tokio::test]
async fn a_first_step_in_a_named_rule_is_exact_beside_a_third_backend() -> Result<()> {
    let (subject, _serin) = Subject::running(Kind::GrpcRoute).await?;
    let scene = &subject.scene;
    let canary = serin_testbed::Backend::start(scene.testbed, &scene.namespace, "shop-v2", 0);
    let _canary = canary.await?;
    let spec = |rule: &str| {
        let mut target = Kind::GrpcRoute.target_ref();
        target["rule"] = rule.into();
        json!({"targetRef": target, "canaryRevision": "shop-v2", "weightIncrement": 10, "interval": "1h"})
    };

    let config = scene.declare("shop", spec("main")).await?;

    let status = config.wait_for_step("shop-v2", 10).await?;
    assert_eq!(status["stableRevision"], "shop-v1");
    wait_for_weights(&subject, json!([[18, 5, 2], [1], [7]])).await?;

    config.delete().await?;
    config.wait_until_gone().await?;
    wait_for_weights(&subject, json!([[20, 5, 0], [1], [7]])).await
}

#[tokio::test]
async fn old_canaries_do_not_pile_up_in_the_route() -> Result<()> {
    let (mut subject, _serin) = Subject::running(Kind::HttpRoute).await?;
    let config = subject.hand_over(json!({"interval": "1h"})).await?;

    for release in 2..=4 {
        let canary = subject.release(release, 0.0).await?;
        let next = json!({"spec": {"canaryRevision": canary}});
        config.patch(next).await?;
        config.wait_for_step(&canary, 50).await?;
    }

    let route = subject.get().await?;
    let backends = route["spec"]["rules"][0]["backendRefs"].as_array().unwrap();
    // The last loser goes only with a write that is made after its rollout is stored as ended.
    let left = (backends.iter()).filter(|to| to["name"] != "shop-v3" || to["weight"] != 0);
    assert_eq!(
        left.map(|to| json!([to["name"], to["weight"]]))
            .collect::<Value>(),
        json!([["shop-v1", 2], ["legacy", 1], ["shop-v4", 2]])
    );
    Ok(())
}

#[tokio::test]
async fn reports_counts_that_are_split_far_from_the_route() -> Result<()> {
    let (mut subject, _serin) = Subject::running(Kind::HttpRoute).await?;
    let spec = json!({"weightIncrement": 10, "minRequests": 1_000_000});
    let config = subject.hand_over(spec).await?;

    let canary = subject.release(2, 0.0).await?;
    (subject.router()).misroute(&[("shop-v1", 1.0), (&canary, 1.0)]);

    let event = config.wait_for_event("SplitMismatch").await?;
    assert_eq!(event["type"], "Warning");
    assert_mentions(
        event["message"].clone(),
        &["the canary got", "but its weight is 10 %"],
    );
    let says_so = |status: &Value| {
        status["message"]
            .to_string()
            .contains("but its weight is 10 %")
    };
    config.wait_for("the mismatch", says_so).await.map(drop)
}
