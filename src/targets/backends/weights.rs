//! Between a rule's weights, which are ratios, and whole percents.

use crate::traffic::{Entry, Percent, RevisionName, Traffic};

/// Gateway API's limit.
pub(super) const MAX_WEIGHT: u64 = 1_000_000;

/// The nearest percents, in which any weight at all is at least 1 %. None if there is no weight.
pub(super) fn to_traffic(mut weights: Vec<(&RevisionName, u64)>) -> Option<Traffic> {
    weights.retain(|(_, weight)| *weight > 0);
    weights.truncate(100);
    let sum: u64 = weights.iter().map(|(_, weight)| weight).sum();
    let nearest = |weight: u64| ((weight * 100 + sum / 2) / sum).max(1) as u32;
    let mut percents: Vec<u32> = weights.iter().map(|(_, weight)| nearest(*weight)).collect();
    loop {
        let total: u32 = percents.iter().sum();
        let largest = percents.iter_mut().max()?;
        match total {
            100 => break,
            ..100 => *largest += 1,
            _ => *largest -= 1,
        }
    }
    let entries = (weights.into_iter().zip(percents))
        .map(|((name, _), percent)| Entry::named(name.clone(), Percent::saturating(percent)));
    Traffic::new(entries.collect()).ok()
}

/// Resizes a rule so that `pool` divides into `percents` exactly and keeps its ratio to `others`.
/// Returns the new pool. A pool that is a multiple of 100 divides in every way, so over any number
/// of steps the weights grow by at most that factor.
pub(super) fn make_divisible(pool: u64, others: &mut [u64], percents: &[u32]) -> u64 {
    let Some(largest_other) = others.iter().copied().max().filter(|&weight| weight > 0) else {
        return 100;
    };
    let grain = percents.iter().copied().map(u64::from).fold(100, gcd);
    let largest = pool.max(largest_other);
    for divisor in [1, others.iter().copied().fold(pool, gcd)] {
        let factor = 100 / gcd(100, pool / divisor * grain);
        if largest / divisor * factor <= MAX_WEIGHT {
            (others.iter_mut()).for_each(|weight| *weight = *weight / divisor * factor);
            return pool / divisor * factor;
        }
    }
    // No exact weights fit, and a rollback must not fail for that. Finest weights err the least.
    let stretched = |weight: u64, unit: u64| {
        let units = (weight * (MAX_WEIGHT / unit) + largest / 2) / largest;
        units.max(weight.min(1)) * unit
    };
    (others.iter_mut()).for_each(|weight| *weight = stretched(*weight, 1));
    stretched(pool, 100)
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
