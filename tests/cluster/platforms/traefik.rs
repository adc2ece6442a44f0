//! HTTPRoute rollouts with no stand-in: real Traefik, backends, requests and Prometheus.

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use serin_testbed::{Backend, Load, Operator, Tally, Traefik, eventually};
use tokio::sync::OnceCell;

use super::subject::Kind;
use crate::support::{Config, Scene, assert_mentions, testbed};

const STABLE: &str = "shop-v1";
const CANARY: &str = "shop-v2";
const THIRD: &str = "legacy";

async fn traefik() -> Result<&'static Traefik> {
    static SHARED: OnceCell<Result<Traefik>> = OnceCell::const_new();
    let started = SHARED.get_or_init(|| async { Traefik::start(testbed().await?).await });
    started.await.as_ref().map_err(|error| anyhow!("{error:#}"))
}

/// A route that gives stable four requests in five and a third backend the rest.
struct Site {
    scene: Scene<'static>,
    traefik: &'static Traefik,
    host: String,
    canary: Backend,
    _others: [Backend; 2],
    _serin: Operator,
}

impl Site {
    async fn open(canary_failure_percent: u64) -> Result<Self> {
        let (scene, traefik) = (Scene::new("traefik").await?, traefik().await?);
        let backend =
            |name, failing| Backend::start(scene.testbed, &scene.namespace, name, failing);
        let (stable, canary, third, _serin) = tokio::try_join!(
            backend(STABLE, 0),
            backend(CANARY, canary_failure_percent),
            backend(THIRD, 0),
            scene.operator().start(),
        )?;
        let host = format!("{}.example.com", scene.namespace);
        let route = Traefik::route("shop", &host, &[(STABLE, 4), (THIRD, 1)]);
        scene.testbed.apply_object(&scene.namespace, &route).await?;
        let site = Self {
            scene,
            traefik,
            host,
            canary,
            _others: [stable, third],
            _serin,
        };
        site.wait_for_answers(80, 0).await?;
        Ok(site)
    }

    async fn roll_out(&self, mut spec: Value) -> Result<Config> {
        spec["targetRef"] = Kind::HttpRoute.target_ref();
        spec["canaryRevision"] = CANARY.into();
        self.scene.declare("shop", spec).await
    }

    fn load(&self) -> Result<Load> {
        self.traefik.load(&self.host, 100)
    }

    /// Waits until these many of 100 requests get a 200 from each, and 20 from the third backend.
    /// Traefik goes round in turn, so the counts are exact while nobody else sends any.
    async fn wait_for_answers(&self, stable: u64, canary: u64) -> Result<()> {
        let expected = [stable, canary, 20];
        let is_split = |answers: &Tally| {
            [STABLE, CANARY, THIRD].map(|name| answers.count(name, 200)) == expected
        };
        let what = format!("100 requests to be split as {expected:?}");
        eventually(&what, || self.traefik.send(&self.host, 100), is_split).await?;
        Ok(())
    }
}

#[tokio::test]
async fn moves_requests_to_a_good_backend_and_loses_none() -> Result<()> {
    let site = Site::open(0).await?;
    let load = site.load()?;

    let config = site.roll_out(json!({})).await?;

    config.expect_end(CANARY, "Succeeded", "Promoted").await?;
    let answers = load.stop().await;
    let served = [STABLE, CANARY, THIRD].map(|name| answers.count(name, 200));
    assert_eq!(served.iter().sum::<u64>(), answers.total(), "{answers:?}");
    site.wait_for_answers(0, 80).await
}

#[tokio::test]
async fn takes_requests_back_from_a_failing_backend() -> Result<()> {
    let site = Site::open(60).await?;
    let load = site.load()?;

    let config = site.roll_out(json!({})).await?;

    (config.expect_end(CANARY, "Failed", "FailureRateExceeded")).await?;
    assert!(load.stop().await.count(CANARY, 500) > 0);
    site.wait_for_answers(80, 0).await
}

#[tokio::test]
async fn counts_exactly_the_answers_that_the_client_got() -> Result<()> {
    let site = Site::open(5).await?;
    let spec = json!({"minRequests": 1_000_000, "failureThreshold": 50});
    let config = site.roll_out(spec).await?;
    config.wait_for_step(CANARY, 50).await?;

    let mut answers = Vec::new();
    while answers
        .iter()
        .map(|it: &Tally| it.failures(CANARY))
        .sum::<u64>()
        < 5
    {
        answers.push(site.traefik.send(&site.host, 100).await?);
    }

    let sum =
        |count: fn(&Tally, &str) -> u64| answers.iter().map(|it| count(it, CANARY)).sum::<u64>();
    let got = json!({"requests": sum(Tally::requests), "failures": sum(Tally::failures)});
    let agrees = |status: &Value| status["analysis"]["canary"] == got;
    config.wait_for(&format!("{got}"), agrees).await.map(drop)
}

#[tokio::test]
async fn a_backend_gets_no_requests_without_endpoints_and_fails_when_it_loses_them() -> Result<()> {
    let site = Site::open(0).await?;
    site.canary.set_ready(false).await?;
    let config = site.roll_out(json!({"interval": "1h"})).await?;
    let status = config.wait_for_phase("Pending", "CanaryNotReady").await?;
    assert_mentions(status["message"].clone(), &["no ready endpoint"]);
    site.wait_for_answers(80, 0).await?;

    site.canary.set_ready(true).await?;
    config.wait_for_step(CANARY, 50).await?;
    site.wait_for_answers(40, 40).await?;

    site.canary.set_ready(false).await?;
    (config.expect_end(CANARY, "Failed", "CanaryUnhealthy")).await?;
    site.wait_for_answers(80, 0).await
}

#[tokio::test]
async fn takes_a_deleted_service_out_of_the_route() -> Result<()> {
    let site = Site::open(0).await?;
    let config = site.roll_out(json!({"interval": "1h"})).await?;
    config.wait_for_step(CANARY, 50).await?;

    site.canary.delete_service().await?;

    (config.expect_end(CANARY, "Failed", "CanaryUnhealthy")).await?;
    let names = "jsonpath={.spec.rules[0].backendRefs[*].name}";
    let get = ["get", "httproute", "shop", "-o", names];
    assert_eq!(site.scene.kubectl(&get).await?, "shop-v1 legacy");
    site.wait_for_answers(80, 0).await
}
