//! The three stretches of time over which the canary's evidence is weighed.

use std::time::Duration;

use super::tail::{MINUTE, Micros, Slice, Tail, length, micros};
use super::{Case, StepUnderTest};
use crate::api::{Counts, Periods, format_duration};

pub(super) const LONGEST_WINDOW: Micros = 5 * MINUTE;
/// The window's start moves in this many jumps for each of its lengths.
const GRID: Micros = 12;

/// The length of the sliding window.
pub(super) fn window(step: StepUnderTest) -> Micros {
    length(step.interval).clamp(GRID, LONGEST_WINDOW)
}

/// How far back the window reaches at most.
pub(super) fn window_reach(step: StepUnderTest) -> Micros {
    window(step) + window(step) / GRID
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Step,
    Rollout,
    Window,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Scope {
    pub extent: Extent,
    pub periods: Periods,
    /// Samples after this are in it.
    pub start: Micros,
    end: Micros,
    /// A sick stable's last scrape before the start.
    pub lead_in: Counts,
    /// The failures that prove nothing, since a whole step or window would absorb them.
    budget: f64,
    /// Its share of the chance of blaming a good canary. The shares add up to 1.
    alpha_share: f64,
}

impl Scope {
    /// The step, the rollout and the window.
    pub fn all(case: &Case<'_>, tail: &Tail) -> [Self; 3] {
        let opened = micros(case.ledger.step_opened_at);
        let long_ago = tail.latest().map(|latest| latest - LONGEST_WINDOW);
        let end = tail.canary.latest().max(long_ago).unwrap_or(opened);
        let budget = |periods: Periods, start: Micros, whole: Micros| {
            let seen = (end - start).max(tail.scrape()).max(1);
            let to_come = periods.all().canary.requests as f64 * (whole - seen).max(0) as f64;
            let requests = periods.sound.canary.requests as f64 + to_come / seen as f64;
            tail.limit.budget(requests)
        };

        let periods = tail.step(case.ledger);
        let step = Self {
            extent: Extent::Step,
            periods,
            start: opened,
            end,
            lead_in: tail.settled.lead_in,
            budget: budget(periods, opened, length(case.step.interval)),
            alpha_share: 0.25 / f64::from(case.step.of.max(1)),
        };
        let rollout = Self {
            extent: Extent::Rollout,
            periods: tail.rollout(),
            start: micros(case.ledger.opened_at),
            alpha_share: 0.5,
            ..step
        };

        // Each start on the grid is a test of its own. Their shares, G / ((j + G)(j + G + 1)), add
        // up to 1 however long the step lasts.
        let whole = window(case.step);
        let jumps = (end - whole - opened).max(0) / (whole / GRID);
        let start = opened + jumps * (whole / GRID);
        let periods = tail.between(start, Micros::MAX);
        let place = (jumps + GRID) as f64;
        let window = Self {
            extent: Extent::Window,
            periods,
            start,
            end,
            lead_in: match jumps {
                0 => step.lead_in,
                _ => tail.lead_in(start),
            },
            budget: budget(periods, start, whole),
            alpha_share: step.alpha_share * GRID as f64 / (place * (place + 1.0)),
        };
        [step, rollout, window]
    }

    /// Whether the canary's `counts` in this scope prove it to be over the limit.
    pub fn proves(&self, tail: &Tail, counts: Counts) -> bool {
        counts.failures as f64 > self.budget
            && tail.limit.is_exceeded_by(counts)
            && tail.limit.evidence(counts) >= tail.limit.bar(self.alpha_share)
    }

    /// As in "in the last 1m".
    pub fn describe(&self) -> String {
        let millis = (self.end - self.start).max(0) as u64 / 1_000;
        let span = format_duration(match millis {
            0..1_000 => Duration::from_millis(millis),
            _ => Duration::from_secs((millis + 500) / 1_000),
        });
        match self.extent {
            Extent::Step => format!("in the {span} of this step"),
            Extent::Rollout => format!("in the {span} of the rollout"),
            Extent::Window => format!("in the last {span}"),
        }
    }
}

/// The canary's `counts` since `start`, less the failures that may have come after stable's newest
/// sample. The two are scraped at different moments, so an outage shows on one of them first.
pub(super) fn watched(tail: &Tail, mut counts: Counts, start: Micros, sick: bool) -> Counts {
    let until = tail.stable.until.unwrap_or(Micros::MIN);
    for slice in tail.canary.after(start.max(until)) {
        if slice.sick == sick {
            let unseen = most_requests_after(slice, until);
            counts.requests = counts.requests.saturating_sub(unseen);
            let failures = unseen.min(slice.counts.failures);
            counts.failures = counts.failures.saturating_sub(failures);
        }
    }
    counts
}

/// The even share, and three standard deviations.
fn most_requests_after(slice: &Slice, moment: Micros) -> u64 {
    let share = slice.share_after(moment);
    let even = slice.counts.requests as f64 * share;
    let most = even + 3.0 * (even * (1.0 - share)).sqrt();
    (most.ceil() as u64).min(slice.counts.requests)
}
