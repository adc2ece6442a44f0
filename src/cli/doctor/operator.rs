//! Whether an operator runs and serves this config.

use std::time::Duration;

use chrono::{TimeDelta, Utc};
use kube::api::ListParams;
use serde_json::Value;
use tokio::time::sleep;

use super::{CallError, Finding, Grade, Patient, Visit, if_allowed, text};
use crate::api::{Phase, Time};
use crate::cli::view::ago;
use crate::targets::Patch;
use crate::text::{namespace_name, object_name};
use crate::traffic::is_object_name;

const CHECK: &str = "operator";
const LABEL: &str = "app.kubernetes.io/name=serin";
const LONGEST_RENEWAL_WAIT: Duration = Duration::from_secs(5);
/// How late a running rollout's status may be before that is worth a word.
const GRACE: TimeDelta = TimeDelta::minutes(2);

#[derive(Debug, clap::Args)]
pub(super) struct Hints {
    /// Where the operator and its Lease are [default: where its Deployment is found, or else the
    /// config's namespace]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace_name)]
    operator_namespace: Option<String>,
    /// The operator's ServiceAccount there [default: its Deployment's]
    #[arg(long, value_name = "NAME", requires = "operator_namespace", value_parser = object_name)]
    operator_account: Option<String>,
}

/// What can be found of the operator.
pub(super) struct Install {
    pub namespace: String,
    pub account: Option<String>,
    deployment: Option<Deployment>,
}

struct Deployment {
    namespace: String,
    name: String,
    account: String,
    ready: u64,
    args: Vec<String>,
}

impl Install {
    /// Whether it is known to watch all namespaces at once.
    pub fn is_cluster_wide(&self) -> bool {
        (self.deployment.as_ref()).is_some_and(|it| it.namespaces().is_empty())
    }
}

impl Deployment {
    fn read(object: &Value) -> Option<Self> {
        let pod = &object["spec"]["template"]["spec"];
        let words = |container: &Value| -> Vec<String> {
            let lists = ["command", "args"].map(|key| container[key].as_array());
            let words = lists.into_iter().flatten().flatten();
            words.map(|word| text(word).to_owned()).collect()
        };
        let mut containers = pod["containers"].as_array()?.iter().map(words);
        Some(Self {
            args: containers.find(|args| args.iter().any(|word| word == "run"))?,
            namespace: text(&object["metadata"]["namespace"]).to_owned(),
            name: text(&object["metadata"]["name"]).to_owned(),
            account: (pod["serviceAccountName"].as_str().unwrap_or("default")).to_owned(),
            ready: object["status"]["readyReplicas"].as_u64().unwrap_or(0),
        })
    }

    /// The values of a flag, as `--flag a`, `--flag=a` or `--flag a,b`.
    fn values(&self, flag: &str) -> Vec<&str> {
        let value = |(index, word): (usize, &'_ String)| match word.strip_prefix(flag)? {
            "" => self.args.get(index + 1).map(String::as_str),
            _ => self.args[index][flag.len()..].strip_prefix('='),
        };
        let values = self.args.iter().enumerate().filter_map(value);
        values.flat_map(|list| list.split(',')).collect()
    }

    fn namespaces(&self) -> Vec<&str> {
        [self.values("--namespace"), self.values("-n")].concat()
    }

    fn serves(&self, namespace: &str) -> bool {
        let named = self.namespaces();
        // The kubelet fills in a variable, so it may be any namespace.
        named.is_empty() || (named.iter()).any(|name| *name == namespace || name.contains("$("))
    }
}

pub(super) async fn find(visit: &Visit, hints: &Hints) -> Result<Install, CallError> {
    let own = &visit.connection.namespace;
    let within = |namespace| format!("/apis/apps/v1/namespaces/{namespace}/deployments");
    let places = match &hints.operator_namespace {
        Some(namespace) => vec![within(namespace)],
        None => vec!["/apis/apps/v1/deployments".to_owned(), within(own)],
    };
    let mut deployment = None;
    for path in places {
        let labelled = visit
            .list(&path, &ListParams::default().labels(LABEL))
            .await;
        if let Some(found) = if_allowed(labelled)? {
            let found = found.iter().filter_map(Deployment::read);
            deployment = found.max_by_key(|it| (it.serves(own), it.ready));
            break;
        }
    }
    let serving = deployment.as_ref().filter(|it| it.serves(own));
    let namespace = hints.operator_namespace.as_ref();
    Ok(Install {
        namespace: (namespace.or(serving.map(|it| &it.namespace)).unwrap_or(own)).clone(),
        account: (hints.operator_account.clone()).or(serving.map(|it| it.account.clone())),
        deployment,
    })
}

struct Lease {
    /// With its namespace.
    name: String,
    holder: String,
    renewed_at: Option<Time>,
    duration: Duration,
}

impl Lease {
    fn read(object: &Value) -> Option<Self> {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let mut writers = metadata["managedFields"].as_array()?.iter();
        writers.find(|writer| writer["manager"] == Patch::MANAGER)?;
        let seconds = spec["leaseDurationSeconds"].as_u64().unwrap_or_default();
        Some(Self {
            name: format!(
                "{}/{}",
                text(&metadata["namespace"]),
                text(&metadata["name"])
            ),
            holder: text(&spec["holderIdentity"]).to_owned(),
            renewed_at: text(&spec["renewTime"]).parse().ok(),
            duration: Duration::from_secs(seconds),
        })
    }

    fn is_fresh(&self, now: Time) -> bool {
        let age = |at: Time| (now - at).to_std().unwrap_or_default();
        !self.holder.is_empty() && self.renewed_at.is_some_and(|at| age(at) < self.duration)
    }
}

/// The operator's Lease, if it has one that can be read, and whether it is being renewed.
async fn lease(visit: &Visit, install: &Install) -> Result<Option<(Lease, bool)>, CallError> {
    let (mut namespace, mut select) = (install.namespace.as_str(), ListParams::default());
    let own = &visit.connection.namespace;
    if let Some(deployment) = install.deployment.as_ref().filter(|it| it.serves(own)) {
        if !deployment.args.iter().any(|word| word == "--leader-elect") {
            return Ok(None);
        }
        let named = |flag| {
            deployment
                .values(flag)
                .pop()
                .filter(|it| is_object_name(it))
        };
        namespace = named("--lease-namespace").unwrap_or(namespace);
        if let Some(name) = named("--lease-name") {
            select = select.fields(&format!("metadata.name={name}"));
        }
    }
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
    let newest = || async {
        let all = if_allowed(visit.list(&path, &select).await)?.unwrap_or_default();
        let ours = all.iter().filter_map(Lease::read);
        Ok::<_, CallError>(ours.max_by_key(|it| (!it.holder.is_empty(), it.renewed_at)))
    };
    let Some(first) = newest().await? else {
        return Ok(None);
    };
    if first.is_fresh(Utc::now()) {
        return Ok(Some((first, true)));
    }
    // This machine's clock may be ahead, or a standby about to take over.
    sleep(LONGEST_RENEWAL_WAIT.min(first.duration / 3)).await;
    Ok(newest().await?.map(|second| {
        let is_renewed = !second.holder.is_empty() && second.renewed_at != first.renewed_at;
        (second, is_renewed)
    }))
}

pub(super) async fn check(
    visit: &Visit,
    patient: &Patient,
    install: &Install,
    was_refused: bool,
) -> Result<Finding, CallError> {
    let (own, deployment) = (&visit.connection.namespace, install.deployment.as_ref());
    let serving = deployment.filter(|it| it.serves(own));
    let fault = |grade: Grade, message: String| match serving {
        Some(Deployment {
            namespace, name, ..
        }) => {
            let finding = grade.of(CHECK, message).remedy("See why in its log:");
            finding.command(format!("kubectl logs deployment/{name} -n {namespace}"))
        }
        None => grade.of(CHECK, message).remedy(format!(
            "Start `serin run`, or read its log. If it has --namespace, {own} must be among them."
        )),
    };
    let lease = lease(visit, install).await?;
    if let Some((
        Lease {
            name,
            holder,
            renewed_at,
            ..
        },
        false,
    )) = &lease
    {
        let message = match renewed_at.filter(|_| !holder.is_empty()) {
            Some(at) => format!(
                "no replica leads: Lease {name} was last renewed {}",
                ago(at, Utc::now())
            ),
            None => format!("no replica leads: Lease {name} was given up"),
        };
        return Ok(fault(Grade::Failed, message));
    }
    if let (Some(down), None) = (serving.filter(|it| it.ready == 0), &lease) {
        let message = format!(
            "Deployment {}/{} has no ready pod",
            down.namespace, down.name
        );
        return Ok(fault(Grade::Failed, message));
    }
    if !patient.is_observed() {
        let message = match patient.status.observed_generation {
            _ if was_refused => "it has seen this config, but cannot write its status".to_owned(),
            ..=0 => "no operator has seen this config".to_owned(),
            seen => format!(
                "no operator has seen the last edit: the spec is at generation {}, status at {seen}",
                patient.generation()
            ),
        };
        return Ok(match deployment.filter(|_| serving.is_none()) {
            _ if was_refused => Grade::Failed
                .of(CHECK, message)
                .remedy("See `permissions`, below."),
            Some(other) => Grade::Failed.of(CHECK, message).remedy(format!(
                "Deployment {}/{} serves only {}: add {own} to its --namespace.",
                other.namespace,
                other.name,
                other.namespaces().join(", ")
            )),
            None => fault(Grade::Failed, message),
        });
    }
    if let Some(due) = overdue_since(patient, Utc::now()) {
        let message = format!(
            "the running rollout's status was due {}",
            ago(due, Utc::now())
        );
        return Ok(fault(Grade::Warning, message));
    }
    let seen = "has seen this spec";
    Ok(match (lease, serving) {
        (Some((Lease { name, holder, .. }, _)), _) => {
            Grade::Ok.of(CHECK, format!("{seen}; {holder} holds Lease {name}"))
        }
        (
            None,
            Some(Deployment {
                namespace, name, ..
            }),
        ) => Grade::Ok.of(
            CHECK,
            format!("{seen}; Deployment {namespace}/{name} is ready"),
        ),
        (None, None) => Grade::Ok.of(
            CHECK,
            format!("{seen}; no Lease or Deployment was found to show that it still runs"),
        ),
    })
}

/// While a rollout progresses, each interval that ends is counted in status.
fn overdue_since(patient: &Patient, now: Time) -> Option<Time> {
    let status = &patient.status;
    let progress = status.progress.as_ref()?;
    let interval = patient
        .plan
        .as_ref()
        .ok()?
        .step_at(progress.weight)
        .interval;
    let due = progress.refresh_at.max(progress.iteration_ends_at);
    let late = (now - due - GRACE).to_std().ok()?;
    (status.phase == Some(Phase::Progressing) && late > interval).then_some(due)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn deployment(line: &str) -> Option<Deployment> {
        let args: Vec<_> = line.split(' ').collect();
        let containers = json!([{"args": ["proxy"]}, {"args": args}]);
        Deployment::read(&json!({"spec": {"template": {"spec": {"containers": containers}}}}))
    }

    #[test]
    fn reads_the_namespaces_that_a_deployment_serves() {
        let serves = |line| deployment(line).unwrap().serves("shop");
        assert!(serves("run --lease-namespace other"));
        assert!(serves("run --namespace=a --namespace b,shop"));
        assert!(serves("run -n $(POD_NAMESPACE)"));
        assert!(!serves("run -n shopping --namespace=a"));
        assert!(deployment("dashboard").is_none());
    }
}
