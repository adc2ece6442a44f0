//! The engine's state at one scrape, and the series that it becomes.

use std::fmt;

use chrono::TimeDelta;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue, MetricEncoder};
use prometheus_client::metrics::MetricType;

use crate::api::{CanaryConfigStatus, Counts, Phase, Reason, Time};
use crate::operator::config::{Config, ConfigKey};
use crate::traffic::RevisionName;

/// How long an ended rollout keeps its series, so that the counts behind its verdict are scraped.
const AFTERGLOW: TimeDelta = TimeDelta::minutes(10);

/// The default is that of a replica that does not lead.
#[derive(Debug, Default)]
pub(in crate::operator) struct Snapshot {
    leads: bool,
    queues: Queues,
    configs: Vec<Row>,
}

/// How many wait for each thing.
#[derive(Debug, Default)]
pub(in crate::operator) struct Queues {
    pub decisions: usize,
    pub rollbacks: usize,
    pub writes: usize,
    pub events: usize,
}

#[derive(Debug)]
struct Row {
    key: ConfigKey,
    /// The error stands in for the reason.
    state: Result<(Phase, Reason), &'static str>,
    weight: u32,
    aborted_for: Option<Reason>,
    rollout: Option<Box<Rollout>>,
}

#[derive(Debug)]
struct Rollout {
    canary: RevisionName,
    stable: RevisionName,
    started_at: Time,
    evidence: Option<Evidence>,
}

#[derive(Debug)]
struct Evidence {
    canary: Counts,
    stable: Counts,
    threshold: f64,
}

impl Snapshot {
    pub fn of_leader<'a>(
        queues: Queues,
        configs: impl Iterator<Item = (&'a ConfigKey, &'a Config)>,
        now: Time,
    ) -> Self {
        let row = |(key, config): (&ConfigKey, &Config)| {
            let status = config.status.as_ref().map_err(|_| "UnreadableStatus");
            Row {
                key: key.clone(),
                state: status.and_then(|it| it.phase.zip(it.reason).ok_or("NoStatus")),
                weight: status.map_or(0, |status| status.canary_weight.get()),
                aborted_for: status.ok().and_then(lasting_abort),
                rollout: status.ok().and_then(|status| Rollout::of(status, now)),
            }
        };
        Self {
            leads: true,
            queues,
            configs: configs.map(row).collect(),
        }
    }

    fn rollouts(&self) -> impl Iterator<Item = (&Row, &Rollout)> {
        (self.configs.iter()).filter_map(|row| Some((row, row.rollout.as_deref()?)))
    }

    fn evidence(&self) -> impl Iterator<Item = (&Row, &Evidence)> {
        (self.rollouts()).filter_map(|(row, rollout)| Some((row, rollout.evidence.as_ref()?)))
    }

    fn encode_configs(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let help = "1, with the config's phase and reason.";
        let mut metric = gauge(page, "serin_config_status", help)?;
        for row in &self.configs {
            let (phase, reason) = match row.state {
                Ok((phase, reason)) => (phase.to_string(), reason.to_string()),
                Err(why) => ("Unknown".to_owned(), why.to_owned()),
            };
            row.encode(&mut metric, [("phase", &phase), ("reason", &reason)], 1)?;
        }
        let help = "1 while a config is Pending for the reason that aborted its last rollout.";
        let mut metric = gauge(page, "serin_config_aborted", help)?;
        for row in &self.configs {
            if let Some(reason) = row.aborted_for {
                row.encode(&mut metric, [("reason", &reason.to_string())], 1)?;
            }
        }
        let help = "The canary's percentage of the traffic that it and stable carry.";
        let mut metric = gauge(page, "serin_canary_weight_percent", help)?;
        (self.configs.iter()).try_for_each(|row| row.encode(&mut metric, [], row.weight))
    }

    fn encode_rollouts(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let help = "When the rollout began, with its revisions.";
        let mut metric = gauge(page, "serin_rollout_start_time_seconds", help)?;
        for (row, rollout) in self.rollouts() {
            let (canary, stable) = (rollout.canary.as_str(), rollout.stable.as_str());
            let revisions = [("canary_revision", canary), ("stable_revision", stable)];
            row.encode(&mut metric, revisions, rollout.started_at.timestamp())?;
        }
        let help = "The percentage of the canary's requests that may fail.";
        let mut metric = gauge(page, "serin_rollout_failure_threshold_percent", help)?;
        for (row, evidence) in self.evidence() {
            row.encode(&mut metric, [], evidence.threshold)?;
        }
        let mut counts = |name, help, count: fn(Counts) -> u64| {
            let mut metric = gauge(page, name, help)?;
            self.evidence().try_for_each(|(row, evidence)| {
                row.encode(&mut metric, [("role", "canary")], count(evidence.canary))?;
                row.encode(&mut metric, [("role", "stable")], count(evidence.stable))
            })
        };
        let help = "Requests over the whole rollout.";
        counts("serin_rollout_requests", help, |it| it.requests)?;
        let help = "Failed requests over the whole rollout.";
        counts("serin_rollout_failures", help, |it| it.failures)
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        let help = "1 while this replica drives the rollouts.";
        gauge(&mut page, "serin_leader", help)?.encode_gauge(&u32::from(self.leads))?;
        let mut metric = gauge(&mut page, "serin_queue_depth", "Work that waits its turn.")?;
        for (queue, depth) in [
            ("decisions", self.queues.decisions),
            ("rollbacks", self.queues.rollbacks),
            ("writes", self.queues.writes),
            ("events", self.queues.events),
        ] {
            (metric.encode_family(&[("queue", queue)])?).encode_gauge(&depth)?;
        }
        self.encode_configs(&mut page)?;
        self.encode_rollouts(&mut page)
    }
}

impl Row {
    /// `namespace` is the label that Prometheus gives to the operator's own pod.
    fn encode<const N: usize>(
        &self,
        metric: &mut MetricEncoder,
        labels: [(&str, &str); N],
        value: impl EncodeGaugeValue,
    ) -> fmt::Result {
        let (namespace, name) = (&*self.key.namespace, &*self.key.name);
        let own = [("config_namespace", namespace), ("config", name)];
        metric.encode_family(&(own, labels))?.encode_gauge(&value)
    }
}

impl Rollout {
    fn of(status: &CanaryConfigStatus, now: Time) -> Option<Box<Self>> {
        let record = status.history.last()?;
        if record.finished_at.is_some_and(|at| now - at > AFTERGLOW) {
            return None;
        }
        Some(Box::new(Self {
            stable: record.stable_revision.clone()?,
            canary: record.canary_revision.clone(),
            started_at: record.started_at,
            evidence: status.analysis.as_ref().map(|analysis| Evidence {
                canary: analysis.canary,
                stable: analysis.stable,
                threshold: analysis.failure_threshold,
            }),
        }))
    }
}

/// While its cause lasts, such as an invalid spec, an abort shows only in history.
fn lasting_abort(status: &CanaryConfigStatus) -> Option<Reason> {
    let record = status.history.last()?;
    let is_hidden = status.phase == Some(Phase::Pending) && record.phase == Some(Phase::Aborted);
    (record.reason).filter(|_| is_hidden && record.reason == status.reason)
}

fn gauge<'a>(
    page: &'a mut DescriptorEncoder,
    name: &'a str,
    help: &str,
) -> Result<MetricEncoder<'a>, fmt::Error> {
    page.encode_descriptor(name, help, None, MetricType::Gauge)
}
