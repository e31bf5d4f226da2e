//! Moves `type=patch` on to the line that gives the peer, and a tunnel's type to its far end.
//!
//! Scripts often set the two on separate lines. The switch holds such an interface in an error state
//! between them, where flowsnap would refuse the first line and so never make the port a patch.

use std::collections::{HashMap, HashSet};

use flowsnap::{Kind, Name};
use flowsnap_engine::MAX_DEVICE_NAME;

use super::cell::{CellEdit, Change};
use super::command::{Command, Verb};

/// Only a patch port or a tunnel may have a long name, so such a port is added by the line that gives
/// its far end.
pub(super) fn long_names(lines: &mut [&mut Vec<Command>]) {
    let is_port = |command: &Command| command.table.kind == Kind::Port;
    // For each port that waits, the lines that name it.
    let mut waiting = HashMap::<Name, Vec<usize>>::new();
    for line in 0..lines.len() {
        let mut complete = Vec::new();
        for Command { verb, name, edits, .. } in lines[line].iter().filter(|it| is_port(it)) {
            match verb {
                _ if name.len() <= MAX_DEVICE_NAME => continue,
                Verb::Create(_) => _ = waiting.entry(name.clone()).or_default(),
                Verb::Update => {}
                _ => _ = waiting.remove(name),
            }
            waiting.entry(name.clone()).and_modify(|earlier| earlier.push(line));
            complete
                .extend(edits.iter().any(is_far_end).then(|| waiting.remove_entry(name)).flatten());
        }
        for (name, earlier) in complete {
            let mut moved = Vec::new();
            for from in earlier.into_iter().filter(|&from| from != line) {
                moved.extend(lines[from].extract_if(.., |it| is_port(it) && it.name == name));
            }
            lines[line].splice(..0, moved);
        }
    }
}

pub(super) fn incomplete_types<'a>(commands: impl Iterator<Item = &'a mut Command>) {
    let mut waiting = HashMap::new();
    let mut has_far_end = HashSet::new();
    for Command { verb, name, edits, .. } in commands {
        if *verb != Verb::Update {
            has_far_end.remove(name);
        }
        if *verb != Verb::Update || edits.iter().any(is_type) {
            waiting.remove(name);
        }
        if edits.iter().any(is_far_end) {
            has_far_end.insert(name.clone());
            let earlier: Option<&mut Vec<CellEdit>> = waiting.remove(name);
            edits
                .extend(earlier.into_iter().flat_map(|it| it.extract_if(.., |edit| is_type(edit))));
        } else if edits.iter().any(needs_far_end) && !has_far_end.contains(name) {
            waiting.insert(name.clone(), edits);
        }
    }
}

fn is_type(edit: &CellEdit) -> bool {
    edit.column.key == "type"
}

fn needs_far_end(edit: &CellEdit) -> bool {
    let Change::Set(value) = &edit.change else { return false };
    is_type(edit) && matches!(value.as_str(), Some("patch" | "vxlan" | "geneve" | "gre"))
}

fn is_far_end(edit: &CellEdit) -> bool {
    edit.column.key == "options" && (edit.gives("peer") || edit.gives("remote_ip"))
}
