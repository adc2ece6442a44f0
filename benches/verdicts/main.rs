//! How often each rule promotes or blames a release, and at what cost. Prints the tables of
//! `docs/judge.md`, and fails if serin misses a target.
//!
//! `cargo bench --bench verdicts [-- RUNS [PART OF A ROW'S NAME]]`

mod peers;

use std::process::ExitCode;
use std::time::Duration;

use peers::Peer;
use serde_json::{Value, json};
use serin::api::{CanaryConfigSpec, Plan};
use serin::simulate::{self, Scenario, Summary, Trouble};

const RATES: [f64; 3] = [2.0, 20.0, 1_000.0];
const PEERS: [Peer; 3] = [Peer::Fission, Peer::Flagger(1), Peer::Flagger(5)];

/// Each holds from the given requests a second up.
#[derive(Clone, Copy)]
enum Target {
    Promoted {
        percent: f64,
        from: f64,
    },
    NotPromoted {
        from: f64,
    },
    NotBlamed,
    /// A fifth of the failed requests of the best peer.
    Quick {
        from: f64,
    },
}

impl Target {
    fn is_met(self, rps: f64, serin: &Summary, peers: &[Summary]) -> bool {
        let promoted = serin.percent(serin.promoted);
        match self {
            Self::Promoted { percent, from } => rps < from || promoted >= percent,
            Self::NotPromoted { from } => rps < from || promoted <= 1.0,
            Self::NotBlamed => serin.percent(serin.failed) <= 2.0,
            Self::Quick { from } => {
                let harm = 5.0 * serin.mean_failed_requests;
                rps < from || peers.iter().all(|peer| harm <= peer.mean_failed_requests)
            }
        }
    }
}

struct Release {
    name: &'static str,
    spec: Value,
    scenario: Scenario,
    targets: Vec<Target>,
}

/// A canary that fails `percent` of its requests, beside a stable at 0.1 %.
fn release(name: &'static str, percent: f64) -> Release {
    Release {
        name,
        spec: json!({}),
        scenario: Scenario::new(0.0, percent / 100.0, 0.001),
        targets: Vec::new(),
    }
}

impl Release {
    fn stable(mut self, percent: f64) -> Self {
        self.scenario.stable_failure_rate = percent / 100.0;
        self
    }

    fn trouble(mut self, trouble: Trouble) -> Self {
        self.scenario.trouble = trouble;
        self
    }

    fn spec(self, spec: Value) -> Self {
        Self { spec, ..self }
    }

    fn target(mut self, target: Target) -> Self {
        self.targets.push(target);
        self
    }

    fn plan(&self) -> anyhow::Result<Plan> {
        let mut spec = self.spec.clone();
        spec["targetRef"] =
            json!({"apiVersion": "serving.knative.dev/v1", "kind": "Service", "name": "shop"});
        Ok(Plan::try_from(
            &serde_json::from_value::<CanaryConfigSpec>(spec)?,
        )?)
    }
}

fn releases() -> Vec<Release> {
    let seconds = Duration::from_secs;
    let promoted = |percent, from| Target::Promoted { percent, from };
    let stopped = |from| Target::NotPromoted { from };
    let outage = |rate, within| Trouble::Outage {
        rate,
        lasts: seconds(360),
        starts_within: seconds(within),
    };
    let bursts = |rate, shared| Trouble::Bursts {
        rate,
        lasts: seconds(2),
        mean_gap: seconds(118),
        shared,
    };
    vec![
        release("0.1 %", 0.1).target(promoted(99.0, 0.0)),
        release("0.5 %", 0.5).target(promoted(99.0, 20.0)),
        release("0.1 %, shared outage", 0.1)
            .trouble(outage(0.3, 540))
            .target(Target::NotBlamed)
            .target(promoted(70.0, 20.0)),
        release("0.1 %, stable at 5 %", 0.1)
            .stable(5.0)
            .target(promoted(99.0, 0.0)),
        release("2 %", 2.0).target(stopped(20.0)),
        release("5 %", 5.0).target(stopped(0.0)),
        release("5 %, one step", 5.0)
            .spec(json!({"weightIncrement": 100}))
            .target(stopped(0.0)),
        release("100 %", 100.0)
            .target(stopped(0.0))
            .target(Target::Quick { from: 20.0 }),
        release("0.1 %, bursts of 20 %", 0.1).trouble(bursts(0.2, false)),
        release("0.1 %, bursts of 50 %", 0.1).trouble(bursts(0.5, false)),
        release("0.1 %, shared bursts of 100 %", 0.1).trouble(bursts(1.0, true)),
        release("0.1 %, shared total outage", 0.1).trouble(outage(1.0, 610)),
        release("0.1 %, outage up to the last step", 0.1)
            .trouble(outage(0.3, 610))
            .target(Target::NotBlamed)
            .target(promoted(70.0, 20.0)),
        release("0.9 %", 0.9),
        release("1.5 %", 1.5),
        release("5 %, stable at 5 %", 5.0).stable(5.0),
        release("30 %, stable at 5 %", 30.0).stable(5.0),
        release("20 % from half the traffic", 0.1).trouble(Trouble::UnderLoad {
            rate: 0.2,
            weight: 50,
        }),
        release("0.8 %, `maxFailureRatio: 2`", 0.8).spec(json!({"maxFailureRatio": 2})),
        release("0.1 %, `maxFailureRatio: 1`", 0.1).spec(json!({"maxFailureRatio": 1})),
    ]
}

fn cell(summary: &Summary) -> String {
    format!(
        "{:.1} / {:.1} / {:.0} / {:.0}",
        summary.percent(summary.promoted),
        summary.percent(summary.failed),
        summary.mean_failed_requests,
        summary.mean_seconds
    )
}

fn main() -> anyhow::Result<ExitCode> {
    let mut args = std::env::args().skip(1).filter(|arg| arg != "--bench");
    let runs = args.next().map_or(Ok(2_000), |runs| runs.parse())?;
    let filter = args.next().unwrap_or_default();

    println!("{runs} runs a cell: % promoted / % Failed / failed canary requests / seconds\n");
    println!(
        "| canary | req/s | serin | Fission | Flagger 1 | Flagger 5 |\n|---|--:|--:|--:|--:|--:|"
    );
    let mut missed = Vec::new();
    for release in releases().iter().filter(|it| it.name.contains(&filter)) {
        let plan = release.plan()?;
        for rps in RATES {
            let scenario = Scenario {
                requests_per_second: rps,
                ..release.scenario
            };
            let serin = Summary::of(runs, 1, |seed| simulate::run(&plan, &scenario, seed));
            let peers =
                PEERS.map(|peer| Summary::of(runs, 1, |seed| peer.run(&plan, &scenario, seed)));
            let cells = peers.each_ref().map(cell).join(" | ");
            let name = if rps == RATES[0] { release.name } else { "" };
            println!("| {name} | {rps} | {} | {cells} |", cell(&serin));
            if !release
                .targets
                .iter()
                .all(|it| it.is_met(rps, &serin, &peers))
            {
                missed.push(format!("{} at {rps} requests a second", release.name));
            }
        }
    }
    if missed.is_empty() {
        println!("\nEvery target is met.");
        return Ok(ExitCode::SUCCESS);
    }
    println!("\nTargets missed: {}.", missed.join("; "));
    Ok(ExitCode::FAILURE)
}
