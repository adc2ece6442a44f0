//! Knative's defaults and refusals for a Service, in its own words.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::key;
use super::route::{Entry, entries};

const DNS_LABEL_RULE: &str = "a DNS-1035 label must consist of lower case alphanumeric characters \
    or '-', start with an alphabetic character, and end with an alphanumeric character (e.g. \
    'my-name',  or 'abc-123', regex used for validation is '[a-z]([-a-z0-9]*[a-z0-9])?')";
const NAME_RULE: &str = "name part must consist of alphanumeric characters, '-', '_' or '.', and \
    must start and end with an alphanumeric character (e.g. 'MyName',  or 'my.name',  or \
    '123-abc', regex used for validation is '([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]')";
pub(super) const MAX_LABEL_LENGTH: usize = 63;

/// Returns a JSON patch that fills in defaults. `old` is `null` on creation.
pub(super) fn default(new: &Value, old: &Value, user: &str) -> Result<Value, String> {
    let undecodable = |why| format!("mutation failed: cannot decode incoming new object: {why}");
    let mut traffic = decode_traffic(new).map_err(undecodable)?;
    if traffic.is_empty() {
        traffic.push(Entry {
            percent: 100,
            ..Entry::default()
        });
    }
    for entry in &mut traffic {
        let floats = entry.revision_name.is_empty();
        entry.latest_revision.get_or_insert(floats);
    }
    let mut template = new["spec"]["template"].clone();
    default_template(&mut template);
    let spec = json!({"template": template, "traffic": traffic});

    let mut annotations = annotations(new);
    if old.is_null() {
        annotations.insert(key("creator"), user.into());
    }
    if spec != old["spec"] {
        annotations.insert(key("lastModifier"), user.into());
    }
    Ok(json!([
        {"op": "add", "path": "/spec", "value": spec},
        {"op": "add", "path": "/metadata/annotations", "value": annotations},
    ]))
}

fn annotations(object: &Value) -> Map<String, Value> {
    let annotations = object["metadata"]["annotations"].as_object();
    annotations.cloned().unwrap_or_default()
}

fn decode_traffic(service: &Value) -> Result<Vec<Entry>, String> {
    for entry in service["spec"]["traffic"].as_array().into_iter().flatten() {
        let found = match &entry["percent"] {
            Value::Number(number) if !number.is_i64() => format!("number {number}"),
            Value::String(_) => "string".to_owned(),
            _ => continue,
        };
        return Err(format!(
            "json: cannot unmarshal {found} into Go struct field \
             TrafficTarget.spec.RouteSpec.traffic.percent of type int64"
        ));
    }
    entries(&service["spec"]["traffic"]).map_err(|error| error.to_string())
}

fn default_template(template: &mut Value) {
    fill(template, json!({"metadata": {}}));
    if let Some(spec) = template.get_mut("spec") {
        let defaults =
            json!({"containerConcurrency": 0, "enableServiceLinks": false, "timeoutSeconds": 300});
        fill(spec, defaults);
    }
    if let Some(container) = template.pointer_mut("/spec/containers/0") {
        let probe = json!({"successThreshold": 1, "tcpSocket": {"port": 0}});
        let defaults = json!({"name": "user-container", "readinessProbe": probe, "resources": {}});
        fill(container, defaults);
    }
}

fn fill(object: &mut Value, defaults: Value) {
    if let (Value::Object(object), Value::Object(defaults)) = (object, defaults) {
        for (name, value) in defaults {
            object.entry(name).or_insert(value);
        }
    }
}

/// Checks a Service that has its defaults. `old` is `null` on creation.
pub(super) fn validate(new: &Value, old: &Value) -> Result<(), String> {
    let mut faults = traffic_faults(&decode_traffic(new)?);
    let (template, old_template) = (&new["spec"]["template"], &old["spec"]["template"]);
    if !template["spec"]["containers"][0]["image"].is_string() {
        faults.push("missing field(s): spec.template.spec.containers[0].image".to_owned());
    }
    let name = &template["metadata"]["name"];
    if name.is_string() && *name == old_template["metadata"]["name"] && template != old_template {
        faults.push("Saw changes without a name change: spec.template.metadata.name".to_owned());
    }
    let (annotations, old_annotations) = (annotations(new), annotations(old));
    let creator = key("creator");
    if !old.is_null() && annotations.get(&creator) != old_annotations.get(&creator) {
        let field = format!("metadata.annotations.{creator}");
        faults.push(format!("annotation value is immutable: {field}"));
    }
    for name in annotations.keys() {
        if name.starts_with("autoscaling.knative.dev/") {
            faults.push(format!("invalid key name {name:?}: metadata.annotations"));
        }
    }
    if faults.is_empty() {
        return Ok(());
    }
    faults.sort();
    Err(format!("validation failed: {}", faults.join("\n")))
}

fn traffic_faults(traffic: &[Entry]) -> Vec<String> {
    let mut faults = Vec::new();
    let mut tags = BTreeMap::new();
    for (index, entry) in traffic.iter().enumerate() {
        faults.extend(entry_faults(entry, index));
        if !entry.tag.is_empty()
            && let Some(first) = tags.insert(&entry.tag, index)
        {
            let fields = format!("spec.traffic[{first}].tag, spec.traffic[{index}].tag");
            faults.push(format!(
                "Multiple definitions for {:?}: {fields}",
                entry.tag
            ));
        }
    }
    let sum: i128 = traffic.iter().map(|entry| i128::from(entry.percent)).sum();
    if sum != 100 {
        faults.push(format!(
            "Traffic targets sum to {sum}, want 100: spec.traffic"
        ));
    }
    faults
}

fn entry_faults(entry: &Entry, index: usize) -> Vec<String> {
    let at = format!("spec.traffic[{index}]");
    let (name, percent) = (&entry.revision_name, entry.percent);
    let mut faults = Vec::new();
    if entry.floats() != name.is_empty() {
        faults.push(format!(
            "may not set revisionName {name:?} when latestRevision is {}: {at}.latestRevision",
            entry.floats()
        ));
    }
    let is_name = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !is_name {
        faults.push(format!(
            "invalid key name {name:?}: {at}.revisionName\n{NAME_RULE}"
        ));
    }
    if !(0..=100).contains(&percent) {
        faults.push(format!("expected 0 <= {percent} <= 100: {at}.percent"));
    }
    let forbidden = [
        ("url", &entry.url),
        ("configurationName", &entry.configuration_name),
    ];
    for (field, _) in forbidden.iter().filter(|(_, value)| !value.is_empty()) {
        faults.push(format!("must not set the field(s): {at}.{field}"));
    }
    if let Some(rule) = broken_label_rule(&entry.tag) {
        faults.push(format!(
            "invalid value: not a DNS 1035 label: [{rule}]: spec.traffic.tag[{index}]"
        ));
    }
    faults
}

fn broken_label_rule(tag: &str) -> Option<&'static str> {
    let well_formed = tag.starts_with(|c: char| c.is_ascii_lowercase())
        && !tag.ends_with('-')
        && tag
            .chars()
            .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    if tag.len() > MAX_LABEL_LENGTH {
        return Some("must be no more than 63 characters");
    }
    (!tag.is_empty() && !well_formed).then_some(DNS_LABEL_RULE)
}
