//! `kubectl serin`: starts the `serin` that is installed beside it, or else the one on `PATH`.
//! It does not link the library, so it adds almost nothing to a build.

use std::env;
use std::io::{self, Write};
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let name = format!("serin{}", env::consts::EXE_SUFFIX);
    let beside = env::current_exe().map(|path| path.with_file_name(&name));
    let program = beside.ok().filter(|path| path.is_file());
    let mut command = Command::new(program.unwrap_or_else(|| name.into()));
    run(command.args(env::args_os().skip(1))).unwrap_or_else(|error| {
        let advice = "install it beside kubectl-serin or on PATH";
        let _ = writeln!(io::stderr(), "error: cannot start serin: {error}; {advice}");
        ExitCode::from(2)
    })
}

#[cfg(unix)]
fn run(command: &mut Command) -> io::Result<ExitCode> {
    use std::os::unix::process::CommandExt;
    Err(command.arg0("kubectl-serin").exec())
}

#[cfg(not(unix))]
fn run(command: &mut Command) -> io::Result<ExitCode> {
    let code = command.status()?.code().and_then(|c| u8::try_from(c).ok());
    Ok(ExitCode::from(code.unwrap_or(2)))
}
