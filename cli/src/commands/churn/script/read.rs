//! From the text of a script to what its lines ask for.

use std::collections::HashSet;
use std::ops::Range;

use super::command::{self, Request};
use super::mistake::Mistake;
use super::{defer, words};

const MOST_MISTAKES: usize = 10;
/// A port with its addresses and groups takes about a dozen.
const MOST_WORDS: usize = 8_000_000;

pub(super) struct Reading {
    /// What each line asks for, with its bytes.
    pub(super) lines: Vec<(Range<usize>, Request)>,
    /// What is accepted and has no effect, each cause once.
    pub(super) warnings: Vec<Mistake>,
}

/// A word or a member of a list takes many times the memory of its text, so they are counted first.
fn check_size(text: &str) -> Result<(), Mistake> {
    let words = text.split(|c: char| c.is_whitespace() || matches!(c, ',' | ';' | '"' | '{'));
    let Some(word) = words.filter(|word| !word.is_empty()).nth(MOST_WORDS) else { return Ok(()) };
    let start = word.as_ptr().addr() - text.as_ptr().addr();
    let cause = "the script passes the limit of 8,000,000 words here";
    Err(Mistake::new(start..start + word.len(), cause, "play a shorter one with --repeat"))
}

/// Reads a whole script, or gives its first few mistakes.
pub(super) fn read(text: &str) -> Result<Reading, Vec<Mistake>> {
    check_size(text).map_err(|mistake| vec![mistake])?;
    let (mut lines, mut mistakes, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for words in words::Lines::of(text) {
        let line = words.and_then(|words| {
            let span = words[0].span.start..words[words.len() - 1].span.end;
            Ok(command::parse(&words, &mut warnings)?.map(|request| (span, request)))
        });
        match line {
            Ok(line) => lines.extend(line),
            Err(mistake) => mistakes.push(mistake),
        }
        if mistakes.len() == MOST_MISTAKES {
            break;
        }
    }
    if !mistakes.is_empty() {
        return Err(mistakes);
    }
    let mut said = HashSet::new();
    warnings.retain(|warning| said.insert(warning.cause.clone()));
    defer::incomplete_types(lines.iter_mut().map(|(_, request)| request));
    Ok(Reading { lines, warnings })
}
