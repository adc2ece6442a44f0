//! What the Dockerfile's build is given. It needs no Docker, and builds nothing.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

/// The names of the targets that Cargo finds in a workspace.
fn targets(folder: &Path) -> Result<Vec<String>> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--locked", "--no-deps", "--format-version=1"]);
    let output = cargo.current_dir(folder).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{complaint}");
    let metadata: Value = serde_json::from_slice(&output.stdout)?;
    let packages = metadata["packages"].as_array().into_iter().flatten();
    let targets = packages.filter_map(|it| it["targets"].as_array()).flatten();
    Ok(targets.map(|target| target["name"].to_string()).collect())
}

/// `cargo metadata` passes over a declared target that is missing, and `cargo build` does not.
#[test]
fn dockerignore_lets_through_every_target_that_cargo_toml_declares() -> Result<()> {
    let (root, context) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir()?);
    let rules = fs::read_to_string(root.join(".dockerignore"))?;
    let allowed = rules.lines().filter_map(|rule| rule.strip_prefix('!'));
    let mut copy = Command::new("cp");
    copy.current_dir(root).arg("-R").args(allowed);
    ensure!(copy.arg(context.path()).status()?.success());

    let manifest = fs::read_to_string(root.join("Cargo.toml"))?;
    let mut declared = targets(root)?;
    declared.retain(|name| manifest.contains(&format!("name = {name}")));
    ensure!(!declared.is_empty());
    let found = targets(context.path())?;
    for name in declared {
        ensure!(found.contains(&name), ".dockerignore leaves out {name}");
    }
    Ok(())
}
