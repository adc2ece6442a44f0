//! Taking hold of a target, failing to, and letting go.

use anyhow::Result;
use serde_json::{Value, json};
use serin_testbed::{Behaviour, OperatorBuilder, eventually};

use crate::support::{Scene, assert_mentions, knative_ref, named, wait_for_traffic};

const V1: &str = "shop-00001";
const V2: &str = "shop-00002";
const FINALIZER: &str = "serin.dev/return-traffic";

fn floating() -> Value {
    json!([{"latestRevision": true, "percent": 100}])
}

#[tokio::test]
async fn returns_the_traffic_before_a_deleted_config_goes() -> Result<()> {
    let scene = Scene::new("delete").await?;
    let shop = scene.shop(json!({})).await?;
    let finalizers = || async { Ok(shop.config.get().await?["metadata"]["finalizers"].take()) };
    assert_eq!(finalizers().await?, json!([FINALIZER]));
    let theirs = json!({"metadata": {"finalizers": ["example.com/keep"]}});
    shop.config.patch(theirs).await?;
    let both = json!(["example.com/keep", FINALIZER]);
    eventually("the finalizer to return", finalizers, |now| *now == both).await?;
    shop.service.push_revision(Behaviour::healthy()).await?;
    shop.config.wait_for_step(V2, 50).await?;

    shop.config.delete().await?;

    let left = json!(["example.com/keep"]);
    eventually("the finalizer to go", finalizers, |now| *now == left).await?;
    assert_eq!(shop.service.traffic().await?, json!([named(V1, 100)]));
    Ok(())
}

#[tokio::test]
async fn gives_a_target_to_the_second_config_only_when_the_first_is_gone() -> Result<()> {
    let scene = Scene::new("conflict").await?;
    let shop = scene.shop(json!({})).await?;

    let spec = json!({"targetRef": knative_ref("shop")});
    let second = scene.declare("another", spec).await?;
    let status = second.wait_for_phase("Pending", "TargetConflict").await?;
    assert_mentions(status["message"].clone(), &["CanaryConfig shop"]);
    assert_eq!(second.get().await?["metadata"]["finalizers"], Value::Null);

    shop.config.delete().await?;
    shop.config.wait_until_gone().await?;
    second.wait_for_phase("Idle", "AwaitingRevision").await?;
    wait_for_traffic(&shop.service, json!([named(V1, 100)])).await
}

#[tokio::test]
async fn waits_for_a_missing_target_and_is_not_kept_by_one() -> Result<()> {
    let scene = Scene::new("missing").await?;
    let _serin = scene.operator().start().await?;
    let config = scene.declare("shop", json!({})).await?;
    config.wait_for_phase("Pending", "TargetNotFound").await?;

    let service = scene.service("shop").await?;
    wait_for_traffic(&service, json!([named(V1, 100)])).await?;
    service.delete().await?;
    config.wait_for_phase("Pending", "TargetNotFound").await?;

    config.delete().await?;
    config.wait_until_gone().await
}

#[tokio::test]
async fn refuses_targets_that_it_cannot_steer_and_says_what_to_target() -> Result<()> {
    let scene = Scene::new("unsupported").await?;
    let (_serin, service) = tokio::try_join!(scene.operator().start(), scene.service("shop"))?;
    let owner = json!({
        "apiVersion": "example.com/v1", "kind": "App", "name": "store",
        "uid": "0c0ffee0-0000-4000-8000-000000000000", "controller": true,
    });
    (service.patch(json!({"metadata": {"ownerReferences": [owner]}}))).await?;

    let owned = scene.declare("shop", json!({})).await?;
    let core = json!({"targetRef": {"apiVersion": "v1", "kind": "Service", "name": "shop"}});
    let core = scene.declare("core", core).await?;

    let status = owned.wait_for_phase("Pending", "UnsupportedTarget").await?;
    assert_mentions(status["message"].clone(), &["App store"]);
    let status = core.wait_for_phase("Pending", "UnsupportedTarget").await?;
    assert_mentions(status["message"].clone(), &["serving.knative.dev/v1"]);
    assert_eq!(service.traffic().await?, floating());
    Ok(())
}

#[tokio::test]
async fn lets_neither_an_invalid_spec_nor_an_unreadable_status_disturb_others() -> Result<()> {
    let scene = Scene::new("invalid").await?;
    let cart = scene.service("cart").await?;
    let too_quick = json!({"targetRef": knative_ref("shop"), "interval": "1ms"});
    let invalid = scene.declare("invalid", too_quick).await?;
    let unreadable = scene.declare("cart", json!({})).await?;
    (unreadable.patch_status(json!({"stableRevision": "Not A Name"}))).await?;
    let before = unreadable.get().await?;

    let _shop = scene.shop(json!({})).await?;

    let status = invalid.wait_for_phase("Pending", "InvalidSpec").await?;
    assert_mentions(status["message"].clone(), &["spec.interval", "100ms"]);
    let event = unreadable.wait_for_event("UnreadableStatus").await?;
    assert_mentions(event["message"].clone(), &["status.stableRevision"]);
    assert_eq!(unreadable.get().await?, before);
    assert_eq!(cart.traffic().await?, floating());

    (unreadable.patch_status(json!({"stableRevision": null}))).await?;
    wait_for_traffic(&cart, json!([named("cart-00001", 100)])).await
}

#[tokio::test]
async fn writes_nothing_after_a_restart_for_a_config_at_rest() -> Result<()> {
    let scene = Scene::new("restart").await?;
    let shop = scene.shop(json!({})).await?;
    assert!(shop.serin.terminate().await?.success());
    let before = (shop.config.get().await?, shop.service.get().await?);

    let _serin = scene.operator().start().await?;
    // By the time that a newer config is served, the older one has been decided too.
    let cart = scene.service("cart").await?;
    scene.declare("cart", json!({})).await?;
    wait_for_traffic(&cart, json!([named("cart-00001", 100)])).await?;

    let after = (shop.config.get().await?, shop.service.get().await?);
    assert_eq!(after, before);
    Ok(())
}

/// An operator that may do these things to Knative's objects, and all else that it needs.
async fn allow(scene: &Scene<'_>, verbs: &[&str]) -> Result<OperatorBuilder> {
    let (testbed, namespace) = (scene.testbed, &scene.namespace);
    let rbac = "rbac.authorization.k8s.io";
    let role = json!({
        "apiVersion": format!("{rbac}/v1"), "kind": "Role", "metadata": {"name": "serin"},
        "rules": [
            {"apiGroups": ["serin.dev"], "resources": ["canaryconfigs", "canaryconfigs/status"],
             "verbs": ["get", "list", "watch", "patch"]},
            {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
            {"apiGroups": ["serving.knative.dev"], "resources": ["services", "revisions"],
             "verbs": verbs},
        ],
    });
    let binding = json!({
        "apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": {"name": "serin"},
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "serin"},
        "subjects": [{"kind": "ServiceAccount", "name": "serin", "namespace": namespace}],
    });
    testbed.apply_object(namespace, &role).await?;
    testbed.apply_object(namespace, &binding).await?;
    let kubeconfig = (testbed.service_account_kubeconfig(namespace, "serin")).await?;
    let user = format!("--as=system:serviceaccount:{namespace}:serin");
    let question = ["auth", "can-i", "list", "canaryconfigs.serin.dev", &user];
    eventually("the Role to apply", || scene.kubectl(&question), |_| true).await?;
    Ok(scene.operator().kubeconfig(kubeconfig))
}

#[tokio::test]
async fn reports_each_missing_permission_and_goes_on_once_it_is_granted() -> Result<()> {
    let scene = Scene::new("rbac").await?;
    let service = scene.service("shop").await?;
    service.set_traffic(json!([named(V1, 100)])).await?;
    let _serin = allow(&scene, &["get"]).await?.start().await?;
    let config = scene.declare("shop", json!({})).await?;
    let status = config.wait_for_phase("Pending", "PermissionDenied").await?;
    assert_mentions(status["message"].clone(), &["services.serving.knative.dev"]);

    drop(allow(&scene, &["get", "list", "watch"]).await?);
    config.wait_for_phase("Idle", "AwaitingRevision").await?;
    service.push_revision(Behaviour::healthy()).await?;
    let event = config.wait_for_event("WriteRefused").await?;
    assert_mentions(event["message"].clone(), &["traffic", "cannot patch"]);
    let explained = |status: &Value| status["message"].to_string().contains("cannot patch");
    config.wait_for("the refusal", explained).await?;

    drop(allow(&scene, &["get", "list", "watch", "patch"]).await?);
    config.wait_for_step(V2, 50).await.map(drop)
}

#[tokio::test]
async fn holds_a_minimum_scale_during_a_rollout_and_gives_it_back() -> Result<()> {
    let scene = Scene::new("scale").await?;
    let shop = scene.shop(json!({"warmUp": true})).await?;
    let min_scale = || async {
        let revision =
            (scene.testbed).get("serving.knative.dev/v1", "Revision", &scene.namespace, V2);
        let mut annotations = revision.await?["metadata"]["annotations"].take();
        Ok(annotations["autoscaling.knative.dev/min-scale"].take())
    };
    shop.service.push_revision(Behaviour::healthy()).await?;
    eventually("a minimum scale", min_scale, |scale| scale == "1").await?;

    shop.config.delete().await?;

    shop.config.wait_until_gone().await?;
    assert_eq!(min_scale().await?, Value::Null);
    Ok(())
}
