//! Where notifications go.

use std::fmt;

use reqwest::Url;
use reqwest::header::HeaderMap;

pub(crate) struct Destination {
    pub name: String,
    pub format: Format,
    pub url: Url,
    pub headers: HeaderMap,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Slack,
    CloudEvents,
}

/// The URL and the headers are secrets.
impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", self.name, self.format)
    }
}
