//! What follows a job: its replies are kept, its news is told, and its failures are tried again.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::{debug, warn};

use super::Engine;
use crate::operator::config::ConfigKey;
use crate::operator::job::{Part, Report};
use crate::operator::retries::MAX_URGENT_DELAY;
use crate::operator::server::CallError;
use crate::operator::tidings::Tidings;
use crate::rollout::Event;

impl Engine {
    pub(super) fn finish(&mut self, report: Report) {
        let (key, uid, now) = (&report.key, &report.uid, Instant::now());
        let is_last = self.lanes.leave(key, report.urgent);
        self.agenda.wake(key.clone());
        for (kind, object) in report.replies {
            let touched = self.cache.write_through(kind, object);
            self.wake(kind, touched);
        }
        self.announce(key, uid, &report.events);
        let routed = report.results.contains(&(Part::Route, Ok(())));
        if (routed || !report.events_in_doubt.is_empty())
            && let Some(memory) = self.memories.get_mut(key)
        {
            memory.events_in_doubt = report.events_in_doubt;
        }
        let status = report
            .results
            .iter()
            .find(|(part, _)| *part == Part::Status);
        if let (Some((_, result)), Some(memory)) = (status, self.memories.get_mut(key))
            && let Some(tidings) = memory.untold.answered(report.urgent, result)
        {
            self.tell(key, tidings);
        }
        if is_last
            && matches!(status, Some((_, Ok(()))))
            && let (Some(term), Some(memory)) = (&self.term, self.memories.get_mut(key))
            && let Some(config) = self.cache.peek(&key.namespace, &key.name)
        {
            self.hooks.start(term, key, config, &mut memory.hooks);
        }
        for (part, result) in &report.results {
            self.probes.telemetry.wrote(*part, result);
            let memory = self.memories.get_mut(key);
            let is_news = memory.is_some_and(|memory| memory.retries.record(*part, result, now));
            let noun = part.noun();
            match result {
                Ok(()) => {
                    debug!(config = %key, urgent = report.urgent, "wrote {noun}");
                    self.lanes.speed_up();
                }
                Err(CallError::Throttled { retry_after }) => {
                    debug!(config = %key, "the API server put off a write of {noun}");
                    // A rollback that was put off has its next try to itself.
                    let lead = MAX_URGENT_DELAY * u32::from(report.urgent);
                    self.lanes.slow_down(*retry_after + lead, now);
                }
                Err(error @ CallError::Refused(_)) if is_news => {
                    let text = format!("serin cannot write {noun}, and keeps trying: {error}");
                    self.events.add(key, uid, true, "WriteRefused", &text);
                }
                Err(error @ CallError::Failed(_)) => {
                    warn!(config = %key, "cannot write {noun}; trying again: {error}");
                }
                Err(error) => debug!(config = %key, "did not write {noun}: {error}"),
            }
        }
    }

    /// Every event of the state machine passes here once, after its writes have landed.
    pub(super) fn announce(&mut self, key: &ConfigKey, uid: &Arc<str>, events: &[Event]) {
        for event in events {
            let reason = event.reason.to_string();
            (self.events).add(key, uid, event.warning, &reason, &event.message);
        }
    }

    /// Tells of a status that the watch shows, although its reply was lost or is `overtaken`.
    pub(super) fn tell_what_is_stored(&mut self, key: &ConfigKey, overtaken: bool) {
        if let Some(memory) = self.memories.get_mut(key)
            && let Some(config) = self.cache.peek(&key.namespace, &key.name)
            && let Some(tidings) = memory.untold.shown_by(config, overtaken)
        {
            self.tell(key, tidings);
        }
    }

    fn tell(&mut self, key: &ConfigKey, tidings: Tidings) {
        let (Some(term), Some(memory)) = (&self.term, self.memories.get_mut(key)) else {
            return;
        };
        self.probes.telemetry.record(tidings.outcomes);
        (self.notifier).send(tidings.notices, &mut memory.outbox, term);
        let uid = Arc::clone(&memory.uid);
        self.announce(key, &uid, &tidings.events);
    }
}
