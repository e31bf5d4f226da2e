//! From the text of a script to what its lines ask for.

use std::collections::HashSet;
use std::ops::Range;

use super::command::{self, Request};
use super::mistake::Mistake;
use super::{defer, words};

const MOST_MISTAKES: usize = 10;

pub(super) struct Reading {
    /// What each line asks for, with its bytes.
    pub(super) lines: Vec<(Range<usize>, Request)>,
    /// What is accepted and has no effect, each cause once.
    pub(super) warnings: Vec<Mistake>,
}

/// Reads a whole script, or gives its first few mistakes.
pub(super) fn read(text: &str) -> Result<Reading, Vec<Mistake>> {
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
