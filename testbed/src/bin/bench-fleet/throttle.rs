//! An API server that has too little for serin, and cannot tell a rollback or a Lease from a step.

use std::time::{Duration, Instant};

use serin_testbed::{ApiProxy, Treatment};

use crate::table::Table;

/// About a third of what 1,000 rollouts need.
const REQUESTS_PER_ROLLOUT_AND_SECOND: f64 = 0.04;
const DELAY: Duration = Duration::from_millis(100);

/// A bucket of tokens that holds one second's worth.
pub(crate) fn impose(proxy: &ApiProxy, rollouts: usize) {
    let rate = (rollouts as f64 * REQUESTS_PER_ROLLOUT_AND_SECOND).max(2.0);
    let (mut tokens, mut filled_at) = (rate, Instant::now());
    proxy.set_policy(move |_| {
        let elapsed = std::mem::replace(&mut filled_at, Instant::now()).elapsed();
        tokens = rate.min(tokens + rate * elapsed.as_secs_f64());
        if tokens < 1.0 {
            return Treatment::Throttle;
        }
        tokens -= 1.0;
        Treatment::Delay(DELAY)
    });
}

pub(crate) fn report(proxy: &ApiProxy, table: &mut Table) {
    let calls = proxy.calls();
    let count = |part| {
        let own = calls.iter().filter(|(call, _)| call.path.contains(part));
        let refused = own.clone().filter(|(_, how)| *how == Treatment::Throttle);
        format!("{} of {}", refused.count(), own.count())
    };
    table.fact("requests answered with 429", count("/"));
    table.fact("those for the Lease", count("/leases"));
}
