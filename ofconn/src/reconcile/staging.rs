//! Fills a closed networks' bridge over several connections at once.
//!
//! The switch reads 50 messages from each connection, and then visits every port. So one bundle takes
//! time in proportion to its flows times the ports, and a host with many guests is slow to start.
//!
//! A bridge is *closed* while its first table lets no packet in. Other flows can then go in ahead, in
//! any order, and the one bundle that opens the bridge is still all that packets see. The pipeline's
//! fixed flows wait for that bundle too: just after someone has wiped the table, packets still come
//! back from `ct` to a later one, and without those flows they meet no rule.
//!
//! Someone may delete flows meanwhile, so they are counted before that bundle and after it. A monitor
//! takes the other connections for strangers, and has the table read back once more.

use flowsnap_compile::{FlowTable, Origin};
use flowsnap_engine::Name;
use flowsnap_flow::{Flow, Need, TableId};
use futures_util::future::try_join_all;

use super::Context;
use super::channel::Channel;
use super::edits::{Edit, Have};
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
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Dumped(dump) => dump.len(),
            Self::Confirmed(table) => table.len(),
        }
    }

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

/// Sends what it can of `edits` ahead, where that pays, and gives those flows in place of their edits.
/// What the switch rejects stays on the list, to be rejected there and named.
pub(super) async fn send_ahead<'a>(
    edits: &mut Vec<Edit<'a>>,
    (before, new): (&Before<'_>, &FlowTable),
    ports: usize,
    bridge: &Name,
    context: &Context,
) -> Result<Vec<&'a Flow>, Error> {
    // A deletion by a listed match could hit a flow that went ahead.
    let only_adds = || edits.iter().all(|edit| edit.want.is_some());
    if edits.len() * ports < WORTHWHILE || !before.is_closed() || !only_adds() {
        return Ok(Vec::new());
    }
    let mut bundles = Vec::from_iter((0..CONNECTIONS).map(|_| Bundle::default()));
    let mut add = |place: usize, edit: &Edit<'_>| {
        let flow = edit.want.filter(|_| matches!(edit.have, Have::Nothing(_)));
        flow.is_some_and(|it| may_go_ahead(it, new) && bundles[place % CONNECTIONS].add(it).is_ok())
    };
    let went = Vec::from_iter(edits.iter().enumerate().map(|(place, edit)| add(place, edit)));
    let send = async |bundle| Channel::open(context, bridge).await?.update(bundle).await;
    let rejections = try_join_all(bundles.into_iter().map(send)).await?;

    let mut are_in =
        went.iter().zip(rejections.iter().cycle()).map(|(&went, it)| went && it.is_empty());
    let ahead = edits.extract_if(.., |_| are_in.next() == Some(true));
    let ahead = Vec::from_iter(ahead.filter_map(|edit| edit.want));
    context.tally.count(|counters| {
        counters.flow_mods += ahead.len() as u64;
        counters.bundles += rejections.iter().filter(|it| it.is_empty()).count() as u64;
    });
    Ok(ahead)
}

/// Deletes the flows that went `ahead` of a bundle that was refused.
pub(super) async fn take_back(ahead: &[&Flow], channel: &mut Channel) -> Result<(), Error> {
    if ahead.is_empty() {
        return Ok(());
    }
    let mut bundle = Bundle::default();
    ahead.iter().try_for_each(|flow| bundle.delete(&flow.key)).map_err(|it| channel.error(it))?;
    match channel.update(bundle).await?.pop() {
        Some((_, reason)) => Err(channel.error(reason)),
        None => Ok(()),
    }
}

fn may_go_ahead(flow: &Flow, table: &FlowTable) -> bool {
    flow.key.table != TableId::FIRST
        && Need::of_actions(&flow.actions).is_empty()
        && !table.origins(&flow.key).any(|origin| matches!(origin, Origin::Pipeline(_)))
}
