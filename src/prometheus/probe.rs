//! What each preset finds for a target, for a person who wonders why nothing is read.

use std::sync::Arc;

use super::feed::LOOKBACK;
use super::fetch::{Scope, Subject};
use super::fold::Side;
use super::{Client, Error, presets};
use crate::api::{Plan, Preset};
use crate::traffic::RevisionName;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Probe {
    pub(crate) preset: String,
    /// PromQL that shows the same series.
    pub(crate) query: String,
    /// How many series the revisions had in the last ten minutes.
    pub(crate) series: Result<usize, Error>,
}

/// One probe for each preset that the plan would try, in order.
pub(crate) async fn probe(
    client: &Client,
    namespace: &str,
    plan: &Plan,
    candidates: &[Preset],
    revisions: &[RevisionName],
) -> Vec<Probe> {
    let subject = Arc::new(Subject {
        namespace: namespace.into(),
        revisions: Vec::from_iter(revisions.iter().map(|name| (Side::Stable, name.clone()))),
    });
    let mut probes: Vec<Probe> = Vec::new();
    for source in presets::sources(&plan.metrics, candidates) {
        let earlier = probes.last().filter(|last| last.preset == source.preset);
        if earlier.is_some_and(|earlier| earlier.series != Ok(0)) {
            continue;
        }
        let is_fallback = earlier.is_some();
        let scope = Scope {
            source: Arc::new(source),
            subjects: vec![Arc::clone(&subject)],
            start: -LOOKBACK,
            end: None,
        };
        let surveys = scope.survey(client).await;
        let series = surveys.map(|surveys| surveys.iter().map(|survey| survey.series).sum());
        if is_fallback {
            if series == Ok(0) {
                continue;
            }
            probes.pop();
        }
        probes.push(Probe {
            preset: scope.source.preset.clone(),
            query: scope.describe(),
            series,
        });
    }
    probes
}
