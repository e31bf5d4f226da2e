//! Fills a closed networks' bridge over several connections at once.
//!
//! The switch reads 50 messages from each connection, and then visits every port. So one bundle takes
//! time in proportion to its flows times the ports, and a host with many guests is slow to start.
//!
//! A bridge is *closed* while its first table lets no packet in. Other flows can then go in ahead, in
//! any order, and the one bundle that opens the bridge is still all that packets see. The pipeline's
//! fixed flows wait for that bundle too: just after someone has wiped the table, packets still come
//! back from `ct` to a later one, and without those flows they meet no rule.

use flowsnap_compile::{FlowTable, Origin};
use flowsnap_engine::Name;
use flowsnap_flow::{Flow, Need, TableId};
use futures_util::future::try_join_all;

use super::Context;
use super::channel::Channel;
use super::edits::Edit;
use crate::Error;
use crate::openflow::{Bundle, Dump};

/// The switch accepts one connection in each of its turns, so more would gain nothing.
const CONNECTIONS: usize = 12;
/// Flows times ports. Below this a bundle takes some 50 ms, which is what the detour may cost.
const WORTHWHILE: usize = 2_000_000;

/// The flows of a bridge before a change.
pub(super) enum Before<'a> {
    Dumped(&'a Dump),
    Confirmed(&'a FlowTable),
}

impl Before<'_> {
    fn is_closed(&self) -> bool {
        match self {
            Self::Dumped(dump) => dump
                .entries()
                .filter(|entry| entry.class.table == TableId::FIRST)
                .all(|entry| entry.flow().is_some_and(|flow| flow.actions.is_empty())),
            Self::Confirmed(table) => table
                .iter()
                .take_while(|flow| flow.key.table == TableId::FIRST)
                .all(|flow| flow.actions.is_empty()),
        }
    }
}

/// Sends what it can of `edits` ahead, where that pays, and takes it off the list. Gives the number of
/// those flows. What the switch rejects stays on the list, to be rejected there and named.
pub(super) async fn send_ahead(
    edits: &mut Vec<Edit<'_>>,
    (before, new): (Before<'_>, &FlowTable),
    ports: usize,
    bridge: &Name,
    context: &Context,
) -> Result<usize, Error> {
    // A deletion by a listed match could hit a flow that went ahead.
    let only_adds = || edits.iter().all(|edit| edit.want.is_some());
    if edits.len() * ports < WORTHWHILE || !before.is_closed() || !only_adds() {
        return Ok(0);
    }
    let mut bundles = Vec::from_iter((0..CONNECTIONS).map(|_| Bundle::default()));
    let mut add = |place: usize, flow: &Flow| {
        may_go_ahead(flow, new) && bundles[place % CONNECTIONS].add(flow).is_ok()
    };
    let goes_ahead =
        edits.iter().enumerate().map(|(place, edit)| edit.want.is_some_and(|it| add(place, it)));
    let goes_ahead = Vec::from_iter(goes_ahead);
    let send = async |bundle| Channel::open(context, bridge).await?.update(bundle).await;
    let rejections = try_join_all(bundles.into_iter().map(send)).await?;

    let (all, mut places) = (edits.len(), goes_ahead.into_iter().enumerate());
    edits.retain(|_| {
        !places.next().is_some_and(|(at, went)| went && rejections[at % CONNECTIONS].is_empty())
    });
    let sent = all - edits.len();
    context.tally.count(|counters| {
        counters.flow_mods += sent as u64;
        counters.bundles += rejections.iter().filter(|it| it.is_empty()).count() as u64;
    });
    Ok(sent)
}

fn may_go_ahead(flow: &Flow, table: &FlowTable) -> bool {
    flow.key.table != TableId::FIRST
        && Need::of_actions(&flow.actions).is_empty()
        && !table.origins(&flow.key).any(|origin| matches!(origin, Origin::Pipeline(_)))
}
