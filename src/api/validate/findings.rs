//! Collecting problems, and the rules that many fields share.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::Problem;
use crate::api::{DurationText, parse_duration};

const MIN_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Findings(pub Vec<Problem>);

impl Findings {
    pub(super) fn item_name(&mut self, item: &str, name: &str, taken: bool) {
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

    pub(super) fn interval(&mut self, field: &str, text: &DurationText) -> Duration {
        let interval = self
            .checked(field, parse_duration(&text.0))
            .unwrap_or(MIN_INTERVAL);
        self.require(interval >= MIN_INTERVAL, field, "must be at least 100ms");
        interval
    }

    /// The items with their paths, or none if there are too many to be worth reading.
    pub(super) fn items<'a, T>(
        &mut self,
        field: &str,
        items: &'a [T],
        max: usize,
    ) -> Vec<(String, &'a T)> {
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

    pub(super) fn length(&mut self, field: &str, text: &str, max: usize) {
        let fits = text.chars().nth(max).is_none();
        self.require(
            fits,
            field,
            format_args!("may have at most {max} characters"),
        );
    }

    pub(super) fn range<T: PartialOrd + Display>(
        &mut self,
        field: &str,
        value: T,
        range: RangeInclusive<T>,
    ) {
        let (min, max) = (range.start(), range.end());
        self.require(
            range.contains(&value),
            field,
            format_args!("must be from {min} to {max}, not {value}"),
        );
    }

    pub(super) fn parsed<T: FromStr<Err: Display>>(
        &mut self,
        field: &str,
        text: Option<&str>,
    ) -> Option<T> {
        self.checked(field, text?.parse())
    }

    pub(super) fn checked<T>(&mut self, field: &str, result: Result<T, impl Display>) -> Option<T> {
        result
            .map_err(|error| self.require(false, field, error))
            .ok()
    }

    pub(super) fn require(&mut self, holds: bool, field: &str, message: impl Display) {
        if !holds {
            self.0.push(Problem {
                field: format!("spec.{field}"),
                message: message.to_string(),
            });
        }
    }
}
