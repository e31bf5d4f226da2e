//! Moves `type=patch` on to the line that gives the peer, and a tunnel's type to its far end.
//!
//! Scripts often set the two on separate lines. The switch holds such an interface in an error state
//! between them, where flowsnap would refuse the first line and so never make the port a patch.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::cell::{CellEdit, Change};
use super::command::{Command, Request, Verb};

pub(super) fn incomplete_types<'a>(requests: impl Iterator<Item = &'a mut Request>) {
    let lines = requests.filter_map(|request| match request {
        Request::Commands(commands) => Some(Arc::make_mut(commands)),
        Request::Sleep(_) | Request::Wait => None,
    });
    let mut waiting = HashMap::new();
    let mut has_far_end = HashSet::new();
    for Command { verb, name, edits, .. } in lines.flatten() {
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
