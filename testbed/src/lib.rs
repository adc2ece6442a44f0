//! Real servers on loopback ports, and a stand-in for Knative, for serin's tests and demo.
//! Nothing here is in the product binary.

mod background;
mod browser;
mod cluster;
mod exporter;
mod knative;
mod operator;
mod port;
mod process;
mod programs;
mod prometheus;
mod testbed;
mod wait;

pub use browser::Browser;
pub use cluster::{ApiProxy, Call, Cluster, KubectlOutput, Treatment, condition};
pub use exporter::Exporter;
pub use knative::{
    Behaviour, Knative, KnativeService, LightKnative, LightService, Load, Revision, Shift, Split,
    Startup, Tally,
};
pub use operator::{Operator, OperatorBuilder};
pub use port::Port;
pub use process::{Process, Scratch, Signal};
pub use programs::Program;
pub use prometheus::{Prometheus, PrometheusProxy, ProxyMode, Sample, ScrapeTarget, Target};
pub use testbed::Testbed;
pub use wait::{PATIENCE, eventually, eventually_within};
