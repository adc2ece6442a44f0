//! Everything that is wrong with one CanaryConfig.

use std::collections::HashSet;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::schema::Walk;
use super::tree::Node;
use super::{MAX_PROBLEMS, Problem, metadata};
use crate::api::{CanaryConfig, CanaryConfigSpec, Plan};

/// The schema of a whole manifest: the CRD's, and what the API server adds to every CRD.
pub(super) static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    use kube::Resource;
    let mut schema = crate::api::crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
    let only = |choice| json!({"type": "string", "enum": [choice]});
    schema["required"] = json!(["apiVersion", "kind", "metadata", "spec"]);
    let fields = &mut schema["properties"];
    fields["apiVersion"] = only(CanaryConfig::api_version(&()));
    fields["kind"] = only(CanaryConfig::kind(&()));
    fields["metadata"] = metadata::schema();
    keep_only_keys(&mut fields["status"]);
    schema
});

/// The API server discards the status in a manifest, though only after refusing unknown keys in it.
fn keep_only_keys(schema: &mut Value) {
    if let Some(schema) = schema.as_object_mut() {
        schema.retain(|keyword, _| keyword == "properties" || keyword == "items");
        schema.get_mut("items").into_iter().for_each(keep_only_keys);
        let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
        properties
            .into_iter()
            .flatten()
            .for_each(|(_, it)| keep_only_keys(it));
    }
}

pub(super) fn config(node: &Node) -> Result<(CanaryConfig, Plan), Vec<Problem>> {
    let mut walk = Walk::default();
    let mended = walk.check(node, &SCHEMA, "");
    if let Some(metadata) = node.get("metadata").filter(|node| !node.is_null()) {
        metadata::check(metadata, &mut walk);
    }
    let spec = match &mended {
        Some(mended) => Some(mended["spec"].clone()),
        None => node.get("spec").map(salvage),
    };
    let spec = spec.and_then(|spec| serde_json::from_value::<CanaryConfigSpec>(spec).ok());
    let plan = spec.as_ref().map(Plan::try_from);

    let mut problems = walk.problems;
    if let Some(Err(invalid)) = &plan {
        let follows_from_another = |field: &str| {
            let mut dropped = walk.dropped.iter();
            dropped.any(|dropped| parent(dropped) == field)
        };
        let own = invalid.problems().iter();
        problems.extend(
            own.filter(|problem| !follows_from_another(&problem.field))
                .map(|it| Problem::new(node.line_of(&it.field), &it.field, &it.message)),
        );
    }
    problems.extend(walk.terse);
    let mut seen = HashSet::new();
    problems.retain(|problem| seen.insert(problem.field.clone()));
    problems.sort_by_key(|problem| problem.line);
    if let Some(line) = problems.get(MAX_PROBLEMS).map(|problem| problem.line) {
        problems.truncate(MAX_PROBLEMS);
        problems.push(Problem::at(
            line,
            format!("stopped after {MAX_PROBLEMS} problems"),
        ));
    }

    match (mended, plan) {
        (Some(mut manifest), Some(Ok(plan))) if problems.is_empty() => {
            manifest["status"] = Value::Null;
            let config = serde_path_to_error::deserialize(manifest).map_err(|error| {
                let field = error.path().to_string();
                let message = crate::text::excerpt(&error.inner().to_string());
                vec![Problem::new(node.line_of(&field), &field, message)]
            })?;
            Ok((config, plan))
        }
        _ => Err(problems),
    }
}

/// The usable fields of a spec, so that a broken header or target does not hide their faults.
fn salvage(node: &Node) -> Value {
    let schemas = &SCHEMA["properties"]["spec"]["properties"];
    let mut spec = json!({"targetRef": {"apiVersion": "v1", "kind": "Any", "name": "a"}});
    for (key, field) in node.fields().filter(|(key, _)| schemas.get(key).is_some()) {
        if let Some(value) = Walk::default().check(field, &schemas[key], key) {
            spec[key] = value;
        }
    }
    spec
}

fn parent(field: &str) -> &str {
    field.rsplit_once('.').map_or("", |(parent, _)| parent)
}
