use anyhow::Result;
use serin_testbed::{Behaviour, Testbed};

#[tokio::test]
async fn a_service_account_may_do_only_what_a_role_allows() -> Result<()> {
    let testbed = Testbed::shared().await?;
    let namespace = testbed.namespace("rbac").await?;
    let kubeconfig = testbed
        .service_account_kubeconfig(&namespace, "reader")
        .await?;
    let kubeconfig = format!("--kubeconfig={}", kubeconfig.display());
    let list = ["get", "configmaps", "-n", &namespace, &kubeconfig];
    let refused = testbed.kubectl(&list).await?;
    assert!(refused.stderr.contains("Forbidden"), "{refused:?}");

    let grant = "
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reader}
rules: [{apiGroups: [''], resources: [configmaps], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
subjects: [{kind: ServiceAccount, name: reader}]
";
    testbed.apply(&namespace, grant).await?;
    let allowed = |output: &serin_testbed::KubectlOutput| output.status.success();
    serin_testbed::eventually("the role", || testbed.kubectl(&list), allowed).await?;
    Ok(())
}

#[tokio::test]
async fn knative_can_be_installed_late_and_outlasts_a_restart_of_the_api_server() -> Result<()> {
    let testbed = Testbed::start_without_knative().await?;
    let knative = testbed.knative();
    let create = || knative.create_service("default", "shop", Behaviour::healthy());
    assert!(create().await.is_err());

    knative.install().await?;
    let service = create().await?;
    testbed.stop_apiserver();
    assert!(service.get().await.is_err());
    assert_eq!(service.send(3).await?.count("shop-00001", 200), 3);

    testbed.restart_apiserver().await?;
    let revision = service.push_revision(Behaviour::healthy()).await?;
    assert_eq!(revision.name(), "shop-00002");
    Ok(())
}
