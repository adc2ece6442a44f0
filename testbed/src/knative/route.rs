//! From `spec.traffic` to what the gateway does.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::admission::MAX_LABEL_LENGTH;
use super::conditions::{Condition, Status};

/// Percent of requests by revision name, without the revisions that get none.
pub type Split = BTreeMap<String, u32>;

pub(super) const DOMAIN: &str = "example.com";
pub(super) const ERROR_CONFIG: &str = "ErrorConfig";

/// One entry of a traffic list. As in Go, an empty string is an absent one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Entry {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) revision_name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) configuration_name: String,
    pub(super) latest_revision: Option<bool>,
    pub(super) percent: i64,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) tag: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) url: String,
}

impl Entry {
    pub(super) fn floats(&self) -> bool {
        self.latest_revision == Some(true)
    }
}

pub(super) fn entries(traffic: &Value) -> serde_json::Result<Vec<Entry>> {
    Ok(Option::deserialize(traffic)?.unwrap_or_default())
}

pub(super) fn host(namespace: &str, service: &str, tag: &str) -> String {
    let dash = if tag.is_empty() { "" } else { "-" };
    format!("{tag}{dash}{service}.{namespace}.{DOMAIN}")
}

/// What a traffic list is resolved against.
pub(super) struct Revisions<'a> {
    pub(super) namespace: &'a str,
    pub(super) service: &'a str,
    pub(super) latest_ready: Option<&'a str>,
    pub(super) configuration: Status,
    /// The Ready status of the Service's own revisions.
    pub(super) own: BTreeMap<&'a str, Status>,
    /// Named revisions that exist but belong to another Service.
    pub(super) foreign: &'a [String],
}

impl Revisions<'_> {
    /// The list for `status.traffic`, or why the whole Route is frozen.
    pub(super) fn resolve(&self, traffic: &[Entry]) -> Result<Vec<Entry>, Condition> {
        let faults = traffic.iter().filter_map(|entry| self.fault(entry));
        if let Some(fault) = faults.reduce(|worst, fault| worst.or_worse(&fault)) {
            return Err(fault);
        }
        let mut resolved: Vec<Entry> = Vec::new();
        for mut entry in traffic.iter().cloned() {
            entry.revision_name = self.name(&entry).unwrap_or_default().to_owned();
            if !entry.tag.is_empty() {
                entry.url = format!("http://{}", host(self.namespace, self.service, &entry.tag));
            }
            let identity = |e: &Entry| (e.revision_name.clone(), e.tag.clone(), e.floats());
            match resolved
                .iter_mut()
                .find(|e| identity(e) == identity(&entry))
            {
                Some(twin) => twin.percent += entry.percent,
                None => resolved.push(entry),
            }
        }
        Ok(resolved)
    }

    fn name<'a>(&'a self, entry: &'a Entry) -> Option<&'a str> {
        if entry.floats() {
            return self.latest_ready;
        }
        Some(&entry.revision_name)
    }

    /// The percent plays no part: an entry at 0 % freezes the Route like any other.
    fn fault(&self, entry: &Entry) -> Option<Condition> {
        const MISSING: &str = "RevisionMissing";
        let service = self.service;
        if !entry.tag.is_empty() && entry.tag.len() + 1 + service.len() > MAX_LABEL_LENGTH {
            let message = format!("The host name for tag {:?} is too long.", entry.tag);
            return Some(Condition::failed(ERROR_CONFIG, message));
        }
        let Some(name) = self.name(entry) else {
            return Some(if self.configuration == Status::False {
                let message =
                    format!("Configuration {service:?} does not have any ready Revision.");
                Condition::failed(MISSING, message)
            } else {
                let message =
                    format!("Configuration {service:?} is waiting for a Revision to become ready.");
                Condition::unknown(MISSING, message)
            });
        };
        let says = |what| format!("Revision {name:?} {what}.");
        Some(match self.own.get(name) {
            Some(Status::True) => return None,
            Some(Status::Unknown) => Condition::unknown(MISSING, says("is not yet ready")),
            Some(Status::False) => Condition::failed(MISSING, says("failed to become ready")),
            None if self.foreign.iter().any(|foreign| foreign == name) => {
                Condition::failed("RevisionNotOwned", says("belongs to another Service"))
            }
            None => Condition::failed(MISSING, says("referenced in traffic not found")),
        })
    }
}

/// What Knative's ingress object would hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Ingress {
    pub(super) split: Split,
    /// A tag's host sends everything to its revision, whatever the entry's percent.
    pub(super) tags: BTreeMap<String, String>,
}

impl Ingress {
    pub(super) fn of(resolved: &[Entry]) -> Self {
        let mut ingress = Self::default();
        for entry in resolved {
            let revision = || entry.revision_name.clone();
            if entry.percent > 0 {
                *ingress.split.entry(revision()).or_default() += entry.percent as u32;
            }
            if !entry.tag.is_empty() {
                ingress.tags.insert(entry.tag.clone(), revision());
            }
        }
        ingress
    }
}

/// Smooth weighted round robin: any 100 requests in a row follow the split exactly.
#[derive(Default)]
pub(super) struct Balancer {
    pub(super) ingress: Ingress,
    credit: BTreeMap<String, i64>,
}

impl Balancer {
    pub(super) fn new(ingress: Ingress) -> Self {
        let credit = BTreeMap::new();
        Self { ingress, credit }
    }

    /// The revision for the next request to this tag, or to the main host if it is empty.
    pub(super) fn pick(&mut self, tag: &str) -> Option<String> {
        if !tag.is_empty() {
            return self.ingress.tags.get(tag).cloned();
        }
        for (revision, percent) in &self.ingress.split {
            *self.credit.entry(revision.clone()).or_default() += i64::from(*percent);
        }
        let (revision, credit) = self.credit.iter_mut().max_by_key(|(_, credit)| **credit)?;
        *credit -= 100;
        Some(revision.clone())
    }
}
