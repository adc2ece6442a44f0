//! Standard output: what kind of screen it is, and JSON.

use std::io::{self, IsTerminal};

use serde::Serialize;
use terminal_size::{Height, Width, terminal_size_of};

use super::Failure;
use super::view::Screen;
use crate::text::is_unprintable;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, clap::Args)]
pub(super) struct OutputArgs {
    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

impl OutputArgs {
    pub(super) fn is_json(self) -> bool {
        self.output == Format::Json
    }
}

/// The columns and rows of standard output, if it is a terminal.
pub(super) fn terminal() -> Option<(usize, usize)> {
    let size = terminal_size_of(io::stdout());
    let size = size.map(|(Width(columns), Height(rows))| (columns.into(), rows.into()));
    io::stdout().is_terminal().then(|| size.unwrap_or((80, 24)))
}

pub(super) fn screen() -> Screen {
    Screen {
        columns: terminal().map(|(columns, _)| columns),
        rows: None,
        colour: anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never,
    }
}

pub(super) fn json(value: &impl Serialize) -> Result<String, Failure> {
    finish(serde_json::to_string_pretty(value))
}

pub(super) fn json_line(value: &impl Serialize) -> Result<String, Failure> {
    finish(serde_json::to_string(value))
}

fn finish(json: serde_json::Result<String>) -> Result<String, Failure> {
    let json = json.map_err(|error| Failure(format!("cannot write JSON: {error}")))?;
    Ok(escaped(&json) + "\n")
}

/// Serialisers leave some characters raw that terminals obey. Between double quotes, in JSON and in
/// YAML, escaping them keeps the value.
pub(super) fn escaped(document: &str) -> String {
    let mut text = String::with_capacity(document.len() + 1);
    for c in document.chars() {
        match needs_escape(c) {
            true => text += &format!("\\u{:04x}", u32::from(c)),
            false => text.push(c),
        }
    }
    text
}

pub(super) fn needs_escape(c: char) -> bool {
    c != '\n' && is_unprintable(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_control_characters_only_as_escapes() {
        let value = serde_json::json!({"message": "a\u{1b}[2J\u{9b}2J\u{7f}\u{202e}é\n"});
        let text = json_line(&value).unwrap();
        assert!(!text.trim_end().contains(is_unprintable), "{text:?}");
        assert_eq!(text.parse::<serde_json::Value>().unwrap(), value);
    }
}
