//! Two replicas and one Lease.

use anyhow::Result;
use serde_json::{Value, json};
use serin_testbed::{Behaviour, OperatorBuilder, PrometheusProxy, eventually};

use super::{V1, V2, floating, refusal, weights};
use crate::support::{Scene, assert_mentions, named, wait_for_traffic};

fn replica(scene: &Scene<'_>, pod: &str, duration: &str) -> OperatorBuilder {
    let operator = scene.operator().env("HOSTNAME", pod);
    let lease = ["--lease-name=serin", "--lease-namespace", &scene.namespace];
    (operator.args(lease)).args(["--leader-elect", "--lease-duration", duration])
}

async fn lease(scene: &Scene<'_>) -> Result<Value> {
    let (testbed, namespace) = (scene.testbed, &scene.namespace);
    let lease = testbed.get("coordination.k8s.io/v1", "Lease", namespace, "serin");
    Ok(lease.await?["spec"].take())
}

/// Writes the Lease as a third replica would.
async fn hand_lease_to(scene: &Scene<'_>, holder: &str) -> Result<()> {
    let patch = json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": 3600}});
    let args = ["patch", "lease", "serin", "-p", &patch.to_string()];
    scene.kubectl(&args).await.map(drop)
}

#[tokio::test]
async fn a_standby_reads_no_metrics_and_takes_over_at_once_from_a_clean_stop() -> Result<()> {
    let scene = Scene::new("handover").await?;
    let gated = json!({"steps": [{"weight": 50, "approval": true}]});
    // Nobody could wait this Lease out.
    let shop = scene.shop_with(replica(&scene, "one", "1h"), gated).await?;
    let prometheus = PrometheusProxy::start(scene.testbed.prometheus().url())?;
    let standby = replica(&scene, "two", "1h").prometheus_url(prometheus.url());
    let standby = standby.start().await?;
    let _load = shop.service.load(100)?;
    shop.service.push_revision(Behaviour::healthy()).await?;
    (shop.config.wait_for_phase("Paused", "AwaitingApproval")).await?;
    standby.wait_for_log("watching revisions").await?;
    assert_eq!(prometheus.queries(), 0);

    assert!(shop.serin.terminate().await?.success());
    super::steer(&scene, &shop.config, "approve", "").await?;

    let status = shop.config.expect_end(V2, "Succeeded", "Promoted").await?;
    assert_eq!(weights(&status), [50, 100]);
    let lease = lease(&scene).await?;
    assert_mentions(lease["holderIdentity"].clone(), &["two_"]);
    assert_eq!(lease["leaseTransitions"], 1);
    Ok(())
}

#[tokio::test]
async fn a_leader_that_is_frozen_past_its_lease_lands_nothing_when_it_thaws() -> Result<()> {
    let scene = Scene::new("frozen").await?;
    let shop = (scene.shop_with(replica(&scene, "one", "5s"), json!({}))).await?;
    shop.config.wait_for_event("AwaitingRevision").await?;
    let standby = replica(&scene, "two", "5s").start().await?;

    shop.serin.freeze()?;
    standby.wait_for_log("became the leader").await?;
    standby.kill().await?;
    hand_lease_to(&scene, "third").await?;
    // Nobody else answers these, so every write that the old leader made would land.
    shop.service.set_traffic(floating()).await?;
    shop.service.push_revision(Behaviour::healthy()).await?;
    let before = (shop.config.get().await?, shop.config.events().await?);
    shop.serin.thaw()?;

    shop.serin.wait_for_log("lost the Lease").await?;
    // Each change that it notices is a round trip in which it could have written.
    for holder in ["fourth", "fifth"] {
        hand_lease_to(&scene, holder).await?;
        shop.serin.wait_for_log(holder).await?;
    }
    let after = (shop.config.get().await?, shop.config.events().await?);
    assert_eq!(after, before);
    assert_eq!(shop.service.traffic().await?, floating());

    hand_lease_to(&scene, "").await?;
    let status = shop.config.wait_for_step(V2, 50).await?;
    assert_eq!(status["stableRevision"], V1);
    Ok(())
}

#[tokio::test]
async fn needs_three_verbs_on_its_lease_and_says_so_when_it_lacks_them() -> Result<()> {
    let scene = Scene::new("lease-rbac").await?;
    let (testbed, namespace) = (scene.testbed, &scene.namespace);
    let kubeconfig = (testbed.service_account_kubeconfig(namespace, "serin")).await?;
    let grant = async |name: &str, rule: &[&str], check: [&str; 2]| {
        let (role, account) = (format!("--role={name}"), format!("{namespace}:serin"));
        (scene.kubectl(&[&["create", "role", name], rule].concat())).await?;
        let binding = [
            "create",
            "rolebinding",
            name,
            &role,
            "--serviceaccount",
            &account,
        ];
        scene.kubectl(&binding).await?;
        let user = format!("--as=system:serviceaccount:{account}");
        let question = ["auth", "can-i", check[0], check[1], &user];
        eventually("the Role to apply", || scene.kubectl(&question), |_| true).await
    };
    let resources = "--resource=canaryconfigs.serin.dev,canaryconfigs.serin.dev/status,events,\
                     services.serving.knative.dev,revisions.serving.knative.dev";
    grant("all-else", &["--verb=*", resources], ["list", "scc"]).await?;
    let operator = || replica(&scene, "one", "5s").kubeconfig(&kubeconfig);
    let log = refusal(operator()).await?;
    assert_mentions(log, &["cannot use the Lease", "get, create and update"]);

    let own = [
        "--verb=get,update",
        "--resource=leases",
        "--resource-name=serin",
    ];
    grant("renew", &own, ["update", "lease/serin"]).await?;
    let any = ["--verb=create", "--resource=leases"];
    grant("create", &any, ["create", "leases"]).await?;
    let shop = scene.shop_with(operator(), json!({})).await?;
    wait_for_traffic(&shop.service, json!([named(V1, 100)])).await?;
    assert!(shop.serin.terminate().await?.success());
    assert_eq!(lease(&scene).await?["holderIdentity"], Value::Null);
    Ok(())
}
