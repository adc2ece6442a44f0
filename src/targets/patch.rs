//! A write, as a value.

use serde_json::{Value, json};

use super::Kind;

/// A change to one object, which lands only on the version that it was made from.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Patch {
    pub kind: &'static Kind,
    pub name: String,
    pub resource_version: String,
    pub edit: Edit,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Edit {
    /// A JSON merge patch, which is an object.
    Merge(Value),
    /// The operations of a JSON patch.
    Json(Vec<Value>),
}

impl Patch {
    /// What `managedFields` calls serin.
    pub const MANAGER: &str = "serin";

    /// The content type and body. The version is set rather than tested, since only that makes a
    /// stale write a conflict that can be told from a refusal.
    pub fn into_body(self) -> (&'static str, Value) {
        let version = self.resource_version;
        match self.edit {
            Edit::Merge(mut body) => {
                body["metadata"]["resourceVersion"] = version.into();
                ("application/merge-patch+json", body)
            }
            Edit::Json(mut operations) => {
                let path = "/metadata/resourceVersion";
                operations.push(json!({"op": "replace", "path": path, "value": version}));
                ("application/json-patch+json", operations.into())
            }
        }
    }
}
