//! What ports' limits need beside flows and meters: the limits of conntrack zones, and their counts of drops.
//!
//! OpenFlow cannot limit a zone, so that takes the control socket. The kernel keeps such limits when the
//! switch restarts. So while any port has a limit, the switch's own `external_ids` have `flowsnap-limits`,
//! with the type of the datapath. Without that note, nothing here asks the switch anything.
//!
//! A meter forgets its drops when it is changed. They are carried over in `flowsnap-dropped-PORT`.
//! Switches store these: keep reading them.

use std::collections::BTreeMap;
use std::iter::once;
use std::sync::Arc;
use std::time::Instant;

use flowsnap_compile::{Compile, Limited, Program};
use flowsnap_engine::{Kind, Map, Name};
use flowsnap_flow::OfPort;

use super::database::Database;
use super::pace::Pacer;
use super::problems::Subject;
use super::{Reconciler, zone_record};
use crate::control::Control;
use crate::openflow::Counted;
use crate::ovsdb::{Column, Replica, Table, Transaction};
use crate::session::Fault;
use crate::{Error, Options, usage};

const IN_USE: &str = "flowsnap-limits";
const CARRIED: &str = "flowsnap-dropped-";

/// The kernel takes the zones of one command in one Netlink attribute, of 64 KiB at most.
const ZONES_IN_A_COMMAND: usize = 500;

type Ports = Map<OfPort, Limited>;
type Zones = BTreeMap<u16, u32>;

#[derive(Debug, Default)]
pub(super) struct LimitKeeper {
    /// The ports whose meters the bridge has. `None` until the first program is in.
    metered: Option<Ports>,
    /// The ports whose zones were last seen to, after so many dumps. Any dump may follow a restart.
    seen_to: Option<(u64, Ports)>,
    /// The limits that our zones have, unless they must be read.
    zones: Option<Zones>,
    pacer: Pacer,
    has_failed: bool,
    /// The carried drops as they are noted. `None` until the notes have been read.
    noted: Option<Map<Name, u64>>,
}

impl LimitKeeper {
    pub(super) fn retry_at(&self) -> Option<Instant> {
        // A try that is due waits for the bridge, which brings its own rounds.
        self.pacer.blocked_until(Instant::now()).filter(|_| self.has_failed)
    }
}

fn noted_datapath(replica: &Replica) -> Option<&str> {
    replica.root()?.row.value(Column::ExternalIds, IN_USE)
}

impl Reconciler {
    /// Installs `program` on the networks' bridge, whose zones have their limits by then.
    pub(super) async fn install_with_limits(
        &mut self,
        name: &Name,
        program: &Arc<Program>,
        database: &mut Database,
    ) -> Result<(), Error> {
        let limited = program.directory().limited();
        let was_noted = noted_datapath(&database.replica).is_some();
        self.read_carried(&database.replica);
        let Some(bridge) = self.bridges.get_mut(name) else { return Ok(()) };
        let is_used = was_noted || !limited.is_empty();
        if is_used && !bridge.resolve_doubt(name, &self.context).await {
            return Ok(());
        }
        let mut before = None;
        if is_used {
            self.limit_zones(program, database).await?;
            let stays = |old: &Limited| program.snapshot().ports().contains_key(&old.name);
            let resets = self.limits.metered.as_ref().map_or(was_noted, |metered| {
                metered.diff(limited).any(|change| change.old.is_some_and(stays))
            });
            if resets {
                self.context.carried.send_modify(|carried| carried.is_changing = true);
                before = Some(self.limit_drops(name, program).await);
            }
        }
        if let Some(bridge) = self.bridges.get_mut(name) {
            bridge.install(name, program, &self.context).await;
        }
        if let Some(before) = before {
            let after = self.limit_drops(name, program).await;
            self.carry(before.zip(after), program);
        }
        if self.networks_bridge_has(program) {
            self.limits.metered = Some(limited.clone());
        }
        Ok(())
    }

    /// What each port's limits have dropped, as far as the switch remembers.
    async fn limit_drops(&self, bridge: &Name, program: &Program) -> Option<BTreeMap<Name, u64>> {
        let counts = usage::counts(&self.context.options, bridge, &[Counted::Meters]).await.ok()?;
        let usage = program.directory().usage(&counts);
        Some(
            usage.ports().map(|(name, counters)| (name.clone(), counters.dropped.limits)).collect(),
        )
    }

    /// Keeps what the switch has forgotten between two readings.
    fn carry(
        &self,
        readings: Option<(BTreeMap<Name, u64>, BTreeMap<Name, u64>)>,
        program: &Program,
    ) {
        // What a number's last owner dropped is not the newcomer's.
        let changes = self.limits.metered.iter().flat_map(|it| it.iter());
        let owners = BTreeMap::from_iter(changes.map(|(number, port)| (&port.name, *number)));
        let kept_its_number = |name: &Name| {
            let number = program.snapshot().link(name).and_then(|link| link.number());
            self.limits.metered.is_none() || owners.get(name).copied() == number
        };
        self.context.carried.send_modify(|carried| {
            carried.is_changing = false;
            let Some((before, after)) = readings else { return };
            for (name, drops) in before.into_iter().filter(|(name, _)| kept_its_number(name)) {
                if let lost @ 1.. = drops.saturating_sub(after.get(&name).copied().unwrap_or(0)) {
                    let sum = carried.drops.get_or_default(name);
                    *sum = sum.saturating_add(lost);
                }
            }
        });
    }

    fn read_carried(&mut self, replica: &Replica) {
        let Some(root) = replica.root().filter(|_| self.limits.noted.is_none()) else { return };
        let mut drops = Map::new();
        for (key, value) in root.row.pairs(Column::ExternalIds) {
            if let Some(port) = key.strip_prefix(CARRIED) {
                drops.insert(Name::from(port), value.parse().unwrap_or(0));
            }
        }
        self.limits.noted = Some(drops.clone());
        self.context.carried.send_modify(|carried| carried.drops = drops);
    }

    /// Brings the notes up to date at the end of a round. If the database refuses, the next tries again.
    pub(super) async fn note_limits(
        &mut self,
        program: &Program,
        database: &mut Database,
    ) -> Result<(), Error> {
        if !self.may_act() {
            return Ok(());
        }
        let (snapshot, is_noted) =
            (program.snapshot(), noted_datapath(&database.replica).is_some());
        if is_noted && snapshot.networks_bridge().is_none() {
            self.limit_zones(program, database).await?;
            self.limits.metered = Some(Map::new());
        }
        self.read_carried(&database.replica);
        self.context.carried.send_if_modified(|carried| {
            let is_here =
                |name: &Name| snapshot.ports().get(name).is_some_and(|it| snapshot.is_local(it));
            let gone = Vec::from_iter(carried.drops.keys().filter(|name| !is_here(name)).cloned());
            gone.iter().for_each(|name| _ = carried.drops.remove(name));
            !gone.is_empty()
        });
        let Some(root) = database.replica.root().map(|root| root.uuid) else { return Ok(()) };
        let (drops, mut transaction) =
            (self.context.carried.borrow().drops.clone(), Transaction::default());
        for change in self.limits.noted.iter().flat_map(|noted| noted.diff(&drops)) {
            let (key, value) = (format!("{CARRIED}{}", change.key), change.new.map(u64::to_string));
            transaction.set_key(Table::Root, root, (Column::ExternalIds, &key), value.as_deref());
        }
        let LimitKeeper { metered, zones, .. } = &self.limits;
        let are_gone = program.directory().limited().is_empty()
            && metered.as_ref().is_some_and(Map::is_empty)
            && zones.as_ref().is_some_and(Zones::is_empty);
        if is_noted && are_gone {
            transaction.set_key(Table::Root, root, (Column::ExternalIds, IN_USE), None);
        }
        if transaction.len() > 0 && database.transact(transaction).await?.is_none() {
            self.limits.noted = Some(drops);
        }
        Ok(())
    }

    /// Gives the zones the limits that `program` wants, or raises a problem.
    async fn limit_zones(
        &mut self,
        program: &Program,
        database: &mut Database,
    ) -> Result<(), Error> {
        let (limited, dumps) = (program.directory().limited(), self.context.tally.read().dumps);
        let (keeper, start) = (&mut self.limits, Instant::now());
        match &keeper.seen_to {
            Some((seen, _)) if *seen != dumps => keeper.zones = None,
            Some((_, ports)) if ports.diff(limited).next().is_some() => {
                self.problems.renew(&Subject::Limits);
            }
            Some(_) if !keeper.has_failed || keeper.retry_at().is_some() => {
                return Ok(());
            }
            _ => {}
        }
        let datapath = note_datapath(program, database).await?;
        let counted =
            || limited.values().filter_map(|port| Some((port, port.limits.connections()?)));
        let wanted = Zones::from_iter(counted().map(|(port, limit)| (port.zone, limit)));
        let (options, known) = (&self.context.options, keeper.zones.take());
        let ours = zone_record::range(options, &database.replica)?;
        let setting = set_zones(options, &datapath, (known, &wanted), |zone| ours.contains(&zone));
        let patience = options.patience();
        let outcome = tokio::time::timeout(patience, setting).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Fault::Silent(patience).to_string()));

        (keeper.seen_to, keeper.has_failed) =
            (Some((dumps, limited.clone())), outcome.is_err() && !wanted.is_empty());
        keeper.zones = outcome.is_ok().then_some(wanted);
        keeper.pacer.attempted(start, Instant::now());
        let fault = outcome.err().filter(|_| keeper.has_failed).map(|reason| {
            let ports = counted().map(|(port, _)| (Kind::Port, port.name.clone()));
            (Error::Refused { what: Subject::Limits.to_string(), reason }, ports.collect())
        });
        self.problems.set_about(Subject::Limits, fault);
        Ok(())
    }
}

/// The name of the datapath of the networks' bridge, whose type it notes if a port has a limit.
async fn note_datapath(program: &Program, database: &mut Database) -> Result<String, Error> {
    let replica = &database.replica;
    let bridge =
        program.snapshot().networks_bridge().and_then(|it| replica.named(Table::Bridge, it));
    let kind = bridge.map(|it| it.row.text(Column::DatapathType)).or(noted_datapath(replica));
    let kind = kind.filter(|kind| !kind.is_empty()).unwrap_or("system").to_owned();
    let is_due =
        !program.directory().limited().is_empty() && noted_datapath(replica) != Some(&kind);
    if let Some(root) = replica.root().filter(|_| is_due) {
        let mut transaction = Transaction::default();
        transaction.set_key(Table::Root, root.uuid, (Column::ExternalIds, IN_USE), Some(&kind));
        // A full disk must not keep the limits from binding.
        database.transact(transaction).await?;
    }
    Ok(format!("{kind}@ovs-{kind}"))
}

/// Takes the zones from the limits that are `known`, or else those that the switch lists, to the `wanted`.
async fn set_zones(
    options: &Options,
    datapath: &str,
    (known, wanted): (Option<Zones>, &Zones),
    is_ours: impl Fn(u16) -> bool,
) -> Result<(), String> {
    if known.as_ref() == Some(wanted) {
        return Ok(());
    }
    let mut control = Control::open(&options.target).await.ok_or(
        "they need the control socket of ovs-vswitchd, which cannot be reached. Give flowsnap the run \
         directory that has `ovs-vswitchd.pid` and that socket, or remove `limits.connections`",
    )?;
    let mut run = async |command: &str, arguments: Vec<String>| {
        let arguments = Vec::from_iter(once(datapath).chain(arguments.iter().map(String::as_str)));
        control
            .run(command, &arguments)
            .await
            .map_err(|fault| format!("`{command}` failed: {fault}"))
    };
    let known = match known {
        Some(known) => known,
        None => {
            let listing = run("dpctl/ct-get-limits", Vec::new()).await?;
            listing.lines().filter_map(listed_limit).filter(|(zone, _)| is_ours(*zone)).collect()
        }
    };
    let differing = wanted.iter().filter(|(zone, limit)| known.get(zone) != Some(limit));
    let differing =
        Vec::from_iter(differing.map(|(zone, limit)| format!("zone={zone},limit={limit}")));
    for few in differing.chunks(ZONES_IN_A_COMMAND) {
        run("dpctl/ct-set-limits", few.into()).await?;
    }
    let stale =
        Vec::from_iter(known.keys().filter(|it| !wanted.contains_key(it)).map(u16::to_string));
    for few in stale.chunks(ZONES_IN_A_COMMAND) {
        run("dpctl/ct-del-limits", vec![format!("zone={}", few.join(","))]).await?;
    }
    Ok(())
}

/// Reads `zone=5,limit=3,count=0`.
fn listed_limit(line: &str) -> Option<(u16, u32)> {
    let (zone, rest) = line.strip_prefix("zone=")?.split_once(",limit=")?;
    Some((zone.parse().ok()?, rest.split(',').next()?.parse().ok()?))
}
