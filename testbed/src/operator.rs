//! The real `serin run` as a child process.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};

use crate::background::{answers, http};
use crate::cluster::use_kubeconfig;
use crate::{Port, Process, Scratch, Signal, eventually};

/// The command line of an [`Operator`].
#[must_use]
pub struct OperatorBuilder {
    command: Command,
    prometheus_url: String,
    poll_interval: String,
    quiet: bool,
}

impl OperatorBuilder {
    pub fn new(
        binary: impl AsRef<Path>,
        kubeconfig: impl AsRef<Path>,
        prometheus_url: impl Into<String>,
    ) -> Self {
        let mut command = Command::new(binary.as_ref());
        command.arg("run").env("NO_COLOR", "1");
        let builder = Self {
            command,
            prometheus_url: prometheus_url.into(),
            poll_interval: "500ms".to_owned(),
            quiet: false,
        };
        builder.kubeconfig(kubeconfig)
    }

    pub fn namespace(self, namespace: &str) -> Self {
        self.args(["--namespace", namespace])
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn kubeconfig(mut self, path: impl AsRef<Path>) -> Self {
        use_kubeconfig(&mut self.command, path.as_ref());
        self
    }

    pub fn prometheus_url(mut self, url: impl Into<String>) -> Self {
        self.prometheus_url = url.into();
        self
    }

    pub fn poll_interval(mut self, interval: &str) -> Self {
        self.poll_interval = interval.to_owned();
        self
    }

    /// Does not print the log on drop.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// Starts it and waits for `/readyz`.
    pub async fn start(self) -> Result<Operator> {
        let operator = self.spawn()?;
        operator.wait_until_ready().await?;
        Ok(operator)
    }

    /// Starts it without waiting.
    pub fn spawn(mut self) -> Result<Operator> {
        let (scratch, port) = (Scratch::new()?, Port::reserve()?);
        self.command
            .args(["--prometheus-url", &self.prometheus_url])
            .args(["--poll-interval", &self.poll_interval])
            .args(["--http-addr", &port.to_string()]);
        Ok(Operator {
            process: Process::spawn(&mut self.command, scratch.path().join("serin.log"))?,
            port,
            quiet: self.quiet,
            _scratch: scratch,
        })
    }
}

/// A running `serin run`. Dropping it kills it and prints the end of its log, which the test
/// harness shows only for a failed test.
pub struct Operator {
    process: Process,
    port: Port,
    quiet: bool,
    _scratch: Scratch,
}

impl Operator {
    /// The base URL of `/healthz`, `/readyz` and `/metrics`.
    pub fn url(&self) -> String {
        format!("http://{}", self.port)
    }

    /// Its `/metrics` page.
    pub async fn metrics(&self) -> Result<String> {
        let reply = http().get(self.url() + "/metrics").send().await?;
        Ok(reply.error_for_status()?.text().await?)
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    pub async fn wait_until_ready(&self) -> Result<()> {
        let ready = self.url() + "/readyz";
        self.process.wait_until_ready(|| answers(&ready)).await
    }

    pub async fn wait_for_log(&self, text: &str) -> Result<()> {
        let found = || async { Ok(self.log().contains(text)) };
        eventually(&format!("{text:?} in the log"), found, |found| *found)
            .await
            .with_context(|| self.process.log_tail())?;
        Ok(())
    }

    /// Waits for it to exit by itself.
    pub async fn wait(&self) -> Result<ExitStatus> {
        self.process.wait().await
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.process.signal(Signal::Terminate)?;
        self.wait().await
    }

    /// Sends SIGKILL and waits for the exit.
    pub async fn kill(&self) -> Result<ExitStatus> {
        self.process.signal(Signal::Kill)?;
        self.wait().await
    }

    /// Sends SIGSTOP.
    pub fn freeze(&self) -> Result<()> {
        self.process.signal(Signal::Stop)
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        self.process.signal(Signal::Continue)
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        if !self.quiet {
            eprintln!("{}", self.process.log_tail());
        }
    }
}
