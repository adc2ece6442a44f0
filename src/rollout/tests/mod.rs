//! The state machine on a virtual clock, against a model of Knative and Prometheus.

mod controls;
mod faults;
mod gates;
mod impaired;
mod no_metric;
mod other_writers;
mod owned;
mod promises;
mod rollbacks;
mod rollouts;
mod unroutable_tags;
mod world;

use serde_json::json;

use super::{Health, HookAnswer, Milestone};
use crate::api::{Phase, Reason, StepOutcome, Verb};
use crate::traffic::tests::traffic;
use world::{World, name};
