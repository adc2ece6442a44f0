//! `spec.warmUp`: capacity comes before traffic.

use super::draft::Draft;
use super::machine::Machine;
use super::run::Run;
use super::{Revision, Sighting};
use crate::api::{Capacity, HeldScale, Plan, Reason, Replicas};
use crate::traffic::Percent;

impl Machine<'_> {
    /// Holds the canary at what its next step needs, and stable at what takes everything back.
    pub(super) fn hold_scales(&mut self, run: &mut Run, plan: &Plan) {
        self.draft.status.capacity = None;
        let target = self.target;
        let pair = target
            .revision(&run.stable)
            .zip(target.revision(&run.canary));
        let Some((stable, canary)) = pair.filter(|_| plan.warm_up && target.can_serve(&run.canary))
        else {
            return;
        };
        // A revision scales past what is held only when the load has grown.
        let grown = Some(canary.ready_replicas).filter(|&ready| Some(ready) > canary.min_scale);
        let full = run
            .progress
            .full_scale
            .unwrap_or(1)
            .max(stable.ready_replicas)
            .max(grown.unwrap_or(0));
        run.progress.full_scale = Some(full);
        let weight = plan
            .step_after(run.progress.weight)
            .map_or(Percent::ALL, |step| step.weight);
        self.draft.status.capacity = Some(Capacity {
            canary: self.hold_scale(canary, full.saturating_mul(weight.get()).div_ceil(100)),
            stable: self.hold_scale(stable, full),
        });
    }

    fn hold_scale(&mut self, revision: &Revision, wanted: u32) -> Replicas {
        let needed = wanted.min(
            revision
                .max_scale
                .filter(|&max| max > 0)
                .unwrap_or(u32::MAX),
        );
        if revision.min_scale.unwrap_or(0) < needed {
            let held = &mut self.held.held_scales;
            if held.iter().all(|held| held.revision != revision.name) {
                held.push(HeldScale {
                    revision: revision.name.clone(),
                    original: revision.min_scale,
                });
            }
            self.draft
                .decision
                .min_scales
                .push((revision.name.clone(), Some(needed)));
        }
        Replicas {
            needed,
            ready: revision.ready_replicas,
        }
    }

    /// Which revision has too few replicas, as a clause.
    pub(super) fn shortage(&self, run: &Run) -> Option<String> {
        let capacity = self.draft.status.capacity?;
        let both = [
            (&run.canary, capacity.canary),
            (&run.stable, capacity.stable),
        ];
        let (name, replicas) = both
            .into_iter()
            .find(|(_, replicas)| replicas.ready < replicas.needed)?;
        Some(format!(
            "{name} has {} of the {} ready replicas needed",
            replicas.ready, replicas.needed
        ))
    }

    /// Restores scales that no rollout needs. One is forgotten only once it is seen restored.
    pub(super) fn release_scales(&mut self) {
        // A scale that cannot be read would pass for one that is restored.
        if matches!(self.draft.input.target, Sighting::Forbidden(_)) {
            return;
        }
        let (status, decision) = (&self.draft.status, &mut self.draft.decision);
        let is_warming =
            status.progress.is_some() && self.draft.input.plan.map_or(true, |plan| plan.warm_up);
        self.held.held_scales.retain(|held| {
            let in_rollout = [&status.stable_revision, &status.canary_revision]
                .iter()
                .any(|name| name.as_ref() == Some(&held.revision));
            if is_warming && in_rollout {
                return true;
            }
            decision
                .min_scales
                .retain(|(revision, _)| *revision != held.revision);
            let revision = self.target.revision(&held.revision);
            let is_raised = revision.is_some_and(|revision| revision.min_scale != held.original);
            if is_raised {
                decision
                    .min_scales
                    .push((held.revision.clone(), held.original));
            }
            is_raised
        });
    }
}

impl Draft<'_> {
    /// Deals with the scales that a deleted config holds on a target that is out of sight for
    /// `reason`. Returns what the deletion waits for, as a clause, if it must wait.
    pub(super) fn leave_scales(&mut self, reason: Reason) -> Option<String> {
        let held = &self.status.target.as_ref()?.held_scales;
        if self.input.deleted_at.is_none() || held.is_empty() {
            return None;
        }
        let originals = held.iter().map(|it| (it.revision.clone(), it.original));
        match reason {
            // It may stay so for good, but its revisions can be written, before the finalizer goes.
            Reason::UnsupportedTarget => {
                self.decision.min_scales.extend(originals);
                None
            }
            Reason::PermissionDenied => {
                let each = originals.map(|(revision, original)| match original {
                    Some(scale) => format!("{revision} (to {scale})"),
                    None => format!("{revision} (to none)"),
                });
                Some(format!(
                    "the deletion waits to restore the minimum scale of {}. Mend the cause, or do \
                     that by hand and remove the finalizer",
                    Vec::from_iter(each).join(", ")
                ))
            }
            _ => None,
        }
    }
}
