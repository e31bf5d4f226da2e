//! How much memory reading a text will take, worked out before any is spent.
//!
//! Size says little: a list of addresses takes ten times its text, and a TOML file of tiny tables
//! nearly five hundred times. The weights are a little over what the parsers were measured to take.

use super::screen::each_token;
use super::text;
use super::tree::Syntax;

/// The text is copied as it is mended, and its strings as they are read.
const BYTE: usize = 5;
/// A tree's smallest node has room for eleven entries.
const TABLE: usize = 1300;
const LIST: usize = 250;
/// A field or an action of a flow, which is a word within a string.
const WORD: usize = 100;
const FLOW: usize = 1000;

/// About the most bytes that it takes to read `text` as a document or an object, whether or not it
/// is valid. Unless it `is_json`, its syntax is guessed as a document's is.
pub fn memory_to_read(text: &str, is_json: bool) -> usize {
    let Ok(text) = text::take(text) else { return text.len().saturating_mul(BYTE) };
    let syntax = if is_json { Syntax::Json } else { Syntax::guess(&text) };
    contents(&text).saturating_add(tree(syntax, &text))
}

/// What the strings take, once they are read.
fn contents(text: &str) -> usize {
    let starts_word = |[before, first]: &&[u8; 2]| {
        matches!(before, b',' | b' ' | b'\t' | b'\n') && first.is_ascii_alphanumeric()
    };
    let words = text.as_bytes().array_windows().filter(starts_word).count();
    // Each flow has this word, unless an escape hides it.
    let flows = text.matches("action").count() + text.matches('\\').count();
    let parts = [(text.len(), BYTE), (words, WORD), (flows, FLOW)];
    parts.map(|(count, each)| count.saturating_mul(each)).into_iter().fold(0, usize::saturating_add)
}

fn tree(syntax: Syntax, text: &str) -> usize {
    let mut bytes = 0_usize;
    // The visitor refuses nothing.
    _ = each_token(syntax, text, |first, _| {
        bytes = bytes.saturating_add(weight(syntax, first));
        Ok(())
    });
    bytes
}

/// What the token that starts with `first` takes.
fn weight(syntax: Syntax, first: u8) -> usize {
    match (syntax, first) {
        // Each part of a dotted key is a table.
        (_, b'{' | b'.') => TABLE,
        (Syntax::Toml, b'[') => LIST + 130,
        (Syntax::Toml, b' ' | b'\t' | b'\n' | b'#') => 60,
        (Syntax::Toml, _) => 130,
        (Syntax::Json, b'[') => LIST,
        (Syntax::Json, b',' | b':') => 100,
        (Syntax::Json, b'"') => 50,
        (Syntax::Json, _) => 0,
    }
}
