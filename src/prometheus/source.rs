//! One family of series: its name, and how its labels tell revisions and outcomes apart.

use super::codes::Codes;
use super::promql;
use super::reply::Labels;
use crate::api::HistogramUnit;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Source {
    /// The preset's name, or `custom`.
    pub(super) preset: String,
    pub(super) metric: String,
    /// The latency histogram with the same labels, without `_bucket`.
    pub(super) histogram: Option<(String, HistogramUnit)>,
    pub(super) naming: Naming,
    pub(super) codes: Codes,
    /// The preset's matchers and then the user's, as PromQL.
    pub(super) filters: Vec<String>,
    /// Whether the series have only `job` and `instance`, and `naming` applies to `target_info`.
    pub(super) joined: bool,
}

/// How labels name a revision.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Naming {
    Labels {
        /// The first of these that a series has holds its namespace. None: names are unique.
        namespace: Vec<String>,
        revision: String,
    },
    /// `envoy_cluster_name="<namespace>/<revision>"`
    EnvoyCluster,
    /// `service`, with `<namespace>-<revision>` somewhere inside.
    Traefik,
}

const ENVOY_LABEL: &str = "envoy_cluster_name";
const TRAEFIK_LABEL: &str = "service";
const TRAEFIK_PROVIDER: &str = "@kubernetesgateway";

impl Source {
    /// The same, for the buckets of its histogram.
    pub(super) fn buckets(&self) -> Option<(Self, HistogramUnit)> {
        let (name, unit) = self.histogram.as_ref()?;
        let source = Self {
            metric: format!("{name}_bucket"),
            ..self.clone()
        };
        Some((source, *unit))
    }

    pub(super) fn selector(&self, matchers: impl IntoIterator<Item = String>) -> String {
        let all: Vec<_> = self.filters.iter().cloned().chain(matchers).collect();
        promql::selector(&self.metric, &all)
    }

    /// The most queries that one read takes.
    pub(super) fn cost(&self) -> usize {
        1 + usize::from(self.joined)
    }
}

impl Naming {
    /// What [`key_in`](Self::key_in) gives for this revision's series.
    pub(super) fn key(&self, namespace: &str, revision: &str) -> String {
        match self {
            Self::Labels { namespace, .. } if namespace.is_empty() => revision.to_owned(),
            Self::Labels { .. } | Self::EnvoyCluster => format!("{namespace}/{revision}"),
            Self::Traefik => format!("{namespace}-{revision}"),
        }
    }

    pub(super) fn key_in(&self, labels: &Labels<'_>) -> Option<String> {
        match self {
            Self::Labels {
                namespace,
                revision,
            } => {
                let mut values = namespace.iter().map(|name| labels.get(name));
                let namespace = values.find(|value| !value.is_empty());
                Some(self.key(namespace.unwrap_or_default(), labels.get(revision)))
            }
            Self::EnvoyCluster => Some(labels.get(ENVOY_LABEL).to_owned()),
            Self::Traefik => traefik_backend(labels.get(TRAEFIK_LABEL)).map(str::to_owned),
        }
    }

    /// The labels that [`key_in`](Self::key_in) reads.
    pub(super) fn labels(&self) -> Vec<&str> {
        match self {
            Self::Labels {
                namespace,
                revision,
            } => (namespace.iter().chain([revision]).map(String::as_str)).collect(),
            Self::EnvoyCluster => vec![ENVOY_LABEL],
            Self::Traefik => vec![TRAEFIK_LABEL],
        }
    }

    /// Matchers for at least these pairs of namespace and revision.
    pub(super) fn matchers(&self, wanted: &[(&str, &str)]) -> Vec<String> {
        let keys = wanted.iter().map(|pair| self.key(pair.0, pair.1));
        match self {
            Self::Labels {
                namespace,
                revision,
            } => {
                let mut matchers = Vec::new();
                if let [only] = namespace.as_slice() {
                    matchers.push(promql::one_of(only, wanted.iter().map(|pair| pair.0)));
                }
                matchers.push(promql::one_of(revision, wanted.iter().map(|pair| pair.1)));
                matchers
            }
            Self::EnvoyCluster => vec![promql::one_of(ENVOY_LABEL, keys)],
            Self::Traefik => {
                let names = promql::alternatives(keys);
                let pattern = format!(
                    "((http|grpc)route-.+-svc-)?({names})-(http-)?[0-9]+(-grpc)?{TRAEFIK_PROVIDER}"
                );
                vec![promql::matcher(TRAEFIK_LABEL, "=~", &pattern)]
            }
        }
    }
}

/// The `<namespace>-<service>` in a Traefik service's name, which is one of
///
/// - `<backend>-http-<port>` or `<backend>-<port>-grpc`, up to 3.7.5;
/// - `httproute-<route, gateway and rule>-<hash>-svc-<backend>-<index>`, from 3.7.6.
fn traefik_backend(service: &str) -> Option<&str> {
    fn without_number(text: &str) -> Option<&str> {
        let (rest, number) = text.rsplit_once('-')?;
        number.parse::<u32>().is_ok().then_some(rest)
    }
    let name = service.strip_suffix(TRAEFIK_PROVIDER)?;
    if name.starts_with("httproute-") || name.starts_with("grpcroute-") {
        // Any of the names in it may hold "-svc-" too, but hardly after a hash.
        let follows_hash = |at: usize| {
            let word = name[..at].rsplit('-').next().unwrap_or_default();
            word.len() >= 16 && word.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        let mut marks = name.match_indices("-svc-");
        if let Some((at, mark)) = marks.find(|(at, _)| follows_hash(*at)) {
            return without_number(&name[at + mark.len()..]);
        }
    }
    match name.strip_suffix("-grpc") {
        Some(rest) => without_number(rest),
        None => without_number(name)?.strip_suffix("-http"),
    }
}
