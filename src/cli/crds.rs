//! `serin crds`

use std::process::ExitCode;

use super::{Failure, Outcome, print};

pub(super) fn run() -> Outcome {
    let yaml = serde_saphyr::to_string(&crate::api::crd());
    print(&yaml.map_err(|error| Failure(format!("cannot write the CRD as YAML: {error}")))?)?;
    Ok(ExitCode::SUCCESS)
}
