//! `serin run --request-timeout`.

use std::net::TcpListener;

use anyhow::Result;
use serde_json::json;
use serin_testbed::Scratch;

use super::{exits, isolated};
use crate::support::{SERIN, assert_mentions};

#[tokio::test]
async fn the_operator_gives_a_silent_api_server_the_time_that_it_is_told_to() -> Result<()> {
    let (scratch, silent) = (Scratch::new()?, TcpListener::bind("127.0.0.1:0")?);
    let url = format!("http://{}", silent.local_addr()?);
    let kubeconfig = json!({
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only"}}],
        "clusters": [{"name": "only", "cluster": {"server": url}}],
    });
    let mut run = isolated(SERIN, &scratch.write("kubeconfig", kubeconfig.to_string())?);
    run.args([
        "run",
        "--request-timeout",
        "100ms",
        "--prometheus-url",
        &url,
    ]);

    assert_mentions(exits(2, run).await?.stderr, &["no answer within 100ms"]);
    Ok(())
}
