//! What is wrong with a spec.

use std::fmt::{self, Display};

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
pub struct InvalidSpec(pub(super) Vec<Problem>);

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
