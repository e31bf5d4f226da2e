//! Fake bridges: after `add-br v40 br0 40`, the name `v40` stands for VLAN 40 of `br0`.
//!
//! As in `ovs-vsctl`, it is an internal port with that tag, and its ports are those of `br0` that have
//! the tag too.

use std::collections::HashMap;

use flowsnap::{Kind, Name};

use super::cell::CellEdit;
use super::command::{Command, Verb};
use super::schema;

/// Turns the commands on fake bridges into commands on their parents.
pub(super) fn resolve<'a>(commands: impl Iterator<Item = &'a mut Command>) {
    let mut fakes = HashMap::<Name, (Name, CellEdit)>::new();
    for command in commands {
        match (&mut command.verb, command.table.kind) {
            (Verb::Create(Some(parent)), Kind::Bridge) => {
                let Some(tag) = command.edits.first() else { continue };
                fakes.insert(command.name.clone(), (parent.clone(), tag.clone()));
                command.table = schema::PORT;
            }
            (Verb::Delete(_), Kind::Bridge) => match fakes.remove(&command.name) {
                Some(_) => (command.verb, command.table) = (Verb::DeleteVlan, schema::PORT),
                None => fakes.retain(|_, (parent, _)| *parent != command.name),
            },
            (Verb::Create(Some(bridge)), _) => {
                if let Some((parent, tag)) = fakes.get(bridge) {
                    *bridge = parent.clone();
                    command.edits.insert(0, tag.clone());
                }
            }
            (Verb::Delete(Some(bridge)), _) => {
                if let Some((parent, _)) = fakes.get(bridge) {
                    *bridge = parent.clone();
                }
            }
            _ => {}
        }
    }
}
