//! Reads a flow.

use super::actions::Context;
use super::error::{Parsed, Problem};
use super::items::{Item, items};
use super::matches::MatchBuilder;
use super::{Parser, names, values};
use crate::{Flow, FlowFlags, FlowKey, Match, TableId};

/// What a flow has beside its match.
pub(super) const KEYWORDS: [&str; 7] =
    ["actions", "table", "priority", "cookie", "idle_timeout", "hard_timeout", "importance"];

pub(super) fn flow<'t>(parser: Parser<'_>, line: &'t str) -> Parsed<'t, Flow> {
    flow_with(parser, line, |_, problem| Err(problem))
}

/// Asks `unmodelled` whether to go on without an item of the match that is not modelled.
pub(super) fn flow_with<'t>(
    parser: Parser<'_>,
    line: &'t str,
    mut unmodelled: impl FnMut(Item<'t>, Problem<'t>) -> Parsed<'t, ()>,
) -> Parsed<'t, Flow> {
    let key = FlowKey::new(TableId::FIRST, Flow::DEFAULT_PRIORITY, Match::new());
    let mut flow = Flow::new(key, []);
    let mut matches = MatchBuilder::new(parser);
    for item in items(line) {
        let item = item?;
        if matches!(&*item.keyword(), "actions" | "action") && item.text != item.key {
            flow.key.matches = matches.finish()?;
            let mut context =
                Context::new(parser, flow.key.matches.clone()).in_table(flow.key.table);
            flow.actions = context.instructions(item.tail)?.into();
            return Ok(flow);
        }
        let taken = property(parser, &mut flow, item);
        match taken.and_then(|taken| if taken { Ok(()) } else { matches.add(item) }) {
            Err(problem) if problem.unmodelled => unmodelled(item, problem)?,
            result => result?,
        }
    }
    let mend = "end it with `actions=...`, or join its lines if a terminal has wrapped it";
    Err(Problem::new(line, "the flow has no actions").suggest(mend))
}

/// Takes `item` if it is not part of the match.
fn property<'t>(parser: Parser<'_>, flow: &mut Flow, item: Item<'t>) -> Parsed<'t, bool> {
    let keyword = item.keyword();
    match &*keyword {
        // `bridge/dump-flows` also shows the switch's own table.
        "table" | "table_id" if !parser.strict && item.value == "254" => {
            flow.key.table = TableId::new(254);
        }
        "table" | "table_id" => flow.key.table = values::table(parser, item.required_value()?)?,
        "priority" => flow.key.priority = values::number(item.required_value()?)?,
        "cookie" => flow.cookie = values::number(item.required_value()?)?,
        "idle_timeout" => flow.idle_timeout = values::number(item.required_value()?)?,
        "hard_timeout" => flow.hard_timeout = values::number(item.required_value()?)?,
        "importance" => flow.importance = values::number(item.required_value()?)?,
        "add" | "duration" | "n_packets" | "n_bytes" | "n_offload_packets" | "n_offload_bytes"
        | "idle_age" | "hard_age" => {}
        "delete" | "delete_strict" | "modify" | "modify_strict" => {
            return Err(Problem::new(item.key, "this is a command, not a flow")
                .suggest("list only the flows that should exist"));
        }
        _ => match names::FLOW_FLAGS.iter().find(|(name, _)| *name == keyword) {
            Some((_, flag)) => flow.flags = FlowFlags::from_bits(flow.flags.bits() | flag.bits()),
            None => return Ok(false),
        },
    }
    Ok(true)
}
