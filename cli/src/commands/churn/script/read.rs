//! From the text of a script to what its lines ask for.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use super::command::{self, Request};
use super::mistake::Mistake;
use super::{defer, fake_bridges, shell, words};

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

fn names_ovs_vsctl(line: &str) -> bool {
    line.split('#').next().is_some_and(|code| code.contains("ovs-vsctl"))
}

/// Reads a whole script, or gives its first few mistakes.
pub(super) fn read(text: &str) -> Result<Reading, Vec<Mistake>> {
    check_size(text).map_err(|mistake| vec![mistake])?;
    let (mut lines, mut mistakes, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    let is_for_a_shell = text.starts_with("#!") || text.lines().any(names_ovs_vsctl);
    for words in words::Lines::of(text).take_while(|it| !it.as_deref().is_ok_and(shell::is_exit)) {
        let line = words.and_then(|words| {
            let span = words[0].span.start..words[words.len() - 1].span.end;
            let Some(arguments) = shell::arguments(&words, is_for_a_shell, &mut warnings)? else {
                return Ok(None);
            };
            Ok(command::parse(&words[0], arguments, &mut warnings)?.map(|request| (span, request)))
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
    let mut transactions =
        Vec::from_iter(lines.iter_mut().filter_map(|(_, request)| match request {
            Request::Commands(commands) => Some(Arc::make_mut(commands)),
            Request::Sleep(_) | Request::Wait => None,
        }));
    fake_bridges::resolve(transactions.iter_mut().flat_map(|it| it.iter_mut()));
    defer::long_names(&mut transactions);
    defer::incomplete_types(transactions.into_iter().flatten());
    Ok(Reading { lines, warnings })
}
