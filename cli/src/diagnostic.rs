//! One error or warning: its cause, its place in a file, and what would mend it.

use std::io::{self, Write};
use std::ops::Range;

use annotate_snippets::{Annotation, AnnotationKind, Group, Level, Renderer, Snippet};
use flowsnap::flow::ParseError;
use flowsnap::{ConfigError, Location};
use serde_json::{Value, json};

use crate::progress;

/// Something to tell the user on standard error.
#[derive(Debug, Default)]
pub(crate) struct Diagnostic {
    cause: String,
    /// The keys that lead to the value in a configuration.
    path: Option<String>,
    place: Option<Place>,
    notes: Vec<String>,
    help: Option<String>,
}

/// A piece of one line of a file.
#[derive(Debug)]
struct Place {
    file: String,
    line: usize,
    column: usize,
    text: String,
    /// The bytes of `text` that are meant.
    span: Range<usize>,
}

impl Place {
    /// The part of a span that is on its first line.
    fn of(file: &str, text: &str, Range { start, end }: Range<usize>) -> Self {
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = text[start..].find(['\r', '\n']).map_or(text.len(), |end| start + end);
        // A file with no line breaks is one line, and is not to be printed whole.
        let line_end = line_end.min(text.floor_char_boundary(start + 1000));
        let shown = line_start.max(text.floor_char_boundary(start.saturating_sub(1000)));
        Self {
            file: file.to_owned(),
            line: text[..start].matches('\n').count() + 1,
            column: text[line_start..start].chars().count() + 1,
            text: text[shown..line_end].to_owned(),
            span: start - shown..end.min(line_end) - shown,
        }
    }

    fn snippet<'a>(&'a self, label: Option<&'a str>) -> Snippet<'a, Annotation<'a>> {
        // The renderer works out the column itself, so what was clipped from a long line is padded.
        let clipped = self.column - 1 - self.text[..self.span.start].chars().count();
        let mark = AnnotationKind::Primary.span(self.span.start + clipped..self.span.end + clipped);
        let line = Snippet::source(" ".repeat(clipped) + &self.text);
        line.path(&self.file).line_start(self.line).annotation(mark.label(label))
    }
}

impl Diagnostic {
    /// An error in `text`, which starts at line `first_line` of `file`.
    pub(crate) fn of_text(error: &ParseError, file: &str, first_line: usize, text: &str) -> Self {
        let mut place = Place::of(file, text, error.span());
        place.line += first_line - 1;
        Self {
            cause: format!("`{:.80}`: {}", error.token(), error.cause()),
            place: Some(place),
            help: error.suggestion().map(String::from),
            ..Self::default()
        }
    }

    /// Points at these bytes of `text`, which is the whole of `file`.
    pub(crate) fn at(self, file: &str, text: &str, span: Range<usize>) -> Self {
        Self { place: Some(Place::of(file, text, span)), ..self }
    }

    pub(crate) fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    /// Sets the keys that lead to the value in a configuration.
    pub(crate) fn in_value(self, path: impl Into<String>) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub(crate) fn print_as_error(&self) {
        self.print(Level::ERROR);
    }

    pub(crate) fn print_as_warning(&self) {
        self.print(Level::WARNING);
    }

    fn print(&self, level: Level) {
        let mut group = Group::with_title(level.primary_title(&self.cause));
        if let Some(place) = &self.place {
            group = group.element(place.snippet(self.path.as_deref()));
        } else if let Some(path) = &self.path {
            group = group.element(Level::NOTE.message(format!("at `{path}`")));
        }
        let group = group
            .elements(self.notes.iter().map(|note| Level::NOTE.message(note)))
            .elements(self.help.iter().map(|help| Level::HELP.message(help)));
        let _no_redrawing = io::stderr().lock();
        progress::draw("");
        // With standard error gone, there is nobody left to tell.
        _ = writeln!(anstream::stderr(), "{}\n", Renderer::styled().render(&[group]));
    }

    pub(crate) fn to_json(&self) -> Value {
        let place = self.place.as_ref();
        json!({
            "error": self.cause,
            "path": self.path,
            "file": place.map(|place| &place.file),
            "line": place.map(|place| place.line),
            "column": place.map(|place| place.column),
            "notes": self.notes,
            "help": self.help,
        })
    }
}

impl From<String> for Diagnostic {
    fn from(cause: String) -> Self {
        Self { cause, ..Self::default() }
    }
}

impl From<&ConfigError> for Diagnostic {
    fn from(error: &ConfigError) -> Self {
        Self {
            cause: error.cause().to_owned(),
            path: Some(error.path()).filter(|path| !path.is_empty()),
            place: error.location().map(Place::from),
            notes: Vec::new(),
            help: error.suggestion().map(String::from),
        }
    }
}

impl From<&Location> for Place {
    fn from(location: &Location) -> Self {
        Self {
            file: location.file.clone().unwrap_or_default().display().to_string(),
            line: location.line,
            column: location.column,
            text: location.text.clone(),
            span: location.span.clone(),
        }
    }
}
