//! The part of a CanaryConfig's status that the demo shows.

use std::fmt;

use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub(crate) phase: String,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) canary_weight: u32,
    pub(crate) rollout_id: Option<String>,
}

impl Status {
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.phase.as_str(), "Succeeded" | "Failed" | "Aborted")
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:<11} {:>3} %  {}: {}",
            self.phase, self.canary_weight, self.reason, self.message
        )
    }
}
