//! Service accounts, and what they may do.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};

use super::{Cluster, kubeconfig};
use crate::eventually;

impl Cluster {
    /// A kubeconfig with a token of this service account, which is created if it is missing.
    pub async fn service_account_kubeconfig(&self, namespace: &str, name: &str) -> Result<PathBuf> {
        let account =
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}});
        let api = Api::<ServiceAccount>::namespaced(self.client()?, namespace);
        if api.get_opt(name).await?.is_none() {
            self.apply_object(namespace, &account).await?;
        }
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        let reply: Value = api
            .create_subresource("token", name, &PostParams::default(), &request)
            .await?;
        let token = reply["status"]["token"].as_str().context("no token")?;
        // A file of its own, since a process may be reading the account's last one.
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        self.scratch.write(
            &format!("kubeconfig.{serial}"),
            kubeconfig(&self.port, &self.identity, token),
        )
    }

    /// Asks about a service account of the namespace `home`. A request is a verb, a group, a
    /// resource and a namespace.
    pub async fn may(&self, home: &str, account: &str, request: [&str; 4]) -> Result<bool> {
        let [verb, group, resource, namespace] = request;
        let (api_version, kind) = ("authorization.k8s.io/v1", "SubjectAccessReview");
        let review = serde_json::from_value(json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {},
            "spec": {
                "user": format!("system:serviceaccount:{home}:{account}"),
                "resourceAttributes":
                    {"verb": verb, "group": group, "resource": resource, "namespace": namespace},
            },
        }))?;
        let api = self.api(api_version, kind, "")?;
        let answer = api.create(&PostParams::default(), &review).await?.data;
        answer["status"]["allowed"].as_bool().context("no answer")
    }

    /// Waits until [`may`](Self::may) says `allowed`. The authorizer lags a write of a Role or its
    /// binding, and serin stops if it is denied at its start.
    pub async fn wait_for_access(
        &self,
        home: &str,
        account: &str,
        request: [&str; 4],
        allowed: bool,
    ) -> Result<()> {
        let what = format!("allowed={allowed} for {account}: {request:?}");
        let answer = || self.may(home, account, request);
        eventually(&what, answer, |it| *it == allowed).await?;
        Ok(())
    }
}
