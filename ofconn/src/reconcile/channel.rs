//! A connection to one bridge, as a series of questions and answers.

use std::collections::BTreeSet;
use std::time::Instant;

use super::Context;
use crate::link::Link;
use crate::openflow::{Bundle, Dump, Event, FlowClass, Fragments, OpenFlowSession, Request};
use crate::session::Fault;
use crate::{Endpoint, Error};

pub(super) struct Channel {
    link: Link<OpenFlowSession>,
    endpoint: Endpoint,
    fragments: Option<Fragments>,
    /// What others have changed since the last dump. `None` is anything.
    changed: BTreeSet<Option<FlowClass>>,
}

/// A bridge's flows at one moment.
pub(super) struct Survey {
    pub(super) dump: Dump,
    /// Whether the bridge has no flows but these. A dump leaves out those too large to list.
    pub(super) complete: bool,
}

impl Channel {
    pub(super) async fn open(context: &Context, bridge: &str) -> Result<Self, Error> {
        let endpoint = context.options.target.openflow(bridge)?;
        let session = OpenFlowSession::new(context.options.silence_limit, Instant::now());
        let link = Link::dial(&endpoint, session, context.bell.clone()).await;
        let link = link.map_err(|fault| Error::unreachable(&endpoint, fault))?;
        let mut channel = Self { link, endpoint, fragments: None, changed: BTreeSet::new() };
        match channel.answer().await? {
            Event::Ready => Ok(channel),
            _ => Err(channel.out_of_turn()),
        }
    }

    pub(super) fn error(&self, reason: impl ToString) -> Error {
        Error::unreachable(&self.endpoint, reason)
    }

    pub(super) fn out_of_turn(&self) -> Error {
        self.error(Fault::garbage("an answer out of turn"))
    }

    async fn answer(&mut self) -> Result<Event, Error> {
        loop {
            match self.link.next().await.map_err(|fault| self.error(fault))? {
                Event::Changed(classes) => self.changed.extend(classes),
                event => return Ok(event),
            }
        }
    }

    pub(super) fn monitor(&self) {
        self.link.send(Request::Monitor);
    }

    /// Whether someone else has changed flows, other than by teaching the switch `learned` ones.
    pub(super) fn has_drifted(&mut self, learned: &BTreeSet<FlowClass>) -> Result<bool, Error> {
        while let Some(event) = self.link.try_next().map_err(|fault| self.error(fault))? {
            let Event::Changed(classes) = event else { return Err(self.out_of_turn()) };
            self.changed.extend(classes);
        }
        let mut changed = std::mem::take(&mut self.changed).into_iter();
        Ok(changed.any(|class| class.is_none_or(|class| !learned.contains(&class))))
    }

    pub(super) async fn count(&mut self) -> Result<usize, Error> {
        self.link.send(Request::Count);
        match self.answer().await? {
            Event::Counted(count) => Ok(count),
            _ => Err(self.out_of_turn()),
        }
    }

    pub(super) async fn survey(&mut self) -> Result<Survey, Error> {
        // No monitor reports a change of the fragment mode, so that is in doubt too.
        self.fragments = None;
        self.link.send(Request::Count);
        self.link.send(Request::Dump);
        let (Event::Counted(count), Event::Dumped(dump)) =
            (self.answer().await?, self.answer().await?)
        else {
            return Err(self.out_of_turn());
        };
        self.changed.clear();
        Ok(Survey { complete: count == dump.len(), dump })
    }

    /// Returns whether the mode had to be sent, in which case an update must confirm it.
    pub(super) fn set_fragments(&mut self, mode: Fragments) -> bool {
        let differs = self.fragments.replace(mode) != Some(mode);
        if differs {
            self.link.send(Request::SetFragments(mode));
        }
        differs
    }

    /// Returns the rejected flow-mods. If there are any, the flows are as they were.
    pub(super) async fn update(
        &mut self,
        bundle: Bundle,
        flush: Vec<u16>,
    ) -> Result<Vec<(usize, String)>, Error> {
        self.link.send(Request::Update { bundle, flush });
        match self.answer().await? {
            Event::Committed => Ok(Vec::new()),
            Event::Rejected(rejected) => Ok(rejected),
            _ => Err(self.out_of_turn()),
        }
    }
}
