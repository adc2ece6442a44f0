//! Finding Chromium. conda-forge has none, so a missing one comes from Debian.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

use super::{on_path, variable};
use crate::background::lock;

const VARIABLE: &str = "SERIN_TESTBED_CHROMIUM";
const NAMES: [&str; 3] = ["chromium", "chromium-browser", "google-chrome"];

pub(crate) fn is_root() -> bool {
    std::fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

/// The one in the variable, or on `PATH`. Failing both, root installs it.
pub(crate) fn locate() -> Result<PathBuf> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = lock(&ONE_AT_A_TIME);
    let find = || NAMES.iter().find_map(|name| on_path(name, "--version"));
    if let Some(found) = variable(VARIABLE).or_else(find) {
        return Ok(found);
    }
    let advice = format!("install Chromium, or name its program in {VARIABLE}");
    ensure!(is_root(), advice);
    for arguments in [
        "update",
        "install --yes --no-install-recommends chromium fonts-dejavu-core",
    ] {
        let mut apt = Command::new("apt-get");
        apt.args(arguments.split(' ')).stdin(Stdio::null());
        let output = apt.env("DEBIAN_FRONTEND", "noninteractive").output();
        let output = output.with_context(|| advice.clone())?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "apt-get failed; {advice}\n{errors}"
        );
    }
    find().context(advice)
}
