//! Which installation has claimed the config, and whether that one still runs.

use chrono::Utc;
use kube::ResourceExt;

use super::lease::Lease;
use super::operator::Install;
use super::{CallError, Finding, Grade, Patient, Visit, if_allowed};
use crate::cli::view::ago;
use crate::operator::{Claim, LeaseRef};

const CHECK: &str = "installation";

/// The installation whose claim is on the config.
pub(super) struct Holder {
    pub claim: Claim,
    life: Life,
}

/// Each text says how that is known, or why it is not.
enum Life {
    Alive(Lease),
    Gone(String),
    Unknown(&'static str),
}

impl Holder {
    /// None if there is no claim that an operator would respect.
    pub async fn find(visit: &Visit, patient: &Patient) -> Result<Option<Self>, CallError> {
        let config = &patient.config;
        let text = config.annotations().get(Claim::ANNOTATION);
        let claim = text.and_then(|text| Claim::parse(text, &config.uid()?));
        let Some(claim) = claim.filter(|it| it.selector.matches(&patient.labels())) else {
            return Ok(None);
        };
        let life = match &claim.lease {
            Some(lease) => life_of(visit, lease).await?,
            None => Life::Unknown("it has no Lease"),
        };
        Ok(Some(Self { claim, life }))
    }

    pub fn renewed_lease(&self) -> Option<&Lease> {
        match &self.life {
            Life::Alive(lease) => Some(lease),
            _ => None,
        }
    }
}

async fn life_of(visit: &Visit, claimed: &LeaseRef) -> Result<Life, CallError> {
    let found = Lease::find(visit, &claimed.namespace, Some(&claimed.name)).await;
    Ok(match if_allowed(found)? {
        None => Life::Unknown("you may not list Leases there"),
        Some(None) => Life::Gone("that Lease was deleted".to_owned()),
        Some(Some(lease)) if !lease.is_renewed => Life::Gone(lease.lapse()),
        Some(Some(lease)) if lease.scope != claimed.scope => {
            Life::Gone("its holder now has another --namespace or --selector".to_owned())
        }
        Some(Some(lease)) => Life::Alive(lease),
    })
}

pub(super) async fn check(
    visit: &Visit,
    patient: &Patient,
    Holder { claim, life }: &Holder,
    install: &Install,
) -> Result<Finding, CallError> {
    let held = format!("it is held by the installation with {claim}");
    let complaint = visit.last_event(patient, "InstallationConflict").await?;
    // An Event outlasts its cause, and one about an earlier holder says nothing of this one.
    let complaint = complaint.filter(|it| it.message.contains(&format!("{claim}. ")));
    let complaint = complaint.map(|it| {
        format!(
            "{} another said that it matches the config too",
            ago(it.at, Utc::now())
        )
    });
    let rival = install
        .rival
        .as_ref()
        .map(|it| format!("{it} matches the config too"))
        .or(complaint);
    let free = |finding: Finding, remedy: &str| {
        let annotate = visit.invocation.kubectl("annotate", &patient.config);
        finding
            .remedy(remedy)
            .command(format!("{annotate} {}-", Claim::ANNOTATION))
    };
    Ok(match (life, rival) {
        (Life::Gone(why), _) => {
            // With no operator at all, that is the fault, and the claim may be as it should.
            let grade = if install.is_down() { Grade::Warning } else { Grade::Failed };
            free(
                grade.of(CHECK, format!("{held}, which no longer serves it: {why}")),
                "Another takes over only if it may read that Lease, which a chart installed under \
                 a new name may not. Start the old one again, or free the config:",
            )
        }
        (Life::Alive(_), Some(rival)) => Grade::Warning.of(CHECK, format!("{held}; {rival}")).remedy(
            "Only the holder serves it. Change their --namespace or --selector so that one matches.",
        ),
        (Life::Alive(_), None) => Grade::Ok.of(CHECK, format!("{held}, which runs")),
        (Life::Unknown(why), rival) => {
            let grade = if rival.is_some() || !patient.is_observed() { Grade::Warning } else { Grade::Unknown };
            let rival = rival.map(|rival| format!("; {rival}")).unwrap_or_default();
            free(
                grade.of(CHECK, format!("{held}, which may or may not run: {why}{rival}")),
                "Only the holder serves it. If that one no longer runs, free the config:",
            )
        }
    })
}
