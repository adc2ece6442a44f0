//! What the judge is given: exact increments of both revisions' counters.

use std::time::Duration;

use crate::api::{Counts, Time};

/// What is known from Prometheus about one rollout.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub enum Metrics {
    /// Not asked yet, as just after a restart. This is neither evidence nor an outage.
    #[default]
    Unread,
    /// The last poll gave an error, a warning or an unreadable reply, described here.
    Unavailable(String),
    /// Neither revision has a series in any of the metrics named here.
    NotFound {
        tried: Vec<String>,
    },
    Read(Reading),
}

/// Everything since the moment that the rollout [asked for](super::needed_since).
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Reading {
    /// The preset that has the series, or `custom`.
    pub preset: String,
    pub requests: Pair,
    /// By the check's name. One that is missing has not been read yet.
    pub checks: Vec<(String, CheckReading)>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pair {
    pub canary: Timeline,
    pub stable: Timeline,
}

/// The rises of one revision's counters, summed over its series.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Timeline {
    /// Sorted by `to`. A scrape that saw no request may be left out. A sample that becomes visible
    /// late is dated after the poll before it, so nothing ever appears behind a time already polled.
    pub increments: Vec<Increment>,
    /// The oldest among the newest samples of the live series: up to here the counts are whole.
    /// None if the revision has no series.
    pub sampled_until: Option<Time>,
}

/// What happened between two samples.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Increment {
    pub from: Time,
    pub to: Time,
    pub counts: Counts,
}

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum CheckReading {
    /// A request counts as failed if it took longer than `bucket`: the highest bound of the
    /// histogram that is not above the check's limit.
    Latency { bucket: Duration, slow: Pair },
    /// The answers of the last few polls, oldest first.
    Query(Vec<QueryAnswer>),
    /// Why the check cannot be read.
    Unavailable(String),
}

/// What a query returned at one poll: one value for each series, NaN and infinities included.
#[derive(Debug, Clone, PartialEq)]
pub struct QueryAnswer {
    pub at: Time,
    pub values: Vec<f64>,
}
