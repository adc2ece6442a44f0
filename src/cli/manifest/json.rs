//! From a stream of JSON values, as `jq` writes them, to documents.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Read};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::Problem;
use super::parse::{Builder, real};
use super::tree::Node;

/// The outer error says that the text is not JSON, and the inner that it is past a limit.
pub(super) fn documents(text: &str) -> Result<Result<Vec<Node>, Problem>, Problem> {
    let line = Cell::new(1);
    let mut parser = serde_json::Deserializer::from_reader(CountingLines {
        rest: text.as_bytes(),
        after_newline: false,
        line: &line,
    });
    let mut reading = Reading {
        builder: Builder::default(),
        refusal: None,
        line: &line,
    };
    while parser.end().is_err() {
        if let Err(error) = (&mut reading).deserialize(&mut parser) {
            let syntax = Problem::at(error.line(), format!("is not valid JSON: {error}"));
            return reading.refusal.map(Err).ok_or(syntax);
        }
    }
    Ok(Ok(reading.builder.documents))
}

/// Hands over one byte at a time, so that `line` is always that of the value being read.
struct CountingLines<'a> {
    rest: &'a [u8],
    after_newline: bool,
    line: &'a Cell<usize>,
}

impl Read for CountingLines<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some(slot), Some((&byte, rest))) = (buffer.first_mut(), self.rest.split_first())
        else {
            return Ok(0);
        };
        self.line
            .set(self.line.get() + usize::from(self.after_newline));
        (*slot, self.rest, self.after_newline) = (byte, rest, byte == b'\n');
        Ok(1)
    }
}

struct Reading<'a> {
    builder: Builder,
    refusal: Option<Problem>,
    line: &'a Cell<usize>,
}

impl Reading<'_> {
    fn step<E: de::Error>(
        &mut self,
        step: impl FnOnce(&mut Builder, usize) -> Result<(), Problem>,
    ) -> Result<(), E> {
        step(&mut self.builder, self.line.get()).map_err(|problem| {
            self.refusal = Some(problem);
            E::custom("refused")
        })
    }

    fn scalar<E: de::Error>(&mut self, value: impl Into<Value>) -> Result<(), E> {
        self.step(|builder, line| builder.scalar(value.into(), line, 0))
    }
}

impl<'de> DeserializeSeed<'de> for &mut Reading<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Reading<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.scalar(Value::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.scalar(real(value))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.step(|builder, line| builder.open(line, 0))?;
        while items.next_element_seed(&mut *self)?.is_some() {}
        self.step(|builder, _| builder.close_list())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        self.step(|builder, line| builder.open(line, 0))?;
        while fields.next_key_seed(&mut *self)?.is_some() {
            fields.next_value_seed(&mut *self)?;
        }
        self.step(|builder, _| builder.close_mapping())
    }
}
