//! A seeded fault simulation over the real state machine.
//!
//! `SERIN_FAULT_SEEDS=100000` runs more seeds, and `SERIN_FAULT_SEED=N` replays one.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::promises::{Auditor, Kept};
use super::*;
use crate::analysis::Metrics;
use crate::api::{Stage, Time};
use crate::rollout::{Decision, Input, Sighting, Target, decide};
use crate::traffic::{Percent, Traffic};

const DEFAULT_SEEDS: u64 = 2_000;
const MOVES: usize = 40;

type Decider = fn(&Input<'_>) -> Decision;

/// How far one attempt to apply a decision gets. A crash and a lost reply look the same from
/// outside: the write has landed, and nothing after it happens.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    None,
    Conflict,
    StatusRefused,
    CrashAfterStatus,
    CrashAfterRoute,
    StaleRead,
    JustRestarted,
}

struct Simulation {
    random: SmallRng,
    world: World,
    auditor: Auditor,
    decider: Decider,
    /// Earlier copies of the target, which a lagging watch may still show.
    copies: Vec<Target>,
    log: Vec<String>,
}

impl Simulation {
    fn run(seed: u64, decider: Decider) -> Kept {
        let mut random = SmallRng::seed_from_u64(seed);
        let lists = [
            "@latest=100",
            "v1=100",
            "v0#old=20 v1=80",
            "v1#live=100 @latest#next=0",
            "v0=0 @latest=100",
        ];
        let list = *lists.choose(&mut random).unwrap();
        let spec = json!({
            "interval": "10s",
            "maxIterations": 3,
            "weightIncrement": ([30, 50, 100].choose(&mut random)),
            "onInconclusive": (["Rollback", "Pause", "Advance"].choose(&mut random)),
            "tag": random.random_bool(0.3).then_some("canary"),
            "warmUp": random.random_bool(0.2),
            "hooks": random.random_bool(0.3).then(|| json!([{"name": "gate", "when": "BeforeStep", "url": "http://gate/"}])),
        });
        let log = vec![format!("{list} with {spec}")];
        let world = World::declared(spec, &["v0", "v1"], list);
        let mut simulation = Self {
            random,
            world,
            auditor: Auditor::default(),
            decider,
            copies: Vec::new(),
            log,
        };
        simulation.play().map_err(|broken| {
            simulation.log.dedup();
            let (log, message) = (simulation.log.join("\n"), &simulation.world.status.message);
            format!("SERIN_FAULT_SEED={seed}: {broken}\n{log}\nstatus: {message}")
        })
    }

    fn play(&mut self) -> Kept {
        self.settle_moment()?;
        self.push(Health::Ready);
        for _ in 0..MOVES {
            if self.random.random_bool(0.5) {
                let what = self.disturb();
                self.log.push(what);
            } else {
                self.world.serve();
            }
            if self.random.random_bool(0.6) {
                self.settle_moment()?;
            } else {
                use Fault::*;
                let faults = [
                    Conflict,
                    StatusRefused,
                    CrashAfterStatus,
                    CrashAfterRoute,
                    StaleRead,
                    JustRestarted,
                ];
                let fault = *faults.choose(&mut self.random).unwrap();
                self.attempt(fault)?;
            }
        }
        self.heal_and_finish()
    }

    fn push(&mut self, health: Health) -> String {
        let revision = format!("v{}", self.world.workloads.len());
        self.world.push(&revision, health);
        revision
    }

    fn disturb(&mut self) -> String {
        let (world, random) = (&mut self.world, &mut self.random);
        let names: Vec<String> = world.workloads.keys().map(ToString::to_string).collect();
        let any = names.choose(random).unwrap().clone();
        let newest = world.target.latest_created.as_ref().unwrap().to_string();
        let one = if random.random_bool(0.6) {
            newest
        } else {
            any.clone()
        };
        match random.random_range(0..100) {
            0..8 => format!("pushed {}", self.push(Health::Ready)),
            8..11 => format!(
                "pushed {}, slow to start",
                self.push(Health::Starting("Deploying".to_owned()))
            ),
            11..17 => {
                self.auditor.ever_sick.insert(name(&one));
                world.crash(&one);
                format!("{one} crashed")
            }
            17..27 => {
                world.set_health(&one, Health::Ready);
                format!("{one} is ready")
            }
            27..35 => {
                let percent = *[0, 5, 100].choose(random).unwrap();
                self.auditor
                    .ever_sick
                    .extend((percent > 0).then(|| name(&one)));
                world.set_failure_percent(&one, percent);
                format!("{one} fails {percent} %")
            }
            35..47 => {
                let lists = [
                    "@latest=100".to_owned(),
                    format!("{one}=100"),
                    format!("{any}#a=95 {one}=5"),
                    format!("{any}#a=40 {one}=60 @latest#next=0"),
                    format!("{any}=50 @latest=50"),
                ];
                let list = lists.choose(random).unwrap();
                self.auditor.route_was_written = true;
                world.someone_writes(list);
                format!("someone wrote {list}")
            }
            47..65 => {
                let verb = *Verb::ALL.choose(random).unwrap();
                world.ask(verb);
                format!("serin {verb}")
            }
            65..75 => {
                let edits = [
                    json!({"weightIncrement": 20, "steps": null}),
                    json!({"weightIncrement": null, "steps": [{"weight": 10, "approval": true}, {"weight": 60, "interval": "20s"}]}),
                    json!({"suspend": true}),
                    json!({"suspend": false, "minRequests": 20}),
                    json!({"minRequests": 0}),
                    json!({"tag": null, "warmUp": false, "minRequests": 20}),
                ];
                let edit = edits.choose(random).unwrap();
                world.edit(edit.clone());
                format!("edited {edit}")
            }
            75..81 => {
                world.prometheus_is_up = random.random_bool(0.5);
                format!("Prometheus is up: {}", world.prometheus_is_up)
            }
            81..87 => {
                world.platform_confirms = random.random_bool(0.5);
                world.route();
                format!("the platform confirms: {}", world.platform_confirms)
            }
            87..91 => {
                world.requests_per_second = *[0, 1, 200].choose(random).unwrap();
                format!("{} requests a second", world.requests_per_second)
            }
            91..94 => {
                let answers = [
                    HookAnswer::Go,
                    HookAnswer::NotYet("busy".to_owned()),
                    HookAnswer::Fail("no".to_owned()),
                ];
                world
                    .hooks
                    .insert("gate".to_owned(), answers.choose(random).unwrap().clone());
                format!("hooks say {:?}", world.hooks)
            }
            94..98 => {
                let seconds = *[-20, 3_600].choose(random).unwrap();
                world.now += chrono::TimeDelta::seconds(seconds);
                format!("the clock jumped {seconds} s")
            }
            98 => {
                world.target.uid = format!("uid-{}", random.random::<u32>());
                self.copies.clear();
                "the target was replaced".to_owned()
            }
            _ => {
                world.deleted_at = world.deleted_at.or(Some(world.now));
                "the config was deleted".to_owned()
            }
        }
    }

    /// One pass of the operator, which says whether it wrote anything.
    fn attempt(&mut self, fault: Fault) -> Result<bool, String> {
        let world = &mut self.world;
        if world.released {
            return Ok(false);
        }
        if self.copies.last() != Some(&world.target) {
            self.copies.push(world.target.clone());
        }
        // A watch can lag, but once it has shown a copy it never shows an older one.
        let shown = if fault == Fault::StaleRead {
            0
        } else {
            self.copies.len() - 1
        };
        self.copies.drain(..shown);
        let seen = self.copies[0].clone();
        if fault == Fault::JustRestarted {
            world.hook_answers.clear();
        }
        let metrics = if fault == Fault::JustRestarted {
            Metrics::Unread
        } else {
            world.metrics(&world.status)
        };
        let mut decision = (self.decider)(&world.input(&world.sighting_of(seen.clone()), &metrics));
        if decision.status.is_some() || decision.route.is_some() {
            let state = decision
                .status
                .as_ref()
                .map(|status| (status.phase, status.reason, status.canary_weight.get()));
            self.log.push(format!(
                "  {fault:?}: {state:?} {:?}",
                decision.route.as_ref().map(ToString::to_string)
            ));
        }

        let status = decision.status.take();
        let decided = status.clone().unwrap_or_else(|| world.status.clone());
        let wrote_status = status.is_some();
        match (status, fault) {
            (_, Fault::Conflict) => return Ok(false),
            (Some(_), Fault::StatusRefused) if !decision.urgent => return Ok(false),
            // The route then lands with no stored intent, which is as good as a stranger's write.
            (Some(_), Fault::StatusRefused) => {
                self.auditor.route_was_written = true;
                decision.min_scales.clear();
            }
            (Some(status), _) => {
                self.auditor.status(world, &status, &metrics)?;
                world.store(status);
            }
            (None, _) => {}
        }
        let is_route_conflict = decision.route.is_some() && seen != world.target;
        if fault == Fault::CrashAfterStatus || is_route_conflict {
            return Ok(wrote_status);
        }
        if let Some(route) = &decision.route {
            self.auditor.route(world, &seen, &decided, route)?;
        }
        if fault == Fault::CrashAfterRoute {
            decision = Decision {
                route: decision.route,
                ..Decision::default()
            };
        }
        let wrote = world.apply(decision);
        // The operator puts the replies to its own writes into its cache.
        if wrote && fault != Fault::CrashAfterRoute {
            self.copies.clear();
        }
        Ok(wrote || wrote_status)
    }

    fn settle_moment(&mut self) -> Kept {
        for _ in 0..20 {
            if !self.attempt(Fault::None)? {
                return if self.world.released {
                    Ok(())
                } else {
                    self.auditor.at_rest(&self.world)
                };
            }
        }
        Err("serin never stops writing".to_owned())
    }

    /// With every fault mended and every question answered, the rollout must end and stay quiet.
    fn heal_and_finish(&mut self) -> Kept {
        self.log.push("all is mended".to_owned());
        let world = &mut self.world;
        (
            world.prometheus_is_up,
            world.platform_confirms,
            world.requests_per_second,
        ) = (true, true, 200);
        world.hooks.clear();
        world.edit(json!({"suspend": false, "minRequests": 20}));
        for revision in world
            .workloads
            .keys()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
        {
            world.set_health(&revision, Health::Ready);
            world.set_failure_percent(&revision, 0);
        }
        let mut quiet_since: Option<Time> = None;
        for _ in 0..200 {
            self.world.serve();
            let writes = (self.world.status_writes, self.world.routes.len());
            self.settle_moment()?;
            let world = &mut self.world;
            let was_refused = world
                .status
                .history
                .last()
                .and_then(|record| record.controls.last())
                .is_some_and(|answer| answer.verb == Verb::Resume && answer.refusal.is_some());
            match world
                .status
                .reason
                .filter(|_| world.status.phase == Some(Phase::Paused))
            {
                Some(Reason::AwaitingApproval) => world.ask(Verb::Approve),
                Some(_) => world.ask(if was_refused {
                    Verb::Abort
                } else {
                    Verb::Resume
                }),
                None => {}
            }
            let is_quiet = writes == (world.status_writes, world.routes.len())
                && (world.released || world.status.progress.is_none());
            quiet_since = is_quiet.then(|| quiet_since.unwrap_or(world.now));
            if quiet_since.is_some_and(|since| world.now >= since + Duration::from_secs(15)) {
                world.now += Duration::from_secs(86_400);
                let is_raised = world
                    .target
                    .revisions
                    .iter()
                    .any(|revision| revision.min_scale.is_some());
                let was_replaced = world.target.uid != "uid-1";
                return match self.attempt(Fault::None)? {
                    true => Err("serin wrote after it had settled".to_owned()),
                    false if is_raised && !was_replaced => {
                        Err("a minimum scale was left raised".to_owned())
                    }
                    false => Ok(()),
                };
            }
        }
        Err("the rollout never settled".to_owned())
    }
}

fn setting(variable: &str) -> Option<u64> {
    std::env::var(variable)
        .ok()
        .map(|text| text.parse().expect("a whole number"))
}

#[test]
fn the_promises_hold_under_faults() {
    let all = 0..setting("SERIN_FAULT_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let seeds = setting("SERIN_FAULT_SEED").map_or(all, |seed| seed..seed + 1);
    let reports: Vec<String> = seeds
        .filter_map(|seed| Simulation::run(seed, decide).err())
        .take(10)
        .collect();
    let headlines: Vec<&str> = reports
        .iter()
        .filter_map(|report| report.lines().next())
        .collect();
    let shortest = reports.iter().min_by_key(|report| report.len());
    assert!(
        reports.is_empty(),
        "\n{}\n\n{}",
        headlines.join("\n"),
        shortest.map_or("", |report| report)
    );
}

#[track_caller]
fn assert_caught(broken: &str, planted: Decider) {
    let mut found = (0..DEFAULT_SEEDS).filter_map(|seed| Simulation::run(seed, planted).err());
    assert!(
        found.any(|report| report
            .lines()
            .next()
            .is_some_and(|line| line.contains(broken))),
        "no seed broke {broken}"
    );
}

#[test]
fn catches_a_step_that_is_routed_without_its_stored_intent() {
    assert_caught("promise 1", |input| Decision {
        urgent: true,
        ..decide(input)
    });
}

#[test]
fn catches_an_outage_that_is_read_as_health() {
    assert_caught("promise 2", |input| {
        let mut decision = decide(input);
        let step = decision
            .status
            .as_mut()
            .and_then(|status| status.history.last_mut()?.steps.last_mut());
        if let (Some(step), Metrics::Unavailable(_)) = (step, input.metrics) {
            step.outcome = Some(StepOutcome::Passed);
        }
        decision
    });
}

#[test]
fn catches_a_paused_rollout_that_is_not_judged() {
    assert_caught("promise 3", |input| match input.status.phase {
        Some(Phase::Paused) => decide(&Input {
            metrics: &Metrics::Unread,
            ..*input
        }),
        _ => decide(input),
    });
}

#[test]
fn catches_a_rollback_to_a_stable_that_cannot_serve() {
    assert_caught("promise 4", |input| {
        let Sighting::Found(mut target) = input.target.clone() else {
            return decide(input);
        };
        if input
            .status
            .progress
            .as_ref()
            .is_some_and(|progress| progress.stage == Stage::RollingBack)
        {
            target
                .revisions
                .iter_mut()
                .for_each(|revision| revision.health = Health::Ready);
        }
        decide(&Input {
            target: &Sighting::Found(target),
            ..*input
        })
    });
}

#[test]
fn catches_a_write_that_drops_a_users_idle_tag() {
    assert_caught("promise 5", |input| {
        let mut decision = decide(input);
        decision.route = decision.route.map(|route| {
            let carrying = route
                .entries()
                .iter()
                .filter(|entry| entry.percent > Percent::NONE);
            Traffic::new(carrying.cloned().collect()).unwrap()
        });
        decision
    });
}

#[test]
fn catches_a_step_that_a_restart_cuts_short() {
    assert_caught("promise 6", |input| {
        decide(&Input {
            now: input.now + Duration::from_secs(5),
            ..*input
        })
    });
}
