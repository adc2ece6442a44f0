//! The requests since the step's clock started: enough, recent, and split as the route says?

use super::Case;
use super::odds::log_ratio;
use super::tail::{MINUTE, Micros, Tail, length, micros};
use super::words::{requests, thousands};
use crate::api::{Counts, FreshRequests};

/// Prometheus itself forgets a series that has been silent for this long.
pub(super) const STALE: Micros = 5 * MINUTE;

/// The counts up to `until`; none if the step's clock has never started.
pub(super) fn count(case: &Case<'_>, tail: &Tail, until: Micros) -> Option<FreshRequests> {
    let stored = case.ledger.fresh;
    let since = case.step.started_at.or(stored.map(|fresh| fresh.since))?;
    let mut fresh = stored
        .filter(|fresh| fresh.since == since)
        .unwrap_or(FreshRequests {
            since,
            ..FreshRequests::default()
        });
    let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more).min(i64::MAX as u64);
    let (since, opened) = (micros(since), micros(case.ledger.opened_at));
    for slice in tail.canary.between(since, until) {
        if slice.from >= since {
            add(&mut fresh.canary, slice.counts.requests);
        } else {
            // Whatever a first sample's dates say, the canary had no requests before the rollout.
            let mut slice = *slice;
            slice.from = slice.from.max(opened);
            let part = slice.counts.requests as f64 * slice.share_after(since);
            add(&mut fresh.partial, part as u64);
        }
    }
    for slice in tail.stable.between(since, until) {
        if slice.from >= since {
            add(&mut fresh.stable, slice.counts.requests);
        }
    }
    Some(fresh)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Samples {
    /// They reach past the middle of the step. Asking for its end would add a scrape to each step.
    Fresh,
    /// The canary is being scraped, and the next sample is awaited.
    Awaited,
    /// It has no live series.
    Absent,
}

pub(super) fn samples(case: &Case<'_>, tail: &Tail, live: bool) -> Samples {
    let start = case.step.started_at.map_or(Micros::MAX, micros);
    let middle = start.saturating_add(length(case.step.interval) / 2);
    let recent = |until: &Micros| *until >= micros(case.now) - STALE;
    match tail.canary.until.filter(recent) {
        Some(until) if until >= middle => Samples::Fresh,
        Some(_) if live => Samples::Awaited,
        _ => Samples::Absent,
    }
}

/// Says so if the canary's share of the requests is both surely and substantially off its weight.
pub(super) fn split_mismatch(case: &Case<'_>, tail: &Tail, fresh: FreshRequests) -> Option<String> {
    /// With four scrapes, one more on either side changes the odds by a third.
    const SCRAPES: Micros = 5;
    const TOLERATED_ODDS: f64 = 1.5;
    /// One in a million.
    const SURE: f64 = 13.8;

    let seen = tail.latest()? - micros(case.step.started_at?);
    let (canary, stable) = (&tail.canary, &tail.stable);
    let behind = |a: &super::tail::Side, b| a.until.is_some() && tail.lags(a, b);
    if seen < SCRAPES * tail.scrape() || behind(canary, stable) || behind(stable, canary) {
        return None;
    }
    let counts = Counts {
        requests: fresh.canary.saturating_add(fresh.stable),
        failures: fresh.canary,
    };
    let share = counts.failure_percent()? / 100.0;
    let weight = f64::from(case.step.weight.get()) / 100.0;
    let shifted = |odds: f64| odds * weight / (odds * weight + 1.0 - weight);
    let least = shifted(1.0 / TOLERATED_ODDS).min(0.95);
    let most = shifted(TOLERATED_ODDS).max(0.05);
    let nearest = share.clamp(least, most);
    let surprise = log_ratio(counts, share.clamp(1e-9, 1.0 - 1e-9), nearest);
    (nearest != share && surprise >= SURE).then(|| {
        format!(
            "the canary got {} of {} ({:.1} %), but its weight is {}: look for sticky sessions, \
             long-lived connections, callers that bypass the route, or a revision that is not scraped",
            thousands(fresh.canary),
            requests(counts.requests),
            100.0 * share,
            case.step.weight,
        )
    })
}
