//! `serin simulate`

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use serde::Serialize;

use super::output::{OutputArgs, json};
use super::{Outcome, manifest, print, tell};
use crate::analysis::thousands;
use crate::api::{format_duration, parse_duration};
use crate::simulate::{self, Moment, Scenario, Summary};

const MAX_RPS: f64 = 1e7;

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true)]
pub(super) struct Args {
    /// A YAML or JSON file with a CanaryConfig, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    file: PathBuf,
    /// Which CanaryConfig, if the file has several
    name: Option<String>,
    /// Requests a second, over both revisions
    #[arg(long, value_name = "N", value_parser = requests_per_second)]
    rps: f64,
    /// The percentage of the canary's requests that fail, as in 0.5 or 0.5%
    #[arg(long, value_name = "PCT", value_parser = percent)]
    canary_failure_rate: f64,
    /// The percentage of stable's requests that fail
    #[arg(long, value_name = "PCT", value_parser = percent, default_value = "0")]
    stable_failure_rate: f64,
    /// How many rollouts to simulate; one prints its timeline
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    runs: u32,
    /// The same seed gives the same result
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// How often Prometheus scrapes
    #[arg(long, value_name = "DURATION", value_parser = period, default_value = "5s")]
    scrape_interval: Duration,
    /// How often the operator asks Prometheus
    #[arg(long, value_name = "DURATION", value_parser = period, default_value = "5s")]
    poll_interval: Duration,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    summary: Summary,
    warnings: Vec<String>,
    assumptions: Vec<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    timeline: Vec<Moment>,
}

pub(super) fn run(args: Args) -> Outcome {
    let (_, plan) = manifest::read_config(&args.file, args.name.as_deref())?;
    let (canary, stable) = (args.canary_failure_rate, args.stable_failure_rate);
    let scenario = Scenario {
        scrape_interval: args.scrape_interval,
        poll_interval: args.poll_interval,
        ..Scenario::new(args.rps, canary / 100.0, stable / 100.0)
    };
    let (summary, timeline) = if args.runs == 1 {
        let (outcome, timeline) = simulate::narrate(&plan, &scenario, args.seed);
        (Summary::from(&[outcome][..]), timeline)
    } else {
        let one = |seed| simulate::run(&plan, &scenario, seed);
        (Summary::of(args.runs, args.seed, one), Vec::new())
    };
    let report = Report {
        summary,
        warnings: simulate::warnings(&plan, &scenario),
        assumptions: simulate::assumptions(&plan),
        timeline,
    };
    if args.output.is_json() {
        print(&json(&report)?)?;
    } else {
        print(&format!(
            "{} requests a second; the canary fails {canary} % and stable {stable} %; the limit is {} %\n\n{}",
            args.rps,
            plan.criteria.failure_threshold,
            report.text()
        ))?;
        report
            .assumptions
            .iter()
            .for_each(|it| tell(&format!("note: {it}")));
        report
            .warnings
            .iter()
            .for_each(|it| tell(&format!("warning: {it}")));
    }
    Ok(ExitCode::SUCCESS)
}

impl Report {
    fn text(&self) -> String {
        let summary = &self.summary;
        let time = |seconds: f64| format_duration(Duration::from_secs(seconds.round() as u64));
        let took = time(summary.mean_seconds);
        let harm = thousands(summary.mean_failed_requests.round() as u64);
        let mut text = String::new();
        if summary.runs == 1 {
            for Moment {
                seconds,
                phase,
                reason,
                message,
                ..
            } in &self.timeline
            {
                let (at, phase, reason) = (time(*seconds), phase.to_string(), reason.to_string());
                let _ = writeln!(text, "{at:>8}  {phase:<11}  {reason:<20}  {message}");
            }
            return format!(
                "{text}\nThat took {took}, and {harm} of the canary's requests failed. \
                 It is one run: --runs 1000 shows the odds.\n"
            );
        }
        let rows = [
            ("promoted", summary.promoted, true),
            ("  unjudged", summary.promoted_unjudged, false),
            ("failed", summary.failed, true),
            ("aborted", summary.aborted, true),
            ("paused", summary.paused, false),
        ];
        for (name, count, _) in rows
            .into_iter()
            .filter(|(_, count, always)| *always || *count > 0)
        {
            let (shown, percent) = (thousands(count.into()), summary.percent(count));
            let _ = writeln!(text, "{name:<10} {shown:>7}  {percent:>6.2} %");
        }
        let runs = thousands(summary.runs.into());
        format!(
            "{text}\nOver {runs} runs, a rollout took {took} on average, and {harm} of the canary's requests failed.\n"
        )
    }
}

fn requests_per_second(text: &str) -> Result<f64, &'static str> {
    number(text, MAX_RPS).ok_or("write a number from 0 to 10000000, as in 20 or 0.5")
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let text = text.trim();
    number(text.strip_suffix('%').unwrap_or(text), 100.0)
        .ok_or("write a percentage from 0 to 100, as in 5 or 0.5%")
}

fn number(text: &str, most: f64) -> Option<f64> {
    let number: f64 = text.trim().parse().ok()?;
    (0.0..=most).contains(&number).then_some(number.abs())
}

fn period(text: &str) -> Result<Duration, String> {
    let period = parse_duration(text).map_err(|error| format!("it {error}"))?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(120);
    (allowed.contains(&period).then_some(period))
        .ok_or_else(|| "it must be from 100ms to 2m".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_percentages_with_or_without_the_sign() {
        for (text, value) in [
            ("5", 5.0),
            ("5%", 5.0),
            ("0.5 %", 0.5),
            ("0", 0.0),
            ("100%", 100.0),
        ] {
            assert_eq!(percent(text), Ok(value), "{text}");
        }
    }

    #[test]
    fn rejects_numbers_that_mean_nothing() {
        for text in ["", "%", "-1", "NaN", "inf", "1e9", "5%%", "five"] {
            assert!(
                percent(text).is_err() && requests_per_second(text).is_err(),
                "{text}"
            );
        }
        assert!(percent("101").is_err() && period("0s").is_err() && period("1h").is_err());
    }

    #[test]
    fn the_json_has_the_documented_keys() {
        let json = serde_json::json!(Report {
            summary: Summary::default(),
            warnings: Vec::new(),
            assumptions: Vec::new(),
            timeline: Vec::new(),
        });
        for key in [
            "runs",
            "promoted",
            "failed",
            "aborted",
            "meanFailedRequests",
            "meanSeconds",
        ] {
            assert!(json[key].is_number(), "{key}");
        }
    }
}
