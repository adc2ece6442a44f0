//! From a path to text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::cli::Failure;
use crate::text::printable;

const MAX_MEBIBYTES: usize = 16;
const MAX_BYTES: usize = MAX_MEBIBYTES << 20;

/// The text of a file, and what to call the file in messages.
pub(crate) struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    /// Reads a file, or standard input for `-`.
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let (name, text) = if path == Path::new("-") {
            ("<stdin>".to_owned(), read_text(io::stdin().lock()))
        } else {
            let name = printable(&path.to_string_lossy());
            (name, File::open(path).and_then(read_text))
        };
        match text {
            Ok(text) => Ok(Self { name, text }),
            Err(error) => Err(Failure(format!("cannot read {name}: {error}"))),
        }
    }
}

/// UTF-8, or the UTF-16 with a byte order mark that PowerShell's `>` writes, as kubectl reads them.
pub(super) fn read_text(reader: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    reader.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(io::Error::other(format!(
            "it is larger than {MAX_MEBIBYTES} MiB; split it into several files"
        )));
    }
    let text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => utf8(rest),
    };
    text.and_then(|text| match text.find('\0') {
        Some(at) => Err(format!(
            "line {} has a NUL",
            line_at(&text.as_bytes()[..at])
        )),
        // Files that were joined keep their byte order marks.
        None => Ok(text.replace("\n\u{feff}", "\n")),
    })
    .map_err(|cause| io::Error::other(format!("{cause}; save it as UTF-8 text")))
}

fn utf8(bytes: &[u8]) -> Result<String, String> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
        let line = line_at(&bytes[..error.valid_up_to()]);
        format!("line {line} is not UTF-8")
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd) = bytes.as_chunks();
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<String, _>>()
        .ok()
        .filter(|_| odd.is_empty())
        .ok_or_else(|| "it is damaged UTF-16".to_owned())
}

/// The line on which `start`, the start of a file, ends.
fn line_at(start: &[u8]) -> usize {
    1 + start.iter().filter(|&&byte| byte == b'\n').count()
}
