//! The past of a config that has been in use for long, written rather than lived through.

use anyhow::Result;
use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};
use serin_testbed::LightService;

use crate::site::Site;

/// As many as status keeps.
const ROLLOUTS: i64 = 10;
const STEPS: i64 = 10;

pub(crate) async fn fill(site: &Site, service: &LightService) -> Result<()> {
    site.wait_for_phase(service, "Idle").await?;
    let history = Vec::from_iter((0..ROLLOUTS).map(|number| promotion(service.name(), number)));
    site.patch_status(service, json!({"history": history}))
        .await
}

fn promotion(service: &str, number: i64) -> Value {
    let start = Utc::now() - TimeDelta::days(ROLLOUTS - number);
    let after = |steps: i64| start + TimeDelta::seconds(35 * steps);
    let step = |step: i64| {
        json!({
            "weight": 10 * step,
            "startedAt": after(step - 1),
            "finishedAt": after(step),
            "outcome": "Passed",
            "canary": {"requests": 350 * step, "failures": 1},
            "stable": {"requests": 350 * (STEPS - step), "failures": 0},
        })
    };
    let [stable, canary] = [number, number + 1].map(|n| format!("{service}-past{n}"));
    json!({
        "rolloutId": format!("{number:08x}"),
        "attempt": 1,
        "stableRevision": stable,
        "canaryRevision": canary,
        "startedAt": start,
        "finishedAt": after(STEPS),
        "phase": "Succeeded",
        "reason": "Promoted",
        "message": format!(
            "{canary} is the new stable in place of {stable}: \
             10 of 19,250 requests failed (0.05 %, limit 1 %) in 5m50s"
        ),
        "steps": Vec::from_iter((1..=STEPS).map(step)),
    })
}
