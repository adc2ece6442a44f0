//! From YAML or JSON to documents, read as kubectl reads them.
//!
//! This works on the parser's events because serde can give neither every value's line nor the
//! YAML 1.1 meaning of plain words, on which agreeing with the API server depends.

use std::collections::{BTreeMap, HashMap};

use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::Problem;
use super::source::line_at;
use super::tree::{Node, Shape};
use crate::text::excerpt;

const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 2_000_000;
const MAX_ALIASED_MEBIBYTES: usize = 1;

pub(super) fn documents(text: &str) -> Result<Vec<Node>, Problem> {
    if !text.trim_start().starts_with(['{', '[']) {
        return build([text]);
    }
    match json_values(text) {
        Ok(values) => build(values),
        // It may be YAML in flow style. If it is neither, the reading that got further knows more.
        Err(json) => build([text]).map_err(|yaml| if yaml.line > json.line { yaml } else { json }),
    }
}

/// Cuts a stream of JSON values, as `jq` writes them, into pieces that are each YAML.
fn json_values(text: &str) -> Result<Vec<&str>, Problem> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut values, mut start) = (Vec::new(), 0);
    while let Some(value) = stream.next() {
        value.map_err(|error| Problem::at(error.line(), format!("is not valid JSON: {error}")))?;
        values.push(&text[start..stream.byte_offset()]);
        start = stream.byte_offset();
        if values.len() > MAX_VALUES {
            return Err(too_many_values(1));
        }
    }
    Ok(values)
}

fn build<'a>(pieces: impl IntoIterator<Item = &'a str>) -> Result<Vec<Node>, Problem> {
    let mut builder = Builder::default();
    let mut lines_before = 0;
    for piece in pieces {
        for event in Parser::new_from_str(piece) {
            let (event, span) = event.map_err(|error| {
                let message = format!("is not valid YAML: {}", excerpt(&error.info()));
                Problem::at(lines_before + error.marker().line(), message)
            })?;
            builder.take(event, lines_before + span.start.line())?;
        }
        lines_before += line_at(piece.as_bytes()) - 1;
    }
    Ok(builder.documents)
}

#[derive(Default)]
struct Builder {
    documents: Vec<Node>,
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
                let value = scalar(&text, style, tag.as_deref());
                self.add(Node::new(line, Shape::Scalar(value)), anchor)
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
                self.open.push(Collection {
                    line,
                    anchor,
                    children: Vec::new(),
                });
                self.check_depth(line, 0)
            }
            Event::SequenceEnd => self.close(|items| Ok(Shape::List(items))),
            Event::MappingEnd => self.close(mapping),
            _ => Ok(()),
        }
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
            return Err(too_many_values(node.line));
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

fn too_many_values(line: usize) -> Problem {
    let message =
        format!("has more than {MAX_VALUES} keys and values; split it into several files");
    Problem::at(line, message)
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

/// A YAML 1.1 number: `1_000` is a thousand, `010` is eight, and `10.0` is an integer once in JSON.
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
    let real = text.parse::<f64>().ok().filter(|real| real.is_finite())?;
    Some(if real.fract() == 0.0 && real.abs() < 1e15 {
        (real as i64).into()
    } else {
        real.into()
    })
}
