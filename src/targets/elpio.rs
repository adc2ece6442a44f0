//! An ElpioService, split through its own `spec.traffic`. Elpio copies that to a Knative Service
//! of the same name, and only that Service knows the revisions and where requests go.

use serde::Deserialize;
use serde_json::json;

use super::condition::one_line;
use super::knative::{self, Knative};
use super::{Edit, Kind, Lookup, Meta, Patch, Platform, Query, Unseen, Watched, erase};
use crate::api::Preset;
use crate::rollout::Target;
use crate::traffic::{RevisionName, Spelling, StoredEntry, Traffic, TrafficError};

static KIND: Kind = Kind {
    group: "elpio.io",
    version: "v1alpha1",
    name: "ElpioService",
    plural: "elpioservices",
    remedy: "install Elpio",
    trim: erase::<ElpioService>,
};

pub(super) struct Elpio;

impl Platform for Elpio {
    fn kind(&self) -> &'static Kind {
        &KIND
    }

    fn presets(&self) -> &'static [Preset] {
        Knative.presets()
    }

    fn observe(&self, lookup: &Lookup, query: &Query) -> Result<Target, Unseen> {
        let name = &query.target.name;
        let own = lookup.require::<ElpioService>(name)?;
        if own.deleted {
            return Err(Unseen::being_deleted(query.target));
        }
        if let Some(engine) = &own.other_engine {
            return Err(Unseen::Unsupported(format!(
                "ElpioService {name} runs on Elpio's {engine} engine, which has no revisions and \
                 ignores spec.traffic; run Elpio with ELPIO_ENGINE=knative"
            )));
        }
        let mut target = knative::observe_service(lookup, name, Some(&KIND))?;
        let asked = own.traffic.clone().map_err(|error| {
            Unseen::Unsupported(format!(
                "spec.traffic of ElpioService {name} is not valid: {error}"
            ))
        })?;
        // With no list of its own, Elpio leaves whatever list the Knative Service has.
        if !own.defers && asked != target.traffic {
            target.traffic = asked;
            target.unconfirmed = Some(match own.is_misspelled {
                true => "Elpio refuses spec.traffic: an entry needs either revisionName or \
                         latestRevision, and not both"
                    .to_owned(),
                false => "Elpio has not yet passed the change on to Knative".to_owned(),
            });
        }
        if !own.defers {
            target.writer.clone_from(&own.writer);
        }
        target.uid.clone_from(&own.uid);
        target.generation = own.generation;
        Ok(target)
    }

    fn route(&self, lookup: &Lookup, query: &Query, traffic: &Traffic) -> Result<Patch, String> {
        let name = &query.target.name;
        let own = lookup.require::<ElpioService>(name);
        let own = own.map_err(|_| format!("ElpioService {name} is gone"))?;
        Ok(Patch {
            kind: &KIND,
            name: name.clone(),
            resource_version: own.resource_version.clone(),
            edit: Edit::Merge(json!({"spec": {"traffic": traffic.to_stored(Spelling::NameOnly)}})),
        })
    }

    fn min_scale(&self, lookup: &Lookup, name: &RevisionName, scale: Option<u32>) -> Option<Patch> {
        Knative.min_scale(lookup, name, scale)
    }
}

struct ElpioService {
    uid: String,
    generation: i64,
    resource_version: String,
    deleted: bool,
    other_engine: Option<String>,
    traffic: Result<Traffic, TrafficError>,
    /// Whether it has no list, and Elpio has acted on that.
    defers: bool,
    /// Elpio's CRD takes Knative's spellings, and its operator then fails on them.
    is_misspelled: bool,
    writer: Option<String>,
}

#[derive(Deserialize)]
struct Wire<'a> {
    #[serde(borrow)]
    metadata: Meta<'a>,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
struct Spec {
    traffic: Option<Vec<StoredEntry>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    engine: Option<String>,
    observed_generation: i64,
}

impl Watched for ElpioService {
    fn kind() -> &'static Kind {
        &KIND
    }

    fn trim(json: &str) -> serde_json::Result<Self> {
        let Wire {
            metadata,
            spec,
            status,
        } = serde_json::from_str(json)?;
        let stored = spec.traffic.unwrap_or_default();
        let other_engine = status.engine.filter(|engine| engine != "knative");
        Ok(Self {
            other_engine: other_engine.as_deref().map(one_line),
            traffic: Traffic::from_stored(&stored),
            defers: stored.is_empty() && status.observed_generation == metadata.generation,
            is_misspelled: (stored.iter())
                .any(|entry| entry.revision_name.is_some() == entry.latest_revision.is_some()),
            writer: metadata.writer_of(&["traffic"]),
            deleted: metadata.deletion_timestamp.is_some(),
            generation: metadata.generation,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
        })
    }
}
