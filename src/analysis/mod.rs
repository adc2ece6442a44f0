//! The judge: counts in, verdict out.

mod metrics;
mod verdict;

pub use metrics::{CheckReading, Increment, Metrics, Pair, QueryAnswer, Reading, Timeline};
pub use verdict::{Blame, Case, Doubt, Fault, FaultKind, Judgement, StepUnderTest, Verdict};

use crate::api::{Analysis, Counts, Ledger, Time};

/// The ledger of a rollout whose canary is first given traffic at `now`.
pub fn open(now: Time) -> Ledger {
    Ledger {
        opened_at: now,
        step_opened_at: now,
    }
}

/// The moment after which [`judge`] needs every increment.
pub fn needed_since(ledger: &Ledger) -> Time {
    ledger.opened_at
}

/// The ledger with as much evidence folded in as is final. Judging with either gives one verdict.
pub fn settle(case: &Case<'_>) -> Ledger {
    case.ledger.clone()
}

/// The ledger for the step that follows this one.
pub fn next_step(case: &Case<'_>) -> Ledger {
    Ledger {
        step_opened_at: case.now,
        ..settle(case)
    }
}

/// Whose fault a provisional failure was, given that stable has had the traffic back `since`.
/// None means that it is too early to say, which lasts one interval at most.
pub fn blame(case: &Case<'_>, since: Time) -> Option<Blame> {
    let Metrics::Read(reading) = case.metrics else {
        return (case.now >= since + case.step.interval)
            .then(|| Blame::Canary("stable could not be read".to_owned()));
    };
    let stable = total(&reading.requests.stable, since);
    let clause = format!(
        "{} of stable's {} requests failed afterwards",
        stable.failures, stable.requests
    );
    let sick = stable
        .failure_percent()
        .is_some_and(|rate| rate > case.criteria.failure_threshold);
    (case.now >= since + case.step.interval).then_some(if sick {
        Blame::Baseline(clause)
    } else {
        Blame::Canary(clause)
    })
}

/// Compares the step's failure rate with the threshold.
pub fn judge(case: &Case<'_>) -> Judgement {
    let none = Pair::default();
    let pair = match case.metrics {
        Metrics::Read(reading) => &reading.requests,
        _ => &none,
    };
    let (ledger, limit) = (case.ledger, case.criteria.failure_threshold);
    let step = total(&pair.canary, ledger.step_opened_at);
    let elapsed = case
        .step
        .started_at
        .is_some_and(|start| case.now >= start + case.step.interval);
    let enough = step.requests >= case.criteria.min_requests;
    let over = step.failure_percent().is_some_and(|rate| rate > limit);
    let verdict = match case.metrics {
        Metrics::Unread => Verdict::Undecided(Doubt::Unread),
        Metrics::Unavailable(_) => Verdict::Undecided(Doubt::MetricsUnavailable),
        _ if over && enough => Verdict::Fail(Fault {
            kind: FaultKind::FailureRate,
            provisional: false,
        }),
        _ if over || !elapsed => Verdict::Undecided(Doubt::Collecting),
        _ if step.requests == 0 => Verdict::Undecided(Doubt::NoTraffic),
        _ if !enough => Verdict::Undecided(Doubt::ShortOfRequests),
        _ => Verdict::Pass,
    };
    Judgement {
        verdict,
        explanation: format!(
            "{} of {} requests failed (limit {limit} %)",
            step.failures, step.requests
        ),
        analysis: Analysis {
            canary: total(&pair.canary, ledger.opened_at),
            stable: total(&pair.stable, ledger.opened_at),
            failure_threshold: limit,
            ..Analysis::default()
        },
        step_canary: step,
        step_stable: total(&pair.stable, ledger.step_opened_at),
        split_mismatch: None,
    }
}

fn total(timeline: &Timeline, since: Time) -> Counts {
    let later = timeline
        .increments
        .iter()
        .filter(|increment| increment.to > since);
    later.fold(Counts::default(), |sum, increment| sum + increment.counts)
}
