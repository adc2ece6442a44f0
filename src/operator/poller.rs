//! Reading Prometheus beside the engine, one poll at a time.

use std::time::Duration;

use chrono::Utc;
use tokio::task::JoinSet;
use tokio::time::{Interval, MissedTickBehavior, interval};

use super::config::{Config, ConfigKey};
use crate::analysis::Metrics;
use crate::prometheus::{Reader, Request};
use crate::rollout::Subscription;
use crate::targets;

pub(super) struct Poller {
    ticks: Interval,
    /// Away while a poll runs.
    reader: Option<Reader>,
    running: JoinSet<(Reader, Vec<(ConfigKey, Evidence)>)>,
}

pub(super) enum Poll {
    Due,
    Done(Vec<(ConfigKey, Evidence)>),
}

/// What was read, and for which question.
pub(super) struct Evidence {
    request: Request,
    pub metrics: Metrics,
}

impl Evidence {
    /// Whether it was read for the rollout that `config` is judging now.
    pub fn is_for(&self, config: &Config) -> bool {
        let current = config.status.as_ref().ok().and_then(Subscription::of);
        self.request.key == config.uid
            && config.plan.is_ok()
            && current.is_some_and(|it| it.rollout_id == self.request.subscription.rollout_id)
    }
}

impl Poller {
    pub fn new(reader: Reader, every: Duration) -> Self {
        let mut ticks = interval(every);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            ticks,
            reader: Some(reader),
            running: JoinSet::new(),
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Poll {
        let Some(finished) = self.running.join_next().await else {
            self.ticks.tick().await;
            return Poll::Due;
        };
        let (reader, evidence) = super::joined(finished);
        self.reader = Some(reader);
        Poll::Done(evidence)
    }

    pub fn start<'a>(&mut self, configs: impl Iterator<Item = (&'a ConfigKey, &'a Config)>) {
        let Some(mut reader) = self.reader.take() else {
            return;
        };
        let (keys, requests): (Vec<_>, Vec<_>) = configs
            .filter_map(|(key, config)| Some((key.clone(), request(key, config)?)))
            .unzip();
        // An empty poll asks nothing, and lets the reader forget the rollouts that have ended.
        self.running.spawn(async move {
            let metrics = reader.poll(Utc::now(), &requests).await;
            let evidence = requests.into_iter().zip(metrics);
            let evidence = evidence.map(|(request, metrics)| Evidence { request, metrics });
            (reader, keys.into_iter().zip(evidence).collect())
        });
    }
}

fn request(key: &ConfigKey, config: &Config) -> Option<Request> {
    let (plan, status) = (config.plan.as_ref().ok()?, config.status.as_ref().ok()?);
    Some(Request {
        subscription: Subscription::of(status)?,
        key: config.uid.clone(),
        namespace: key.namespace.clone(),
        plan: plan.clone(),
        candidates: targets::platform_of(&plan.target)?.presets(),
        known_preset: (status.analysis.as_ref()).and_then(|analysis| analysis.preset.clone()),
    })
}
