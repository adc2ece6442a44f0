//! Finding the cluster, and what is said when that fails.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use serin_testbed::{Cluster, Port, Scratch};

use super::{exits, isolated, report, serin};
use crate::support::{SERIN, Scene, assert_mentions};

const COMMANDS: [&str; 7] = [
    "status",
    "status shop",
    "history shop",
    "watch shop",
    "wait shop",
    "abort shop",
    "dashboard --port 0",
];

fn kubeconfig_for(scratch: &Scratch, server: &str) -> Result<PathBuf> {
    let config = json!({
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only"}}],
        "clusters": [{"name": "only", "cluster": {"server": server}}],
    });
    scratch.write("kubeconfig", config.to_string())
}

async fn every_command_fails(kubeconfig: &Path, flags: &[&str], words: &[&str]) -> Result<()> {
    for line in COMMANDS {
        let mut command = isolated(SERIN, kubeconfig);
        command.args(flags).args(line.split(' '));
        assert_mentions(exits(2, command).await?.stderr, words);
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_is_not_configured_not_there_or_silent_is_a_clear_error() -> Result<()> {
    let scratch = Scratch::new()?;
    let mut homeless = isolated(SERIN, Path::new(""));
    homeless.arg("status").env("HOME", scratch.path());
    assert_mentions(
        exits(2, homeless).await?.stderr,
        &["no cluster is configured"],
    );
    let missing = scratch.path().join("missing");
    every_command_fails(&missing, &[], &["cannot read kubeconfig", "missing"]).await?;

    let closed = Port::reserve()?;
    let url = format!("http://{closed}");
    let kubeconfig = kubeconfig_for(&scratch, &url)?;
    every_command_fails(&kubeconfig, &[], &["cannot reach the cluster", &url]).await?;
    let mut doctor = isolated(SERIN, &kubeconfig);
    doctor.args(["doctor", "shop"]);
    assert_mentions(
        exits(2, doctor).await?.stderr,
        &["cannot reach the cluster"],
    );
    let words = ["no context \"prod\"", "--context: only"];
    every_command_fails(&kubeconfig, &["--context", "prod"], &words).await?;

    let silent = TcpListener::bind("127.0.0.1:0")?;
    let kubeconfig = kubeconfig_for(&scratch, &format!("http://{}", silent.local_addr()?))?;
    let flags = ["--request-timeout", "100ms"];
    every_command_fails(&kubeconfig, &flags, &["did not answer within 100ms"]).await
}

#[tokio::test]
async fn a_cluster_without_the_crd_says_how_to_install_it() -> Result<()> {
    let cluster = Cluster::start().await?;
    every_command_fails(
        cluster.kubeconfig(),
        &[],
        &["no CanaryConfig CRD", "serin crds"],
    )
    .await
}

#[tokio::test]
async fn a_missing_permission_is_named() -> Result<()> {
    let scene = Scene::new("forbidden").await?;
    let kubeconfig = (scene.testbed)
        .service_account_kubeconfig(&scene.namespace, "guest")
        .await?;
    every_command_fails(&kubeconfig, &[], &["forbidden", "guest", "Role"]).await
}

#[tokio::test]
async fn a_wrong_name_is_answered_with_the_right_ones() -> Result<()> {
    let scene = Scene::new("misspelt").await?;
    scene.declare("shop", json!({})).await?;
    for command in ["status", "history", "watch", "wait", "approve"] {
        let printed = exits(2, serin(&scene, &format!("{command} shpo"))).await?;
        assert_mentions(printed.stderr, &["no CanaryConfig shpo", "it has shop"]);
    }
    Ok(())
}

#[tokio::test]
async fn the_context_gives_the_namespace_and_is_repeated_in_advice() -> Result<()> {
    let (scene, scratch) = (Scene::new("context").await?, Scratch::new()?);
    let config = scene.declare("shop", json!({})).await?;
    report(&config, "shop-00002", "Paused", "AwaitingApproval", "").await?;
    let mut file: Value = fs::read_to_string(scene.testbed.kubeconfig())?.parse()?;
    let mut team = file["contexts"][0].clone();
    (team["name"], team["context"]["namespace"]) = ("team".into(), scene.namespace.clone().into());
    file["contexts"] = json!([file["contexts"][0], team]);
    let file = scratch.write("teams", file.to_string())?;

    let mut command = isolated(SERIN, &scratch.path().join("overridden"));
    command.arg("--kubeconfig").arg(&file);
    command.args(["status", "scc/shop", "--context", "team"]);
    let (namespace, file) = (&scene.namespace, file.display());
    let advice = format!("serin approve shop -n {namespace} --context team --kubeconfig {file}");
    assert_mentions(exits(0, command).await?.stdout, &[&advice]);
    Ok(())
}

#[tokio::test]
async fn kubectl_runs_it_as_a_plugin() -> Result<()> {
    let scene = Scene::new("plugin").await?;
    let config = scene.declare("shop", json!({})).await?;
    report(&config, "shop-00002", "Failed", "FailureRateExceeded", "").await?;
    let kubectl = scene.testbed.kubectl_program().await?;
    let folder = Path::new(env!("CARGO_BIN_EXE_kubectl-serin")).parent();
    let rest = std::env::var_os("PATH").context("no PATH")?;
    let path = folder.map(PathBuf::from).into_iter();
    let path = std::env::join_paths(path.chain(std::env::split_paths(&rest)))?;
    let plugin = |line: &str| {
        let mut command = isolated(kubectl, scene.testbed.kubeconfig());
        command
            .env("PATH", &path)
            .args(["serin", "-n", &scene.namespace]);
        command.args(line.split(' '));
        command
    };
    let status = exits(0, plugin("status shop")).await?;
    assert_mentions(status.stdout, &["kubectl serin retry shop"]);
    let help = exits(0, plugin("wait --help")).await?;
    assert_mentions(help.stdout, &["Usage: kubectl serin wait"]);
    exits(1, plugin("wait shop --revision shop-00002")).await?;
    Ok(())
}

#[tokio::test]
async fn bash_completes_commands_and_flags() -> Result<()> {
    let script = r#"
        source <("$0" completions bash)
        COMP_WORDS=(serin ap); COMP_CWORD=1; _serin serin ap serin; echo "${COMPREPLY[@]}"
        COMP_WORDS=(serin wait --rev); COMP_CWORD=2; _serin serin --rev wait; echo "${COMPREPLY[@]}"
    "#;
    let mut bash = isolated("bash", Path::new("unused"));
    bash.args(["-c", script, SERIN]);
    assert_eq!(exits(0, bash).await?.stdout, "approve\n--revision\n");
    Ok(())
}
