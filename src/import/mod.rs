//! Other tools' canaries as serin's. Each field is carried over or named in a note. No I/O.

mod fields;
pub(crate) mod fission;
pub(crate) mod flagger;
#[cfg(test)]
mod tests;

use serde_json::Value;

use crate::api::{CanaryConfigSpec, InvalidSpec, Plan};
use crate::text::printable;

/// A valid spec, and how it differs from what it was made from.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Converted {
    pub spec: CanaryConfigSpec,
    /// Each starts with the original's field, as in `spec.duration: …`, and is fit to print.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ImportError {
    /// A field of the original is missing or unusable.
    #[error("{field}: {message}")]
    Field { field: String, message: String },
    #[error("spec: would not be valid in serin: {}", printable(&.0.to_string()))]
    Invalid(#[from] InvalidSpec),
}

impl Converted {
    fn new(spec: Value, notes: Vec<String>) -> Result<Self, ImportError> {
        let spec: CanaryConfigSpec = serde_json::from_value(spec)
            .map_err(|error| InvalidSpec::new("spec", error.to_string()))?;
        Plan::try_from(&spec)?;
        Ok(Self { spec, notes })
    }
}
