//! What the controller, the gateway and tests share about each Service.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::Value;
use tokio::sync::Notify;

use super::route::{Balancer, Ingress, Split};
use super::workload::Workload;
use crate::background::lock;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ServiceId {
    pub(super) namespace: String,
    pub(super) name: String,
}

#[derive(Default)]
pub(super) struct Registry(Mutex<BTreeMap<ServiceId, Arc<Service>>>);

impl Registry {
    pub(super) fn entry(&self, namespace: &str, name: &str) -> Arc<Service> {
        let id = ServiceId {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        };
        let mut services = lock(&self.0);
        Arc::clone(services.entry(id.clone()).or_insert_with(|| {
            Arc::new(Service {
                id,
                changed: Notify::new(),
                state: Mutex::default(),
            })
        }))
    }

    pub(super) fn all(&self) -> Vec<Arc<Service>> {
        lock(&self.0).values().cloned().collect()
    }

    pub(super) fn in_namespace(&self, namespace: &str) -> Vec<Arc<Service>> {
        let first = ServiceId {
            namespace: namespace.to_owned(),
            name: String::new(),
        };
        (lock(&self.0).range(first..))
            .take_while(|(id, _)| id.namespace == namespace)
            .map(|(_, service)| Arc::clone(service))
            .collect()
    }
}

pub(super) struct Service {
    pub(super) id: ServiceId,
    /// Wakes its reconciler.
    pub(super) changed: Notify,
    state: Mutex<State>,
}

impl Service {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

#[derive(Default)]
pub(super) struct State {
    pub(super) workloads: BTreeMap<String, Workload>,
    pub(super) live: Balancer,
    /// Written, but not yet confirmed by the gateway.
    pub(super) pending: Option<Ingress>,
    pub(super) confirmation_held: bool,
    pub(super) live_splits: Vec<Split>,
    pub(super) stored_traffic: Vec<Value>,
    /// The UID and generation of the last version that `stored_traffic` covers.
    pub(super) recorded: (String, i64),
    pub(super) handles: usize,
    /// Its test is over, so its pods need not cost the other tests any scrapes.
    pub(super) retired: bool,
}

impl State {
    /// A write that changes nothing for the gateway needs no confirmation.
    pub(super) fn program(&mut self, ingress: Ingress) {
        if self.pending.is_some() || ingress != self.live.ingress {
            self.pending = Some(ingress);
        }
    }

    pub(super) fn confirm(&mut self) {
        if let Some(ingress) = self.pending.take_if(|_| !self.confirmation_held) {
            if self.live_splits.last() != Some(&ingress.split) {
                self.live_splits.push(ingress.split.clone());
            }
            self.live = Balancer::new(ingress);
        }
    }

    pub(super) fn record(&mut self, uid: String, generation: i64, traffic: &Value) {
        if self.stored_traffic.last() != Some(traffic) {
            self.stored_traffic.push(traffic.clone());
        }
        self.recorded = (uid, generation);
    }

    pub(super) fn tear_down(&mut self) {
        self.workloads.clear();
        self.live = Balancer::default();
        self.pending = None;
    }
}
