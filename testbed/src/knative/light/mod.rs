//! A second stand-in for Knative, light enough for thousands of Services. It confirms routes and
//! exports computed request counts. It has no webhooks, no gateway and no revision that fails to
//! start.

mod controller;
mod manifests;
mod traffic;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Request};
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};

pub use traffic::Shift;
use traffic::Traffic;

use super::state::ServiceId;
use super::{API_VERSION, crds};
use crate::Testbed;
use crate::background::{Task, lock};

/// By the Service's name, which is unique across namespaces.
type Routes = Mutex<HashMap<String, Arc<Mutex<Traffic>>>>;

pub struct LightKnative<'a> {
    testbed: &'a Testbed,
    client: Client,
    routes: Arc<Routes>,
    _controller: Task,
}

/// A Service whose revisions are `<name>-00001` and so on.
pub struct LightService {
    id: ServiceId,
    uid: String,
    revisions: u32,
    traffic: Arc<Mutex<Traffic>>,
}

impl<'a> LightKnative<'a> {
    /// `testbed` must have been started without Knative.
    pub async fn start(testbed: &'a Testbed) -> Result<Self> {
        let mut definitions = crds()?;
        for crd in &mut definitions {
            // Without the subresource a Revision is born Ready, in one write.
            if crd["spec"]["names"]["kind"] == "Revision" {
                crd["spec"]["versions"][0]["subresources"] = json!({});
            }
            testbed.apply_object("", crd).await?;
        }
        let (client, routes) = (testbed.client()?, Arc::<Routes>::default());
        Ok(Self {
            _controller: Task::start(controller::run(client.clone(), Arc::clone(&routes))),
            testbed,
            client,
            routes,
        })
    }

    /// Creates a Service with this many revisions, the last of which has all the traffic by name.
    pub async fn create(
        &self,
        namespace: &str,
        name: &str,
        revisions: u32,
    ) -> Result<LightService> {
        #[derive(Deserialize)]
        struct Created {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        struct Identity {
            uid: String,
        }
        let traffic = Arc::<Mutex<Traffic>>::default();
        lock(&self.routes).insert(name.to_owned(), Arc::clone(&traffic));
        let manifest = manifests::service(name, revisions);
        let path = path(namespace, "services");
        let reply = send(&self.client, Method::POST, &path, &manifest).await?;
        let service = LightService {
            id: ServiceId {
                namespace: namespace.to_owned(),
                name: name.to_owned(),
            },
            uid: serde_json::from_str::<Created>(&reply)?.metadata.uid,
            revisions,
            traffic,
        };
        for number in 1..=revisions {
            self.create_revision(&service, number).await?;
        }
        Ok(service)
    }

    /// Adds a revision, which fails every request or none. From now on it and the one before it
    /// are scraped, and the Service gets 100 requests a second.
    pub async fn push(&self, service: &mut LightService, broken: bool) -> Result<()> {
        let (ServiceId { namespace, name }, number) = (&service.id, service.revisions + 1);
        let names = [number - 1, number].map(|number| manifests::revision_name(name, number));
        let prometheus = self.testbed.prometheus();
        lock(&service.traffic).start(prometheus, &service.id, names, broken)?;
        self.create_revision(service, number).await?;
        let patch = json!({"spec": {"template": manifests::template(name, number)}});
        let path = path(namespace, &format!("services/{name}"));
        send(&self.client, Method::PATCH, &path, &patch).await?;
        service.revisions = number;
        Ok(())
    }

    /// Deletes a Service and its Revisions.
    pub async fn delete(&self, service: LightService) -> Result<()> {
        let ServiceId { namespace, name } = &service.id;
        lock(&self.routes).remove(name);
        let revisions = (1..=service.revisions)
            .map(|number| format!("revisions/{}", manifests::revision_name(name, number)));
        for object in [format!("services/{name}")].into_iter().chain(revisions) {
            let path = path(namespace, &object);
            send(&self.client, Method::DELETE, &path, &json!({})).await?;
        }
        Ok(())
    }

    async fn create_revision(&self, service: &LightService, number: u32) -> Result<()> {
        let manifest = manifests::revision(&service.id.name, &service.uid, number);
        let path = path(&service.id.namespace, "revisions");
        let created = send(&self.client, Method::POST, &path, &manifest);
        created.await.map(drop)
    }
}

impl LightService {
    pub fn namespace(&self) -> &str {
        &self.id.namespace
    }

    pub fn name(&self) -> &str {
        &self.id.name
    }

    /// Each change in the share of the revision that was last pushed, oldest first.
    pub fn shifts(&self) -> Vec<Shift> {
        lock(&self.traffic).shifts.clone()
    }
}

fn path(namespace: &str, rest: &str) -> String {
    format!("/apis/{API_VERSION}/namespaces/{namespace}/{rest}")
}

/// The reply stays text: parsing each one would take CPU from what is being measured.
async fn send(client: &Client, method: Method, path: &str, body: &Value) -> Result<String> {
    let content_type = match method {
        Method::PATCH => "application/merge-patch+json",
        _ => "application/json",
    };
    let request = Request::builder().method(&method).uri(path);
    let request = request.header(CONTENT_TYPE, content_type);
    let reply = client.request_text(request.body(serde_json::to_vec(body)?)?);
    reply.await.with_context(|| format!("{method} {path}"))
}
