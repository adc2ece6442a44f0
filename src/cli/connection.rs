//! Reaching the cluster as kubectl does, and saying plainly why that failed.

use std::error::Error;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config, ResourceExt};

use super::view::Invocation;
use super::{Failure, proxy};
use crate::api::{CanaryConfig, format_duration, parse_duration};
use crate::text::{namespace_name, object_name};

/// The flags that choose a cluster. They may stand before or after the command.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterArgs {
    /// The namespace [default: the context's; for `run`, all]
    #[arg(short, long, global = true, value_parser = namespace_name)]
    pub namespace: Option<String>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// How long the API server may take over one request
    #[arg(long, global = true, value_name = "DURATION", default_value = "20s", value_parser = parse_duration)]
    pub request_timeout: Duration,
}

/// Parses a CanaryConfig's name, also as `kubectl get -o name` prints it.
pub(crate) fn config_name(text: &str) -> Result<String, &'static str> {
    let name = match text.split_once('/') {
        Some((kind, name)) => {
            let kind = kind.strip_suffix(".serin.dev").unwrap_or(kind);
            let ours = ["scc", "canaryconfig", "canaryconfigs"].contains(&kind);
            ours.then_some(name)
                .ok_or("give the name of a CanaryConfig alone, and its namespace with -n")?
        }
        None => text,
    };
    object_name(name)
}

impl ClusterArgs {
    /// The client's settings: from a kubeconfig, or in a pod without one, from its ServiceAccount.
    pub(crate) async fn config(&self) -> Result<Config, Failure> {
        let list = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let read = match (&self.kubeconfig, &list) {
            (Some(path), _) => Kubeconfig::read_from(path),
            (None, Some(list)) => read_list(list),
            (None, None) => Kubeconfig::read(),
        };
        let chosen = list.is_some() || self.kubeconfig.is_some() || self.context.is_some();
        let kubeconfig = match read {
            Ok(kubeconfig) => kubeconfig,
            Err(KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath) if !chosen => {
                return Config::incluster().map_err(|_| {
                    let advice = "pass --kubeconfig, set KUBECONFIG, or create ~/.kube/config";
                    Failure(format!("no cluster is configured: {advice}"))
                });
            }
            Err(KubeconfigError::ReadConfig(error, path)) => {
                let path = path.display();
                return Err(Failure(format!("cannot read kubeconfig {path}: {error}")));
            }
            // The rest of a parser's message quotes the file, which holds credentials.
            Err(error) => {
                let error = error.to_string();
                return Err(Failure(error.lines().next().unwrap_or_default().into()));
            }
        };
        let contexts: Vec<_> = kubeconfig.contexts.iter().map(|c| &*c.name).collect();
        let contexts = match contexts.join(", ") {
            none if none.is_empty() => "it has no contexts".to_owned(),
            names => format!("choose one with --context: {names}"),
        };
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        let proxy_url = self.proxy_url(&kubeconfig);
        let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
        let mut config = config.map_err(|error| {
            Failure(match error {
                KubeconfigError::CurrentContextNotSet => {
                    format!("the kubeconfig has no current context; {contexts}")
                }
                KubeconfigError::LoadContext(name) => {
                    format!("the kubeconfig has no context {name:?}; {contexts}")
                }
                KubeconfigError::ParseNoProxy(cause) => {
                    format!("cannot use NO_PROXY: {cause}; give hosts with one comma between them")
                }
                other => format!("cannot use the kubeconfig: {other}"),
            })
        })?;
        let variable = |name: &str| std::env::var(name).ok();
        config.proxy_url = proxy::choose(&config.cluster_url, proxy_url.as_deref(), variable)?;
        Ok(config)
    }

    /// The `proxy-url` of the chosen context's cluster.
    fn proxy_url(&self, file: &Kubeconfig) -> Option<String> {
        let name = self.context.as_ref().or(file.current_context.as_ref())?;
        let context = file.contexts.iter().find(|it| it.name == *name)?;
        let name = &context.context.as_ref()?.cluster;
        let cluster = file.clusters.iter().find(|it| it.name == *name)?;
        cluster.cluster.as_ref()?.proxy_url.clone()
    }

    pub(super) fn invocation(&self) -> Invocation {
        let kubeconfig = self.kubeconfig.as_deref().map(Path::to_string_lossy);
        let flags = [
            ("--context", self.context.as_deref()),
            ("--kubeconfig", kubeconfig.as_deref()),
        ];
        Invocation::new(program(), &flags)
    }

    /// Makes a client. Nothing is sent yet.
    pub(crate) async fn connect(&self) -> Result<Connection, Failure> {
        let config = self.config().await?;
        let server = config.cluster_url.to_string();
        let namespace = self.namespace.as_ref().unwrap_or(&config.default_namespace);
        Ok(Connection {
            namespace: namespace.clone(),
            server: server.trim_end_matches('/').to_owned(),
            deadline: self.request_timeout,
            client: Client::try_from(config)
                .map_err(|error| Failure(format!("cannot use the kubeconfig: {error}")))?,
        })
    }
}

/// Merges the files of a `KUBECONFIG` list. A missing one is an error only if all are missing.
fn read_list(list: &OsStr) -> Result<Kubeconfig, KubeconfigError> {
    let paths = std::env::split_paths(list).filter(|path| !path.as_os_str().is_empty());
    let (missing, present): (Vec<_>, Vec<_>) = paths.map(Kubeconfig::read_from).partition(|read| {
        matches!(read, Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == ErrorKind::NotFound)
    });
    let files = if present.is_empty() { missing } else { present };
    let mut files = files.into_iter();
    files.try_fold(Kubeconfig::default(), |merged, file| merged.merge(file?))
}

/// One cluster, and the namespace that the person means.
#[derive(Clone)]
pub(crate) struct Connection {
    pub client: Client,
    pub namespace: String,
    /// The API server's URL.
    pub server: String,
    /// How long one request may take.
    pub deadline: Duration,
}

/// Why a request to the API server failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum CallError {
    /// The cluster does not serve this kind of object.
    #[error(
        "the cluster has no CanaryConfig CRD; install it: serin crds | kubectl apply --server-side -f -"
    )]
    NoCrd,
    #[error("{0}")]
    NotFound(String),
    /// The credentials were not accepted, or do not allow it.
    #[error("{0}")]
    Denied(String),
    /// Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Other(String),
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self(error.to_string())
    }
}

impl Connection {
    /// The CanaryConfigs of one namespace or of all. Untyped, so that one which this release
    /// cannot read does not hide the others.
    pub(crate) fn configs(&self, namespace: Option<&str>) -> Api<DynamicObject> {
        let (client, resource) = (self.client.clone(), ApiResource::erase::<CanaryConfig>(&()));
        match namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        }
    }

    /// Sends a request, within the deadline.
    pub(crate) async fn call<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, CallError> {
        match tokio::time::timeout(self.deadline, request).await {
            Ok(reply) => reply.map_err(|error| self.explain(&error)),
            Err(_) => Err(self.timed_out()),
        }
    }

    pub(super) fn timed_out(&self) -> CallError {
        let (server, deadline) = (&self.server, format_duration(self.deadline));
        CallError::Unavailable(format!(
            "the cluster at {server} did not answer within {deadline}"
        ))
    }

    /// The CanaryConfig of this name.
    pub(crate) async fn get(&self, name: &str) -> Result<CanaryConfig, CallError> {
        parse(self.get_object(name).await?)
    }

    pub(super) async fn get_object(&self, name: &str) -> Result<DynamicObject, CallError> {
        let api = self.configs(Some(&self.namespace));
        match self.call(api.get(name)).await {
            Err(CallError::NotFound(_)) => Err(self.not_found(name).await),
            reply => reply,
        }
    }

    /// Names the configs that the person may have meant.
    pub(super) async fn not_found(&self, name: &str) -> CallError {
        let (namespace, api) = (&self.namespace, self.configs(Some(&self.namespace)));
        let some = self.call(api.list(&ListParams::default().limit(10))).await;
        let names: Vec<_> = some.iter().flatten().map(|c| c.name_any()).collect();
        let advice = match names.join(", ") {
            none if none.is_empty() => "`serin status -A` lists all namespaces".to_owned(),
            names => format!("it has {names}"),
        };
        CallError::NotFound(format!(
            "namespace {namespace} has no CanaryConfig {name}; {advice}"
        ))
    }

    pub(crate) fn explain(&self, error: &kube::Error) -> CallError {
        let server = &self.server;
        match error {
            kube::Error::Api(status) => {
                let message = status.message.trim();
                // A missing object is named in the reply; a missing kind is not.
                let named = status.details.as_ref().is_some_and(|d| !d.name.is_empty());
                match status.code {
                    404 if named => CallError::NotFound(message.to_owned()),
                    404 => CallError::NoCrd,
                    401 => CallError::Denied(format!(
                        "the cluster at {server} does not accept your credentials; log in again"
                    )),
                    403 => CallError::Denied(format!(
                        "{message}; ask for a Role that allows it, or choose another --context"
                    )),
                    410 | 429 | 500.. => CallError::Unavailable(format!(
                        "the cluster at {server} cannot answer now: {message}"
                    )),
                    _ => CallError::Other(format!("the cluster refused the request: {message}")),
                }
            }
            kube::Error::Auth(cause) => {
                CallError::Denied(format!("cannot get credentials for {server}: {cause}"))
            }
            kube::Error::Service(_) | kube::Error::HyperError(_) | kube::Error::ReadEvents(_) => {
                let causes = std::iter::successors(error.source(), |&cause| cause.source());
                let cause = causes.last().unwrap_or(error);
                CallError::Unavailable(format!("cannot reach the cluster at {server}: {cause}"))
            }
            other => CallError::Other(format!("unexpected reply from {server}: {other}")),
        }
    }
}

pub(super) fn parse(object: DynamicObject) -> Result<CanaryConfig, CallError> {
    let name = object.name_any();
    object.try_parse().map_err(|error| {
        CallError::Other(format!(
            "this release of serin cannot read CanaryConfig {name}: {error}"
        ))
    })
}

/// `kubectl serin` when kubectl has started it as a plugin.
pub(super) fn program() -> &'static str {
    let path = std::env::args_os().next().map(PathBuf::from);
    match path.as_deref().and_then(Path::file_stem) {
        Some(name) if name == "kubectl-serin" => "kubectl serin",
        _ => "serin",
    }
}

/// Runs a command that waits on the network.
pub(crate) fn block_on<T>(command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build();
    let runtime = runtime.map_err(|error| Failure(format!("cannot start: {error}")))?;
    let result = runtime.block_on(command);
    // A name lookup that hangs must not keep the process alive past its deadline.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_kubeconfig_list_skips_missing_files_but_not_broken_ones() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &&str| folder.path().join(name);
        fs::write(path(&"a"), "current-context: a").unwrap();
        fs::write(path(&"b"), "current-context: b").unwrap();
        fs::write(path(&"broken"), "contexts: 7").unwrap();
        let read =
            |names: &[&str]| read_list(&std::env::join_paths(names.iter().map(path)).unwrap());

        let merged = read(&["gone", "a", "lost", "b"]).unwrap();
        assert_eq!(merged.current_context.as_deref(), Some("a"));
        assert!(matches!(
            read(&["a", "broken"]),
            Err(KubeconfigError::Parse(_))
        ));
        let none = read(&["gone", "lost"]);
        assert!(matches!(none, Err(KubeconfigError::ReadConfig(_, it)) if it == path(&"gone")));
    }

    /// Making a client sends nothing.
    #[tokio::test]
    async fn every_kind_of_proxy_in_a_kubeconfig_gives_a_client() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let args = ClusterArgs {
            namespace: None,
            context: Some("far".to_owned()),
            kubeconfig: Some(file.path().to_owned()),
            request_timeout: Duration::from_secs(1),
        };
        for scheme in ["http", "https", "socks5"] {
            let proxy = format!("{scheme}://proxy.test:3128/");
            let cluster = json!({"server": "https://api.test", "proxy-url": proxy});
            let kubeconfig = json!({
                "contexts": [{"name": "far", "context": {"cluster": "behind"}}],
                "clusters": [{"name": "behind", "cluster": cluster}],
            });
            fs::write(&file, kubeconfig.to_string()).unwrap();
            let config = args.config().await.unwrap();
            assert_eq!(config.proxy_url, Some(proxy.parse().unwrap()));
            assert_eq!(args.connect().await.err().map(|failure| failure.0), None);
        }
    }
}
