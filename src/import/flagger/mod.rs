//! A Flagger Canary for a Knative Service as a CanaryConfig.

mod metrics;
mod webhooks;

use std::time::Duration;

use serde_json::{Value, json};

use super::fields::Fields;
use super::{Converted, ImportError};
use crate::api::{DurationError, MAX_ITERATIONS, parse_duration};
use crate::text::excerpt;

const KNATIVE: &str = "serving.knative.dev/v1";
/// Flagger raises any shorter interval to this.
const MIN_INTERVAL: Duration = Duration::from_secs(10);
const DEFAULT_MAX_ITERATIONS: u64 = 10;

const SPEC_LEFT_OUT: &[(&str, &str)] = &[
    ("metricsServer", "give the operator --prometheus-url"),
    (
        "progressDeadlineSeconds",
        "serin waits until Knative says that the revision has failed",
    ),
    (
        "revertOnDeletion",
        "deleting a CanaryConfig always returns the traffic to stable",
    ),
    (
        "skipAnalysis",
        "serin judges every step; `serin promote` skips the rest of one rollout",
    ),
    ("service", "Knative makes its own Services and routes"),
    ("autoscalerRef", "Knative scales its own revisions"),
];

const ANALYSIS_LEFT_OUT: &[(&str, &str)] = &[
    (
        "match",
        "serin splits by weight only; with tag, the canary has a URL of its own",
    ),
    ("mirror", "Knative cannot mirror requests"),
    ("mirrorWeight", "Knative cannot mirror requests"),
    ("sessionAffinity", "Knative splits each request by weight"),
    (
        "stepWeightPromotion",
        "the canary itself becomes stable, so no traffic moves back",
    ),
    (
        "primaryReadyThreshold",
        "serin goes by Knative's Ready; see warmUp",
    ),
    (
        "canaryReadyThreshold",
        "serin goes by Knative's Ready; see warmUp",
    ),
];

/// The spec being made, and its notes.
struct Draft {
    spec: Value,
    notes: Vec<String>,
}

/// Converts a whole Canary. `templates` are the MetricTemplates that its metrics may refer to.
pub(crate) fn convert(canary: &Value, templates: &[Value]) -> Result<Converted, ImportError> {
    let mut fields = Fields::spec_of(canary)?;
    let mut draft = Draft {
        spec: json!({}),
        notes: Vec::new(),
    };
    draft.target(&mut fields)?;
    draft.spec["suspend"] = fields.flag("suspend")?.into();
    let analysis = match fields.object("analysis")? {
        None => fields.object("canaryAnalysis")?,
        analysis => analysis,
    };
    match analysis {
        Some(mut analysis) => {
            draft.interval(&mut analysis)?;
            draft.steps(&mut analysis)?;
            draft.threshold(&mut analysis)?;
            draft.metrics(&mut analysis, canary, templates)?;
            draft.webhooks(&mut analysis)?;
            draft.alerts(&mut analysis)?;
            analysis.leave_out(ANALYSIS_LEFT_OUT, &mut draft.notes);
            analysis.finish(&mut draft.notes);
        }
        None => {
            let message = "is missing, so Flagger promoted at once; serin takes its default steps";
            draft.note(&fields, "analysis", message);
        }
    }
    fields.leave_out(SPEC_LEFT_OUT, &mut draft.notes);
    fields.finish(&mut draft.notes);
    Converted::new(draft.spec, draft.notes)
}

impl Draft {
    fn note(&mut self, fields: &Fields, key: &str, message: impl std::fmt::Display) {
        self.notes.push(fields.note(key, message));
    }

    /// Adds to one of the spec's lists.
    fn push(&mut self, list: &str, item: Value) {
        match &mut self.spec[list] {
            Value::Array(items) => items.push(item),
            absent => *absent = json!([item]),
        }
    }

    fn len(&self, list: &str) -> usize {
        self.spec[list].as_array().map_or(0, Vec::len)
    }

    /// Flagger's name for a check or hook if serin can take it, and one like it otherwise.
    fn name_in(&mut self, list: &str, fields: &Fields, name: &str) -> String {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_. ".contains(c);
        let base = name.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
        let base = if base.is_empty() { "unnamed" } else { base };
        let mut base = base.replace(|c| !allowed(c), "-");
        base.truncate(63);
        let others = self.spec[list].as_array().into_iter().flatten();
        if others.clone().any(|other| other["name"] == base) {
            base.truncate(59);
            base = format!("{base}-{}", others.count() + 1);
        }
        if base != name {
            self.note(fields, "name", format!("becomes {base}"));
        }
        base
    }

    fn target(&mut self, spec: &mut Fields) -> Result<(), ImportError> {
        let mut target = spec.required_object("targetRef")?;
        let api_version = target.required_text("apiVersion")?;
        let kind = target.required_text("kind")?;
        if (api_version.as_str(), kind.as_str()) != (KNATIVE, "Service") {
            let found = format!("{} of {}", excerpt(&kind), excerpt(&api_version));
            return Err(target.error(
                "",
                format!(
                    "only a Knative Service can be imported, not a {found}: serin does not copy \
                     workloads, so run two backends and target their HTTPRoute"
                ),
            ));
        }
        let name = target.required_text("name")?;
        self.spec["targetRef"] = json!({"apiVersion": KNATIVE, "kind": kind, "name": name});
        target.finish(&mut self.notes);
        if spec
            .text("provider")?
            .is_some_and(|provider| provider != "knative")
        {
            self.note(
                spec,
                "provider",
                "not carried over: serin writes the Service's own traffic",
            );
        }
        Ok(())
    }

    fn interval(&mut self, analysis: &mut Fields) -> Result<(), ImportError> {
        let Some(text) = analysis.text("interval")? else {
            return Ok(());
        };
        let is_go = !text.contains(['d', 'w', 'y']);
        let interval = match parse_duration(&text) {
            Ok(interval) if is_go && interval >= MIN_INTERVAL => text.as_str(),
            Ok(_) | Err(DurationError::Zero) if is_go => "10s",
            Ok(_) => "1m",
            Err(error) => return Err(analysis.error("interval", error)),
        };
        if interval != text {
            self.note(
                analysis,
                "interval",
                format!("becomes {interval}, as Flagger read it"),
            );
        }
        self.spec["interval"] = interval.into();
        Ok(())
    }

    fn steps(&mut self, analysis: &mut Fields) -> Result<(), ImportError> {
        let step = analysis.positive("stepWeight")?;
        let listed = analysis.wholes("stepWeights")?;
        let max = analysis.positive("maxWeight")?;
        if analysis.positive("iterations")?.is_some() {
            let message = "not carried over: serin has no blue/green or A/B mode, and gives the \
                           canary a rising share of real traffic";
            self.note(analysis, "iterations", message);
        }
        if max.is_some() && !listed.is_empty() {
            self.note(
                analysis,
                "maxWeight",
                "not carried over: Flagger ends at the last of stepWeights",
            );
        }
        let max = listed.last().copied().or(max).unwrap_or(100).clamp(1, 100);
        let (key, weights): (_, Vec<_>) = match step.map(|step| step.min(100)) {
            Some(step) => {
                if !listed.is_empty() {
                    let message =
                        "only the last is used: Flagger goes by stepWeight when both are set";
                    self.note(analysis, "stepWeights", message);
                }
                // Flagger stops at the first weight that is not below the maximum.
                let count = max.div_ceil(step);
                if count * step >= 100 {
                    self.spec["weightIncrement"] = step.into();
                    return Ok(());
                }
                ("maxWeight", (1..=count).map(|index| index * step).collect())
            }
            None if listed.is_empty() => {
                self.note(
                    analysis,
                    "stepWeight",
                    "is not set, so serin takes steps of 10 % up to 100 %",
                );
                return Ok(());
            }
            None if listed[0] > 0 && listed.is_sorted_by(|a, b| a < b && *a < 100) => (
                "stepWeights",
                listed.iter().map(|&weight| weight.min(100)).collect(),
            ),
            None => return Err(analysis.error("stepWeights", "must rise, from 1 to 100")),
        };
        if let Some(last @ ..100) = weights.last() {
            let message = format!(
                "Flagger promoted after {last} %; serin then judges one more step, at 100 %"
            );
            self.note(analysis, key, message);
        }
        self.spec["steps"] = weights
            .iter()
            .map(|weight| json!({"weight": weight}))
            .collect();
        Ok(())
    }

    /// Flagger's threshold counts failed checks, and a check also fails for want of traffic. Only
    /// that second meaning has a counterpart. It is never lowered, since serin waits for fresh
    /// samples and for enough of them, where Flagger takes any.
    fn threshold(&mut self, analysis: &mut Fields) -> Result<(), ImportError> {
        if let Some(checks) = analysis.positive("threshold")? {
            let iterations = checks.clamp(DEFAULT_MAX_ITERATIONS, MAX_ITERATIONS.into());
            self.spec["maxIterations"] = iterations.into();
            let message = format!(
                "serin does not count failed checks: it rolls back once the evidence is clear, or \
                 after {iterations} undecided intervals at one step (maxIterations)"
            );
            self.note(analysis, "threshold", message);
        }
        Ok(())
    }
}
