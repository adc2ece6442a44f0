//! Why Prometheus could not be read. These messages end up in status, so they hold no credential.

use std::time::Duration;

use crate::api::format_duration;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    /// A flag, or the file that it names, is unusable.
    #[error("{flag}: {problem}")]
    Flag { flag: &'static str, problem: String },
    #[error("cannot reach Prometheus ({0}): check --prometheus-url and the TLS flags")]
    Unreachable(String),
    #[error(
        "Prometheus did not answer within {}: check its load, or raise --prometheus-timeout",
        format_duration(*.0)
    )]
    Timeout(Duration),
    #[error("Prometheus answered HTTP {0}{advice}", advice = advice(*.0))]
    Status(u16),
    #[error("Prometheus refused the query: {0}")]
    Refused(String),
    #[error("Prometheus's reply may be incomplete: {0}")]
    Partial(String),
    #[error("Prometheus's reply is over {} MiB: select fewer series", .0 >> 20)]
    TooLarge(usize),
    #[error("the reply is not that of a Prometheus query API: check --prometheus-url")]
    Unreadable,
    /// The reply was whole, but the series in it cannot be counted.
    #[error("{0}")]
    Unusable(String),
}

impl Error {
    /// Whether a smaller or different query might have succeeded.
    pub(super) fn may_be_the_query(&self) -> bool {
        match self {
            Self::Flag { .. } | Self::Unreachable(_) => false,
            Self::Status(status) => matches!(status, 400 | 413 | 422 | 500 | 504),
            _ => true,
        }
    }
}

fn advice(status: u16) -> &'static str {
    match status {
        300..=399 => ": redirects are not followed, so give --prometheus-url the final address",
        401 | 403 => ": check the token, password or tenant header in the --prometheus-* flags",
        404 | 405 => ": --prometheus-url must be the base address, without /api/v1",
        429 => ": raise its rate limit, or --poll-interval",
        _ => "",
    }
}

/// Outside text, made fit for one line of a message.
pub(super) fn excerpt(text: &str) -> String {
    crate::text::one_line(text, 240)
}
