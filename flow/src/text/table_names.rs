//! Numbers for the tables that a dump calls by name.
//!
//! A dump with names uses them everywhere, so a name can have any number that the dump does not
//! mention. Only table 0 matters, where packets start.

use std::collections::{BTreeMap, BTreeSet};

use super::error::{Parsed, Problem};
use super::items::items;
use super::values;
use crate::TableId;

const MEND: &str = "dump the flows with --no-names";
const MAX_NESTING: usize = 100;

/// The tables that a dump mentions, as it spells them.
#[derive(Default)]
struct Mentions<'t> {
    /// The table of each run of flows.
    listed: Vec<&'t str>,
    /// Those that actions name.
    targets: BTreeSet<&'t str>,
    /// Those that `goto_table` leads to, which table 0 never is.
    later: BTreeSet<&'t str>,
}

pub(super) fn numbers<'t>(lines: &[&'t str]) -> Parsed<'t, BTreeMap<&'t str, TableId>> {
    let mut mentions = Mentions::default();
    lines.iter().for_each(|line| mentions.add_flow(line));
    let all = || mentions.listed.iter().chain(&mentions.targets).copied();
    let number = |text: &str| values::number::<u8>(text).ok();
    let mut free = BTreeSet::from_iter(1..=TableId::MAX.get());
    all().filter_map(number).for_each(|taken| _ = free.remove(&taken));
    let mut numbers = BTreeMap::new();
    if !all().any(|text| number(text) == Some(0)) {
        let first = values::table_name(mentions.first_table(lines)?);
        numbers.extend(first.map(|name| (name, TableId::FIRST)));
    }
    // Tables keep their order where they can, since the switch limits jumps to earlier ones.
    let mut last = 0;
    for text in all() {
        match (number(text), values::table_name(text)) {
            (Some(number), _) => last = number,
            (None, Some(name)) if !numbers.contains_key(name) => {
                let next = free.range(last..).next().or(free.first()).copied();
                last = next.ok_or_else(|| Problem::new(text, "too many tables").suggest(MEND))?;
                free.remove(&last);
                numbers.insert(name, TableId::new(last));
            }
            _ => {}
        }
    }
    Ok(numbers)
}

impl<'t> Mentions<'t> {
    fn add_flow(&mut self, line: &'t str) {
        let mut table = "0";
        for item in items(line).flatten() {
            match &*item.keyword() {
                "table" | "table_id" => table = item.value,
                "actions" | "action" => {
                    self.add_actions(item.tail, 0);
                    break;
                }
                _ => {}
            }
        }
        if self.listed.last() != Some(&table) {
            self.listed.push(table);
        }
    }

    fn add_actions(&mut self, actions: &'t str, depth: usize) {
        for item in items(actions).flatten() {
            match &*item.keyword() {
                "goto_table" => {
                    self.targets.insert(item.value);
                    self.later.insert(item.value);
                }
                "table" => _ = self.targets.insert(item.value),
                "resubmit" => self.targets.extend(item.value.split(',').nth(1).map(str::trim)),
                "clone" | "write_actions" | "ct" | "learn" if depth < MAX_NESTING => {
                    self.add_actions(item.value, depth + 1);
                }
                _ => {}
            }
        }
    }

    /// The switch lists tables by number, unless `--sort` mixes them. And a table that no action
    /// leads to is either the first, or of no use.
    fn first_table(&self, lines: &[&'t str]) -> Parsed<'t, &'t str> {
        let tables = BTreeSet::from_iter(self.listed.iter().copied());
        let is_named = |table: &&str| values::table_name(table).is_some();
        let unreached = Vec::from_iter(tables.difference(&self.targets).copied().filter(is_named));
        let is_in_order = tables.len() == self.listed.len();
        let leading =
            self.listed.first().copied().filter(|it| is_in_order && !self.later.contains(it));
        match (leading, &unreached[..]) {
            (Some(table), _) if unreached.is_empty() || unreached.contains(&table) => Ok(table),
            (None, &[only]) => Ok(only),
            _ => {
                let cause = "the dump names its tables, and does not show which is table 0";
                Err(Problem::new(lines.first().copied().unwrap_or_default(), cause).suggest(MEND))
            }
        }
    }
}
