//! Cuts text into lines, and lines into `key=value`, `key:value` and `key(value)` items.

use std::borrow::Cow;

use super::error::{Parsed, Problem, require};

/// A line without its comment, byte order mark and outer spaces.
pub(super) fn content(line: &str) -> &str {
    let mut quoted = false;
    let comment = line.bytes().position(|byte| {
        quoted ^= byte == b'"';
        byte == b'#' && !quoted
    });
    line[..comment.unwrap_or(line.len())].trim_start_matches('\u{feff}').trim()
}

/// Many times the text of the largest flow or group that fits an OpenFlow message.
const LONGEST_LINE: usize = 4 << 20;
const MOST_LINES: usize = 5_000_000;

/// The lines that say something. A dump's reply headers do not.
///
/// The limits are checked first, since a parsed line takes many times the memory of its text.
pub(super) fn lines(text: &str) -> Parsed<'_, impl Iterator<Item = &str>> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    if text.len() > LONGEST_LINE {
        for (index, line) in lines.clone().enumerate() {
            check_length(line)?;
            let cause = "the text passes the limit of 5,000,000 lines";
            require(index < MOST_LINES, line, cause, "leave out some tables")?;
        }
    }
    Ok(lines.map(content).filter(|line| !line.is_empty() && !is_header(line)))
}

pub(super) fn is_header(line: &str) -> bool {
    let start = line.get(..5).unwrap_or_default();
    ["OFPST", "NXST_"].iter().any(|prefix| start.eq_ignore_ascii_case(prefix))
}

pub(super) fn check_length(line: &str) -> Parsed<'_, ()> {
    let start = &line[..line.floor_char_boundary(20)];
    let cause = "the line is longer than the limit of 4 MiB";
    require(line.len() <= LONGEST_LINE, start, cause, "check that this is the right file")
}

/// One element of a list.
#[derive(Clone, Copy)]
pub(super) struct Item<'t> {
    /// All of it.
    pub(super) text: &'t str,
    pub(super) key: &'t str,
    /// Empty if there is none.
    pub(super) value: &'t str,
    /// From the start of the value to the end of the list.
    pub(super) tail: &'t str,
}

impl<'t> Item<'t> {
    /// The key in lower case.
    pub(super) fn keyword(&self) -> Cow<'t, str> {
        if self.key.bytes().any(|byte| byte.is_ascii_uppercase()) {
            self.key.to_ascii_lowercase().into()
        } else {
            self.key.into()
        }
    }

    pub(super) fn required_value(&self) -> Parsed<'t, &'t str> {
        if self.value.is_empty() {
            let suggestion = format!("write `{}=VALUE`", self.key);
            return Err(Problem::new(self.text, "the value is missing").suggest(suggestion));
        }
        Ok(self.value)
    }

    /// For a keyword that stands alone.
    pub(super) fn no_value(&self) -> Parsed<'t, ()> {
        if self.value.is_empty() {
            return Ok(());
        }
        Err(Problem::new(self.text, "this takes no value").suggest(format!("write `{}`", self.key)))
    }

    /// The two sides of `SOURCE->DESTINATION`.
    pub(super) fn arrow(&self) -> Parsed<'t, (&'t str, &'t str)> {
        let (source, destination) = self.value.rsplit_once("->").ok_or_else(|| {
            Problem::new(self.text, "`->` is missing")
                .suggest(format!("write `{}:SOURCE->FIELD`", self.key))
        })?;
        Ok((source.trim(), destination.trim()))
    }

    pub(super) fn unknown(&self, what: &str, known: &[&str]) -> Problem<'t> {
        Problem::new(self.key, format!("unknown {what}")).suggest_among(
            self.key,
            known.iter().copied(),
            &format!("use one of {}", known.join(", ")),
        )
    }
}

/// The items of a list that commas or spaces separate.
pub(super) fn items(mut text: &str) -> impl Iterator<Item = Parsed<'_, Item<'_>>> {
    std::iter::from_fn(move || {
        text = text.trim_start_matches(is_separator);
        if text.is_empty() {
            return None;
        }
        let item = first_item(text);
        text = &text[item.as_ref().map_or(text.len(), |item| item.text.len())..];
        Some(item)
    })
}

fn is_separator(c: char) -> bool {
    c == ',' || c.is_whitespace()
}

fn first_item(text: &str) -> Parsed<'_, Item<'_>> {
    let key_end = text.find(|c| is_separator(c) || matches!(c, '=' | ':' | '('));
    let (key, after) = text.split_at(key_end.unwrap_or(text.len()));
    let spaced = after.trim_start();
    let up_to = |rest: &str| &text[..text.len() - rest.len()];
    if let Some(tail) = spaced.strip_prefix(['=', ':']) {
        let tail = tail.trim_start();
        let (value, rest) = tail.split_at(value_length(tail)?);
        Ok(Item { text: up_to(rest), key, value, tail })
    } else if let Some(tail) = spaced.strip_prefix('(') {
        let (enclosed, rest) = spaced.split_at(enclosed_length(spaced)?);
        // Some actions name a field for their result: `check_pkt_larger(1500)->reg0[0]`.
        let rest = if rest.starts_with("->") { &rest[value_length(rest)?..] } else { rest };
        let value = enclosed[1..enclosed.len() - 1].trim();
        Ok(Item { text: up_to(rest), key, value, tail })
    } else {
        Ok(Item { text: key, key, value: &after[..0], tail: after })
    }
}

/// A value ends at a separator outside brackets and quotes. Spaces around `->` and `/` are in it.
fn value_length(text: &str) -> Parsed<'_, usize> {
    const JOINERS: [&str; 2] = ["->", "/"];
    let mut length = 0;
    loop {
        let special = text[length..].find(|c| is_separator(c) || matches!(c, '(' | '"'));
        length = special.map_or(text.len(), |offset| length + offset);
        let (value, rest) = text.split_at(length);
        let spaced = rest.trim_start();
        let joined = JOINERS.iter().any(|join| value.ends_with(join) || spaced.starts_with(join));
        if rest.starts_with(['(', '"']) {
            length += enclosed_length(rest)?;
        } else if joined && spaced.len() < rest.len() {
            length = text.len() - spaced.len();
        } else {
            return Ok(length);
        }
    }
}

/// The length of the bracketed or quoted text that `text` starts with.
fn enclosed_length(text: &str) -> Parsed<'_, usize> {
    let (mut depth, mut quoted, mut escaped) = (0usize, false, false);
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if quoted => escaped = true,
            b'"' => quoted = !quoted,
            b'(' if !quoted => depth += 1,
            b')' if !quoted => depth -= 1,
            _ => {}
        }
        if depth == 0 && !quoted {
            return Ok(index + 1);
        }
    }
    let closer = if quoted { '"' } else { ')' };
    Err(Problem::new(text, "this is never closed").suggest(format!("add `{closer}`")))
}
