//! Reading an object by taking its fields out, so that what is left is what was not carried over.

use std::fmt::Display;

use serde_json::{Map, Value};

use super::ImportError;
use crate::text::{closest, excerpt};

const MAX_ITEMS: usize = 1000;

#[derive(Debug, Default)]
pub(super) struct Fields {
    path: String,
    left: Map<String, Value>,
    asked: Vec<&'static str>,
}

type Taken<T> = Result<Option<T>, ImportError>;

impl Fields {
    /// The `spec` of a Kubernetes object.
    pub fn spec_of(object: &Value) -> Result<Self, ImportError> {
        Self::new("spec".to_owned(), object["spec"].clone())
    }

    fn new(path: String, value: Value) -> Result<Self, ImportError> {
        let left = match value {
            Value::Object(left) => left,
            Value::Null => Map::new(),
            _ => {
                return Err(ImportError::Field {
                    field: path,
                    message: "must be a mapping".to_owned(),
                });
            }
        };
        let asked = Vec::new();
        Ok(Self { path, left, asked })
    }

    pub fn take(&mut self, key: &'static str) -> Option<Value> {
        self.asked.push(key);
        self.left.remove(key).filter(|value| !value.is_null())
    }

    /// Go, which both tools are written in, cannot tell an empty text from none.
    pub fn text(&mut self, key: &'static str) -> Taken<String> {
        let text = self.typed(key, "text", |value| value.as_str().map(str::to_owned))?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    pub fn required_text(&mut self, key: &'static str) -> Result<String, ImportError> {
        self.text(key)?.ok_or_else(|| {
            let found = self
                .left
                .keys()
                .find(|found| closest(found, [key]).is_some());
            match found {
                Some(found) => {
                    self.error(found, format!("is not a known field: did you mean {key}?"))
                }
                None => self.error(key, "is required"),
            }
        })
    }

    pub fn whole(&mut self, key: &'static str) -> Taken<u64> {
        self.typed(
            key,
            "a whole number from 0, with no quotes or % sign",
            Value::as_u64,
        )
    }

    /// A whole number, where zero means that it was not set.
    pub fn positive(&mut self, key: &'static str) -> Taken<u64> {
        Ok(self.whole(key)?.filter(|&number| number > 0))
    }

    pub fn number(&mut self, key: &'static str) -> Taken<f64> {
        self.typed(key, "a number, with no quotes or unit", Value::as_f64)
    }

    pub fn flag(&mut self, key: &'static str) -> Result<bool, ImportError> {
        Ok(self.typed(key, "true or false", Value::as_bool)? == Some(true))
    }

    pub fn wholes(&mut self, key: &'static str) -> Result<Vec<u64>, ImportError> {
        let read = |value: &Value| value.as_array()?.iter().map(Value::as_u64).collect();
        Ok(self
            .typed(key, "a list of whole numbers", read)?
            .unwrap_or_default())
    }

    pub fn object(&mut self, key: &'static str) -> Taken<Self> {
        let path = self.path_of(key);
        self.take(key)
            .map(|value| Self::new(path, value))
            .transpose()
    }

    pub fn required_object(&mut self, key: &'static str) -> Result<Self, ImportError> {
        self.object(key)?
            .ok_or_else(|| self.error(key, "is required"))
    }

    pub fn objects(&mut self, key: &'static str) -> Result<Vec<Self>, ImportError> {
        let path = self.path_of(key);
        let wanted = format!("a list of at most {MAX_ITEMS} items");
        let read = |value: &Value| value.as_array().filter(|it| it.len() <= MAX_ITEMS).cloned();
        let items = self.typed(key, &wanted, read)?.unwrap_or_default();
        let item = |(index, value)| Self::new(format!("{path}[{index}]"), value);
        items.into_iter().enumerate().map(item).collect()
    }

    /// A note on `key`, or on this whole object if `key` is empty.
    pub fn note(&self, key: &str, message: impl Display) -> String {
        format!("{}: {message}", self.path_of(key))
    }

    pub fn error(&self, key: &str, message: impl Display) -> ImportError {
        ImportError::Field {
            field: self.path_of(key),
            message: message.to_string(),
        }
    }

    /// Takes each of these fields, with a note of the reason unless it was switched off anyway.
    pub fn leave_out(&mut self, reasons: &[(&'static str, &str)], notes: &mut Vec<String>) {
        for (key, reason) in reasons {
            if self.take(key).is_some_and(|value| value != false) {
                notes.push(self.note(key, format!("not carried over: {reason}")));
            }
        }
    }

    /// Notes each field that was not taken.
    pub fn finish(self, notes: &mut Vec<String>) {
        for key in self.left.keys() {
            let reason = match closest(key, self.asked.iter().copied()) {
                Some(meant) => format!("did you mean {meant}?"),
                None => "serin has nothing like it".to_owned(),
            };
            notes.push(self.note(key, format!("not carried over: {reason}")));
        }
    }

    fn typed<T>(
        &mut self,
        key: &'static str,
        wanted: &str,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Taken<T> {
        let value = self.take(key);
        let wrong = |value: &Value| {
            self.error(
                key,
                format!("must be {wanted}, not {}", excerpt(&value.to_string())),
            )
        };
        value
            .map(|value| read(&value).ok_or_else(|| wrong(&value)))
            .transpose()
    }

    fn path_of(&self, key: &str) -> String {
        let dot = if key.is_empty() { "" } else { "." };
        format!("{}{dot}{}", self.path, excerpt(key))
    }
}
