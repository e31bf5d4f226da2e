//! Reads a dump of which some flows cannot be modelled, so that no trace gets a wrong verdict.
//!
//! A flow that matches on an unknown field is kept without that field, and stops every packet that
//! it then takes. Those include all that it really takes, so the others' verdicts stand. A dump does
//! not say which number a table's name stands for, so if it names one, any table in which it shows
//! no flow may be that one, and stops every packet.

use std::collections::BTreeSet;

use super::error::Parsed;
use super::{Parser, flows, items};
use crate::{Action, Flow, FlowKey, Match, TableId, Unmodelled};

/// The flows, in an order in which a later one may replace an earlier one with its key.
pub(super) fn dump<'t>(parser: Parser<'_>, text: &'t str) -> Parsed<'t, Vec<Flow>> {
    let (mut exact, mut widened, mut names_tables) = (Vec::new(), Vec::new(), false);
    for line in items::lines(text)? {
        let mut unknown = Vec::new();
        let mut flow = flows::flow_with(parser, line, |item, _| {
            unknown.push(item);
            Ok(())
        })?;
        if unknown.is_empty() {
            exact.push(flow);
        } else if unknown.iter().any(|item| matches!(&*item.keyword(), "table" | "table_id")) {
            names_tables = true;
        } else {
            let fields = Vec::from_iter(unknown.iter().map(|item| item.text)).join(",");
            // A clause flow must take the packet itself, or the stop would never be run.
            let rest = flow.actions.iter().filter(|it| !matches!(it, Action::Conjunction(_)));
            flow.actions = std::iter::once(stop("match", &fields)).chain(rest.cloned()).collect();
            widened.push(flow);
        }
    }
    exact.append(&mut widened);
    if names_tables {
        let shown = BTreeSet::from_iter(exact.iter().map(|flow| flow.key.table));
        let tables = (0..=TableId::MAX.get()).map(TableId::new).filter(|it| !shown.contains(it));
        let key = |table| FlowKey::new(table, 0, Match::new());
        exact.extend(
            tables.map(|it| Flow::new(key(it), [stop("named_table", "dump with --no-names")])),
        );
    }
    Ok(exact)
}

fn stop(name: &str, detail: &str) -> Action {
    Action::Unmodelled(Box::new(Unmodelled {
        name: name.into(),
        text: format!("{name}({detail})"),
    }))
}
