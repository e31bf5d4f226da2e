//! Where derived flows are collected.

use std::sync::Arc;

use flowsnap_flow::{Action, Definition, Flow, FlowKey, Match};
use flowsnap_xlate::aside_cookie;

use super::Stage;
use crate::Origin;
use crate::features::hooks;
use crate::incremental::{Edit, Edits, FlowTable, Sign, Wish};

/// The actions of a flow that drops.
pub(crate) const DROP: [Action; 0] = [];

/// The priority of the flows that objects add to a table in which they cannot overlap.
pub(crate) const USUAL: u16 = 10;

/// Turns flows into edits of one bridge's table.
pub(crate) struct Sink<'a> {
    sign: Sign,
    edits: &'a mut Edits,
    /// The bridge's table before the change.
    table: Option<&'a FlowTable>,
    has_ingress_hooks: bool,
}

impl<'a> Sink<'a> {
    pub(crate) fn new(sign: Sign, edits: &'a mut Edits, table: Option<&'a FlowTable>) -> Self {
        Self { sign, edits, table, has_ingress_hooks: false }
    }

    pub(super) fn with_ingress_hooks(self, has_ingress_hooks: bool) -> Self {
        Self { has_ingress_hooks, ..self }
    }

    pub(crate) fn has_ingress_hooks(&self) -> bool {
        self.has_ingress_hooks
    }

    pub(crate) fn wish(&mut self, origin: Origin, flow: impl Into<Arc<Flow>>) {
        let flow = if self.has_ingress_hooks { hooks::divert(flow.into()) } else { flow.into() };
        self.edits.flows.push(Edit { sign: self.sign, wish: Wish { origin, flow } });
    }

    /// A group or a meter. Nobody else may define one with its number.
    pub(crate) fn define(&mut self, origin: Origin, definition: Definition) {
        self.edits.definitions.push((self.sign, (definition, origin)));
    }

    pub(crate) fn flow(
        &mut self,
        stage: Stage,
        priority: u16,
        origin: Origin,
        matches: Match,
        actions: impl Into<Box<[Action]>>,
    ) {
        self.wish(origin, Flow::new(FlowKey::new(stage.table(), priority, matches), actions));
    }

    /// A flow with many `actions`. No other unit may have its key, so that
    /// it can be withdrawn as the table has it, without being made again.
    pub(crate) fn long_flow(
        &mut self,
        stage: Stage,
        origin: Origin,
        matches: Match,
        actions: impl FnOnce() -> Vec<Action>,
    ) {
        let key = FlowKey::new(stage.table(), USUAL, matches);
        let flow = match self.sign {
            Sign::Minus => self.table.and_then(|table| table.get(&key)).cloned(),
            Sign::Plus => Some(Arc::new(Flow::new(key, actions()))),
        };
        flow.into_iter().for_each(|flow| self.wish(origin.clone(), flow));
    }

    /// A flow that no object owns. `fact` is what holds for a packet that matches it.
    pub(crate) fn fixed(
        &mut self,
        stage: Stage,
        priority: u16,
        fact: &'static str,
        matches: Match,
        actions: impl Into<Box<[Action]>>,
    ) {
        self.flow(stage, priority, Origin::Pipeline(fact), matches, actions);
    }

    /// A flow that only counts, meters or reports, and so is never the reason for a drop. `tag` says
    /// what it counts, or is zero.
    pub(crate) fn aside(
        &mut self,
        (stage, priority): (Stage, u16),
        (origin, tag): (Origin, u32),
        matches: Match,
        actions: impl Into<Box<[Action]>>,
    ) {
        let flow = Flow::new(FlowKey::new(stage.table(), priority, matches), actions);
        self.wish(origin, flow.with_cookie(aside_cookie(tag)));
    }

    /// Such a flow that no object owns.
    pub(crate) fn fixed_aside(
        &mut self,
        stage: Stage,
        priority: u16,
        fact: &'static str,
        matches: Match,
        actions: impl Into<Box<[Action]>>,
    ) {
        self.aside((stage, priority), (Origin::Pipeline(fact), 0), matches, actions);
    }

    /// The flow for whatever nothing else in `stage` matches.
    pub(crate) fn last(
        &mut self,
        stage: Stage,
        fact: &'static str,
        actions: impl Into<Box<[Action]>>,
    ) {
        self.fixed(stage, 0, fact, Match::new(), actions);
    }
}
