//! Standard output: buffered, and styled only on a terminal. Until it begins, progress is shown.

use std::fmt;
use std::fs;
use std::io::{self, BufWriter, StdoutLock, Write};

use anstream::AutoStream;
use clap::builder::styling::{AnsiColor, Style};
use serde_json::Value;

use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::progress::Progress;

pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();

/// Where a command prints its result. It works with `write!`, whose errors end the command.
pub(crate) struct Output {
    stream: BufWriter<AutoStream<StdoutLock<'static>>>,
    json: bool,
    /// Whether it goes where it cannot mix with the progress line.
    is_file: bool,
    progress: Option<Progress>,
    /// For the next object of JSON.
    warnings: Vec<Value>,
}

impl Output {
    pub(crate) fn new(json: bool) -> Self {
        let stream = BufWriter::new(AutoStream::auto(io::stdout().lock()));
        let is_file = fs::metadata("/dev/stdout").is_ok_and(|it| it.is_file());
        Self { stream, json, is_file, progress: None, warnings: Vec::new() }
    }

    /// Says what the command does next, to whoever watches it take long.
    pub(crate) fn begin(&mut self, step: impl Into<String>) {
        self.progress = self.progress.take().or_else(Progress::start);
        if let Some(progress) = &self.progress {
            progress.begin(step.into());
        }
    }

    /// Counts one of the things that the present step works through.
    pub(crate) fn count_one(&self) {
        self.progress.iter().for_each(Progress::count_one);
    }

    fn end_progress(&mut self) {
        self.progress.take().into_iter().for_each(Progress::end);
    }

    /// Whether the user asked for JSON.
    pub(crate) fn wants_json(&self) -> bool {
        self.json
    }

    /// Prints a warning now, and keeps it for a program that reads only the JSON.
    pub(crate) fn warn(&mut self, warning: &Diagnostic) {
        warning.print_as_warning();
        self.warnings.push(warning.to_json());
    }

    /// Prints a value on one line.
    pub(crate) fn json(&mut self, value: &Value) -> Result {
        let Some(object) = value.as_object().filter(|_| !self.warnings.is_empty()) else {
            return writeln!(self, "{value}");
        };
        let mut object = object.clone();
        object.insert("warnings".into(), std::mem::take(&mut self.warnings).into());
        writeln!(self, "{}", Value::from(object))
    }

    /// Prints one line of a summary.
    pub(crate) fn item(&mut self, label: &str, text: impl fmt::Display) -> Result {
        writeln!(self, "  {STRONG}{label:10}{STRONG:#} {text}")
    }

    pub(crate) fn write_fmt(&mut self, text: fmt::Arguments) -> Result {
        if !self.is_file {
            self.end_progress();
        }
        self.stream.write_fmt(text).map_err(unwritable)
    }

    pub(crate) fn flush(&mut self) -> Result {
        self.end_progress();
        self.stream.flush().map_err(unwritable)
    }
}

fn unwritable(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => Failure::failed(format!("cannot write to standard output: {error}")),
    }
}
