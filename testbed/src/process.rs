//! Child processes and folders that go away however this process ends.
//!
//! Destructors do not run after `kill -9`, after Ctrl-C or for a static, but the kernel always
//! closes pipes. So each resource has a watchdog: a shell that waits for the end of a pipe from us.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::background::lock;
use crate::eventually;

const TAIL_LINES: usize = 30;

struct Watchdog(Child);

impl Watchdog {
    /// It leads a process group of its own, out of reach of the terminal's Ctrl-C.
    fn start(cleanup: &str, argument: &Path) -> Result<Self> {
        Command::new("/bin/sh")
            .arg("-c")
            .arg(format!("trap '' HUP INT TERM; read -r line; {cleanup}"))
            .arg("serin-testbed-watchdog")
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
            .context("cannot start /bin/sh")
    }
}

/// A temporary folder. Declare it after the processes that use it, so that it is dropped last.
pub struct Scratch {
    folder: TempDir,
    watchdog: Watchdog,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let folder = TempDir::with_prefix("serin-testbed-")?;
        // The pause lets the other watchdogs stop whatever still writes here.
        let watchdog = Watchdog::start(r#"sleep 1; rm -rf -- "$1""#, folder.path())?;
        Ok(Self { folder, watchdog })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file into the folder and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path().join(name);
        fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.path());
        let _ = self.watchdog.0.kill();
        let _ = self.watchdog.0.wait();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Interrupt,
    Terminate,
    Kill,
    Stop,
    Continue,
}

impl Signal {
    fn name(self) -> &'static str {
        match self {
            Self::Interrupt => "INT",
            Self::Terminate => "TERM",
            Self::Kill => "KILL",
            Self::Stop => "STOP",
            Self::Continue => "CONT",
        }
    }
}

/// A child process whose output goes to a file. It and its own children are killed on drop.
pub struct Process {
    name: String,
    log: PathBuf,
    child: Mutex<Child>,
    watchdog: Watchdog,
}

impl Process {
    /// Starts `command`, appending its output to `log`.
    pub fn spawn(command: &mut Command, log: impl Into<PathBuf>) -> Result<Self> {
        let log = log.into();
        let name = command.get_program().display().to_string();
        let output = File::options().create(true).append(true).open(&log)?;
        // The child joins the watchdog's group, so no id that could be reused is ever signalled.
        let mut watchdog = Watchdog::start("kill -s KILL 0", &log)?;
        let child = command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(watchdog.0.id().try_into()?)
            .spawn()
            .inspect_err(|_| drop(watchdog.0.wait()))
            .with_context(|| format!("cannot start {name}"))?;
        Ok(Self {
            name,
            log,
            child: Mutex::new(child),
            watchdog,
        })
    }

    pub fn id(&self) -> u32 {
        lock(&self.child).id()
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Result<Option<ExitStatus>> {
        Ok(lock(&self.child).try_wait()?)
    }

    /// Waits for it to exit.
    pub async fn wait(&self) -> Result<ExitStatus> {
        let what = format!("{} to exit", self.name);
        eventually(
            &what,
            || async { self.exit_status()?.context("it still runs") },
            |_| true,
        )
        .await
        .with_context(|| self.log_tail())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        // While the lock is held nobody reaps the child, so its id cannot pass to a stranger.
        let mut child = lock(&self.child);
        if let Some(status) = child.try_wait()? {
            bail!("{} has ended ({status}). {}", self.name, self.log_tail());
        }
        let kill = format!("kill -s {} {}", signal.name(), child.id());
        let status = Command::new("/bin/sh").args(["-c", &kill]).status()?;
        ensure!(status.success(), "`{kill}` failed");
        Ok(())
    }

    /// Waits until `probe` succeeds. Fails at once, with the end of the log, if the process exits.
    pub async fn wait_until_ready<F: Future<Output = Result<()>>>(
        &self,
        probe: impl Fn() -> F,
    ) -> Result<()> {
        let exit_or_ready = || async {
            match self.exit_status()? {
                Some(status) => Ok(Some(status)),
                None => probe().await.map(|()| None),
            }
        };
        let what = format!("{} to be ready", self.name);
        match eventually(&what, exit_or_ready, |_| true).await {
            Ok(None) => Ok(()),
            Ok(Some(status)) => bail!("{} ended ({status}). {}", self.name, self.log_tail()),
            Err(error) => bail!("{error:#}. {}", self.log_tail()),
        }
    }

    /// Everything that it wrote to stdout and stderr.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The last lines of the log, for an error message.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
        format!("The log of {} ends:\n{tail}", self.name)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
        // Waiting closes the pipe first, which makes the watchdog end the rest of the group.
        let _ = self.watchdog.0.wait();
    }
}
