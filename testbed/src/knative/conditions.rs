//! Status conditions as Knative writes them.

use chrono::{SecondsFormat, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::condition;

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Status {
    True,
    #[default]
    Unknown,
    False,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Condition {
    pub(super) status: Status,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) message: String,
}

impl Condition {
    pub(super) fn ok() -> Self {
        Self::new(Status::True, "", "")
    }

    pub(super) fn unknown(reason: &str, message: impl Into<String>) -> Self {
        Self::new(Status::Unknown, reason, message)
    }

    pub(super) fn failed(reason: &str, message: impl Into<String>) -> Self {
        Self::new(Status::False, reason, message)
    }

    fn new(status: Status, reason: &str, message: impl Into<String>) -> Self {
        Self {
            status,
            reason: reason.to_owned(),
            message: message.into(),
        }
    }

    /// What `object` says now; `Unknown` if it says nothing.
    pub(super) fn of(object: &Value, kind: &str) -> Self {
        Self::deserialize(condition(object, kind)).unwrap_or_default()
    }

    /// Of equals, `self`.
    pub(super) fn or_worse(&self, other: &Self) -> Self {
        if other.status > self.status {
            other
        } else {
            self
        }
        .clone()
    }

    /// Keeps the transition time that `object` has if nothing changed.
    pub(super) fn render(&self, kind: &str, object: &Value) -> Value {
        let since = &condition(object, kind)["lastTransitionTime"];
        let mut rendered = json!(self);
        rendered["type"] = kind.into();
        rendered["lastTransitionTime"] = if since.is_string() && *self == Self::of(object, kind) {
            since.clone()
        } else {
            Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true).into()
        };
        rendered
    }
}
