//! Rows of a reply in, one rollout's series out: hashes for labels, and counts for values.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::error::excerpt;
use super::fold::{Sample, Series, Side};
use super::reply::{Labels, Row};
use super::source::Source;
use super::{Client, Error, Millis};
use crate::api::{Counts, FailureCodes};

/// A push stamps `target_info` and the counters a moment apart; a scrape stamps them alike.
const PUSH_JITTER: Millis = 100;

/// Which requests count as failed.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Measure {
    Codes(FailureCodes),
    SlowerThan(Bound),
}

/// The upper bound of a bucket.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Bound {
    pub(super) value: f64,
    pub(super) text: String,
}

/// What one subject wants of its samples.
pub(super) struct Wish {
    pub(super) measure: Arc<Measure>,
    pub(super) start: Millis,
    /// Of the samples up to here, only the last few matter.
    pub(super) origin: Millis,
}

/// A subject's claim on the series with some key.
pub(super) struct Claim {
    pub(super) subject: usize,
    pub(super) side: Side,
    /// When a pod of the revision was scraped at this address, which another may have had before
    /// or since. Oldest first; empty if the series name their revision themselves.
    pub(super) scrapes: Vec<Millis>,
}

impl Claim {
    fn covers(&self, at: Millis) -> bool {
        let ends = self.scrapes.first().zip(self.scrapes.last());
        ends.is_none_or(|(first, last)| {
            at.saturating_add(PUSH_JITTER) >= *first && at.saturating_sub(PUSH_JITTER) <= *last
        })
    }

    fn scrape_before(&self, at: Millis) -> Option<Millis> {
        let mut earlier = self.scrapes.iter().copied();
        earlier.rfind(|scrape| *scrape < at.saturating_sub(PUSH_JITTER))
    }
}

#[derive(Default)]
pub(super) struct Harvest {
    counters: HashMap<(Side, u64), Counter>,
    problem: Option<Error>,
}

struct Counter {
    series: Series,
    /// Of a histogram, the bucket under the limit, while `series` holds the `+Inf` one.
    fast: Option<Vec<Sample>>,
}

impl Harvest {
    pub(super) fn take(
        &mut self,
        client: &Client,
        source: &Source,
        wish: &Wish,
        claim: &Claim,
        row: &Row<'_>,
    ) {
        let (labels, metric) = (&row.labels, &source.metric);
        let (failed, is_fast) = match &*wish.measure {
            Measure::Codes(codes) => match source.codes.status(labels) {
                Some(status) => (codes.contains(status), false),
                None => {
                    let label = source.codes.label();
                    let value = excerpt(labels.get(label));
                    self.problem = Some(Error::Unusable(format!(
                        "a series of {metric} has {label}={value:?}, which is no status code: \
                         check metrics.codeLabel, or leave the series out with metrics.matchers"
                    )));
                    return;
                }
            },
            Measure::SlowerThan(limit) => match Bound::of(labels) {
                Some(bound) if bound.value == limit.value => (false, true),
                Some(bound) if bound.value.is_infinite() => (false, false),
                _ => return,
            },
        };
        if row.is_native_histogram() {
            self.problem = Some(Error::Unusable(format!(
                "{metric} is a native histogram: name a counter or a classic histogram's _count"
            )));
            return;
        }
        let is_histogram = matches!(*wish.measure, Measure::SlowerThan(_));
        // Sums, since not every store sorts labels.
        let (mut id, mut replica) = (0u64, 0u32);
        for label in labels.iter() {
            if client.is_replica_label(label.0) && label.0 != source.codes.label() {
                replica = replica.wrapping_add(hash(label) as u32);
            } else if !(is_histogram && label.0 == "le") {
                id = id.wrapping_add(hash(label));
            }
        }
        let samples = samples(row, wish, claim, failed, replica);
        let Some(first) = samples.first() else {
            return;
        };
        let scraped_before = claim.scrape_before(first.at);
        let counter = self.counters.entry((claim.side, id));
        let counter = counter.or_insert_with(|| Counter {
            series: Series {
                id,
                instance: hash(address(labels)),
                side: claim.side,
                scraped_before,
                samples: Vec::new(),
            },
            fast: is_histogram.then(Vec::new),
        });
        // The replica that saw it first says when it began.
        counter.series.scraped_before = counter.series.scraped_before.min(scraped_before);
        match &mut counter.fast {
            Some(fast) if is_fast => fast.extend(samples),
            _ => counter.series.samples.extend(samples),
        }
    }

    pub(super) fn finish(self) -> Result<Vec<Series>, Error> {
        if let Some(problem) = self.problem {
            return Err(problem);
        }
        let order = |sample: &Sample| (sample.at, sample.replica);
        let mut all = Vec::with_capacity(self.counters.len());
        for Counter { mut series, fast } in self.counters.into_values() {
            series.samples.sort_by_key(order);
            if let Some(mut fast) = fast {
                if fast.is_empty() && !series.samples.is_empty() {
                    let problem = "the histogram's series do not all have the same buckets";
                    return Err(Error::Unusable(problem.to_owned()));
                }
                fast.sort_by_key(order);
                // A scrape of which only one bucket has arrived is left for the next read.
                series.samples.retain_mut(|sample| {
                    let Ok(index) = fast.binary_search_by_key(&order(sample), order) else {
                        return false;
                    };
                    let fast = fast[index].total.requests;
                    sample.total.failures = sample.total.requests.saturating_sub(fast);
                    true
                });
            }
            if !series.samples.is_empty() {
                all.push(series);
            }
        }
        Ok(all)
    }
}

fn samples(row: &Row<'_>, wish: &Wish, claim: &Claim, failed: bool, replica: u32) -> Vec<Sample> {
    let usable = row.values.iter().filter(|point| {
        let is_count = point.value.is_finite() && point.value >= 0.0;
        is_count && point.at >= wish.start && claim.covers(point.at)
    });
    // The last one is the baseline, and the one before it shows the scrape interval.
    let baselines = usable.clone().take_while(|point| point.at <= wish.origin);
    let needed = usable.skip(baselines.count().saturating_sub(2));
    let samples = needed.map(|point| {
        let requests = point.value.round() as u64;
        let failures = if failed { requests } else { 0 };
        Sample {
            at: point.at,
            total: Counts { requests, failures },
            replica,
        }
    });
    samples.collect()
}

pub(super) fn address<'a>(labels: &'a Labels<'_>) -> (&'a str, &'a str) {
    (labels.get("job"), labels.get("instance"))
}

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Bound {
    pub(super) fn of(labels: &Labels<'_>) -> Option<Self> {
        let text = labels.get("le");
        let value = text.parse().ok().filter(|value: &f64| *value > 0.0)?;
        let text = text.to_owned();
        Some(Self { value, text })
    }
}
