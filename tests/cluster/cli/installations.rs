//! `serin doctor`, on a config that one installation has claimed and another wants.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use serin_testbed::{Operator, eventually};

use super::{exits, serin};
use crate::support::{Scene, assert_mentions};

/// As a release of the chart, it may read no Lease but its own. That lasts an hour, so that no
/// stall lets it lapse.
async fn install(scene: &Scene<'_>, name: &str) -> Result<Operator> {
    let leases = "apiGroups: [coordination.k8s.io], resources: [leases]";
    let rules = format!(
        "{{apiGroups: ['', serin.dev, serving.knative.dev], resources: ['*'], verbs: ['*']}}, \
         {{{leases}, verbs: [create]}}, \
         {{{leases}, resourceNames: [{name}], verbs: [get, update]}}"
    );
    let (kubeconfig, namespace) = (scene.account(name, &rules).await?, &scene.namespace);
    let flags = format!(
        "--leader-elect --lease-duration 1h --lease-name {name} --lease-namespace {namespace}"
    );
    let operator = scene
        .operator()
        .kubeconfig(kubeconfig)
        .args(flags.split(' '));
    let operator = operator.start().await?;
    operator.wait_for_log("became the leader").await?;
    Ok(operator)
}

/// The config has no target, so `doctor` always fails it for that.
async fn finding(scene: &Scene<'_>, result: &str) -> Result<Value> {
    let line = format!(
        "doctor shop -o json --operator-namespace {}",
        scene.namespace
    );
    let report = exits(1, serin(scene, &line)).await?.json()?;
    let mut checks = report["checks"].as_array().into_iter().flatten();
    let finding = checks.find(|it| it["check"] == "installation" && it["result"] == result);
    finding
        .cloned()
        .with_context(|| format!("not {result}: {report:#}"))
}

#[tokio::test]
async fn explains_a_config_held_by_an_installation_that_was_replaced_and_frees_it() -> Result<()> {
    let scene = Scene::new("reinstall").await?;
    let old = install(&scene, "old").await?;
    let config = scene.declare("shop", json!({})).await?;
    config.wait_for_phase("Pending", "TargetNotFound").await?;
    assert_mentions(
        finding(&scene, "ok").await?["message"].take(),
        &["/old, which runs"],
    );

    let _new = install(&scene, "new").await?;
    config.wait_for_event("InstallationConflict").await?;
    let shared = finding(&scene, "warning").await?.to_string();
    assert_mentions(shared, &["/old", "matches the config too", "--selector"]);

    old.kill().await?;
    scene.kubectl(&["delete", "lease", "old"]).await?;
    let orphaned = finding(&scene, "failed").await?;
    assert_mentions(
        orphaned.to_string(),
        &["/old", "no longer serves it", "new name"],
    );

    let command = orphaned["commands"][0].as_str().context("no command")?;
    scene
        .kubectl(&Vec::from_iter(command.split(' ').skip(1)))
        .await?;
    let is_claimed = |it: &Value| {
        it["metadata"]["annotations"]
            .to_string()
            .contains(r#"\"new\""#)
    };
    eventually("the new claim", || config.get(), is_claimed).await?;
    assert_mentions(
        finding(&scene, "ok").await?["message"].take(),
        &["/new, which runs"],
    );
    Ok(())
}

#[tokio::test]
async fn says_how_to_free_a_config_whose_holder_has_no_lease() -> Result<()> {
    let scene = Scene::new("unleased").await?;
    let holder = scene
        .operator()
        .args(["--selector", "!shard"])
        .start()
        .await?;
    let config = scene.declare("shop", json!({})).await?;
    config.wait_for_phase("Pending", "TargetNotFound").await?;
    holder.kill().await?;

    config.patch(json!({"spec": {"interval": "2h"}})).await?;

    let words = [
        "--selector '!shard'",
        "it has no Lease",
        "serin.dev/installation-",
    ];
    assert_mentions(finding(&scene, "warning").await?.to_string(), &words);
    Ok(())
}
