//! The judge's part of status: what it shows, and what it has settled.

use std::ops::{Add, AddAssign};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;

/// Requests, and how many of them failed.
#[derive(JsonSchema, Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// All requests, the failed ones included.
    pub requests: u64,
    /// The requests that failed.
    pub failures: u64,
}

impl Counts {
    /// The percentage that failed, if there were any requests.
    pub fn failure_percent(self) -> Option<f64> {
        (self.requests > 0).then(|| 100.0 * self.failures as f64 / self.requests as f64)
    }
}

impl Add for Counts {
    type Output = Self;

    /// Stops at the largest integer that Kubernetes stores.
    fn add(self, other: Self) -> Self {
        let sum = |a: u64, b: u64| a.saturating_add(b).min(i64::MAX as u64);
        Self {
            requests: sum(self.requests, other.requests),
            failures: sum(self.failures, other.failures),
        }
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// The totals of a rollout, and what they were held to.
#[derive(JsonSchema, Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Analysis {
    /// The canary's requests over the whole rollout.
    pub canary: Counts,
    /// Stable's requests over the same time.
    pub stable: Counts,
    /// The limit, in percent of requests.
    #[serde(default)]
    pub failure_threshold: f64,
    /// The start of the time that the totals cover.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Time>,
    /// Its end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    /// The preset that the counts come from, or "custom".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preset: Option<String>,
    /// The result of each of spec.checks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckResult>,
}

/// How one check stands.
#[derive(JsonSchema, Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckResult {
    /// The check's name.
    pub name: String,
    /// Passing, Failing or Undecided.
    pub state: CheckState,
    /// What was measured, against what limit.
    pub message: String,
    /// Whether the result is only shown.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub advisory: bool,
}

#[derive(JsonSchema, Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CheckState {
    Passing,
    Failing,
    Undecided,
}

/// Counts up to a moment. What came later is read from Prometheus again after a restart.
#[derive(JsonSchema, Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Ledger {
    /// When the canary was first given traffic.
    pub opened_at: Time,
    /// When the current step was decided on.
    pub step_opened_at: Time,
}
