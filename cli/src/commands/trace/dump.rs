//! A dump's file, as a terminal or an editor has left it.

use std::path::Path;

use flowsnap::flow::ParseError;
use flowsnap_flow::{DumpPart, dump_parts};

use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::input;
use crate::words::some_of;

/// No terminal is narrower.
const NARROWEST: usize = 40;

/// The text of a dump. Its lines keep their numbers.
pub(super) struct Dump {
    file: String,
    text: String,
}

impl Dump {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut text = input::read_text(path, input::LARGEST_DUMP)?;
        if text.contains("\u{1b}[") {
            text = anstream::adapter::strip_str(&text).to_string();
        }
        Ok(Self { file: input::name_of(path), text: unwrapped(&text).unwrap_or(text) })
    }

    /// Keeps the flows of the bridge that has this name, or this place among the file's.
    pub(super) fn of_bridge(mut self, bridge: Option<&str>) -> Result<Self> {
        let parts = dump_parts(&self.text);
        let name = |(place, part): (usize, &DumpPart)| match part.bridge {
            Some(name) if parts.iter().filter(|it| it.bridge == part.bridge).count() == 1 => {
                name.to_owned()
            }
            _ => place.to_string(),
        };
        let names = Vec::from_iter((1..).zip(&parts).map(name));
        let is_meant = |index: &usize| {
            bridge.is_some_and(|it| it == names[*index] || it == (index + 1).to_string())
        };
        let cause = match ((0..parts.len()).find(is_meant), bridge, &parts[..]) {
            (Some(index), ..) => {
                let span = parts[index].span.clone();
                let lines_before = self.text[..span.start].matches('\n').count();
                self.text = "\n".repeat(lines_before) + &self.text[span];
                return Ok(self);
            }
            (_, None, [] | [_]) | (_, _, [] | [DumpPart { bridge: None, .. }]) => return Ok(self),
            (_, Some(bridge), _) => format!("{} has no dump of bridge `{bridge}`", self.file),
            (_, None, [_, _]) => format!("{} has two bridges' dumps", self.file),
            (_, None, _) => format!("{} has {} bridges' dumps", self.file, parts.len()),
        };
        let mut fault = Diagnostic::from(cause);
        if let (None, Some(second)) = (bridge, parts.get(1)) {
            fault = fault.at(&self.file, &self.text, second.span.clone());
        }
        Err(Failure::bad_input(fault.help(format!("give --bridge one of: {}", some_of(&names)))))
    }

    pub(super) fn parse<T>(&self, parser: impl FnOnce(&str) -> Result<T, ParseError>) -> Result<T> {
        let fault = |error| Diagnostic::of_text(&error, &self.file, 1, &self.text);
        parser(&self.text).map_err(|error| Failure::bad_input(fault(error)))
    }
}

/// Joins the lines that a terminal has broken at its width, if there are any.
///
/// Only a dump with statistics shows where each flow begins, so no other is touched.
fn unwrapped(text: &str) -> Option<String> {
    if !text.lines().any(begins_flow) || !text.lines().any(may_be_piece) {
        return None;
    }
    let width =
        text.lines().filter(|it| begins_flow(it) || may_be_piece(it)).map(str::len).max()?;
    let has_actions = |text: &str| text.contains("actions=");
    let mut lines = Vec::<String>::new();
    // The flow that has reached the edge, by its place in `lines`.
    let mut open = None::<usize>;
    for line in text.lines() {
        let goes_on = |&flow: &usize| {
            let flow: &str = &lines[flow];
            let is_another = has_actions(line)
                || ["priority=", "table="].iter().any(|key| line.starts_with(key))
                    && !flow.ends_with([',', '(']);
            may_be_piece(line) && !(has_actions(flow) && is_another)
        };
        open = open.filter(goes_on);
        lines.push(String::new());
        let whole = open.unwrap_or(lines.len() - 1);
        // A space at the edge may have been trimmed.
        let before = if open.is_some() && line.starts_with("actions=") { " " } else { "" };
        let after = if line.len() + 1 == width { " " } else { "" };
        lines[whole].extend([before, line, after]);
        let is_at_edge = width + 1 >= NARROWEST && line.len() + 1 >= width;
        open = (is_at_edge && (open.is_some() || begins_flow(line))).then_some(whole);
    }
    Some(lines.join("\n"))
}

fn begins_flow(line: &str) -> bool {
    line.trim_start().starts_with("cookie=") && line.contains("duration=")
}

/// Whether a line could be the middle or the end of a flow, and not a header, a prompt or a command.
fn may_be_piece(line: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " ,=:_/()[].+-\"|".contains(c);
    let is_command =
        line.contains("dump-flows") || matches!(line.trim(), "" | "exit" | "logout" | "(END)");
    !begins_flow(line)
        && !is_command
        && !["NXST_", "OFPST", "===", "---"].iter().any(|header| line.starts_with(header))
        && (line.contains(['=', ',']) || line.split_whitespace().nth(1).is_none())
        && line.trim_start_matches('>').replace("->", "").chars().all(is_plain)
}
