//! After a rollback without a control: does stable fail too, now that it has the traffic?

use super::checks::Latency;
use super::rate::CLEARLY_WORSE;
use super::scope::window;
use super::tail::{Micros, Tail, micros, sum};
use super::words::{Words, share};
use super::{Blame, Case, Metrics, requests_tail};
use crate::api::{Counts, Tally, Time};
use crate::traffic::Percent;

/// Whose fault a provisional failure was, given that stable has had the traffic back `since`.
/// None means that it is too early to say. Once Prometheus has been asked, that lasts one interval
/// or five minutes at most, unless scrapes are so slow that stable's next one is still to come.
pub fn blame(case: &Case<'_>, since: Time) -> Option<Blame> {
    let since = micros(since);
    let time_is_up = micros(case.now) >= since + window(case.step);
    let reading = match case.metrics {
        Metrics::Read(reading) => reading,
        Metrics::Unread => return None,
        _ => return time_is_up.then(|| Blame::Canary("stable could not be read".to_owned())),
    };
    let requests = requests_tail(case, &reading.requests);
    let binding = case.criteria.checks.iter().filter(|check| !check.advisory);
    let latency: Vec<_> = binding
        .filter_map(|check| Latency::of(case, reading, check))
        .collect();
    // The charge with the most evidence is the one that took the traffic back.
    let charges = latency
        .iter()
        .map(|it| Charge::new(case, &it.tail, it.words()));
    let charges = charges.chain([Charge::new(case, &requests, Words::Failures)]);
    let charge = charges.max_by(|a, b| a.evidence.total_cmp(&b.evidence))?;
    let unscraped = requests.stable.until.is_some_and(|until| until <= since);
    let scrape_is_due = unscraped && micros(case.now) < since + 2 * requests.scrape();
    charge.answer(since, time_is_up && !scrape_is_due)
}

struct Charge<'a> {
    tail: &'a Tail,
    words: Words,
    /// The canary's most telling counts.
    canary: Counts,
    evidence: f64,
    /// Both revisions in the canary's last window, while stable was sick.
    shared: Tally,
    /// Stable's counts in outages that hit both, if the canary has since had all the traffic.
    earlier: Option<Counts>,
}

impl<'a> Charge<'a> {
    fn new(case: &Case<'_>, tail: &'a Tail, words: Words) -> Self {
        let end = tail.canary.last_request().unwrap_or(Micros::MAX);
        let last = tail.between(end - window(case.step), end);
        let scopes = [
            tail.step(case.ledger).sound,
            tail.rollout().sound,
            last.all(),
        ];
        let weighed = scopes.map(|tally| (tally.canary, tail.limit.evidence(tally.canary)));
        let (canary, evidence) = weighed
            .into_iter()
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .unwrap_or_default();
        let outages = tail.rollout().sick;
        let hit_both = tail.limit.evidence(outages.canary) >= tail.limit.bar(1.0);
        Self {
            earlier: (hit_both && case.step.weight == Percent::ALL).then_some(outages.stable),
            tail,
            words,
            canary,
            evidence,
            shared: Tally {
                canary: last.all().canary,
                stable: last.sick.stable,
            },
        }
    }

    fn answer(&self, since: Micros, time_is_up: bool) -> Option<Blame> {
        let limit = self.tail.limit;
        let (sound, sick) = sum(self.tail.stable.after(since));
        let (canary, stable) = (self.canary, sound + sick);
        let worse = |tally, ratio| limit.shows_worse(tally, ratio, Percent::NONE);
        let clause = |counts, when: &str| {
            let verb = self.words.verb();
            format!(
                "of stable's requests {when}, {} {verb}",
                share(counts, limit)
            )
        };
        let afterwards = || clause(stable, "with the traffic back");

        let as_bad = |Tally { canary, stable }| {
            let half = canary.failure_percent().map(|rate| rate / CLEARLY_WORSE);
            limit.is_exceeded_by(stable) && stable.failure_percent() >= half
        };
        let later = Tally { canary, stable };
        let still_over = limit.is_exceeded_by(stable);
        let cleared = worse(later, if still_over { CLEARLY_WORSE } else { 1.0 });

        // An outage may end before stable has the traffic.
        let shared = self.shared;
        if limit.is_exceeded_by(shared.stable) && !worse(shared, CLEARLY_WORSE) {
            let has_ended = cleared && !still_over;
            if as_bad(shared) || has_ended || (time_is_up && !cleared) {
                return Some(Blame::Baseline(clause(shared.stable, "at the same time")));
            }
        }
        // One that comes and goes leaves no trace on a stable that had no requests just then.
        if let Some(stable) = self.earlier
            && !worse(Tally { canary, stable }, CLEARLY_WORSE)
        {
            return Some(Blame::Baseline(clause(
                stable,
                "in an earlier outage of both",
            )));
        }
        if cleared {
            return Some(Blame::Canary(afterwards()));
        }
        if as_bad(later) && (time_is_up || limit.evidence(stable) >= limit.bar(1.0)) {
            return Some(Blame::Baseline(afterwards()));
        }
        time_is_up.then(|| {
            Blame::Canary(match stable.requests {
                0 => "stable had no requests to compare".to_owned(),
                _ => afterwards(),
            })
        })
    }
}
