//! From a file to text, within the limit of size.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::Result;
use crate::{ConfigError, ConfigErrorKind, Location};

/// The most that is read of one document or list, in bytes.
const MAX_SIZE: usize = 256 << 20;

pub(super) fn read_file(path: &Path) -> Result<String> {
    read(File::open(path).map_err(|error| unreadable(path, &error))?, path)
}

/// Reads no further than the limit, so an endless input is refused too.
pub(super) fn read(input: impl Read, path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = input.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes);
    check_size(read.map_err(|error| unreadable(path, &error))?, Some(path))?;
    let text = String::from_utf8(bytes).map_err(|error| {
        let (bytes, good) = (error.as_bytes(), error.utf8_error().valid_up_to());
        let utf16 = matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
        let shown = String::from_utf8_lossy(&bytes[..good]);
        ConfigError::new(if utf16 { "the file is UTF-16" } else { "the file is not UTF-8 text" })
            .suggest("save it as UTF-8")
            .located(Location::new(Some(path), &shown, good..good))
    })?;
    Ok(plain(text.into()))
}

/// Text that a caller has in memory, as [`read`] would give it.
pub(super) fn take(text: &str) -> Result<String> {
    check_size(text.len(), None).map(|()| plain(text.into()))
}

/// Without a byte order mark or a lone CR, after which a comment would hide the rest of the file.
fn plain(text: Cow<'_, str>) -> String {
    let mut text = if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.into_owned()
    };
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    text
}

fn check_size(size: usize, path: Option<&Path>) -> Result<()> {
    if size <= MAX_SIZE {
        return Ok(());
    }
    let what = path.map_or("the document".into(), |path| path.display().to_string());
    Err(ConfigError::new(format!("{what} is larger than the limit of {} MiB", MAX_SIZE >> 20))
        .suggest("move long lists to files of their own, or send the objects in transactions"))
}

fn unreadable(path: &Path, error: &std::io::Error) -> ConfigError {
    ConfigError::new(format!("cannot read {}: {error}", path.display()))
        .of_kind(ConfigErrorKind::Unreadable)
        .suggest("check the path and its permissions")
}
