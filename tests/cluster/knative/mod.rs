//! Rollouts on Knative Services. Knative itself is the testbed's stand-in.

mod evidence;
mod holding;
mod rollouts;
