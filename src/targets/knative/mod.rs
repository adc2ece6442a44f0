//! A Knative Service, split through `spec.traffic`.

mod revision;
mod service;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use serde_json::json;

use self::revision::Revision;
use self::service::Service;
use super::{Edit, Kind, Lookup, Patch, Platform, Query, Unseen, Watched};
use crate::api::Preset;
use crate::rollout::Target;
use crate::traffic::{RevisionName, Spelling, Traffic};

const GROUP: &str = "serving.knative.dev";
const REMEDY: &str = "install Knative Serving";
/// A condition's message can hold a container's whole last log.
const MAX_CAUSE_LENGTH: usize = 300;

pub(super) struct Knative;

impl Platform for Knative {
    fn kind(&self) -> &'static Kind {
        Service::kind()
    }

    fn presets(&self) -> &'static [Preset] {
        &[
            Preset::Knative,
            Preset::KnativeOtlp,
            Preset::KnativeOpencensus,
            Preset::Kourier,
        ]
    }

    fn observe(&self, lookup: &Lookup, query: &Query) -> Result<Target, Unseen> {
        let name = &query.target.name;
        // Both are asked for before either can fail, so that their watches start together.
        let (service, revisions) = (lookup.require::<Service>(name), lookup.children(name));
        let service = service?;
        if let Some(owner) = &service.controller {
            return Err(Unseen::Unsupported(format!(
                "Service {name} is controlled by {} {} ({}), which would undo serin's writes; \
                 target that instead",
                owner.kind, owner.name, owner.api_version
            )));
        }
        service.target(name, revisions?)
    }

    fn route(&self, lookup: &Lookup, query: &Query, traffic: &Traffic) -> Result<Patch, String> {
        let name = &query.target.name;
        let service = lookup.require::<Service>(name);
        let service = service.map_err(|_| format!("Service {name} is gone"))?;
        Ok(Patch {
            kind: Service::kind(),
            name: name.clone(),
            resource_version: service.resource_version.clone(),
            edit: Edit::Merge(json!({"spec": {"traffic": traffic.to_stored(Spelling::Explicit)}})),
        })
    }

    fn min_scale(&self, lookup: &Lookup, name: &RevisionName, scale: Option<u32>) -> Option<Patch> {
        let revision = lookup.get::<Revision>(name.as_str()).ok()??;
        revision.with_min_scale(scale)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    message: String,
}

impl Condition {
    fn find<'a>(conditions: &'a [Self], kind: &str) -> Option<&'a Self> {
        conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Its reason and message, on one line.
    fn cause(&self) -> String {
        let cause = match (self.reason.as_str(), self.message.as_str()) {
            ("", "") => format!("{} is {}", self.kind, self.status),
            (only, "") | ("", only) => only.to_owned(),
            (reason, message) => format!("{reason}: {message}"),
        };
        one_line(cause.trim_end_matches('.'))
    }
}

fn one_line(text: &str) -> String {
    let printable = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    printable.take(MAX_CAUSE_LENGTH).collect()
}
