//! Drives the state machine by hand, with no cluster: `cargo run --example library`.
//!
//! The canary is sound at 20 % and fails a third of its requests at 50 %.

use std::error::Error;
use std::time::Duration;

use serde_json::json;
use serin::analysis::{Increment, Metrics, Reading, Timeline};
use serin::api::{CanaryConfigSpec, CanaryConfigStatus, Counts, Plan, Time};
use serin::rollout::{Health, Input, Revision, Routing, Sighting, Target, decide};
use serin::traffic::{Entry, Percent, RevisionName, Traffic};

const SCRAPE: Duration = Duration::from_secs(5);

fn main() -> Result<(), Box<dyn Error>> {
    let spec: CanaryConfigSpec = serde_json::from_value(json!({
        "targetRef": {"apiVersion": "serving.knative.dev/v1", "kind": "Service", "name": "shop"},
        "steps": [{"weight": 20}, {"weight": 50}],
    }))?;
    let plan = Plan::try_from(&spec)?;

    let (stable, canary): (RevisionName, RevisionName) = ("shop-1".parse()?, "shop-2".parse()?);
    let traffic = Traffic::new(vec![Entry::named(stable.clone(), Percent::ALL)])?;
    let revisions = [&stable, &canary].map(|name| Revision::new(name.clone(), Health::Ready));
    let mut target = Target::new("uid", Routing::Revisions, traffic, revisions.into());

    let mut status = CanaryConfigStatus::default();
    let mut reading = Reading::default();
    let mut now = Time::UNIX_EPOCH;
    while !status.phase.is_some_and(|phase| phase.is_final()) {
        let share = u64::from(target.traffic.share(&canary).get());
        let failures = if share >= 50 { share * 10 / 3 } else { 0 };
        scrape(&mut reading.requests.canary, now, share * 10, failures);
        scrape(&mut reading.requests.stable, now, (100 - share) * 10, 0);
        now += SCRAPE;

        let (sighting, metrics) = (
            Sighting::Found(target.clone()),
            Metrics::Read(reading.clone()),
        );
        let mut input = Input::new(&plan, &status, &sighting, now);
        input.metrics = &metrics;
        let decision = decide(&input);

        // Store the intent first, then move the traffic.
        status = decision.status.unwrap_or(status);
        target.traffic = decision.route.unwrap_or(target.traffic);
        for event in decision.events {
            println!(
                "{}  {}: {}",
                now.format("%M:%S"),
                event.reason,
                event.message
            );
        }
    }
    Ok(())
}

fn scrape(timeline: &mut Timeline, from: Time, requests: u64, failures: u64) {
    let (to, counts) = (from + SCRAPE, Counts { requests, failures });
    timeline.increments.push(Increment { from, to, counts });
    timeline.sampled_until = Some(to);
}
