//! The `serin` binary, which the testbed knows only by its command line.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Builds it with this Cargo profile, and returns its path.
pub(crate) fn build(profile: &str) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo
        .args(["build", "--bin", "serin", "--profile", profile])
        .arg("--message-format=json-render-diagnostics")
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    // `cargo run` describes this package in the environment. Some build scripts watch those
    // variables, and would rebuild their crates on every run.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    stdout_of(&mut cargo)?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no executable")
}

/// What `serin crds` prints.
pub(crate) fn crds(serin: &Path) -> Result<String> {
    stdout_of(Command::new(serin).arg("crds"))
}

fn stdout_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program:?}"))?;
    let status = output.status;
    ensure!(status.success(), "{program:?} ended with {status}");
    Ok(String::from_utf8(output.stdout)?)
}
