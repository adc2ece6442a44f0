//! The real `serin` binary against real servers.

mod cli;
mod crd;
mod knative;
mod manifests;
mod monitoring;
mod notifications;
mod safety;
mod startup;
mod support;
