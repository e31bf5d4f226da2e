//! Keeps one bridge's flows equal to a program's table.
//!
//! All that is remembered of the switch is the program that it last confirmed, which shares its
//! structure with the next. Any doubt (a new connection, a stranger's change, a commit without an
//! answer) sets that aside until a dump has been compared.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use flowsnap_compile::{Compile, Directory, FirstFlow, FlowTable, Program, ZoneOwner, definitions};
use flowsnap_engine::{Map, MilestoneId, Name, Neighbour, NeighbourId, ObjectId, PortCause};
use flowsnap_flow::{OfPort, TableId};
use flowsnap_responder::announce;

use super::Context;
use super::channel::{Channel, Survey};
use super::definitions::Inventory;
use super::edits;
use super::hold::{Hold, Kept};
use super::pace::Pacer;
use super::staging::{self, Before};
use super::update::{Outcome, Update};
use crate::openflow::{Dump, FlowClass, Fragments};
use crate::status::Confirmation;
use crate::{Error, Mode, RejectedFlow};

static NO_FLOWS: LazyLock<FlowTable> = LazyLock::new(FlowTable::default);
static NO_GUESTS: LazyLock<Map<OfPort, ZoneOwner>> = LazyLock::new(Map::new);

/// What is known of the bridge's flows.
#[derive(Default)]
enum Knowledge {
    #[default]
    Doubt,
    Surveyed(Survey),
    /// They are those of the confirmed program, but for the kept ones.
    Confirmed,
}

/// Flows that the bridge would not take.
pub(super) struct Rejection {
    pub(super) error: Error,
    /// The objects that are held back while the others proceed.
    pub(super) objects: Vec<ObjectId>,
    /// The table that was refused as a whole, if the others did not proceed.
    whole: Option<FlowTable>,
    /// Whether the last update brought changes that are held back.
    pub(super) renewed: bool,
}

/// How one try at a new table ended.
enum Attempt {
    Done {
        kept: Kept,
        rejected: Vec<RejectedFlow>,
        objects: Vec<ObjectId>,
        learned: BTreeSet<FlowClass>,
    },
    /// The table is as it was.
    Refused(Vec<RejectedFlow>),
    /// It has other flows than it should. Only deleting all, in the bundle that adds all, is sure to mend that.
    Miscounted,
}

#[derive(Default)]
pub(super) struct Bridge {
    channel: Option<Channel>,
    knowledge: Knowledge,
    confirmed: Option<Arc<Program>>,
    inventory: Inventory,
    kept: Kept,
    learned: BTreeSet<FlowClass>,
    pacer: Pacer,
    pub(super) outage: Option<Error>,
    pub(super) rejection: Option<Rejection>,
}

/// A bridge that is no longer wanted has an empty table.
pub(super) fn table_of<'a>(program: &'a Program, bridge: &Name) -> &'a FlowTable {
    program.tables().get(bridge).unwrap_or(&NO_FLOWS)
}

fn carries_networks(program: &Program, bridge: &Name) -> bool {
    program.snapshot().networks_bridge() == Some(bridge)
}

fn guests_of<'a>(program: Option<&'a Program>, bridge: &Name) -> &'a Map<OfPort, ZoneOwner> {
    program.filter(|program| carries_networks(program, bridge)).map_or(&NO_GUESTS, Program::zones)
}

/// The ports that a networks' bridge has flows for.
pub(super) fn guests_in(dump: &Dump) -> Vec<FirstFlow> {
    let firsts = dump.entries().filter(|entry| entry.class.table == TableId::FIRST);
    firsts.filter_map(|entry| FirstFlow::read(&entry.flow()?)).collect()
}

/// The next hops that a networks' bridge has flows for.
pub(super) fn neighbours_in(dump: &Dump, program: &Program) -> Vec<(NeighbourId, Neighbour)> {
    let entries = dump.entries().filter(|entry| entry.class.table == Directory::NEIGHBOURS);
    entries.filter_map(|entry| program.directory().neighbour_in(&entry.flow()?)).collect()
}

/// How far a networks' bridge has flows for the moves of `program` to have come.
pub(super) fn milestones_in(dump: &Dump, program: &Program) -> Vec<(MilestoneId, Name)> {
    let entries = dump.entries().filter(|entry| entry.class.table == Directory::HANDOVERS);
    entries.filter_map(|entry| program.directory().milestone_in(&entry.flow()?)).collect()
}

impl Bridge {
    pub(super) fn disconnect(&mut self) {
        self.channel = None;
        self.doubt();
    }

    fn doubt(&mut self) {
        self.knowledge = Knowledge::Doubt;
        if let Some(rejection) = &mut self.rejection {
            rejection.whole = None;
        }
    }

    fn fail(&mut self, error: Error, context: &Context) {
        if self.outage.as_ref() != Some(&error) {
            tracing::warn!(%error);
        }
        context
            .tally
            .count(|counters| counters.disconnections += u64::from(self.channel.is_some()));
        self.disconnect();
        self.outage = Some(error);
    }

    /// Takes in what the bridge has said unasked.
    pub(super) fn listen(&mut self, context: &Context) {
        match self.channel.as_mut().map(|channel| channel.has_drifted(&self.learned)) {
            Some(Ok(true)) => self.doubt(),
            Some(Err(error)) => self.fail(error, context),
            Some(Ok(false)) | None => {}
        }
    }

    /// When a bridge in doubt may next be looked at.
    pub(super) fn retry_at(&self) -> Option<Instant> {
        let now = Instant::now();
        matches!(self.knowledge, Knowledge::Doubt)
            .then(|| self.pacer.blocked_until(now).unwrap_or(now))
    }

    pub(super) fn confirmation(&self) -> Confirmation {
        match (&self.outage, &self.rejection, &self.confirmed) {
            (Some(outage), ..) => Err((PortCause::SwitchAway, outage.to_string().into())),
            (_, _, Some(program)) if matches!(self.knowledge, Knowledge::Confirmed) => {
                Ok(program.clone())
            }
            (_, Some(rejection), _) => {
                Err((PortCause::Refused, rejection.error.to_string().into()))
            }
            _ => Err((PortCause::Installing, "its bridge's flows are being checked".into())),
        }
    }

    pub(super) async fn connect(
        &mut self,
        name: &Name,
        context: &Context,
    ) -> Result<&mut Channel, Error> {
        let channel = match self.channel.take() {
            Some(channel) => channel,
            None => Channel::open(context, name).await?,
        };
        Ok(self.channel.insert(channel))
    }

    pub(super) fn channel(&self) -> Option<&Channel> {
        self.channel.as_ref()
    }

    async fn survey(&mut self, name: &Name, context: &Context) -> Result<Survey, Error> {
        let channel = self.connect(name, context).await?;
        if context.options.mode != Mode::Once {
            channel.monitor(context).await?;
        }
        channel.survey().await
    }

    /// Ends any doubt, unless it is too soon to try. Returns whether the flows are known.
    pub(super) async fn resolve_doubt(&mut self, name: &Name, context: &Context) -> bool {
        let start = Instant::now();
        if matches!(self.knowledge, Knowledge::Doubt) && self.pacer.blocked_until(start).is_none() {
            match self.survey(name, context).await {
                Ok(survey) => {
                    context.tally.count(|counters| counters.dumps += 1);
                    (self.knowledge, self.outage) = (Knowledge::Surveyed(survey), None);
                }
                Err(error) => self.fail(error, context),
            }
            self.pacer.attempted(start, Instant::now());
        }
        !matches!(self.knowledge, Knowledge::Doubt)
    }

    /// The ports in the flows that were just read back; none once those have been replaced.
    pub(super) fn surveyed_guests(&self) -> Vec<FirstFlow> {
        match &self.knowledge {
            Knowledge::Surveyed(survey) => guests_in(&survey.dump),
            Knowledge::Doubt | Knowledge::Confirmed => Vec::new(),
        }
    }

    /// The next hops in those flows.
    pub(super) fn surveyed_neighbours(&self, program: &Program) -> Vec<(NeighbourId, Neighbour)> {
        match &self.knowledge {
            Knowledge::Surveyed(survey) => neighbours_in(&survey.dump, program),
            Knowledge::Doubt | Knowledge::Confirmed => Vec::new(),
        }
    }

    /// How far moves have come in those flows.
    pub(super) fn surveyed_milestones(&self, program: &Program) -> Vec<(MilestoneId, Name)> {
        match &self.knowledge {
            Knowledge::Surveyed(survey) => milestones_in(&survey.dump, program),
            Knowledge::Doubt | Knowledge::Confirmed => Vec::new(),
        }
    }

    /// The numbers that the bridge's flows give to ports which `program` does not; `None` if that
    /// cannot be found out now.
    pub(super) async fn departed(
        &mut self,
        name: &Name,
        program: &Program,
        context: &Context,
    ) -> Option<BTreeSet<OfPort>> {
        self.resolve_doubt(name, context).await.then_some(())?;
        let guests = guests_of(Some(program), name);
        if matches!(self.knowledge, Knowledge::Surveyed(_)) && carries_networks(program, name) {
            let stays = |flow: &FirstFlow| {
                guests.get(&flow.number).is_some_and(|owner| owner.fingerprint == flow.fingerprint)
            };
            let found = self.surveyed_guests().into_iter();
            return Some(found.filter(|flow| !stays(flow)).map(|flow| flow.number).collect());
        }
        let changes = guests_of(self.confirmed.as_deref(), name).diff(guests);
        Some(changes.filter(|change| change.old.is_some()).map(|change| *change.key).collect())
    }

    /// Forgets the connections in `zones`. Returns whether the switch has confirmed that.
    pub(super) async fn flush(&mut self, name: &Name, zones: Vec<u16>, context: &Context) -> bool {
        let (true, Some(channel)) = (self.resolve_doubt(name, context).await, &mut self.channel)
        else {
            return false;
        };
        let count = zones.len() as u64;
        let flushed = channel.flush(zones).await.map_err(|error| self.fail(error, context)).is_ok();
        context.tally.count(|counters| counters.zone_flushes += if flushed { count } else { 0 });
        flushed
    }

    /// Whether the bridge has `program`'s flows, but for held objects'.
    pub(super) fn has(&self, program: &Arc<Program>) -> bool {
        matches!(self.knowledge, Knowledge::Confirmed)
            && self.confirmed.as_ref().is_some_and(|confirmed| Arc::ptr_eq(confirmed, program))
    }

    /// Whether the bridge has taken all of `program` that it will.
    pub(super) fn has_answered(&self, name: &Name, program: &Arc<Program>) -> bool {
        let refused = self.rejection.as_ref().and_then(|rejection| rejection.whole.as_ref());
        self.has(program) || refused.is_some_and(|table| is_same(table, table_of(program, name)))
    }

    /// Brings the bridge to `program`, or records why not.
    pub(super) async fn install(&mut self, name: &Name, program: &Arc<Program>, context: &Context) {
        while !self.has_answered(name, program) && self.resolve_doubt(name, context).await {
            if self.needs_nothing_for(name, program) {
                self.rejection.take_if(|rejection| rejection.whole.is_some());
                self.confirmed = Some(program.clone());
            } else if let Some(mut channel) = self.channel.take() {
                let attempt = self.attempt(&mut channel, name, program, context).await;
                self.channel = Some(channel);
                match attempt {
                    Ok(attempt) => self.record(attempt, name, program),
                    Err(error) => return self.fail(error, context),
                }
            }
        }
    }

    fn needs_nothing_for(&self, name: &Name, program: &Program) -> bool {
        let (Knowledge::Confirmed, Some(old)) = (&self.knowledge, &self.confirmed) else {
            return false;
        };
        carries_networks(old, name) == carries_networks(program, name)
            && is_same(table_of(old, name), table_of(program, name))
            // The meters of a table that was refused have gone in.
            && (self.rejection.as_ref().is_none_or(|rejection| rejection.whole.is_none())
                || self.inventory.steps(table_of(program, name)).is_empty())
    }

    async fn attempt(
        &mut self,
        channel: &mut Channel,
        name: &Name,
        program: &Program,
        context: &Context,
    ) -> Result<Attempt, Error> {
        let old = self.confirmed.as_ref().map(|old| table_of(old, name));
        let (new, networks) = (table_of(program, name), carries_networks(program, name));
        if let Knowledge::Surveyed(survey) = &mut self.knowledge
            && let Some(listed) = survey.definitions.take()
        {
            self.inventory = Inventory::listed(&listed, new);
        }
        let survey =
            if let Knowledge::Surveyed(survey) = &self.knowledge { Some(survey) } else { None };
        let from_scratch = survey.is_some_and(|survey| !survey.complete);
        let (nothing, mut learned) = (Dump::default(), BTreeSet::new());
        let mut edits = if let Some(survey) = survey {
            new.iter().for_each(|flow| edits::collect_learned(&flow.actions, &mut learned));
            let dump = if from_scratch { &nothing } else { &survey.dump };
            edits::from_dump(dump, &self.kept, new, &learned)
        } else {
            let edits = edits::since(old.unwrap_or(&NO_FLOWS), &self.kept, new);
            learned.extend(&self.learned);
            let added = edits.iter().filter_map(|edit| edit.want);
            added.for_each(|flow| edits::collect_learned(&flow.actions, &mut learned));
            edits
        };
        context.tally.count(|counters| counters.diffs += 1);
        let added = Vec::from_iter(edits.iter().filter(|_| networks).filter_map(|edit| edit.want));
        if let Some(flow) = channel.release.and_then(|it| it.refuse(added.iter().copied())) {
            return Ok(Attempt::Refused(vec![flow]));
        }

        let steps = self.inventory.steps(new);
        let mut hold = Hold::new(old, &self.kept, new);
        // The networks' objects depend on each other: a port that went ahead of a held group would
        // escape that group's deny rules.
        let all_or_nothing = networks || context.options.mode == Mode::Once;
        self.inventory.put_meters(&steps, &mut hold, channel).await?;
        if all_or_nothing && !hold.is_empty() {
            return Ok(Attempt::Refused(hold.rejections()));
        }
        let before = survey.map(|it| Before::Dumped(&it.dump)).or(old.map(Before::Confirmed));
        let (mut ahead, mut known) = (Vec::new(), 0);
        if let Some(before) = before.filter(|_| !from_scratch) {
            let ports = guests_of(Some(program), name).len();
            ahead = staging::send_ahead(&mut edits, (&before, new), ports, name, context).await?;
            known = before.len() + ahead.len();
        }
        if !ahead.is_empty() && channel.count().await? != known {
            return Ok(Attempt::Miscounted);
        }
        let fragments = if networks { Fragments::NxMatch } else { Fragments::Normal };
        let update = Update {
            edits: &edits,
            steps: &steps,
            hold: &mut hold,
            from_scratch,
            all_or_nothing,
            confirm: channel.set_fragments(fragments),
        };
        let (flow_mods, growth) = match update.send(channel, &context.tally).await? {
            Outcome::Committed { flow_mods, growth } => (flow_mods + ahead.len(), growth),
            Outcome::Rejected => {
                staging::take_back(&ahead, channel).await?;
                return Ok(Attempt::Refused(hold.rejections()));
            }
            Outcome::Undeletable => return Ok(Attempt::Miscounted),
        };
        self.inventory.committed((new, &steps), &hold, channel).await?;
        channel.send_frames(added.iter().filter_map(|it| announce(program, it)).collect()).await?;
        if survey.is_some() && old.is_some() && (flow_mods > 0 || !steps.is_empty()) {
            let more = if steps.is_empty() { "" } else { ", and groups or meters" };
            let plural = if flow_mods == 1 { "" } else { "s" };
            context.tally.repaired(format!("bridge `{name}`: {flow_mods} flow-mod{plural}{more}"));
        }
        // Deleting by a listed match can miss, with no error, where the listing is lossy.
        let had_strays = survey.is_some() && edits.iter().any(|edit| edit.want.is_none());
        let verify = !from_scratch && learned.is_empty() && (had_strays || !ahead.is_empty());
        if verify && channel.count().await? != known.saturating_add_signed(growth) {
            return Ok(Attempt::Miscounted);
        }
        let (rejected, objects) = (hold.rejections(), hold.objects());
        Ok(Attempt::Done { kept: hold.kept_after(&edits), rejected, objects, learned })
    }

    fn record(&mut self, attempt: Attempt, name: &Name, program: &Arc<Program>) {
        let new = table_of(program, name);
        let rejection = |flows, objects, whole, renewed| Rejection {
            objects,
            error: Error::Rejected { bridge: name.to_string(), flows },
            whole,
            renewed,
        };
        match attempt {
            Attempt::Done { kept, rejected, objects, learned } => {
                let old = self.confirmed.as_ref().map_or(&*NO_FLOWS, |old| table_of(old, name));
                let renewed = kept.keys().any(|key| old.get(key) != new.get(key));
                self.rejection =
                    (!rejected.is_empty()).then(|| rejection(rejected, objects, None, renewed));
                (self.kept, self.learned) = (kept, learned);
                (self.knowledge, self.confirmed) = (Knowledge::Confirmed, Some(program.clone()));
            }
            Attempt::Refused(flows) => {
                self.rejection = Some(rejection(flows, Vec::new(), Some(new.clone()), true));
            }
            Attempt::Miscounted => {
                let dump = match std::mem::take(&mut self.knowledge) {
                    Knowledge::Surveyed(survey) => survey.dump,
                    _ => Dump::default(),
                };
                self.knowledge =
                    Knowledge::Surveyed(Survey { dump, complete: false, definitions: None });
            }
        }
    }
}

fn is_same(a: &FlowTable, b: &FlowTable) -> bool {
    a.changes_since(b).next().is_none() && definitions(a).diff(definitions(b)).next().is_none()
}
