//! Finding and reading kubeconfigs as kubectl does.

mod credentials;
#[cfg(test)]
mod tests;

use std::io::ErrorKind;
use std::panic::{self, AssertUnwindSafe};
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use kube::client::ClientBuilder;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use tower::util::MapRequestLayer;

use self::credentials::TokenFile;
use super::{Failure, manifest, proxy};
use crate::text::{self, read_file};

/// What a client is made from.
pub(super) struct Access {
    pub config: Config,
    token_file: Option<TokenFile>,
    /// As in "kubeconfig /root/.kube/config".
    origin: String,
}

impl Access {
    /// Nothing is sent yet.
    pub fn client(self) -> Result<Client, Failure> {
        let unusable = |cause: &str| Failure(format!("cannot use {}: {cause}", self.origin));
        let has_plugin = self.config.auth_info.exec.is_some();
        let build = || {
            ClientBuilder::try_from(self.config).map_err(|error| unusable(&text::explain(&error)))
        };
        // kube runs a plugin here, and panics if a header cannot carry its token.
        let builder = if has_plugin {
            without_panic(build).ok_or_else(|| {
                unusable("its credential plugin gave a token that a header cannot carry")
            })??
        } else {
            build()?
        };
        Ok(match self.token_file {
            Some(file) => {
                let sign = MapRequestLayer::new(move |request| file.sign(request));
                builder.with_layer(&sign).build()
            }
            None => builder.build(),
        })
    }
}

/// None if `work` panics, of which nothing is printed.
fn without_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    panic::set_hook(hook);
    result.ok()
}

pub(super) async fn load(file: Option<&Path>, context: Option<&str>) -> Result<Access, Failure> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut paths: Vec<_> = match file {
        Some(path) => vec![path.to_owned()],
        None => std::env::split_paths(&list)
            .filter(|path| !path.as_os_str().is_empty())
            .collect(),
    };
    if paths.is_empty() {
        let usual = std::env::home_dir().map(|home| home.join(".kube").join("config"));
        match usual.filter(|path| context.is_some() || path.exists()) {
            Some(path) => paths.push(path),
            None if context.is_some() => return Err(unconfigured()),
            None => return in_cluster(),
        }
    }
    let (kubeconfig, origin) = read_all(&paths)?;
    choose(kubeconfig, origin, context).await
}

fn in_cluster() -> Result<Access, Failure> {
    Ok(Access {
        config: Config::incluster().map_err(|_| unconfigured())?,
        token_file: None,
        origin: "the pod's ServiceAccount".to_owned(),
    })
}

fn unconfigured() -> Failure {
    let advice = "pass --kubeconfig, set KUBECONFIG, or create ~/.kube/config";
    Failure(format!("no cluster is configured: {advice}"))
}

/// Merges files, and says what to call the result. A missing one is an error only if all are.
fn read_all(paths: &[PathBuf]) -> Result<(Kubeconfig, String), Failure> {
    let texts = paths.iter().map(|path| (path, read_file(path)));
    let (missing, present): (Vec<_>, Vec<_>) = texts
        .partition(|(_, text)| matches!(text, Err(error) if error.kind() == ErrorKind::NotFound));
    let (mut merged, mut names) = (Kubeconfig::default(), Vec::new());
    for (path, text) in if present.is_empty() { missing } else { present } {
        let name = path.display().to_string();
        let unreadable = |cause| Failure(format!("cannot read kubeconfig {name}: {cause}"));
        let text = text.map_err(|error| unreadable(error.to_string()))?;
        let mut file =
            Kubeconfig::from_yaml(&text).map_err(|error| unreadable(explain(&error, &text)))?;
        resolve_paths(&mut file, path.parent().unwrap_or(path));
        merged = merged
            .merge(file)
            .map_err(|error| unreadable(error.to_string()))?;
        names.push(name);
    }
    Ok((merged, format!("kubeconfig {}", names.join(", "))))
}

/// The parser's own message may quote the file, which holds credentials.
fn explain(error: &KubeconfigError, text: &str) -> String {
    let KubeconfigError::Parse(error) = error else {
        return error.to_string();
    };
    match (manifest::objects(text), error.location()) {
        (Err(problem), _) => format!("line {}: {}", problem.line, problem.message),
        (Ok(_), Some(at)) => format!(
            "line {}: a key is missing or repeated, or a value is of the wrong type",
            at.line()
        ),
        (Ok(_), None) => "it does not have a kubeconfig's fields".to_owned(),
    }
}

/// A relative path in a kubeconfig starts from its folder.
fn resolve_paths(file: &mut Kubeconfig, folder: &Path) {
    let clusters = file
        .clusters
        .iter_mut()
        .filter_map(|it| it.cluster.as_mut());
    let users = file
        .auth_infos
        .iter_mut()
        .filter_map(|it| it.auth_info.as_mut());
    let of_users = users.flat_map(|user| {
        let command = user.exec.as_mut().and_then(|exec| exec.command.as_mut());
        [
            user.client_certificate.as_mut(),
            user.client_key.as_mut(),
            user.token_file.as_mut(),
            // A bare name is looked up in PATH.
            command.filter(|command| command.contains(MAIN_SEPARATOR)),
        ]
    });
    let paths = clusters
        .map(|it| it.certificate_authority.as_mut())
        .chain(of_users);
    for path in paths.flatten().filter(|path| !path.is_empty()) {
        *path = folder.join(&*path).to_string_lossy().into_owned();
    }
}

async fn choose(
    mut file: Kubeconfig,
    origin: String,
    context: Option<&str>,
) -> Result<Access, Failure> {
    let unusable = |cause: String| Failure(format!("cannot use {origin}: {cause}"));
    let contexts: Vec<_> = file.contexts.iter().map(|it| &*it.name).collect();
    let contexts = match contexts.join(", ") {
        none if none.is_empty() => "it has no contexts".to_owned(),
        names => format!("choose one with --context: {names}"),
    };
    let (mut cluster, user) = entries(&mut file, context).unwrap_or_default();
    let authority = cluster.as_deref_mut().map(credentials::of_cluster);
    authority.transpose().map_err(unusable)?;
    let token_file = user
        .map(credentials::of_user)
        .transpose()
        .map_err(unusable)?
        .flatten();
    let proxy_url = cluster.and_then(|cluster| cluster.proxy_url.clone());

    let options = KubeConfigOptions {
        context: context.map(str::to_owned),
        ..KubeConfigOptions::default()
    };
    let config = Config::from_custom_kubeconfig(file, &options).await;
    let mut config = config.map_err(|error| match error {
        KubeconfigError::CurrentContextNotSet => {
            Failure(format!("{origin} has no current context; {contexts}"))
        }
        KubeconfigError::LoadContext(name) => {
            Failure(format!("{origin} has no context {name:?}; {contexts}"))
        }
        KubeconfigError::ParseNoProxy(cause) => Failure(format!(
            "cannot use NO_PROXY: {cause}; give hosts with one comma between them"
        )),
        other => unusable(other.to_string()),
    })?;
    let variable = |name: &str| std::env::var(name).ok();
    config.proxy_url = proxy::choose(&config.cluster_url, proxy_url.as_deref(), variable)?;
    Ok(Access {
        config,
        token_file,
        origin,
    })
}

/// The cluster and the user of the chosen context. Those of others may well be unusable.
fn entries<'a>(
    file: &'a mut Kubeconfig,
    context: Option<&str>,
) -> Option<(Option<&'a mut Cluster>, Option<&'a mut AuthInfo>)> {
    let name = context.or(file.current_context.as_deref())?;
    let context = file
        .contexts
        .iter()
        .find(|it| it.name == name)?
        .context
        .as_ref()?;
    let cluster = file
        .clusters
        .iter_mut()
        .find(|it| it.name == context.cluster);
    let user = file
        .auth_infos
        .iter_mut()
        .find(|it| Some(&it.name) == context.user.as_ref());
    Some((
        cluster.and_then(|it| it.cluster.as_mut()),
        user.and_then(|it| it.auth_info.as_mut()),
    ))
}
