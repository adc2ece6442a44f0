//! The judge's question and its answer.

use std::time::Duration;

use super::Metrics;
use crate::api::{Analysis, Counts, Criteria, Ledger, Time};
use crate::traffic::Percent;

/// One look at a rollout.
#[derive(Debug, Clone, Copy)]
pub struct Case<'a> {
    pub criteria: &'a Criteria,
    pub ledger: &'a Ledger,
    pub metrics: &'a Metrics,
    pub step: StepUnderTest,
    pub now: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StepUnderTest {
    /// The weight that the canary has. A pass at 100 is a promotion.
    pub weight: Percent,
    pub interval: Duration,
    /// When the step's clock started, which may be a moment ahead while a data plane settles.
    /// Until the platform confirms the split there is none, and the step can only fail.
    pub started_at: Option<Time>,
    /// How many steps the rollout has.
    pub of: u32,
}

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Judgement {
    pub verdict: Verdict,
    /// Counts, rate, limit and window in a sentence, with what is missing or what to do.
    pub explanation: String,
    /// The totals to show.
    pub analysis: Analysis,
    /// The canary's and stable's requests in this step.
    pub step_canary: Counts,
    pub step_stable: Counts,
    /// Says so if the requests are split far from the step's weight.
    pub split_mismatch: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Fail(Fault),
    Undecided(Doubt),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    pub kind: FaultKind,
    /// Stable had too few requests to be a control. Take the traffic back, then ask
    /// [`blame`](super::blame).
    pub provisional: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    FailureRate,
    Check,
}

/// Why a step neither passes nor fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Doubt {
    /// Prometheus has not been asked yet, so no bound may end the step.
    Unread,
    /// The interval is running, samples are stale, a check is open, or the canary is over the
    /// limit without proof.
    Collecting,
    /// The interval is over and the canary has had no request.
    NoTraffic,
    /// The interval is over and the canary is within the limit, on too few requests.
    ShortOfRequests,
    MetricsUnavailable,
    /// Both revisions are over the limit, and the canary is not shown to be worse.
    BaselineUnhealthy,
}

impl Doubt {
    /// Whether more requests are all that is missing, which `onInconclusive: Advance` forgives.
    pub fn is_lack_of_requests(self) -> bool {
        matches!(self, Self::NoTraffic | Self::ShortOfRequests)
    }
}

/// Whose fault a provisional failure was, with a clause that says how stable did.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Blame {
    Canary(String),
    Baseline(String),
}
