//! The command line: one file a command.

#[allow(dead_code)]
mod connection;
mod crds;
mod import;
#[allow(dead_code)]
mod manifest;
mod run;
mod validate;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Progressive canary rollouts for Kubernetes, judged on Prometheus request counts.
#[derive(Debug, Parser)]
#[command(name = "serin", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: connection::ClusterArgs,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the operator
    Run(Box<run::Args>),
    /// Print the CanaryConfig CRD
    Crds,
    /// Check manifests offline, by the API server's rules and serin's own
    Validate(validate::Args),
    /// Convert Fission CanaryConfigs and Flagger Canaries, and list what changes
    Import(import::Args),
}

/// Why a command could not do its job: a usage or connection error, which exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Failure(pub String);

/// A command's exit code, if it got as far as an answer.
pub(crate) type Outcome = Result<ExitCode, Failure>;

pub fn main() -> ExitCode {
    crate::tls::install_provider();
    let Cli { command, cluster } = Cli::parse();
    let outcome = match command {
        Command::Run(args) => run::run(*args, &cluster),
        Command::Crds => crds::run(),
        Command::Validate(args) => validate::run(args),
        Command::Import(args) => import::run(args),
    };
    outcome.unwrap_or_else(|failure| {
        let _ = writeln!(io::stderr(), "error: {failure}");
        ExitCode::from(2)
    })
}

/// Writes to standard output. A reader that has gone away, such as `head`, is not an error.
pub(crate) fn print(text: &str) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error, where a failure to write has nowhere to be reported.
pub(crate) fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
