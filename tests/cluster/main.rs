//! The real `serin` binary against real servers.

mod cli;
mod crd;
mod knative;
mod manifests;
mod safety;
mod startup;
mod support;
