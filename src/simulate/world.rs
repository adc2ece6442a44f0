//! Requests, their failures, the route that divides them and the scrapes that count them.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::{Binomial, Distribution, Exp1, Poisson};

use crate::analysis::{Increment, Pair, Timeline};
use crate::api::{Counts, Time};

/// The traffic and the surroundings of a rollout. Rates are fractions from 0 to 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Scenario {
    /// Over both revisions. Requests arrive independently of each other.
    pub requests_per_second: f64,
    pub canary_failure_rate: f64,
    pub stable_failure_rate: f64,
    pub trouble: Trouble,
    /// Each revision is scraped at moments of its own.
    pub scrape_interval: Duration,
    pub poll_interval: Duration,
    /// From a write of the route until requests follow it and the platform confirms it.
    pub routing_delay: Duration,
}

impl Scenario {
    /// Steady failure rates, with scrapes and polls every 5 s and a route that takes 1 s.
    pub fn new(
        requests_per_second: f64,
        canary_failure_rate: f64,
        stable_failure_rate: f64,
    ) -> Self {
        Self {
            requests_per_second,
            canary_failure_rate,
            stable_failure_rate,
            trouble: Trouble::None,
            scrape_interval: Duration::from_secs(5),
            poll_interval: Duration::from_secs(5),
            routing_delay: Duration::from_secs(1),
        }
    }
}

/// Times at which `rate` replaces the steady failure rate.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trouble {
    None,
    /// Once, on both revisions, from a random moment.
    Outage {
        rate: f64,
        lasts: Duration,
        starts_within: Duration,
    },
    /// Again and again, at random, on the canary or on both.
    Bursts {
        rate: f64,
        lasts: Duration,
        mean_gap: Duration,
        shared: bool,
    },
    /// On the canary, while it has at least this weight.
    UnderLoad {
        rate: f64,
        weight: u32,
    },
}

/// One revision's counters.
struct Counters {
    unscraped: Counts,
    last_scrape: Time,
    next_scrape: Duration,
}

/// Time is counted from the moment at which the canary is ready.
pub struct World {
    scenario: Scenario,
    rng: SmallRng,
    now: Duration,
    weight: u32,
    /// A weight that has been asked for, and when requests follow it.
    shift: Option<(u32, Duration)>,
    /// The start and the end of the current or next spell of trouble.
    spell: (Duration, Duration),
    canary: Counters,
    stable: Counters,
    failed_requests: u64,
    /// When Prometheus is first asked.
    pub(super) first_poll: Duration,
}

impl World {
    pub fn new(scenario: &Scenario, seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut counters = || {
            let next_scrape = scenario.scrape_interval.mul_f64(rng.random());
            Counters {
                unscraped: Counts::default(),
                last_scrape: clock(next_scrape) - scenario.scrape_interval,
                next_scrape,
            }
        };
        let (canary, stable) = (counters(), counters());
        let mut world = Self {
            scenario: *scenario,
            now: Duration::ZERO,
            weight: 0,
            shift: None,
            spell: (Duration::MAX, Duration::MAX),
            canary,
            stable,
            failed_requests: 0,
            first_poll: scenario.poll_interval.mul_f64(rng.random()),
            rng,
        };
        world.plan_trouble();
        // Stable was serving before the rollout, and its first scrape counts that too.
        let before = scenario.scrape_interval - world.stable.next_scrape;
        let expected = scenario.requests_per_second * before.as_secs_f64();
        world.stable.unscraped = world.draw(expected, scenario.stable_failure_rate);
        world
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    /// All of the canary's failures so far, scraped or not.
    pub fn failed_requests(&self) -> u64 {
        self.failed_requests
    }

    /// Asks for the canary to get `weight`, and says when it will.
    pub fn route(&mut self, weight: u32) -> Duration {
        let lands = self.now + self.scenario.routing_delay;
        self.shift = Some((weight, lands));
        lands
    }

    /// Serves requests until `end`, and adds the scrapes on the way to `scraped`. Where there are
    /// many, all but the last are left out, as if Prometheus had missed them.
    pub fn run_until(&mut self, end: Duration, scraped: &mut Pair) {
        let every = self.scenario.scrape_interval;
        for counters in [&mut self.canary, &mut self.stable] {
            let due = end
                .saturating_sub(counters.next_scrape)
                .div_duration_f64(every) as u32;
            if due > 24 {
                counters.next_scrape += every * due;
            }
        }
        while self.now < end {
            let (starts, ends) = self.spell;
            let next = end
                .min(self.canary.next_scrape)
                .min(self.stable.next_scrape)
                .min(if self.now < starts { starts } else { ends })
                .min(self.shift.map_or(end, |(_, lands)| lands));
            self.serve(next - self.now);
            self.now = next;
            self.canary.scrape(next, every, &mut scraped.canary);
            self.stable.scrape(next, every, &mut scraped.stable);
            if let Some((weight, _)) = self.shift.take_if(|(_, lands)| *lands <= next) {
                self.weight = weight;
            }
            if next >= ends {
                self.plan_trouble();
            }
        }
    }

    fn plan_trouble(&mut self) {
        let (wait, lasts) = match self.scenario.trouble {
            Trouble::Outage {
                lasts,
                starts_within,
                ..
            } if self.now.is_zero() => (starts_within.mul_f64(self.rng.random()), lasts),
            Trouble::Bursts {
                lasts, mean_gap, ..
            } => (mean_gap.mul_f64(Exp1.sample(&mut self.rng)), lasts),
            _ => return self.spell = (Duration::MAX, Duration::MAX),
        };
        self.spell = (self.now + wait, self.now + wait + lasts);
    }

    fn serve(&mut self, time: Duration) {
        let scenario = &self.scenario;
        let (canary, stable) = (scenario.canary_failure_rate, scenario.stable_failure_rate);
        let in_spell = self.now >= self.spell.0;
        let (canary, stable) = match scenario.trouble {
            Trouble::Outage { rate, .. } if in_spell => (rate, rate),
            Trouble::Bursts { rate, shared, .. } if in_spell => {
                (rate, if shared { rate } else { stable })
            }
            Trouble::UnderLoad { rate, weight } if self.weight >= weight => (rate, stable),
            _ => (canary, stable),
        };
        let expected = scenario.requests_per_second * time.as_secs_f64();
        let share = f64::from(self.weight) / 100.0;
        let canary = self.draw(expected * share, canary);
        let stable = self.draw(expected * (1.0 - share), stable);
        self.canary.unscraped += canary;
        self.stable.unscraped += stable;
        self.failed_requests = self.failed_requests.saturating_add(canary.failures);
    }

    fn draw(&mut self, expected: f64, failure_rate: f64) -> Counts {
        // Poisson has no distribution for a mean of zero.
        let requests = Poisson::new(expected).map_or(0.0, |it| it.sample(&mut self.rng)) as u64;
        let failures =
            Binomial::new(requests, failure_rate).map_or(0, |it| it.sample(&mut self.rng));
        Counts { requests, failures }
    }
}

impl Counters {
    fn scrape(&mut self, now: Duration, every: Duration, timeline: &mut Timeline) {
        if now < self.next_scrape {
            return;
        }
        let to = clock(now);
        timeline.increments.push(Increment {
            from: std::mem::replace(&mut self.last_scrape, to),
            to,
            counts: std::mem::take(&mut self.unscraped),
        });
        timeline.sampled_until = Some(to);
        self.next_scrape += every;
    }
}

/// The virtual clock's reading.
pub(super) fn clock(elapsed: Duration) -> Time {
    let nanos = elapsed.subsec_nanos();
    Time::from_timestamp(elapsed.as_secs() as i64, nanos).unwrap_or(Time::MAX_UTC)
}

pub(super) fn elapsed(time: Time) -> Duration {
    Duration::new(
        time.timestamp().max(0) as u64,
        time.timestamp_subsec_nanos(),
    )
}
