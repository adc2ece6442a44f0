//! Meeting a target: choosing its stable revision.

use super::machine::Machine;
use super::run::new_record;
use super::{Health, Routing};
use crate::api::{InheritedShare, Phase, Plan, Reason, TargetRecord};
use crate::traffic::{Percent, RevisionName};

impl Machine<'_> {
    /// Chooses stable and takes hold of the target, or reports why that must wait.
    pub(super) fn adopt(&mut self) -> bool {
        let plan = match self.draft.input.plan {
            Ok(_) if self.is_deleting() => return false,
            Ok(plan) => plan,
            Err(invalid) => {
                self.draft.report_invalid(invalid);
                return false;
            }
        };
        let stable = match self.choose_stable(plan) {
            Ok(stable) => stable,
            Err((reason, message)) => {
                self.draft.report(Phase::Pending, reason, message);
                return false;
            }
        };
        let stored = self.draft.input.status;
        let waited = matches!(
            stored.reason,
            Some(Reason::AwaitingRevision | Reason::TargetNotFound)
        ) && stored.phase == Some(Phase::Pending);
        let stands = self.standing_outcome(&stable);
        if stands.is_none() && (waited || stored.target.is_some()) {
            let message = format!(
                "{stable} was serving when serin found the target, and became stable unjudged"
            );
            self.record_unjudged(None, &stable, Reason::PromotedUnjudged, message);
        }
        self.held = TargetRecord {
            uid: self.target.uid.clone(),
            ..TargetRecord::default()
        };
        if let Some((id, canary)) = stands {
            self.held.last_candidate = Some(canary.clone());
            (
                self.draft.status.rollout_id,
                self.draft.status.canary_revision,
            ) = (Some(id), Some(canary));
        }
        self.take_as_stable(stable);
        true
    }

    /// A route that is created again points at the same backends, so a canary that was taken back
    /// stays so. A target's own revisions are new ones, whatever their names.
    fn standing_outcome(&self, stable: &RevisionName) -> Option<(String, RevisionName)> {
        let last = self.draft.status.history.last()?;
        let was_cut_off = matches!(
            last.reason,
            Some(Reason::TargetReplaced | Reason::TargetNotFound)
        );
        let stands = self.target.routing == Routing::Backends
            && matches!(last.phase, Some(Phase::Failed | Phase::Aborted))
            && !was_cut_off
            && last.canary_revision != *stable
            && self.candidate() == Some(&last.canary_revision);
        stands.then(|| (last.rollout_id.clone(), last.canary_revision.clone()))
    }

    fn choose_stable(&self, plan: &Plan) -> Result<RevisionName, (Reason, String)> {
        let waiting = || {
            let mut message = "waiting for the target's first revision to be ready".to_owned();
            if let Some(first) = self
                .target
                .traffic
                .revisions()
                .next()
                .or(self.target.latest_created.as_ref())
            {
                message += &format!(": {}", self.ailment(first));
            }
            (Reason::AwaitingRevision, message)
        };
        if !self
            .target
            .revisions
            .iter()
            .any(|revision| revision.health == Health::Ready)
        {
            return Err(waiting());
        }
        let traffic = &self.target.traffic;
        let is_first = self
            .draft
            .status
            .history
            .iter()
            .all(|record| record.stable_revision.is_none());
        // A config that is created again after its promotion must not undo that promotion.
        let promoted = traffic
            .sole_revision()
            .is_some_and(|sole| plan.canary_revision.as_ref() == Some(sole));
        // serin lets a route float only on deletion, and only to the revision that was stable.
        let promoted =
            promoted || (self.target.written_by_serin && traffic.floating_share() > Percent::NONE);
        let Some(seed) = plan
            .stable_revision
            .as_ref()
            .filter(|_| is_first && !promoted)
        else {
            return self
                .busiest_revision(plan.canary_revision.as_ref())
                .ok_or_else(waiting);
        };
        let serves = traffic.share(seed) > Percent::NONE;
        if serves || (self.target.can_serve(seed) && traffic.floating_share() > Percent::NONE) {
            return Ok(seed.clone());
        }
        let problem = match self.target.can_serve(seed) {
            true => format!("{seed} has no traffic ({traffic})"),
            false => self.ailment(seed),
        };
        Err((
            Reason::StableUnavailable,
            format!(
                "spec.stableRevision: {problem}; name the revision that serves, or remove the field"
            ),
        ))
    }

    /// The revision that serves most requests now, and `last_resort` only if no other serves any.
    pub(super) fn busiest_revision(
        &self,
        last_resort: Option<&RevisionName>,
    ) -> Option<RevisionName> {
        let traffic = &self.target.traffic;
        let floats_to = self
            .target
            .latest_serving
            .as_ref()
            .or(self.target.latest_ready.as_ref());
        let share = |revision: &RevisionName| {
            let floating = if floats_to == Some(revision) {
                traffic.floating_share().get()
            } else {
                0
            };
            traffic.share(revision).get() + floating
        };
        let serving = traffic
            .revisions()
            .chain(floats_to)
            .filter(|revision| share(revision) > 0);
        // Of two with equal shares the older has the better claim to have been proved.
        let rank = |revision: &&RevisionName| {
            (
                last_resort == Some(revision),
                100 - share(revision).min(100),
                self.age_rank(revision),
            )
        };
        serving.min_by_key(rank).cloned()
    }

    /// Makes `stable` the stable revision. What other revisions have now, they may keep.
    pub(super) fn take_as_stable(&mut self, stable: RevisionName) {
        let traffic = &self.target.traffic;
        let mut others: Vec<&RevisionName> = traffic.revisions().collect();
        others.retain(|&other| *other != stable && traffic.share(other) > Percent::NONE);
        others.retain(|&other| self.candidate() != Some(other));
        others.sort();
        others.dedup();
        let inherited = |other: &RevisionName| InheritedShare {
            revision: other.clone(),
            percent: traffic.share(other),
        };
        self.held.inherited = others.into_iter().map(inherited).collect();
        self.draft.status.stable_revision = Some(stable);
    }

    /// Writes into history that `revision` became stable without a rollout, and returns the id.
    pub(super) fn record_unjudged(
        &mut self,
        before: Option<&RevisionName>,
        revision: &RevisionName,
        reason: Reason,
        message: String,
    ) -> String {
        let now = self.draft.now;
        let mut record = new_record(&self.draft.status, &self.target.uid, before, revision, now);
        (record.finished_at, record.phase) = (Some(now), Some(Phase::Succeeded));
        (record.reason, record.message) = (Some(reason), message);
        let id = record.rollout_id.clone();
        self.draft.remember(record);
        id
    }
}
