//! Gateway API's HTTPRoute and GRPCRoute, split through the weights of their `backendRefs`.

mod route;
mod service;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};

use self::route::Route;
use self::service::Service;
use super::backends::{Rule, Slot, Split};
use super::{Edit, Kind, Lookup, Patch, Platform, Query, Unseen, Watched, erase};
use crate::api::Preset;
use crate::rollout::Target;
use crate::traffic::{RevisionName, Traffic};

/// Gateway API's limit for one rule.
const MAX_BACKENDS: usize = 16;

static HTTP_ROUTE: Kind = route_kind::<false>("HTTPRoute", "httproutes");
static GRPC_ROUTE: Kind = route_kind::<true>("GRPCRoute", "grpcroutes");

const fn route_kind<const GRPC: bool>(name: &'static str, plural: &'static str) -> Kind {
    Kind {
        group: "gateway.networking.k8s.io",
        version: "v1",
        name,
        plural,
        remedy: "install the Gateway API CRDs",
        trim: erase::<Routed<GRPC>>,
    }
}

pub(super) const HTTP: Gateway<false> = Gateway;
pub(super) const GRPC: Gateway<true> = Gateway;

pub(super) struct Gateway<const GRPC: bool>;

/// Each kind needs a type of its own.
struct Routed<const GRPC: bool>(Route);

impl<const GRPC: bool> Watched for Routed<GRPC> {
    fn kind() -> &'static Kind {
        if GRPC { &GRPC_ROUTE } else { &HTTP_ROUTE }
    }

    fn trim(json: &str) -> serde_json::Result<Self> {
        Route::trim(json).map(Self)
    }
}

impl<const GRPC: bool> Platform for Gateway<GRPC> {
    fn kind(&self) -> &'static Kind {
        Routed::<GRPC>::kind()
    }

    fn presets(&self) -> &'static [Preset] {
        &[Preset::Traefik, Preset::Istio, Preset::Linkerd]
    }

    fn observe(&self, lookup: &Lookup, query: &Query) -> Result<Target, Unseen> {
        let Routed(route) = lookup.require::<Routed<GRPC>>(&query.target.name)?;
        if route.deleted {
            return Err(Unseen::being_deleted(query.target));
        }
        let split = split(route, query).map_err(Unseen::Unsupported)?;
        let mut target = split.target(&route.uid, |name| {
            let port = |(index, rule): (usize, &Rule)| {
                route.rules[index].ports[split.entry_for(name, rule)?]
            };
            service::health(lookup, name, split.rules().filter_map(port))
        })?;
        target.generation = route.generation;
        target.writer.clone_from(&route.writer);
        target.unconfirmed = (target.unconfirmed.take())
            .or_else(|| route.unaccepted.clone())
            .or_else(|| unresolved_canary(route, query, &target.traffic));
        Ok(target)
    }

    fn route(&self, lookup: &Lookup, query: &Query, traffic: &Traffic) -> Result<Patch, String> {
        let (kind, name) = (self.kind(), &query.target.name);
        let Ok(Routed(route)) = lookup.require::<Routed<GRPC>>(name) else {
            return Err(format!("{} {name} is gone", kind.name));
        };
        let stored = route.stored_rules.as_ref().map_or("[]", |json| json.get());
        let mut rules: Vec<Value> = serde_json::from_str(stored).map_err(|it| it.to_string())?;
        let is_gone =
            |name: &RevisionName| matches!(lookup.get::<Service>(name.as_str()), Ok(None));
        for (index, slots) in split(route, query)?.rewritten(traffic, is_gone) {
            if slots.len() > MAX_BACKENDS {
                return Err(format!(
                    "spec.rules[{index}] of {} {name} already has {MAX_BACKENDS} backendRefs, \
                     which is the limit; remove one",
                    kind.name
                ));
            }
            let (rule, stored) = (
                &route.rules[index].backends,
                &mut rules[index]["backendRefs"],
            );
            *stored = (slots.iter().map(|slot| backend_ref(slot, rule, stored))).collect();
        }
        Ok(Patch {
            kind,
            name: name.clone(),
            resource_version: route.resource_version.clone(),
            edit: Edit::Merge(json!({"spec": {"rules": rules}})),
        })
    }
}

fn split<'a>(route: &'a Route, query: &Query<'a>) -> Result<Split<'a>, String> {
    let target = query.target;
    let rules = route.rules.iter().enumerate();
    let rules = rules.filter(|(_, rule)| target.rule.is_none() || rule.name == target.rule);
    let rules: Vec<_> = rules.map(|(index, rule)| (index, &rule.backends)).collect();
    match &target.rule {
        Some(name) if rules.is_empty() => Err(format!(
            "{} {} has no rule named {name:?}; give a rule that name, or change spec.targetRef.rule",
            target.kind, target.name
        )),
        _ => Split::find(&rules, query),
    }
}

/// Keeps the port, the filters and every field that serin does not know.
fn backend_ref(slot: &Slot, rule: &Rule, stored: &Value) -> Value {
    let mut entry = stored[slot.source].clone();
    if slot.backend != rule.0[slot.source] {
        entry["weight"] = slot.backend.weight.into();
        if let Some(name) = &slot.backend.name {
            entry["name"] = name.as_str().into();
        }
    }
    entry
}

/// `ResolvedRefs` covers the whole route, so it holds a step only when it names the canary or no
/// other backend can be meant. A canary without traffic is no concern, so it never holds a rollback.
fn unresolved_canary(route: &Route, query: &Query, traffic: &Traffic) -> Option<String> {
    let carries = |name: &RevisionName| traffic.revisions().any(|own| own == name);
    let canary = query.canary.filter(|canary| carries(canary))?;
    let mut backends = route.rules.iter().flat_map(|rule| &rule.backends.0);
    let is_alone = backends.all(|backend| backend.name.as_ref().is_some_and(carries));
    let names_canary = |cause: &str| {
        let mut words = cause.split(|c: char| c != '-' && !c.is_ascii_alphanumeric());
        words.any(|word| word == canary.as_str())
    };
    let cause = (route.unresolved.iter()).find(|cause| is_alone || names_canary(cause))?;
    Some(format!("a reference is not resolved: {cause}"))
}
