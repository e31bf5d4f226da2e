//! Reads a dump of which some flows cannot be modelled, so that no trace gets a wrong verdict.
//!
//! A flow that matches on an unknown field is kept without that field, and stops every packet that
//! it then takes. Those include all that it really takes, so the others' verdicts stand.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::error::{Parsed, Problem};
use super::{Parser, flows, items, pasted, table_names};
use crate::{Action, Flow, TableId, Unmodelled};

/// What a dump of one bridge says.
#[derive(Debug, Default)]
pub struct Dump {
    /// In an order in which a later one may replace an earlier one with its key.
    pub flows: Vec<Flow>,
    /// The tables that it calls by name. It does not give their numbers, so these are made up.
    pub table_names: BTreeMap<TableId, String>,
}

pub(super) fn dump<'t>(parser: Parser<'_>, text: &'t str) -> Parsed<'t, Dump> {
    let lines = Vec::from_iter(items::lines(text)?.filter(|it| !pasted::is_from_terminal(it)));
    pasted::check_one_bridge(text)?;
    let has_names = Cell::new(false);
    let notice = |_: &str| {
        has_names.set(true);
        None
    };
    let numbered = read(parser.tables(&notice), &lines);
    if !has_names.get() {
        return Ok(Dump { flows: numbered?, table_names: BTreeMap::new() });
    }
    drop(numbered);
    let numbers = table_names::numbers(&lines)?;
    let flows = read(parser.tables(&|name| numbers.get(name).copied()), &lines)?;
    let table_names = numbers.into_iter().map(|(name, table)| (table, name.to_owned())).collect();
    Ok(Dump { flows, table_names })
}

fn read<'t>(parser: Parser<'_>, lines: &[&'t str]) -> Parsed<'t, Vec<Flow>> {
    let (mut exact, mut widened, mut listed) = (Vec::new(), Vec::new(), pasted::Listed::default());
    for &line in lines {
        let mut unknown = Vec::new();
        let mut flow = flows::flow_with(parser, line, |item, problem: Problem<'t>| {
            if matches!(&*item.keyword(), "table" | "table_id") {
                return Err(problem);
            }
            unknown.push(item.text);
            Ok(())
        })?;
        if unknown.is_empty() {
            listed.check_new(&flow.key, line)?;
            exact.push(flow);
        } else {
            // A clause flow must take the packet itself, or the stop would never be run.
            let rest = flow.actions.iter().filter(|it| !matches!(it, Action::Conjunction(_)));
            let stop = stop("match", &unknown.join(","));
            flow.actions = std::iter::once(stop).chain(rest.cloned()).collect();
            widened.push(flow);
        }
    }
    exact.append(&mut widened);
    Ok(exact)
}

fn stop(name: &str, detail: &str) -> Action {
    Action::Unmodelled(Box::new(Unmodelled {
        name: name.into(),
        text: format!("{name}({detail})"),
    }))
}
