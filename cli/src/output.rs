//! Standard output: buffered, and styled only on a terminal.

use std::fmt;
use std::io::{self, BufWriter, StdoutLock, Write};

use anstream::AutoStream;
use clap::builder::styling::{AnsiColor, Style};
use serde_json::Value;

use crate::failure::{Failure, Result};

pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();

/// Where a command prints its result. It works with `write!`, whose errors end the command.
pub(crate) struct Output {
    stream: BufWriter<AutoStream<StdoutLock<'static>>>,
    json: bool,
}

impl Output {
    pub(crate) fn new(json: bool) -> Self {
        Self { stream: BufWriter::new(AutoStream::auto(io::stdout().lock())), json }
    }

    /// Whether the user asked for JSON.
    pub(crate) fn wants_json(&self) -> bool {
        self.json
    }

    /// Prints a value on one line.
    pub(crate) fn json(&mut self, value: &Value) -> Result {
        writeln!(self, "{value}")
    }

    /// Prints one line of a summary.
    pub(crate) fn item(&mut self, label: &str, text: impl fmt::Display) -> Result {
        writeln!(self, "  {STRONG}{label:10}{STRONG:#} {text}")
    }

    pub(crate) fn write_fmt(&mut self, text: fmt::Arguments) -> Result {
        self.stream.write_fmt(text).map_err(unwritable)
    }

    pub(crate) fn flush(&mut self) -> Result {
        self.stream.flush().map_err(unwritable)
    }
}

fn unwritable(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => Failure::failed(format!("cannot write to standard output: {error}")),
    }
}
