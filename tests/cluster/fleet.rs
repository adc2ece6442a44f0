//! What serin asks of the servers, counted, and what it does when the API server pushes back.
//! `cargo bench-fleet` measures the same at full size.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};
use serin_testbed::{
    ApiProxy, Behaviour, Call, KnativeService, PrometheusProxy, Treatment, eventually,
};

use crate::support::{Scene, named, wait_for_traffic};

/// Its requests, without the watches, which are opened again every few minutes.
fn requests(proxy: &ApiProxy) -> Vec<Call> {
    let calls = proxy.calls().into_iter().map(|(call, _)| call);
    calls.filter(|call| !call.is_watch()).collect()
}

async fn wait_for_calls(proxy: &ApiProxy, part: &str, how: Treatment, more: usize) -> Result<()> {
    let count = || {
        let calls = proxy.calls().into_iter();
        calls
            .filter(|(call, treated)| call.path.contains(part) && *treated == how)
            .count()
    };
    let (goal, what) = (
        count() + more,
        format!("{more} requests for {part}: {how:?}"),
    );
    eventually(&what, || async { Ok(count()) }, |count| *count >= goal).await?;
    Ok(())
}

/// Starts a rollout that stays at 50 % for as long as it is healthy.
async fn roll(scene: &Scene<'_>, name: &str) -> Result<KnativeService> {
    let service = scene.service(name).await?;
    let config = scene.declare(name, json!({"interval": "1h"})).await?;
    config.wait_for_phase("Idle", "AwaitingRevision").await?;
    service.push_revision(Behaviour::healthy()).await?;
    config.wait_for_step(&format!("{name}-00002"), 50).await?;
    Ok(service)
}

#[tokio::test]
async fn an_idle_config_causes_no_request_and_no_query() -> Result<()> {
    let scene = Scene::new("idle").await?;
    let proxy = scene.testbed.proxy().await?;
    let prometheus = PrometheusProxy::start(scene.testbed.prometheus().url())?;
    let operator = (scene.operator().kubeconfig(proxy.kubeconfig()))
        .prometheus_url(prometheus.url())
        .args(["--leader-elect", "--lease-namespace", &scene.namespace]);
    let shop = scene.shop_with(operator, json!({})).await?;
    shop.config.wait_for_event("AwaitingRevision").await?;
    // The Lease's renewals are the clock: two of them span several intervals and polls.
    wait_for_calls(&proxy, "/leases", Treatment::Forward, 1).await?;
    let before = requests(&proxy).len();

    wait_for_calls(&proxy, "/leases", Treatment::Forward, 2).await?;

    let mut since = requests(&proxy).split_off(before);
    since.retain(|call| !call.path.contains("/leases"));
    assert!(since.is_empty(), "{since:#?}");
    assert_eq!(prometheus.queries(), 0);
    Ok(())
}

#[tokio::test]
async fn a_step_takes_four_requests_and_reads_nothing() -> Result<()> {
    let scene = Scene::new("step").await?;
    let proxy = scene.testbed.proxy().await?;
    let operator = scene.operator().kubeconfig(proxy.kubeconfig());
    let steps = json!([{"weight": 10, "approval": true}, {"weight": 20, "interval": "1h"}]);
    let shop = scene.shop_with(operator, json!({"steps": steps})).await?;
    let _load = shop.service.load(200)?;
    shop.service.push_revision(Behaviour::healthy()).await?;
    let status = shop
        .config
        .wait_for_phase("Paused", "AwaitingApproval")
        .await?;
    shop.config.wait_for_event("AwaitingApproval").await?;
    let before = requests(&proxy).len();

    let approval = json!({"serin.dev/approve": status["rolloutId"]});
    (shop
        .config
        .patch(json!({"metadata": {"annotations": approval}})))
    .await?;
    shop.config.wait_for_step("shop-00002", 20).await?;
    shop.serin.terminate().await?;

    let mut since = requests(&proxy).split_off(before);
    since.retain(|call| !call.body.contains(r#""reason":"ControlAccepted""#));
    let count = |part| since.iter().filter(|call| call.path.contains(part)).count();
    let counts = ["/status", "/services/shop", "/events"].map(count);
    assert_eq!((counts, since.len()), ([2, 1, 1], 4), "{since:#?}");
    Ok(())
}

#[tokio::test]
async fn rollouts_share_the_two_queries_of_a_poll() -> Result<()> {
    let scene = Scene::new("polls").await?;
    let names = ["a", "b", "c", "d", "e", "f"];
    let first = scene.operator().start().await?;
    let services = try_join_all(names.map(|name| roll(&scene, name))).await?;
    let loads = services.iter().map(|service| service.load(20));
    let _loads = loads.collect::<Result<Vec<_>>>()?;
    let namespace = &scene.namespace;
    let serving = format!(
        "count(http_server_request_duration_seconds_count and on (job, instance) \
         target_info{{k8s_namespace_name=\"{namespace}\"}}) == 12"
    );
    scene.testbed.prometheus().wait_for(&serving).await?;
    drop(first);

    // It polls once as it starts, before it knows of any rollout, and then rarely.
    let prometheus = PrometheusProxy::start(scene.testbed.prometheus().url())?;
    let operator = scene.operator().prometheus_url(prometheus.url());
    let (serin, started) = (operator.poll_interval("2s"), std::time::Instant::now());
    let _serin = serin.start().await?;
    let queries = || async { Ok(prometheus.queries()) };
    let queries = eventually("eight queries", queries, |count| *count >= 8).await?;

    // A slow machine makes fewer polls than this, never more. The first also searches.
    let polls = started.elapsed().as_secs() / 2 + 1;
    assert!(queries <= 2 + 2 * polls, "{queries} in {polls} polls");
    Ok(())
}

#[tokio::test]
async fn a_rollback_lands_and_the_lease_is_kept_while_other_writes_get_429() -> Result<()> {
    let scene = Scene::new("throttled").await?;
    let proxy = scene.testbed.proxy().await?;
    let serin = (scene.operator().kubeconfig(proxy.kubeconfig()))
        .args([
            "--leader-elect",
            "--lease-name",
            "fleet",
            "--lease-duration",
            "60s",
        ])
        .args(["--lease-namespace", &scene.namespace])
        .start()
        .await?;
    let shop = roll(&scene, "shop").await?;
    let _load = shop.load(100)?;

    proxy.set_policy(
        |call| match call.path.contains("/leases") || call.path.contains("/shop?") {
            false if call.is_write() => Treatment::Throttle,
            _ => Treatment::Forward,
        },
    );
    // More configs want to write than there are places for.
    for index in 0..20 {
        scene.declare(&format!("other-{index}"), json!({})).await?;
    }
    wait_for_calls(&proxy, "/other-", Treatment::Throttle, 2).await?;
    shop.revision("shop-00002").set_failure_percent(100.0)?;

    wait_for_traffic(&shop, json!([named("shop-00001", 100)])).await?;
    wait_for_calls(&proxy, "/leases", Treatment::Forward, 1).await?;
    assert!(!serin.log().contains("lost the Lease"));
    assert_eq!(
        scene.config("other-0")?.status().await?["phase"],
        Value::Null
    );

    // Nothing that was put off is lost.
    proxy.set_policy(|_| Treatment::Forward);
    let config = scene.config("shop")?;
    config
        .expect_end("shop-00002", "Failed", "FailureRateExceeded")
        .await?;
    config.wait_for_event("FailureRateExceeded").await?;
    scene
        .config("other-19")?
        .wait_for_event("TargetNotFound")
        .await?;
    Ok(())
}

#[tokio::test]
async fn an_event_that_gets_429_is_sent_later() -> Result<()> {
    let scene = Scene::new("events").await?;
    let proxy = scene.testbed.proxy().await?;
    proxy.set_policy(|call| match call.path.contains("/events?") {
        true => Treatment::Throttle,
        false => Treatment::Forward,
    });
    let _serin = scene
        .operator()
        .kubeconfig(proxy.kubeconfig())
        .start()
        .await?;
    let config = scene.declare("shop", json!({})).await?;
    wait_for_calls(&proxy, "/events?", Treatment::Throttle, 1).await?;

    proxy.set_policy(|_| Treatment::Forward);

    config.wait_for_event("TargetNotFound").await.map(drop)
}

#[tokio::test]
async fn a_rollback_does_not_wait_for_its_own_configs_slow_write() -> Result<()> {
    let scene = Scene::new("overtake").await?;
    let proxy = scene.testbed.proxy().await?;
    let operator = scene.operator().args(["--log-level", "debug"]);
    let serin = operator.kubeconfig(proxy.kubeconfig()).start().await?;
    let (shop, config) = (roll(&scene, "shop").await?, scene.config("shop")?);
    let hang = Treatment::Delay(Duration::from_secs(3600));
    proxy.set_policy(move |call| match call.path.contains("/status") {
        true => hang,
        false => Treatment::Forward,
    });
    let edit = config.patch(json!({"spec": {"minRequests": 30}}));
    tokio::try_join!(wait_for_calls(&proxy, "/status", hang, 1), edit)?;

    let abort = json!({"serin.dev/abort": config.status().await?["rolloutId"]});
    config
        .patch(json!({"metadata": {"annotations": abort}}))
        .await?;

    wait_for_traffic(&shop, json!([named("shop-00001", 100)])).await?;
    serin
        .wait_for_log("a rollback goes ahead of a slow write")
        .await
}
