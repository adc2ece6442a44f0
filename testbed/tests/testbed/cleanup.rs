use std::collections::BTreeSet;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use serin_testbed::{Port, Process, Program, Prometheus, Scratch, Signal, eventually};

/// Set in a copy of this test binary that plays the owner of a server.
const OWNER_ROLE: &str = "SERIN_TESTBED_TEST_OWNER";

/// Keeps a server in a static, which is never dropped, and ends when a file appears.
async fn own_a_server(stop_file: &Path) -> Result<()> {
    static SERVER: OnceLock<Prometheus> = OnceLock::new();
    let server = Prometheus::start().await?;
    println!("\nserving {}", SERVER.get_or_init(|| server).url());
    eventually(
        "the stop file",
        || async { Ok(stop_file.exists()) },
        |stop| *stop,
    )
    .await?;
    panic!("told to panic");
}

#[tokio::test]
async fn servers_and_folders_go_away_however_their_owner_ends() -> Result<()> {
    if let Some(stop_file) = std::env::var_os(OWNER_ROLE) {
        return own_a_server(Path::new(&stop_file)).await;
    }
    // An owner that had to install it would do so against the clock, in the folder that is counted.
    Program::PROMETHEUS.locate().await?;
    let endings = [None, Some(Signal::Terminate), Some(Signal::Kill)];
    futures::future::try_join_all(endings.map(end_an_owner)).await?;
    Ok(())
}

async fn end_an_owner(signal: Option<Signal>) -> Result<()> {
    let (scratch, temporary) = (Scratch::new()?, Scratch::new()?);
    let owner = Process::spawn(
        Command::new(std::env::current_exe()?)
            .args(["--nocapture", "servers_and_folders_go_away"])
            .env(OWNER_ROLE, scratch.path().join("stop"))
            .env("TMPDIR", temporary.path()),
        scratch.path().join("log"),
    )?;
    let announced = || async {
        let log = owner.log();
        let line = log
            .split_once("serving http://")
            .and_then(|(_, rest)| rest.split_once('\n'));
        Ok(line.with_context(|| log.clone())?.0.to_owned())
    };
    let addr = eventually("the owner's server", announced, |_| true).await?;
    let left = || async {
        Ok((
            TcpStream::connect(&addr).is_ok(),
            temporary.path().read_dir()?.count(),
        ))
    };
    assert_eq!(left().await?, (true, 1));

    match signal {
        Some(signal) => owner.signal(signal)?,
        None => drop(scratch.write("stop", "")?),
    }
    assert!(!owner.wait().await?.success());
    eventually("the clean-up", left, |left| *left == (false, 0)).await?;
    Ok(())
}

#[tokio::test]
async fn a_failed_start_shows_the_end_of_the_log() -> Result<()> {
    let scratch = Scratch::new()?;
    let mut command = Command::new("sh");
    command.args(["-c", "echo no such flag >&2; exit 3"]);
    let process = Process::spawn(&mut command, scratch.path().join("log"))?;
    let failure = process
        .wait_until_ready(|| async { bail!("not yet") })
        .await;
    let message = format!("{:#}", failure.unwrap_err());
    assert!(
        message.contains("status: 3") && message.contains("no such flag"),
        "{message}"
    );
    Ok(())
}

#[test]
fn reserved_ports_differ_although_nothing_listens() -> Result<()> {
    let ports = (0..300)
        .map(|_| Port::reserve())
        .collect::<Result<Vec<_>>>()?;
    let numbers: BTreeSet<_> = ports.iter().map(Port::number).collect();
    assert_eq!(numbers.len(), ports.len());
    Ok(())
}
