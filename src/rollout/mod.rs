//! The state machine.

mod decision;
mod input;

pub use decision::{Decision, Event, HookCall, HookKey, Milestone, Subscription};
pub use input::{Health, HookAnswer, Input, Revision, Routing, Sighting, Target};
