//! The testbed's own tests.

mod prometheus;
