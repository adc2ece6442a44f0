//! A document whose values remember their lines.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

/// Cloning is cheap, so an alias costs nothing until it has been counted.
#[derive(Debug, Clone)]
pub(super) struct Node {
    /// For a field, the line of its key.
    pub line: usize,
    /// The line of an earlier field with the same key, which this one replaced.
    pub replaces: Option<usize>,
    /// Roughly the bytes that it takes with its aliases written out.
    pub size: usize,
    pub height: usize,
    pub shape: Rc<Shape>,
}

#[derive(Debug)]
pub(super) enum Shape {
    Scalar(Value),
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
}

impl Node {
    pub fn new(line: usize, shape: Shape) -> Self {
        let (mut size, mut height) = (2, 0);
        let mut count = |key: &str, child: &Node| {
            size += key.len() + child.size;
            height = height.max(child.height + 1);
        };
        match &shape {
            Shape::Scalar(value) => size += value.as_str().map_or(0, str::len),
            Shape::List(items) => items.iter().for_each(|item| count("", item)),
            Shape::Map(fields) => fields.iter().for_each(|(key, field)| count(key, field)),
        }
        Self {
            line,
            replaces: None,
            size,
            height,
            shape: Rc::new(shape),
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &Node)> {
        let fields = match &*self.shape {
            Shape::Map(fields) => Some(fields),
            _ => None,
        };
        let fields = fields.into_iter().flatten();
        fields.map(|(key, field)| (key.as_str(), field))
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        match &*self.shape {
            Shape::Map(fields) => fields.get(key),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match &*self.shape {
            Shape::Scalar(value) => value.as_str(),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(*self.shape, Shape::Scalar(Value::Null))
    }

    pub fn to_value(&self) -> Value {
        match &*self.shape {
            Shape::Scalar(value) => value.clone(),
            Shape::List(items) => items.iter().map(Self::to_value).collect(),
            Shape::Map(_) => self.fields().map(|(k, v)| (k, v.to_value())).collect(),
        }
    }

    /// The line of a field such as `spec.steps[1].weight`, or of its nearest parent that exists.
    pub fn line_of(&self, field: &str) -> usize {
        let field = field.trim_start_matches('.');
        let step = match &*self.shape {
            Shape::List(items) => field
                .strip_prefix('[')
                .and_then(|rest| rest.split_once(']'))
                .and_then(|(index, rest)| Some((items.get(index.parse::<usize>().ok()?)?, rest))),
            _ => {
                let (key, rest) = field.split_at(field.find(['.', '[']).unwrap_or(field.len()));
                self.get(key).filter(|_| !key.is_empty()).zip(Some(rest))
            }
        };
        step.map_or(self.line, |(child, rest)| child.line_of(rest))
    }
}
