//! Other crates' errors, in words.

use std::error::Error;

use kube::client::AuthError;

use super::one_line;

const MAX_COMPLAINT_CHARS: usize = 500;

/// An error with its causes, which most libraries leave out.
pub(crate) fn explain(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |cause| (*cause).source());
    if let Some(failure) = causes.clone().find_map(plugin_failure) {
        return failure;
    }
    causes.skip(1).fold(error.to_string(), |text, cause| {
        let cause = cause.to_string();
        if text.contains(&cause) {
            text
        } else {
            format!("{text}: {cause}")
        }
    })
}

/// kube's own messages quote what a credential plugin printed, which may hold its token.
fn plugin_failure(error: &(dyn Error + 'static)) -> Option<String> {
    match error.downcast_ref()? {
        AuthError::AuthExecParse(_) => {
            Some("its credential plugin printed something other than an ExecCredential".to_owned())
        }
        AuthError::AuthExecRun { cmd, out } => {
            let failure = format!("its credential plugin {cmd} failed ({})", out.status);
            Some(match String::from_utf8_lossy(&out.stderr).trim() {
                "" => failure,
                said => format!("{failure}: {}", one_line(said, MAX_COMPLAINT_CHARS)),
            })
        }
        _ => None,
    }
}
