//! One pod's queue-proxy: it counts requests and is scraped.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;

use super::state::ServiceId;
use crate::background::lock;
use crate::{Prometheus, ScrapeTarget, Target};

pub(super) const METRIC: &str = "http_server_request_duration_seconds";
const BUCKETS: [f64; 14] = [
    0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0,
];
pub(super) const FIXED_LABELS: &str = concat!(
    r#"http_request_method="GET",kn_route_tag="kn:disabled","#,
    r#"network_protocol_name="http",network_protocol_version="1.1","#,
    r#"otel_scope_name="go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp","#,
    r#"otel_scope_schema_url="",otel_scope_version="0.69.0","#,
    r#"server_address="127.0.0.1",server_port="8012",url_scheme="http""#,
);

#[derive(Default)]
struct Histogram {
    buckets: [u64; BUCKETS.len()],
    seconds: f64,
    count: u64,
}

#[derive(Default)]
pub(super) struct Metrics {
    /// A code has no series before its first request.
    by_code: BTreeMap<u16, Histogram>,
    pub(super) scrapes_fail: bool,
}

impl Metrics {
    pub(super) fn record(&mut self, code: u16, latency: Duration) {
        let (histogram, seconds) = (self.by_code.entry(code).or_default(), latency.as_secs_f64());
        histogram.count += 1;
        histogram.seconds += seconds;
        for (count, bound) in histogram.buckets.iter_mut().zip(BUCKETS) {
            *count += u64::from(seconds <= bound);
        }
    }

    pub(super) fn reset(&mut self) {
        self.by_code.clear();
    }

    fn render(&self, page: &mut String) -> std::fmt::Result {
        for (code, histogram) in &self.by_code {
            let labels = format!(r#"http_response_status_code="{code}",{FIXED_LABELS}"#);
            let Histogram {
                buckets,
                seconds,
                count,
            } = histogram;
            for (bound, count) in BUCKETS.iter().zip(buckets) {
                writeln!(page, r#"{METRIC}_bucket{{{labels},le="{bound}"}} {count}"#)?;
            }
            writeln!(page, r#"{METRIC}_bucket{{{labels},le="+Inf"}} {count}"#)?;
            writeln!(page, "{METRIC}_sum{{{labels}}} {seconds}")?;
            writeln!(page, "{METRIC}_count{{{labels}}} {count}")?;
        }
        Ok(())
    }
}

pub(super) struct Pod {
    pub(super) metrics: Arc<Mutex<Metrics>>,
    _scraped: ScrapeTarget,
}

impl Pod {
    pub(super) fn start(
        prometheus: &Prometheus,
        service: &ServiceId,
        revision: &str,
        scrape_interval: Duration,
    ) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let name = format!("{revision}-deployment-{serial}");
        let info = target_info(service, revision, &name);
        let metrics = Arc::<Mutex<Metrics>>::default();
        let scraped = Arc::clone(&metrics);
        let target = Target::in_process("queue-proxy", &name, move || {
            let (metrics, mut page) = (lock(&scraped), info.clone());
            metrics.render(&mut page).ok()?;
            (!metrics.scrapes_fail).then_some(page)
        });
        Ok(Self {
            metrics,
            _scraped: prometheus.add_target(target.interval(scrape_interval))?,
        })
    }
}

/// The only series that says whose pod this is.
pub(super) fn target_info(service: &ServiceId, revision: &str, pod: &str) -> String {
    let labels = [
        ("container_name", "queue-proxy"),
        ("k8s_namespace_name", &service.namespace),
        ("k8s_pod_name", pod),
        ("kn_configuration_name", &service.name),
        ("kn_revision_name", revision),
        ("kn_service_name", &service.name),
        ("service_instance_id", pod),
        ("service_name", &service.name),
        ("service_version", "unknown"),
        ("telemetry_sdk_language", "go"),
        ("telemetry_sdk_name", "opentelemetry"),
        ("telemetry_sdk_version", "1.44.0"),
    ];
    let labels = labels.map(|(name, value)| format!("{name}={value:?}"));
    format!("target_info{{{}}} 1\n", labels.join(","))
}
