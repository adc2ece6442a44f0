//! One query, with a deadline and a limit on the size of its reply.

use std::sync::Arc;
use std::time::{Duration, Instant};

use reqwest::header::AUTHORIZATION;

use super::connection::{Access, Connection, root_cause};
use super::error::excerpt;
use super::reply::Reply;
use super::{Error, Millis, Options, SECOND};

const REPLICA_LABELS: [&str; 3] = ["prometheus_replica", "replica", "__replica__"];
const SERIES_REPLY_LIMIT: usize = 32 << 20;
const CHECK_REPLY_LIMIT: usize = 1 << 20;
const PING_TIMEOUT: Duration = Duration::from_secs(3);

/// Told of each query's duration, and whether it succeeded.
pub(super) type Observer = Arc<dyn Fn(Duration, bool) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Client {
    connection: Arc<Connection>,
    replica_labels: Arc<[String]>,
    /// Whether the replica labels were named, and so can be trusted to do Thanos's deduplication.
    own_deduplication: bool,
    pub(super) timeout: Duration,
    pub(super) custom_queries: bool,
    pub(super) observer: Option<Observer>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Series,
    /// A user's own PromQL.
    Check,
    /// Finding out whether a query failed for a reason of its own.
    Ping,
}

impl Client {
    pub(crate) fn new(options: &Options) -> Result<Self, Error> {
        let named = &options.prometheus_replica_label;
        Ok(Self {
            connection: Arc::new(Connection::new(options)?),
            replica_labels: match named.as_slice() {
                [] => REPLICA_LABELS.map(String::from).into(),
                named => named.into(),
            },
            own_deduplication: !named.is_empty(),
            timeout: options.prometheus_timeout,
            custom_queries: !options.no_custom_queries,
            observer: None,
        })
    }

    pub(super) fn is_replica_label(&self, name: &str) -> bool {
        self.replica_labels.iter().any(|label| label == name)
    }

    /// Evaluates `promql` at `at`, or at the server's own time, and hands a whole reply to `read`.
    pub(super) async fn query<T>(
        &self,
        purpose: Purpose,
        promql: &str,
        at: Option<Millis>,
        read: impl FnOnce(Reply<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let started = Instant::now();
        let timeout = match purpose {
            Purpose::Ping => self.timeout.min(PING_TIMEOUT),
            Purpose::Series | Purpose::Check => self.timeout,
        };
        let attempt = async {
            let access = self.connection.access()?;
            let download = self.download(&access, purpose, promql, at);
            let finished = tokio::time::timeout(timeout, download).await;
            let (status, body) = finished.map_err(|_| Error::Timeout(timeout))??;
            read(Reply::parse(status, &body).map_err(|error| redact(error, &access.secrets))?)
        };
        let result = attempt.await;
        if let Some(observer) = &self.observer {
            observer(started.elapsed(), result.is_ok());
        }
        result
    }

    async fn download(
        &self,
        access: &Access,
        purpose: Purpose,
        promql: &str,
        at: Option<Millis>,
    ) -> Result<(u16, Vec<u8>), Error> {
        // Each store ignores the parameters of the others. By default Thanos and VictoriaMetrics
        // answer with whatever part of the data they can reach, and the latter looks 30 s back.
        let mut query = (access.api.query(promql))
            .timeout(self.timeout.as_millis().try_into().unwrap_or(i64::MAX))
            .query("partial_response", "false")
            .query("deny_partial_response", "1")
            .query("nocache", "1");
        if let Some(at) = at {
            query = query.query("time", format!("{}.{:03}", at / SECOND, at % SECOND));
        }
        if self.own_deduplication && purpose == Purpose::Series {
            query = query.query("dedup", "false");
        }
        if let Some(authorization) = &access.authorization {
            query = query.header(AUTHORIZATION, authorization.clone());
        }
        let limit = match purpose {
            Purpose::Series => SERIES_REPLY_LIMIT,
            Purpose::Check | Purpose::Ping => CHECK_REPLY_LIMIT,
        };
        let mut response = query.post_raw().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            if body.len() + chunk.len() > limit {
                return Err(Error::TooLarge(limit));
            }
            body.extend_from_slice(&chunk);
        }
        Ok((response.status().as_u16(), body))
    }
}

fn unreachable(error: impl std::error::Error) -> Error {
    Error::Unreachable(excerpt(&root_cause(&error)))
}

/// Secrets go before the text is shortened, or the start of one could be left.
fn redact(error: Error, secrets: &[String]) -> Error {
    let clean = |text: String| {
        let hide = |text: String, secret: &String| text.replace(secret, "<hidden>");
        excerpt(&secrets.iter().fold(text, hide))
    };
    match error {
        Error::Refused(text) => Error::Refused(clean(text)),
        Error::Partial(text) => Error::Partial(clean(text)),
        other => other,
    }
}
