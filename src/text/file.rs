//! From a file to text, however it was saved. No error quotes it, since it may hold a credential.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

const MAX_MEBIBYTES: usize = 16;
const MAX_BYTES: usize = MAX_MEBIBYTES << 20;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub(crate) struct FileError {
    path: PathBuf,
    cause: String,
}

impl FileError {
    pub fn new(path: &Path, cause: impl Display) -> Self {
        let (path, cause) = (path.to_owned(), cause.to_string());
        Self { path, cause }
    }
}

pub(crate) fn read_file(path: &Path) -> io::Result<String> {
    File::open(path).and_then(read_text)
}

/// The token or password in a file.
pub(crate) fn read_secret(path: &Path) -> Result<String, FileError> {
    let text = read_file(path).map_err(|error| FileError::new(path, error))?;
    let line = sole_line(&text).map_err(|cause| FileError::new(path, cause))?;
    Ok(line.to_owned())
}

/// A token or password, without the white space that editors and `echo` put around it.
pub(crate) fn sole_line(text: &str) -> Result<&str, &'static str> {
    match text.trim() {
        "" => Err("it is empty, and must hold one line of text"),
        lines if lines.contains(['\n', '\r']) => {
            Err("it has several lines, and must hold one line of text")
        }
        line if line.contains(super::is_unprintable) => Err("it has a control character"),
        line => Ok(line),
    }
}

/// UTF-8, or the UTF-16 with a byte order mark that PowerShell's `>` writes, as kubectl reads them.
pub(crate) fn read_text(reader: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    reader.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        let cause = format!("it is larger than {MAX_MEBIBYTES} MiB");
        return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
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
    .map_err(|cause| {
        io::Error::new(
            ErrorKind::InvalidData,
            format!("{cause}; save it as UTF-8 text"),
        )
    })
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

/// `text` as editors and shells save it.
#[cfg(test)]
pub(crate) fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    vec![
        text.into(),
        text.trim_end().into(),
        text.replace('\n', " \n").into(),
        format!("\n{text}  \n\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        windows.into(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_same_secret_however_it_was_saved() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in as_saved("open sésame\n") {
            std::fs::write(&file, &bytes).unwrap();
            assert_eq!(
                read_secret(file.path()).unwrap(),
                "open sésame",
                "{bytes:?}"
            );
        }
    }

    #[test]
    fn names_the_file_and_the_cause_but_not_the_secret() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (bytes, cause) in [
            (&b" \r\n"[..], "it is empty"),
            (b"hunter2\rhunter2", "it has several lines"),
            (b"hunter2\x1b", "it has a control character"),
            (b"hunter2\xe9", "line 1 is not UTF-8"),
        ] {
            std::fs::write(&file, bytes).unwrap();
            let error = read_secret(file.path()).unwrap_err().to_string();
            let start = format!("{}: {cause}", file.path().display());
            assert!(
                error.starts_with(&start) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
