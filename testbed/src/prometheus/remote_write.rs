//! The body of a remote-write request: four protobuf messages, too few to need a code generator.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;

const VARINT: u8 = 0;
const FIXED_64: u8 = 1;
const LENGTH_DELIMITED: u8 = 2;

pub(super) fn encode(
    metric: &str,
    labels: &[(&str, &str)],
    samples: &[(SystemTime, f64)],
) -> Result<Vec<u8>> {
    let mut sorted: BTreeMap<_, _> = labels.iter().copied().collect();
    sorted.insert("__name__", metric);
    let mut series = Vec::new();
    for (name, value) in sorted {
        let label = [nested(1, name.as_bytes()), nested(2, value.as_bytes())];
        series.extend(nested(1, &label.concat()));
    }
    for (time, value) in samples {
        let millis = time.duration_since(UNIX_EPOCH)?.as_millis().try_into()?;
        let value = field(1, FIXED_64, &value.to_le_bytes());
        let time = field(2, VARINT, &varint(millis));
        series.extend(nested(2, &[value, time].concat()));
    }
    Ok(snap::raw::Encoder::new().compress_vec(&nested(1, &series))?)
}

fn field(number: u8, wire_type: u8, body: &[u8]) -> Vec<u8> {
    [&[number << 3 | wire_type], body].concat()
}

fn nested(number: u8, body: &[u8]) -> Vec<u8> {
    let sized = [&varint(body.len() as u64), body].concat();
    field(number, LENGTH_DELIMITED, &sized)
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}
