//! The real `serin` binary against real servers.

mod crd;
mod knative;
mod startup;
mod support;
