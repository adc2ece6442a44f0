//! From YAML or JSON to documents, read as kubectl reads them.
//!
//! This works on the parser's events because serde can give neither every value's line nor the
//! YAML 1.1 meaning of plain words, on which agreeing with the API server depends.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::tree::{Node, Shape};
use super::{Problem, json};
use crate::text::excerpt;

const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 1_000_000;
const MAX_ALIASED_MEBIBYTES: usize = 1;

pub(super) fn documents(text: &str) -> Result<Vec<Node>, Problem> {
    if !text.trim_start().starts_with(['{', '[']) {
        return count_ahead(text).and_then(|()| yaml(text));
    }
    // It may be YAML in flow style. If it is neither, the reading that got further knows more.
    json::documents(text).unwrap_or_else(|json| {
        count_ahead(text)?;
        yaml(text).map_err(|yaml| if yaml.line > json.line { yaml } else { json })
    })
}

/// Counts YAML's keys and values by their punctuation, at a small part of the cost of parsing them.
/// What looks like one inside a text counts too, and [`Builder`] catches those that have no mark.
fn count_ahead(text: &str) -> Result<(), Problem> {
    let (mut rest, mut line, mut values) = (text.as_bytes(), 1, 1);
    while let [mark, after @ ..] = rest {
        match (mark, after) {
            (b'\n', _) => line += 1,
            (b':', [] | [b' ' | b'\t' | b'\r' | b'\n', ..]) => values += 2,
            (b'-' | b'?', [] | [b' ' | b'\t' | b'\r' | b'\n', ..]) | (b',' | b'[', _) => {
                values += 1
            }
            _ => {}
        }
        if values > MAX_VALUES {
            return Err(too_many(line));
        }
        rest = after;
    }
    Ok(())
}

fn too_many(line: usize) -> Problem {
    Problem::at(
        line,
        format!("has more than {MAX_VALUES} keys and values; split it up"),
    )
}

fn yaml(text: &str) -> Result<Vec<Node>, Problem> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let message = format!("is not valid YAML: {}", excerpt(&error.info()));
            Problem::at(error.marker().line(), message)
        })?;
        builder.take(event, span.start.line())?;
    }
    Ok(builder.documents)
}

/// Puts values together as they are read, within the limits. An anchor of 0 is none.
#[derive(Default)]
pub(super) struct Builder {
    pub documents: Vec<Node>,
    open: Vec<Collection>,
    anchors: HashMap<usize, Node>,
    values: usize,
    aliased: usize,
}

/// A list or mapping that has not ended yet. A mapping's children are keys and values in turn.
struct Collection {
    line: usize,
    anchor: usize,
    children: Vec<Node>,
}

impl Builder {
    fn take(&mut self, event: Event, line: usize) -> Result<(), Problem> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.scalar(scalar(&text, style, tag.as_deref()), line, anchor)
            }
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned();
                let node = node.ok_or_else(|| Problem::at(line, "an alias contains itself"))?;
                self.aliased += node.size;
                if self.aliased > MAX_ALIASED_MEBIBYTES << 20 {
                    let message = format!("aliases repeat more than {MAX_ALIASED_MEBIBYTES} MiB");
                    return Err(Problem::at(line, message));
                }
                self.add(Node { line, ..node }, 0)
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                self.open(line, anchor)
            }
            Event::SequenceEnd => self.close_list(),
            Event::MappingEnd => self.close_mapping(),
            _ => Ok(()),
        }
    }

    pub fn scalar(&mut self, value: Value, line: usize, anchor: usize) -> Result<(), Problem> {
        self.add(Node::new(line, Shape::Scalar(value)), anchor)
    }

    pub fn open(&mut self, line: usize, anchor: usize) -> Result<(), Problem> {
        self.open.push(Collection {
            line,
            anchor,
            children: Vec::new(),
        });
        self.check_depth(line, 0)
    }

    pub fn close_list(&mut self) -> Result<(), Problem> {
        self.close(|items| Ok(Shape::List(items)))
    }

    pub fn close_mapping(&mut self) -> Result<(), Problem> {
        self.close(mapping)
    }

    fn close(&mut self, shape: fn(Vec<Node>) -> Result<Shape, Problem>) -> Result<(), Problem> {
        match self.open.pop() {
            Some(ended) => self.add(Node::new(ended.line, shape(ended.children)?), ended.anchor),
            None => Ok(()),
        }
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<(), Problem> {
        self.check_depth(node.line, node.height)?;
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(too_many(node.line));
        }
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(node),
            None => self.documents.push(node),
        }
        Ok(())
    }

    fn check_depth(&self, line: usize, height: usize) -> Result<(), Problem> {
        if self.open.len() + height > MAX_DEPTH {
            let message = format!("is nested more than {MAX_DEPTH} levels deep");
            return Err(Problem::at(line, message));
        }
        Ok(())
    }
}

fn mapping(children: Vec<Node>) -> Result<Shape, Problem> {
    let mut fields = BTreeMap::new();
    let mut written = HashMap::new();
    for [key, value] in children.as_chunks().0 {
        let name = match &*key.shape {
            Shape::Scalar(Value::String(name)) => name.clone(),
            Shape::Scalar(other) => other.to_string(),
            _ => {
                let message = "a key must be text; if this is a {{ template }}, render or quote it";
                return Err(Problem::at(key.line, message));
            }
        };
        if name == "<<" {
            merge(value, &mut fields)?;
            continue;
        }
        let field = Node {
            line: key.line,
            replaces: written.insert(name.clone(), key.line),
            ..value.clone()
        };
        fields.insert(name, field);
    }
    Ok(Shape::Map(fields))
}

/// As in kubectl, and unlike in the YAML specification, `<<` overrides the keys above it.
fn merge(value: &Node, fields: &mut BTreeMap<String, Node>) -> Result<(), Problem> {
    match &*value.shape {
        Shape::Map(merged) => fields.extend(merged.clone()),
        Shape::List(items) => items
            .iter()
            .rev()
            .try_for_each(|item| merge(item, fields))?,
        Shape::Scalar(_) => return Err(Problem::at(value.line, "<< needs a mapping to merge")),
    }
    Ok(())
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    let is_text = match tag {
        Some(tag) => !matches!(tag.core_suffix(), Some("int" | "float" | "bool" | "null")),
        None => style != ScalarStyle::Plain,
    };
    match text {
        _ if is_text => text.into(),
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "y" | "Y" => {
            true.into()
        }
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "n" | "N" => {
            false.into()
        }
        _ => number(text).unwrap_or_else(|| text.into()),
    }
}

/// A YAML 1.1 number: `1_000` is a thousand, and `010` is eight.
fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = text.replace('_', "").to_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (digits, radix) = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))
        .unwrap_or((unsigned, 10));
    let is_signed_twice = digits.starts_with(['+', '-']);
    if let (Ok(whole), false) = (i64::from_str_radix(digits, radix), is_signed_twice) {
        return Some(if text.starts_with('-') { -whole } else { whole }.into());
    }
    text.parse::<f64>()
        .ok()
        .filter(|number| number.is_finite())
        .map(real)
}

/// kubectl sends 10.0 as 10, so it is a whole number to the API server.
pub(super) fn real(number: f64) -> Value {
    if number.fract() == 0.0 && number.abs() < 1e15 {
        (number as i64).into()
    } else {
        number.into()
    }
}
