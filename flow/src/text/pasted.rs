//! What stands around the flows of a dump that was copied from a terminal: prompts, commands, and
//! other bridges' dumps.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use super::error::{Parsed, Problem, require};
use super::items::{content, is_header, items};
use crate::{Field, FlowKey};

const MEND: &str = "keep one bridge's flows in the file";

/// Whether a line, without its comment, is a terminal's own. Half of a flow never is.
pub(super) fn is_from_terminal(line: &str) -> bool {
    const STARTS: [&str; 10] = [
        "```",
        "***",
        "^C",
        "--More--",
        "(END)",
        "[sudo] ",
        "Script started",
        "Script done",
        "Last login",
        "Connection to ",
    ];
    if line.contains("actions=") || line.contains("group_id=") {
        return false;
    }
    let first = line.split_whitespace().next().unwrap_or_default();
    let is_prompt = |word: &str| {
        let has_sign =
            word.ends_with(['$', '%', '❯', '➜']) || word.ends_with('>') && !word.ends_with("->");
        !word.contains(['=', ',']) && (has_sign || word.contains(['@', '~']))
    };
    STARTS.iter().any(|start| line.starts_with(start))
        || matches!(line, "exit" | "logout")
        || heading(line).is_some()
        || ["|INFO|", "|WARN|", "|ERR|"].iter().any(|level| line.contains(level))
        // Root's prompt ends in `#`, which has gone as a comment.
        || first.starts_with('/') && !first.contains(['=', ',', '>', ')'])
        || ["sh-", "bash-"].iter().any(|shell| first.starts_with(shell))
        || line.split_whitespace().take(2).any(is_prompt)
        || line.split_whitespace().any(|word| word.ends_with("dump-flows") || word == "dump-groups")
}

/// The dump of one bridge, within a text that may have several.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DumpPart<'t> {
    /// The bridge, if a command or a heading names it.
    pub bridge: Option<&'t str>,
    /// Its bytes. They begin a line.
    pub span: Range<usize>,
}

/// What one run of `ovs-ofctl` printed.
#[derive(Default)]
struct Reply<'t> {
    bridge: Option<&'t str>,
    /// What stands before the command, which may name the host.
    prompt: &'t str,
    /// The command asked for only some flows.
    is_filtered: bool,
    start: usize,
    tables: BTreeSet<&'t str>,
}

impl Reply<'_> {
    /// Whether `next` has more of the same bridge. Two whole dumps of one table are of two bridges, or
    /// of two moments.
    fn goes_on_in(&self, next: &Self) -> bool {
        let is_apart = self.tables.is_disjoint(&next.tables);
        match self.bridge.zip(next.bridge) {
            Some((one, other)) => {
                (one, self.prompt) == (other, next.prompt)
                    && (is_apart || self.is_filtered || next.is_filtered)
            }
            None => is_apart,
        }
    }
}

/// The bridges' dumps in `text`.
pub fn dump_parts(text: &str) -> Vec<DumpPart<'_>> {
    let mut merged: Vec<Reply<'_>> = Vec::new();
    for reply in replies(text).into_iter().filter(|reply| !reply.tables.is_empty()) {
        match merged.last_mut() {
            Some(last) if last.goes_on_in(&reply) => {
                last.tables.extend(reply.tables);
                last.is_filtered &= reply.is_filtered;
            }
            _ => merged.push(reply),
        }
    }
    let ends = merged.iter().skip(1).map(|next| next.start).chain([text.len()]);
    let part = |(reply, end): (&Reply<'_>, usize)| reply.start..end;
    let spans = merged.iter().zip(ends).map(part);
    merged.iter().zip(spans).map(|(reply, span)| DumpPart { bridge: reply.bridge, span }).collect()
}

fn replies(text: &str) -> Vec<Reply<'_>> {
    let (mut done, mut reply) = (Vec::new(), Reply::default());
    // A long dump comes in pieces, and the header of each but the last says that more follow.
    let mut goes_on = false;
    for line in text.split(['\n', '\r']) {
        let (start, said) = (line.as_ptr().addr() - text.as_ptr().addr(), content(line));
        if is_header(said) {
            if !goes_on && !reply.tables.is_empty() {
                done.push(std::mem::replace(&mut reply, Reply { start, ..Reply::default() }));
            }
            goes_on = said.contains("[more]");
        } else if said.contains("actions=") {
            let head = items(said).flatten().take_while(|item| item.key != "actions");
            reply.tables.insert(
                head.filter(|it| it.key == "table").map(|it| it.value).next().unwrap_or("0"),
            );
        } else if let Some(next) = begun_by(line) {
            done.push(std::mem::replace(&mut reply, Reply { start, ..next }));
            goes_on = false;
        }
    }
    done.push(reply);
    done
}

/// The name in a heading such as `=== br0 ===`, or Mininet's `*** s1 -----`.
fn heading(line: &str) -> Option<&str> {
    let is_rule = |word: &str| word.len() >= 3 && word.bytes().all(|byte| b"*=-#".contains(&byte));
    let mut words = line.split_whitespace();
    let (before, name, after) = (words.next()?, words.next()?, words.next()?);
    (is_rule(before) && is_rule(after) && words.next().is_none()).then_some(name)
}

/// The reply that follows a heading or a `dump-flows` command.
fn begun_by(line: &str) -> Option<Reply<'_>> {
    if let bridge @ Some(_) = heading(line) {
        return Some(Reply { bridge, ..Reply::default() });
    }
    let (before, after) = line.split_once("dump-flows")?;
    let is_option = |word: &&str| {
        word.starts_with('-') || word.get(..8).is_some_and(|it| it.eq_ignore_ascii_case("openflow"))
    };
    let mut words = after.split_whitespace().filter(|word| !is_option(word));
    let bridge = Some(words.next()?);
    let prompt = before.split_whitespace().next().filter(|it| it.contains('@')).unwrap_or_default();
    Some(Reply { bridge, prompt, is_filtered: words.next().is_some(), ..Reply::default() })
}

pub(super) fn check_one_bridge(text: &str) -> Parsed<'_, ()> {
    let parts = dump_parts(text);
    let Some(second) = parts.get(1) else { return Ok(()) };
    let line = text[second.span.clone()].lines().next().unwrap_or_default();
    let cause =
        format!("this has the dumps of {} bridges, and the second begins here", parts.len());
    Err(Problem::new(line, cause).suggest(MEND))
}

/// The flows that a switch has listed. It lists none twice, which gives away dumps that were joined
/// with nothing between them.
#[derive(Default)]
pub(super) struct Listed {
    hasher: RandomState,
    keys: HashSet<u64>,
}

impl Listed {
    pub(super) fn check_new<'t>(&mut self, key: &FlowKey, line: &'t str) -> Parsed<'t, ()> {
        // Some OpenFlow versions spell two matches on a VLAN alike.
        let is_exempt = !line.contains("duration=") || key.matches.get(Field::VlanTci).mask != 0;
        let cause = "an earlier flow has this table, priority and match, so this is a second dump";
        require(is_exempt || self.keys.insert(self.hasher.hash_one(key)), line, cause, MEND)
    }
}
