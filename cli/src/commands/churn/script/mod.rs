//! Scripts in `ovs-vsctl`'s syntax.
//!
//! A script is read whole before any of it runs: into [`words`], then into [`command`]s whose tables,
//! columns and values are checked. What depends on the configuration is left to [`evaluate`].

mod cell;
mod command;
mod datum;
mod defer;
mod evaluate;
mod schema;
mod words;

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use flowsnap::Transaction;

use self::command::Request;
use super::play::Step;
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::input;

const MOST_MISTAKES: usize = 10;

type Parsed<T> = std::result::Result<T, Mistake>;

/// Something wrong with some bytes of a script.
#[derive(Debug)]
struct Mistake {
    span: Range<usize>,
    cause: String,
    help: String,
}

impl Mistake {
    fn new(span: Range<usize>, cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { span, cause: cause.into(), help: help.into() }
    }
}

#[derive(Debug)]
pub(super) struct Script {
    file: String,
    text: String,
    /// What each line asks for, with its bytes.
    lines: Vec<(Range<usize>, Request)>,
}

impl Script {
    /// Reads and checks a script, and prints its warnings.
    pub(super) fn load(path: &Path) -> Result<Self> {
        let mut script =
            Self { file: input::name_of(path), text: input::read_text(path)?, lines: Vec::new() };
        let (mut lines, mut mistakes, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        for words in words::Lines::of(&script.text) {
            let line = words.and_then(|words| {
                let span = words[0].span.start..words[words.len() - 1].span.end;
                Ok(command::parse(&words, &mut warnings)?.map(|request| (span, request)))
            });
            match line {
                Ok(line) => lines.extend(line),
                Err(mistake) => mistakes.push(script.diagnose(mistake)),
            }
            if mistakes.len() == MOST_MISTAKES {
                break;
            }
        }
        if !mistakes.is_empty() {
            return Err(Failure::BadInput(mistakes));
        }
        let mut said = HashSet::new();
        for warning in warnings.into_iter().filter(|warning| said.insert(warning.cause.clone())) {
            script.diagnose(warning).print_as_warning();
        }
        defer::incomplete_types(lines.iter_mut().map(|(_, request)| request));
        script.lines = lines;
        Ok(script)
    }

    /// How many of its lines are transactions.
    pub(super) fn transactions(&self) -> u64 {
        self.lines.iter().filter(|(_, line)| matches!(line, Request::Commands(_))).count() as u64
    }

    /// Its steps. A transaction is tagged with what [`locate`](Self::locate) takes.
    pub(super) fn steps(&self) -> impl Iterator<Item = Step> {
        self.lines.iter().enumerate().map(|(tag, (_, request))| match request {
            Request::Commands(commands) => {
                let commands = Arc::clone(commands);
                Step::Submit(
                    tag,
                    Transaction::compute(move |now| evaluate::evaluate(&commands, now)),
                )
            }
            Request::Sleep(time) => Step::Sleep(*time),
            Request::Wait => Step::Wait,
        })
    }

    /// Points a diagnostic at the transaction with this tag.
    pub(super) fn locate(&self, tag: usize, diagnostic: Diagnostic) -> Diagnostic {
        diagnostic.at(&self.file, &self.text, self.lines[tag].0.clone())
    }

    fn diagnose(&self, Mistake { span, cause, help }: Mistake) -> Diagnostic {
        Diagnostic::from(cause).at(&self.file, &self.text, span).help(help)
    }
}
