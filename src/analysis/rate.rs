//! The test of one kind of failure against its limit, with stable as the control.

use super::Case;
use super::odds::Limit;
use super::scope::{Extent, Scope, watched};
use super::tail::{Tail, sum};
use super::words::Words;
use crate::api::{Counts, Periods, Tally};
use crate::traffic::Percent;

/// Beside a sick stable, the canary fails if it is shown to fail this many times as often.
pub(super) const CLEARLY_WORSE: f64 = 2.0;
/// Evidence under `ln 3` is the bad luck that a good canary often has.
const WEAK: f64 = 1.1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Failed {
        provisional: bool,
    },
    /// Over the limit, as stable is.
    Shared,
    /// Over the limit, without proof that it is the canary's fault.
    Suspect,
    /// Within the limit. Promotion takes `lacking` more requests.
    Within {
        lacking: u64,
    },
}

#[derive(Debug, Clone)]
pub(super) struct Finding {
    pub standing: Standing,
    pub text: String,
    pub step: Periods,
    pub rollout: Periods,
}

pub(super) fn test(case: &Case<'_>, tail: &Tail, words: Words) -> Finding {
    let [step, rollout, window] = Scope::all(case, tail);
    let trial = Trial {
        case,
        tail,
        limit: tail.limit,
        words,
        step,
        rollout,
        window,
    };
    let (standing, text) = trial.proof().unwrap_or_else(|| trial.without_proof());
    Finding {
        standing,
        text,
        step: step.periods,
        rollout: rollout.periods,
    }
}

struct Trial<'a> {
    case: &'a Case<'a>,
    tail: &'a Tail,
    limit: Limit,
    words: Words,
    step: Scope,
    rollout: Scope,
    window: Scope,
}

impl Trial<'_> {
    /// What follows if any scope proves that the canary is over the limit.
    fn proof(&self) -> Option<(Standing, String)> {
        let scopes = [&self.step, &self.rollout, &self.window];
        let definite = Standing::Failed { provisional: false };
        if self.limit.rate() <= 0.0 {
            let failed = |scope: &&Scope| scope.periods.all().canary.failures > 0;
            let scope = scopes.into_iter().find(failed)?;
            return Some((definite, self.sentence(scope, scope.periods.all())));
        }
        for scope in [&self.step, &self.window] {
            if self.is_worse_than_sick_stable(scope) {
                let text = self.sentence(scope, scope.periods.sick);
                let clause =
                    "stable is over the limit too, but the canary is more than twice as bad";
                return Some((definite, format!("{text}; {clause}")));
            }
        }
        let (scope, standing) = scopes
            .into_iter()
            .filter(|scope| scope.proves(self.tail, scope.periods.sound.canary))
            .map(|scope| (scope, self.against_sound_stable(scope)))
            .min_by_key(|(_, standing)| match standing {
                Standing::Failed { provisional } => u8::from(*provisional),
                _ => 2,
            })?;
        let mut text = self.sentence(scope, scope.periods.sound);
        if scope.periods.sick.canary.requests > 0 {
            text += "; that leaves out the time in which stable was over the limit";
        }
        match standing {
            Standing::Suspect => text += "; not yet shown to be worse than stable",
            Standing::Shared => text += self.words.ways_out(),
            _ => {}
        }
        Some((standing, text))
    }

    fn is_worse_than_sick_stable(&self, scope: &Scope) -> bool {
        let Tally { canary, stable } = scope.periods.sick;
        if !scope.proves(self.tail, canary) {
            return false;
        }
        let widened = stable + scope.lead_in;
        let tally = Tally {
            canary: watched(self.tail, canary, scope.start, true),
            stable: if widened.failure_percent() > stable.failure_percent() {
                widened
            } else {
                stable
            },
        };
        scope.proves(self.tail, tally.canary)
            && (self.limit).shows_worse(tally, CLEARLY_WORSE, self.case.step.weight)
    }

    /// Whose fault it is that the canary is over the limit in the sound periods of `scope`.
    fn against_sound_stable(&self, scope: &Scope) -> Standing {
        let (tail, weight) = (self.tail, self.case.step.weight);
        let no_control = Standing::Failed { provisional: true };
        if weight == Percent::ALL || self.stable_is_silent() {
            return no_control;
        }
        let seen = |scope: &Scope| Tally {
            canary: watched(tail, scope.periods.sound.canary, scope.start, false),
            stable: scope.periods.sound.stable,
        };
        let own = seen(scope);
        let stable_over = self.limit.is_exceeded_by(own.stable);
        let undecided = if stable_over || tail.stable_is_sick {
            Standing::Shared
        } else {
            Standing::Suspect
        };
        if !scope.proves(tail, own.canary) {
            let urgent = undecided == Standing::Suspect && self.fails_nearly_everything();
            return if urgent { no_control } else { undecided };
        }
        // Counts from different weights cannot be compared, so the step speaks for the rollout.
        let paired = match scope.extent {
            Extent::Rollout => seen(&self.step),
            _ => own,
        };
        if self.limit.shows_worse(paired, 1.0, weight) {
            // Between an outage's sick periods lie the moments in which stable was lucky.
            let provisional = scope.periods.sick.stable.requests > 0 || tail.stable_is_sick;
            return Standing::Failed { provisional };
        }
        let mut flawless = paired;
        flawless.stable.failures = 0;
        let is_control = self.limit.shows_worse(flawless, 1.0, weight);
        let quarter = own.canary.failure_percent().map(|rate| rate / 4.0);
        if is_control || (stable_over && own.stable.failure_percent() >= quarter) {
            undecided
        } else {
            no_control
        }
    }

    fn stable_is_silent(&self) -> bool {
        let tail = self.tail;
        match tail.stable.until {
            Some(_) => tail.lags(&tail.stable, &tail.canary),
            // A series appears with its first request, which may come with the rollout's first.
            None => tail.canary.latest() > Some(self.rollout.start + tail.scrape()),
        }
    }

    /// Whether the canary's newest scrapes are too bad to wait for stable's next one. An outage
    /// that filled them would have reached into stable's last.
    fn fails_nearly_everything(&self) -> bool {
        let has_served = self.rollout.periods.sound.stable.requests > 0;
        let Some(until) = self.tail.stable.until.filter(|_| has_served) else {
            return false;
        };
        let (newest, _) = sum(self.tail.canary.after(until));
        newest.failure_percent() >= Some(90.0)
    }

    fn without_proof(&self) -> (Standing, String) {
        let (step, rollout) = (self.step.periods, self.rollout.periods);
        let (recent, limit) = (self.window.periods, self.limit);
        let alarming = |counts| limit.evidence(counts) >= WEAK;
        let passes = |step: Counts, rollout: Counts| {
            let rollout_within = !limit.is_exceeded_by(rollout);
            (step.requests > 0 && !limit.is_exceeded_by(step))
                || (rollout_within && !alarming(step))
        };
        let sick = self.tail.stable_is_sick;
        if sick && alarming(recent.sick.canary) {
            return self.over(&self.window, Standing::Shared);
        }
        let on_all = passes(step.all().canary, rollout.all().canary);
        let enough_sound = step.sound.canary.requests >= self.case.criteria.min_requests
            || step.sick.canary.requests == 0;
        let on_sound = !sick && enough_sound && passes(step.sound.canary, rollout.sound.canary);
        if !on_all && !on_sound {
            let scope = match step.all().canary.requests {
                0 => &self.rollout,
                _ => &self.step,
            };
            let shared = sick || limit.is_exceeded_by(scope.periods.all().stable);
            return self.over(
                scope,
                if shared {
                    Standing::Shared
                } else {
                    Standing::Suspect
                },
            );
        }
        if alarming(recent.sound.canary) {
            return self.over(&self.window, Standing::Suspect);
        }

        let mut lacking = 0;
        if self.case.step.weight == Percent::ALL {
            let (all, sound) = (rollout.all().canary, rollout.sound.canary);
            let within = [all, sound].into_iter().filter(|counts| {
                !limit.is_exceeded_by(*counts) && (counts.requests > 0 || all.requests == 0)
            });
            match within.map(|counts| limit.requests_to_clear(counts)).min() {
                Some(requests) => lacking = requests,
                None => return self.over(&self.rollout, Standing::Suspect),
            }
        }
        let shown = if on_all { step.all() } else { step.sound };
        let mut text = self.words.canary(shown.canary, limit);
        if shown != step.all() {
            text += ", leaving out the time in which stable was over the limit";
        } else if limit.is_exceeded_by(shown.canary) {
            text += ", which may be chance: the rollout as a whole is within the limit";
        }
        (Standing::Within { lacking }, text)
    }

    fn over(&self, scope: &Scope, standing: Standing) -> (Standing, String) {
        let text = self.sentence(scope, scope.periods.all());
        let clause = match standing {
            Standing::Shared => self.words.ways_out(),
            _ => "; that is not yet proof",
        };
        (standing, text + clause)
    }

    fn sentence(&self, scope: &Scope, tally: Tally) -> String {
        self.words.both(tally, self.limit, &scope.describe())
    }
}
