//! Scrape targets that come and go without service discovery.
//!
//! Prometheus takes 5 to 10 s to notice a new target. So it scrapes one fixed page for each
//! interval, with `honor_labels`, and that page joins the current targets' samples, each with its
//! own `job`, `instance` and `up`. What is stored, stale markers included, is what direct scrapes
//! would store.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use futures::future::join_all;
use serde_json::json;

use super::Prometheus;
use crate::background::{Server, http, lock};

const PREPARED_INTERVALS_MS: [u128; 7] = [250, 500, 1_000, 2_000, 3_000, 5_000, 10_000];

#[derive(Clone)]
enum Source {
    Url(String),
    /// Returns the page, or `None` for a failed scrape.
    InProcess(Arc<dyn Fn() -> Option<String> + Send + Sync>),
}

/// What to scrape, and how.
#[derive(Clone)]
pub struct Target {
    source: Source,
    labels: BTreeMap<String, String>,
    interval: Duration,
}

impl Target {
    /// A metrics page. Its `job` is `testbed` and its `instance` is its host and port.
    pub fn new(url: impl Into<String>) -> Self {
        let url = url.into();
        let instance = url.split('/').nth(2).unwrap_or_default().to_owned();
        Self::of(Source::Url(url), "testbed", &instance)
    }

    pub(crate) fn in_process(
        job: &str,
        instance: &str,
        page: impl Fn() -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self::of(Source::InProcess(Arc::new(page)), job, instance)
    }

    fn of(source: Source, job: &str, instance: &str) -> Self {
        let target = Self {
            source,
            labels: BTreeMap::new(),
            interval: Prometheus::DEFAULT_INTERVAL,
        };
        target.label("job", job).label("instance", instance)
    }

    /// Adds a label to every series, `up` included. The page must not use the same name.
    pub fn label(mut self, name: &str, value: &str) -> Self {
        self.labels.insert(name.to_owned(), value.to_owned());
        self
    }

    /// 250 ms, 500 ms, and 1, 2, 3, 5 or 10 s start at once. Any other interval waits for
    /// Prometheus's discovery the first time that it is used.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    async fn fetch(&self, url: &str) -> Result<String> {
        // Give up before Prometheus does, or one slow target would fail its neighbours.
        let request = http().get(url).timeout(self.interval.mul_f32(0.8));
        Ok(request.send().await?.error_for_status()?.text().await?)
    }

    async fn scrape(&self) -> String {
        let labels: Vec<_> = (self.labels.iter())
            .map(|(name, value)| format!("{name}=\"{}\"", escape(value)))
            .collect();
        let labels = labels.join(",");
        let page = match &self.source {
            Source::Url(url) => self.fetch(url).await.ok(),
            Source::InProcess(page) => page(),
        };
        match page.and_then(|page| with_labels(&page, &labels)) {
            Some(samples) => format!("{samples}up{{{labels}}} 1\n"),
            None => format!("up{{{labels}}} 0\n"),
        }
    }
}

fn escape(value: &str) -> String {
    let value = value.replace('\\', r"\\");
    value.replace('"', "\\\"").replace('\n', r"\n")
}

/// `None` if a line is no sample: Prometheus would refuse the whole joined page for it.
fn with_labels(page: &str, labels: &str) -> Option<String> {
    page.lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| {
            let (name, rest) = line.split_at(line.find(['{', ' '])?);
            let (own, value) = match rest.strip_prefix('{') {
                Some(rest) => rest.rsplit_once('}')?,
                None => ("", rest),
            };
            value.split_whitespace().next()?.parse::<f64>().ok()?;
            let comma = if own.is_empty() { "" } else { "," };
            Some(format!("{name}{{{labels}{comma}{own}}}{value}\n"))
        })
        .collect()
}

#[derive(Default)]
struct Targets {
    next_id: u64,
    by_id: BTreeMap<u64, Target>,
    intervals_ms: BTreeSet<u128>,
}

/// A target that is scraped until this is dropped.
#[must_use = "the target is removed when this is dropped"]
pub struct ScrapeTarget {
    id: u64,
    targets: Arc<Mutex<Targets>>,
}

impl Drop for ScrapeTarget {
    fn drop(&mut self) {
        lock(&self.targets).by_id.remove(&self.id);
    }
}

pub(super) struct Relay {
    targets: Arc<Mutex<Targets>>,
    discovery: PathBuf,
    server: Server,
}

impl Relay {
    pub(super) fn start(discovery: PathBuf) -> Result<Self> {
        let targets = Arc::new(Mutex::new(Targets {
            intervals_ms: PREPARED_INTERVALS_MS.into(),
            ..Targets::default()
        }));
        let router = Router::new().route("/{interval_ms}", get(joined_page));
        let relay = Self {
            server: Server::start(router.with_state(Arc::clone(&targets)))?,
            targets,
            discovery,
        };
        relay.announce(&lock(&relay.targets).intervals_ms)?;
        Ok(relay)
    }

    pub(super) fn add(&self, target: Target) -> Result<ScrapeTarget> {
        let interval_ms = target.interval.as_millis();
        ensure!(interval_ms > 0, "a scrape interval must be 1 ms or more");
        let mut targets = lock(&self.targets);
        if targets.intervals_ms.insert(interval_ms) {
            self.announce(&targets.intervals_ms)?;
        }
        let id = targets.next_id;
        targets.next_id += 1;
        targets.by_id.insert(id, target);
        Ok(ScrapeTarget {
            id,
            targets: Arc::clone(&self.targets),
        })
    }

    fn announce(&self, intervals_ms: &BTreeSet<u128>) -> Result<()> {
        let group = |ms| {
            json!({"targets": [self.server.addr], "labels": {
                "instance": format!("every-{ms}ms"),
                "__metrics_path__": format!("/{ms}"),
                "__scrape_interval__": format!("{ms}ms"),
                "__scrape_timeout__": format!("{ms}ms"),
            }})
        };
        let groups: Vec<_> = intervals_ms.iter().map(group).collect();
        let draft = self.discovery.with_extension("draft");
        fs::write(&draft, serde_json::to_vec(&groups)?)?;
        Ok(fs::rename(draft, &self.discovery)?)
    }
}

async fn joined_page(
    State(targets): State<Arc<Mutex<Targets>>>,
    Path(interval_ms): Path<u128>,
) -> impl IntoResponse {
    let due: Vec<_> = (lock(&targets).by_id.values())
        .filter(|target| target.interval.as_millis() == interval_ms)
        .cloned()
        .collect();
    let page = join_all(due.iter().map(Target::scrape)).await.concat();
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], page)
}
