use std::sync::Arc;

use super::service::Slice;
use super::*;
use crate::api::{CanaryConfigStatus, TargetRef};
use crate::rollout::Health;
use crate::targets::{Cache, Change, Object, Watch};
use crate::traffic::Percent;

/// A rollout from v1 to v2 on a route of generation 2.
struct Shop {
    route: Value,
    target: Value,
    /// Of v2. Those of v1 are ready.
    endpoints: Value,
}

fn to(name: &str, weight: u32) -> Value {
    json!({"name": name, "port": 80, "weight": weight})
}

fn parent(name: &str, generation: i64, accepted: &str) -> Value {
    let accepted =
        json!({"type": "Accepted", "status": accepted, "observedGeneration": generation});
    json!({"parentRef": {"name": name, "namespace": "default"}, "conditions": [accepted]})
}

impl Shop {
    fn new(backends: Value) -> Self {
        Self {
            route: json!({
                "metadata": {"name": "shop", "generation": 2},
                "spec": {
                    "parentRefs": [{"name": "inner"}, {"name": "outer"}],
                    "rules": [{"backendRefs": backends}],
                },
                "status": {"parents": [parent("inner", 2, "True")]},
            }),
            target: json!({"apiVersion": "any/v1", "kind": "HTTPRoute", "name": "shop"}),
            endpoints: json!([{"conditions": {"ready": true}}]),
        }
    }

    fn ask<T>(&self, question: impl Fn(&Lookup, &Query) -> T) -> T {
        let service = |name| json!({"metadata": {"name": name}, "spec": {"ports": [{"port": 80}]}});
        let slice = |name, endpoints| {
            let labels = json!({"kubernetes.io/service-name": name});
            json!({"metadata": {"name": name, "labels": labels}, "endpoints": endpoints})
        };
        let slices = vec![
            slice("v1", json!([{}])),
            slice("v2", self.endpoints.clone()),
        ];
        let mut cache = Cache::new(false);
        for (kind, objects) in [
            (HTTP.kind(), vec![self.route.clone()]),
            (Service::kind(), vec![service("v1"), service("v2")]),
            (Slice::kind(), slices),
        ] {
            let namespace = None;
            let watch = Watch { kind, namespace };
            for mut object in objects {
                for (key, value) in [
                    ("namespace", "default"),
                    ("uid", "u"),
                    ("resourceVersion", "7"),
                ] {
                    object["metadata"][key] = value.into();
                }
                let object = Object::read(kind, &object.to_string()).unwrap();
                cache.apply(&watch, Change::Put(object));
            }
            cache.apply(&watch, Change::Listed);
        }
        let target: TargetRef = serde_json::from_value(self.target.clone()).unwrap();
        let status = CanaryConfigStatus {
            stable_revision: "v1".parse().ok(),
            canary_revision: "v2".parse().ok(),
            ..CanaryConfigStatus::default()
        };
        let namespace = Arc::from("default");
        question(
            &cache.lookup(&namespace),
            &Query::new(&target, None, &status),
        )
    }

    fn observe(&self) -> Result<Target, Unseen> {
        self.ask(|lookup, query| HTTP.observe(lookup, query))
    }

    fn lag(&self) -> String {
        self.observe().unwrap().unconfirmed.unwrap_or_default()
    }

    fn canary_health(&self) -> Health {
        let target = self.observe().unwrap();
        target
            .revision(&"v2".parse().unwrap())
            .unwrap()
            .health
            .clone()
    }

    fn halved(&self) -> Result<Value, String> {
        let (stable, canary) = ("v1".parse().unwrap(), "v2".parse().unwrap());
        let traffic = self.observe().unwrap().traffic;
        let traffic = traffic.split(&stable, &canary, Percent::saturating(50), None);
        let patch = self.ask(|lookup, query| HTTP.route(lookup, query, traffic.as_ref().unwrap()));
        Ok(patch?.into_body().1)
    }

    fn unresolved(mut self, message: &str) -> Self {
        let refs = json!({"type": "ResolvedRefs", "status": "False", "message": message});
        let conditions = &mut self.route["status"]["parents"][0]["conditions"];
        conditions.as_array_mut().unwrap().push(refs);
        self
    }
}

#[test]
fn copies_stable_for_the_canary_and_keeps_fields_that_it_does_not_know() {
    let stable = |name| json!({"name": name, "port": 80, "weight": 1, "filters": [{"new": true}]});
    let foreign = [
        json!({"name": "v2", "namespace": "other", "port": 80}),
        json!({"name": "v1", "group": "example.com", "kind": "Bucket"}),
    ];
    let mut shop = Shop::new(json!([foreign[0], foreign[1], stable("v1")]));
    shop.route["spec"]["rules"][0]["backendRefs"][2]["weight"] = 2.into();
    shop.route["spec"]["rules"][0]["future"] = json!({"x": [1]});
    let backends = json!([foreign[0], foreign[1], stable("v1"), stable("v2")]);
    assert_eq!(
        shop.halved().unwrap(),
        json!({
            "metadata": {"resourceVersion": "7"},
            "spec": {"rules": [{"backendRefs": backends, "future": {"x": [1]}}]},
        })
    );
}

#[test]
fn says_so_when_a_rule_has_no_room_for_the_canary() {
    let others = (1..MAX_BACKENDS).map(|number| to(&format!("other-{number}"), 0));
    let shop = Shop::new(others.chain([to("v1", 1)]).collect());
    assert!(shop.halved().unwrap_err().contains("16 backendRefs"));
}

#[test]
fn refuses_a_rule_name_that_the_route_lacks() {
    let mut shop = Shop::new(json!([to("v1", 1)]));
    shop.target["rule"] = "main".into();
    let refusal = shop.observe().unwrap_err();
    assert!(matches!(refusal, Unseen::Unsupported(why) if why.contains("no rule named \"main\"")));
}

#[test]
fn confirms_once_every_parent_that_the_route_names_has_accepted_this_generation() {
    let lag = |parents: Value| {
        let mut shop = Shop::new(json!([to("v1", 1)]));
        shop.route["status"]["parents"] = parents;
        shop.lag()
    };
    let inner = parent("inner", 2, "True");
    assert!(lag(json!([])).contains("no gateway"));
    assert!(lag(json!([inner, parent("outer", 1, "True")])).contains("outer has not yet seen"));
    assert!(lag(json!([inner, parent("outer", 2, "False")])).contains("outer has not accepted"));
    assert_eq!(lag(json!([inner, parent("outer", 2, "True")])), "");
    assert_eq!(lag(json!([inner, parent("detached", 1, "False")])), "");
}

#[test]
fn an_unresolved_reference_holds_only_a_step_that_it_may_spoil() {
    let lag = |backends: Value, message| Shop::new(backends).unresolved(message).lag();
    let three = json!([to("v1", 1), to("v2", 1), to("v2-old", 1)]);
    assert!(lag(three.clone(), "cannot load default/v2: no").contains("not resolved"));
    assert!(lag(json!([to("v1", 1), to("v2", 1)]), "no").contains("not resolved"));
    assert_eq!(lag(three, "cannot load default/v2-old: no"), "");
    assert_eq!(lag(json!([to("v1", 1), to("v2", 0)]), "default/v2"), "");
}

#[test]
fn a_backend_serves_with_one_endpoint_that_is_not_known_to_be_unready() {
    let health = |endpoints: Value| {
        let shop = Shop::new(json!([to("v1", 1)]));
        Shop { endpoints, ..shop }.canary_health()
    };
    let unready = json!({"conditions": {"ready": false}});
    assert_eq!(health(json!([unready, {"conditions": {}}])), Health::Ready);
    assert!(matches!(health(json!([unready])), Health::Empty(_)));
    assert!(matches!(health(Value::Null), Health::Empty(_)));
}

#[test]
fn a_canary_without_the_port_that_it_would_be_given_cannot_serve() {
    let shop = Shop::new(json!([{"name": "v1", "port": 8080}]));
    let lack = Health::Empty("its Service has no port 8080".to_owned());
    assert_eq!(shop.canary_health(), lack);
}
