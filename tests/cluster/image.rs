//! What the Dockerfile's build is given. It needs no Docker, and builds nothing.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

#[test]
fn cargo_accepts_the_files_that_dockerignore_lets_through() -> Result<()> {
    let (root, context) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir()?);
    let rules = fs::read_to_string(root.join(".dockerignore"))?;
    let allowed = rules.lines().filter_map(|rule| rule.strip_prefix('!'));
    let mut copy = Command::new("cp");
    copy.current_dir(root).arg("-R").args(allowed);
    ensure!(copy.arg(context.path()).status()?.success());

    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--locked", "--no-deps", "--format-version=1"]);
    let output = cargo.current_dir(context.path()).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{complaint}");
    Ok(())
}
