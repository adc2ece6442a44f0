//! What the engine keeps for one config between decisions.

use std::sync::Arc;

use chrono::Utc;

use super::config::{Config, FINALIZER};
use super::hooks::Questions;
use super::notify::Outbox;
use super::poller::Evidence;
use super::retries::Retries;
use super::telemetry::Outcome;
use crate::analysis::Metrics;
use crate::api::{CanaryConfigStatus, InvalidSpec};
use crate::rollout::{self, Decision, Input, Sighting};

/// What is remembered of a config beside its status. A restart loses it, and nothing else.
#[derive(Default)]
pub(super) struct Memory {
    pub uid: Arc<str>,
    pub evidence: Option<Box<Evidence>>,
    pub retries: Retries,
    pub hooks: Questions,
    pub outbox: Outbox,
    /// Those of the last decision, which count once its status is stored.
    pub outcomes: Vec<Outcome>,
    /// Whether its unreadable status has been reported.
    pub complained: bool,
    /// Whether it has been reported that another installation has it.
    pub disputed: bool,
}

impl Memory {
    /// Forgets a config that another installation has. Returns `overlap` if it is news.
    pub fn dispute(&mut self, overlap: Option<String>) -> Option<String> {
        let news = overlap.filter(|_| !self.disputed);
        *self = Self {
            uid: Arc::clone(&self.uid),
            disputed: self.disputed || news.is_some(),
            ..Self::default()
        };
        news
    }

    pub fn decide(
        &mut self,
        config: &Config,
        status: &CanaryConfigStatus,
        mut target: Sighting,
        refusal: Option<InvalidSpec>,
    ) -> Decision {
        if let Sighting::Found(target) = &mut target
            && let Some(refusal) = self.retries.route_refusal()
        {
            target.unconfirmed = Some(refusal);
        }
        self.evidence.take_if(|evidence| !evidence.is_for(config));
        rollout::decide(&Input {
            plan: refusal.as_ref().map_or(config.plan.as_deref(), Err),
            generation: config.generation,
            deleted_at: config.deleted_at,
            controls: &config.controls,
            status,
            target: &target,
            metrics: (self.evidence.as_ref()).map_or(&Metrics::Unread, |read| &read.metrics),
            hook_answers: self.hooks.answers(),
            now: Utc::now(),
        })
    }
}

pub(super) fn unreadable(error: &str) -> String {
    format!(
        "serin leaves this config and its traffic alone, since it cannot read {error}. Run the \
         release of serin that wrote it, or mend it with `kubectl edit --subresource=status`. To \
         delete it as it is, remove the finalizer {FINALIZER}"
    )
}
