//! From a spec to a [`Plan`], or to every reason why not.
//!
//! The CRD's schema has the same rules. They are repeated here for specs that never met an API
//! server, or that met an older CRD.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::limits::*;
use super::*;
use crate::traffic::{Percent, is_dns_label, is_object_name};

const MIN_INTERVAL: Duration = Duration::from_millis(100);
const DEFAULT_HOOK_TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const MAX_HOOK_TIMEOUT: Duration = Duration::from_secs(300);

/// One thing that is wrong with a spec.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// A path such as `spec.steps[1].weight`.
    pub field: String,
    pub message: String,
}

/// Everything that is wrong with a spec.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InvalidSpec(Vec<Problem>);

impl InvalidSpec {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self(vec![Problem {
            field: field.into(),
            message: message.into(),
        }])
    }

    /// Takes pairs of field and message.
    pub(crate) fn unless_empty(found: Vec<(String, String)>) -> Result<(), Self> {
        let problem = |(field, message)| Problem { field, message };
        match found.is_empty() {
            true => Ok(()),
            false => Err(Self(found.into_iter().map(problem).collect())),
        }
    }

    pub fn problems(&self) -> &[Problem] {
        &self.0
    }
}

impl Display for InvalidSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        for (index, problem) in self.0.iter().take(SHOWN).enumerate() {
            let separator = if index == 0 { "" } else { "; " };
            write!(f, "{separator}{}: {}", problem.field, problem.message)?;
        }
        match self.0.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}

impl std::error::Error for InvalidSpec {}

impl TryFrom<&CanaryConfigSpec> for Plan {
    type Error = InvalidSpec;

    fn try_from(spec: &CanaryConfigSpec) -> Result<Self, InvalidSpec> {
        let mut found = Findings::default();
        found.target(spec);
        found.metrics(&spec.metrics);
        found.range("maxIterations", spec.max_iterations, 1..=MAX_ITERATIONS);
        for (field, name) in found.items("notify", &spec.notify, MAX_DESTINATIONS) {
            found.require(
                is_dns_label(name),
                &field,
                "must be lower-case letters, digits and '-'",
            );
        }
        let interval = found.interval("interval", &spec.interval);
        let plan = Plan {
            target: spec.target_ref.clone(),
            stable_revision: found.parsed("stableRevision", spec.stable_revision.as_deref()),
            canary_revision: found.parsed("canaryRevision", spec.canary_revision.as_deref()),
            interval,
            steps: found.steps(spec, interval),
            criteria: found.criteria(spec),
            failure_codes: found.failure_codes(&spec.failure_codes),
            max_iterations: spec.max_iterations,
            on_inconclusive: spec.on_inconclusive,
            metrics: spec.metrics.clone(),
            tag: found.parsed("tag", spec.tag.as_deref()),
            hooks: found.hooks(&spec.hooks),
            warm_up: spec.warm_up,
            notify: spec.notify.clone(),
            suspend: spec.suspend,
        };
        if found.0.is_empty() {
            Ok(plan)
        } else {
            Err(InvalidSpec(found.0))
        }
    }
}

#[derive(Default)]
struct Findings(Vec<Problem>);

impl Findings {
    fn target(&mut self, spec: &CanaryConfigSpec) {
        let target = &spec.target_ref;
        self.require(
            !target.api_version.is_empty(),
            "targetRef.apiVersion",
            "is required",
        );
        self.require(!target.kind.is_empty(), "targetRef.kind", "is required");
        self.require(
            is_object_name(&target.name),
            "targetRef.name",
            "is not a valid name",
        );
        let is_route = matches!(target.kind.as_str(), "HTTPRoute" | "GRPCRoute");
        self.require(
            is_route || target.rule.is_none(),
            "targetRef.rule",
            "applies only to HTTPRoute and GRPCRoute",
        );
        if is_route || target.kind == "HTTPTrigger" {
            let missing = "is required, since this kind of target has no revisions of its own";
            self.require(spec.canary_revision.is_some(), "canaryRevision", missing);
            let unsupported = "needs a target with revisions of its own";
            self.require(spec.tag.is_none(), "tag", unsupported);
            self.require(!spec.warm_up, "warmUp", unsupported);
        }
        let differ = spec.canary_revision.is_none() || spec.canary_revision != spec.stable_revision;
        self.require(differ, "canaryRevision", "must differ from stableRevision");
        let fits = spec
            .tag
            .as_ref()
            .is_none_or(|tag| tag.len() + target.name.len() < 63);
        self.require(
            fits,
            "tag",
            "<tag>-<target name> must be at most 63 characters",
        );
    }

    fn steps(&mut self, spec: &CanaryConfigSpec, interval: Duration) -> Vec<Step> {
        let plain = |weight| Step {
            weight: Percent::saturating(weight),
            interval,
            approval: false,
        };
        let mut steps: Vec<Step> = Vec::new();
        if let Some(listed) = &spec.steps {
            self.require(
                spec.weight_increment.is_none(),
                "steps",
                "set weightIncrement or steps, not both",
            );
            self.require(!listed.is_empty(), "steps", "needs at least one step");
            for (field, step) in self.items("steps", listed, MAX_STEPS) {
                let weight = format!("{field}.weight");
                self.range(&weight, step.weight, 1..=100);
                let rises = steps
                    .last()
                    .is_none_or(|last| last.weight.get() < step.weight);
                self.require(
                    rises,
                    &weight,
                    "each weight must be higher than the one before",
                );
                let own = step
                    .interval
                    .as_ref()
                    .map(|text| self.interval(&format!("{field}.interval"), text));
                steps.push(Step {
                    interval: own.unwrap_or(interval),
                    approval: step.approval,
                    ..plain(step.weight)
                });
            }
        } else {
            let increment = spec.weight_increment.unwrap_or(10);
            self.range("weightIncrement", increment, 1..=100);
            steps.extend(
                (increment..100)
                    .step_by(increment.max(1) as usize)
                    .map(plain),
            );
        }
        if steps.last().is_none_or(|last| last.weight < Percent::ALL) {
            steps.push(plain(100));
        }
        steps.shrink_to_fit();
        steps
    }

    fn criteria(&mut self, spec: &CanaryConfigSpec) -> Criteria {
        self.range("failureThreshold", spec.failure_threshold, 0.0..=100.0);
        self.range("confidence", spec.confidence, 50.0..=99.9999);
        self.range("minRequests", spec.min_requests, 1..=MAX_MIN_REQUESTS);
        if let Some(ratio) = spec.max_failure_ratio {
            self.range("maxFailureRatio", ratio, 1.0..=1000.0);
        }
        let mut checks: Vec<Check> = Vec::new();
        for (field, check) in self.items("checks", &spec.checks, MAX_CHECKS) {
            let taken = checks.iter().any(|other| other.name == check.name);
            self.item_name(&field, &check.name, taken);
            let needs_histogram = check.latency.is_some() && spec.metrics.metric.is_some();
            self.require(
                !needs_histogram || spec.metrics.histogram.is_some(),
                &format!("{field}.latency"),
                "needs metrics.histogram, since metrics.metric is set",
            );
            let rule = self.check_rule(&field, check);
            checks.extend(rule.map(|rule| Check {
                name: check.name.clone(),
                rule,
                advisory: check.advisory,
            }));
        }
        Criteria {
            failure_threshold: spec.failure_threshold,
            confidence: spec.confidence,
            min_requests: spec.min_requests.into(),
            max_failure_ratio: spec.max_failure_ratio,
            checks,
        }
    }

    fn check_rule(&mut self, field: &str, check: &CheckSpec) -> Option<CheckRule> {
        let (min, max) = (check.min, check.max);
        let bounded = min.is_some() || max.is_some();
        match (&check.latency, &check.query) {
            (Some(latency), None) => {
                self.require(
                    !bounded,
                    field,
                    "min and max belong to a query; a latency limit goes in latency.max",
                );
                self.range(
                    &format!("{field}.latency.percentile"),
                    latency.percentile,
                    1.0..=99.999,
                );
                let max = self.checked(
                    &format!("{field}.latency.max"),
                    parse_duration(&latency.max.0),
                )?;
                Some(CheckRule::Latency {
                    percentile: latency.percentile,
                    max,
                })
            }
            (None, Some(query)) => {
                self.require(bounded, field, "a query needs min or max");
                self.require(
                    min.into_iter().chain(max).all(f64::is_finite),
                    field,
                    "min and max must be finite numbers",
                );
                let ordered = min.zip(max).is_none_or(|(min, max)| min <= max);
                self.require(ordered, &format!("{field}.min"), "must not be above max");
                let field = format!("{field}.query");
                self.require(!query.trim().is_empty(), &field, "must not be empty");
                self.length(&field, query, MAX_QUERY_LENGTH);
                let template = self.checked(&field, QueryTemplate::parse(query))?;
                Some(CheckRule::Query { template, min, max })
            }
            _ => {
                self.require(false, field, "needs either latency or query");
                None
            }
        }
    }

    fn failure_codes(&mut self, codes: &[String]) -> FailureCodes {
        self.require(!codes.is_empty(), "failureCodes", "needs at least one code");
        let mut ranges = Vec::new();
        for (field, code) in self.items("failureCodes", codes, MAX_FAILURE_CODES) {
            let digit = |byte: &u8| u16::from(byte - b'0');
            let range = match code.as_bytes() {
                [class @ b'1'..=b'5', b'x', b'x'] => {
                    Some(digit(class) * 100..=digit(class) * 100 + 99)
                }
                [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9'] => {
                    code.parse().ok().map(|code| code..=code)
                }
                _ => None,
            };
            let wrong = r#"must be a class such as "5xx" or a code such as "429""#;
            ranges.extend(self.checked(&field, range.ok_or(wrong)));
        }
        FailureCodes(ranges)
    }

    fn metrics(&mut self, metrics: &MetricsSpec) {
        let labels = [
            ("metrics.revisionLabel", &metrics.revision_label),
            ("metrics.codeLabel", &metrics.code_label),
            ("metrics.namespaceLabel", &metrics.namespace_label),
        ];
        let field = "metrics.metric";
        if metrics.metric.is_some() {
            let labelled = metrics.revision_label.is_some() && metrics.code_label.is_some();
            self.require(labelled, field, "needs revisionLabel and codeLabel");
            self.require(
                metrics.preset == Preset::Auto,
                field,
                "set preset or metric, not both",
            );
        } else {
            let bare = labels.iter().all(|(_, label)| label.is_none())
                && metrics.histogram.is_none()
                && metrics.histogram_unit.is_none();
            self.require(
                bare,
                field,
                "is required when labels or a histogram are given",
            );
        }
        for (field, name) in [
            (field, &metrics.metric),
            ("metrics.histogram", &metrics.histogram),
        ] {
            let valid = name.as_ref().is_none_or(|name| is_identifier(name, "_:"));
            self.require(
                valid,
                field,
                "must be a metric's name alone; put labels in metrics.matchers",
            );
        }
        for (field, label) in labels {
            let valid = label.as_ref().is_none_or(|label| is_identifier(label, "_"));
            self.require(valid, field, "is not a valid label name");
        }
        for (field, matcher) in self.items("metrics.matchers", &metrics.matchers, MAX_MATCHERS) {
            self.require(
                is_identifier(&matcher.label, "_"),
                &format!("{field}.label"),
                "is not a valid label name",
            );
            self.length(
                &format!("{field}.value"),
                &matcher.value,
                MAX_MATCHER_LENGTH,
            );
        }
    }

    fn hooks(&mut self, listed: &[HookSpec]) -> Vec<Hook> {
        let mut hooks: Vec<Hook> = Vec::new();
        for (field, hook) in self.items("hooks", listed, MAX_HOOKS) {
            self.item_name(
                &field,
                &hook.name,
                hooks.iter().any(|other| other.name == hook.name),
            );
            let rest = ["http://", "https://"]
                .iter()
                .find_map(|scheme| hook.url.strip_prefix(scheme));
            let is_url =
                rest.is_some_and(|rest| !rest.is_empty() && !rest.contains(char::is_whitespace));
            self.require(
                is_url,
                &format!("{field}.url"),
                "must be an http or https URL",
            );
            self.length(&format!("{field}.url"), &hook.url, MAX_URL_LENGTH);
            let field = format!("{field}.timeout");
            let timeout = hook
                .timeout
                .as_ref()
                .and_then(|text| self.checked(&field, parse_duration(&text.0)));
            let timeout = timeout.unwrap_or(DEFAULT_HOOK_TIMEOUT);
            self.require(timeout <= MAX_HOOK_TIMEOUT, &field, "must be at most 5m");
            hooks.push(Hook {
                name: hook.name.clone(),
                when: hook.when,
                url: hook.url.clone(),
                timeout,
            });
        }
        hooks
    }

    fn item_name(&mut self, item: &str, name: &str, taken: bool) {
        let field = format!("{item}.name");
        let valid = name.len() <= 63
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_. ".contains(c));
        self.require(
            valid,
            &field,
            "must be up to 63 letters, digits, spaces, '-', '_' and '.'",
        );
        self.require(!taken, &field, "names must be unique");
    }

    fn interval(&mut self, field: &str, text: &DurationText) -> Duration {
        let interval = self
            .checked(field, parse_duration(&text.0))
            .unwrap_or(MIN_INTERVAL);
        self.require(interval >= MIN_INTERVAL, field, "must be at least 100ms");
        interval
    }

    /// The items with their paths, or none if there are too many to be worth reading.
    fn items<'a, T>(&mut self, field: &str, items: &'a [T], max: usize) -> Vec<(String, &'a T)> {
        if items.len() > max {
            self.require(
                false,
                field,
                format!("may have at most {max} items, not {}", items.len()),
            );
            return Vec::new();
        }
        items
            .iter()
            .enumerate()
            .map(|(index, item)| (format!("{field}[{index}]"), item))
            .collect()
    }

    fn length(&mut self, field: &str, text: &str, max: usize) {
        let fits = text.chars().nth(max).is_none();
        self.require(
            fits,
            field,
            format_args!("may have at most {max} characters"),
        );
    }

    fn range<T: PartialOrd + Display>(&mut self, field: &str, value: T, range: RangeInclusive<T>) {
        let (min, max) = (range.start(), range.end());
        self.require(
            range.contains(&value),
            field,
            format_args!("must be from {min} to {max}, not {value}"),
        );
    }

    fn parsed<T: FromStr<Err: Display>>(&mut self, field: &str, text: Option<&str>) -> Option<T> {
        self.checked(field, text?.parse())
    }

    fn checked<T>(&mut self, field: &str, result: Result<T, impl Display>) -> Option<T> {
        result
            .map_err(|error| self.require(false, field, error))
            .ok()
    }

    fn require(&mut self, holds: bool, field: &str, message: impl Display) {
        if !holds {
            self.0.push(Problem {
                field: format!("spec.{field}"),
                message: message.to_string(),
            });
        }
    }
}

/// A metric or label name. Dots are allowed, since Prometheus 3 can keep OpenTelemetry's.
fn is_identifier(text: &str, symbols: &str) -> bool {
    let starts = |c: char| c.is_ascii_alphabetic() || symbols.contains(c);
    text.len() <= 253
        && text.starts_with(starts)
        && text
            .chars()
            .all(|c| starts(c) || c.is_ascii_digit() || c == '.')
}
