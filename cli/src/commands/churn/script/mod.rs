//! Scripts in `ovs-vsctl`'s syntax.
//!
//! A script is read whole before any of it runs: into [`words`], then into [`command`]s whose tables,
//! columns and values are checked. What depends on the configuration is left to [`evaluate`].

mod cell;
mod command;
mod datum;
mod defer;
mod evaluate;
mod fake_bridges;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod mistake;
mod read;
mod schema;
mod shell;
mod words;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use flowsnap::Transaction;

use self::command::Request;
use self::mistake::Mistake;
use self::read::Reading;
use super::play::Step;
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::input;

const LARGEST_SCRIPT: u64 = 256 << 20;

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
        let text = input::read_text(path, LARGEST_SCRIPT)?;
        let mut script = Self { file: input::name_of(path), text, lines: Vec::new() };
        let Reading { lines, warnings } = read::read(&script.text).map_err(|mistakes| {
            Failure::BadInput(mistakes.into_iter().map(|it| script.diagnose(it)).collect())
        })?;
        for warning in warnings {
            script.diagnose(warning).print_as_warning();
        }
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
