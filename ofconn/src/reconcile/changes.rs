//! One transaction in the making, with what it does to port numbers.

use std::collections::{BTreeMap, BTreeSet};

use flowsnap_engine::{Bridge, Device, Name, OwnPort};
use flowsnap_flow::OfPort;

use super::marks::{Role, Wanted, has_our_keys};
use super::placement::{is_made, is_refused, is_renumbered, number_of};
use super::problems::Subject;
use super::reopening::{CLOSED, OPENED};
use crate::ovsdb::{Atom, Column, Datum, Plug, Record, Replica, Row, Table, Transaction};
use crate::{RowChange, Verb};

/// What a transaction does to the port numbers of one bridge.
#[derive(Debug, Default)]
pub(super) struct Numbers {
    freed: BTreeSet<OfPort>,
    requested: BTreeSet<OfPort>,
    /// The switch is to choose some.
    automatic: bool,
    /// The bridge is being given back, and must have none of our flows by then.
    pub(super) released: bool,
}

impl Numbers {
    pub(super) fn are_taken(&self) -> bool {
        self.automatic || !self.requested.is_empty()
    }

    /// Whether an interface could get a number that flows still give to another. `departed` are the
    /// numbers whose owners the bridge's flows know and the program does not.
    ///
    /// The switch never chooses a number that was freed in the last hour, but grants it on request.
    pub(super) fn could_be_reused(&self, departed: &BTreeSet<OfPort>) -> bool {
        !self.requested.is_disjoint(&self.freed)
            || !self.requested.is_disjoint(departed)
            || self.automatic && !departed.is_subset(&self.freed)
    }
}

/// The rows that leave a set and those that join it.
type Exchange = (Vec<Atom>, Vec<Atom>);

#[derive(Debug, Default)]
pub(super) struct Changes {
    transaction: Transaction,
    /// Each subject, with the index just past its operations.
    subjects: Vec<(usize, Subject)>,
    bridge_exchange: Exchange,
    port_exchanges: BTreeMap<Name, Exchange>,
    mirror_exchanges: BTreeMap<Name, Exchange>,
    inserted_ports: BTreeMap<Name, Atom>,
    /// How many new ports and bridges are left to the next transaction, if they are.
    postponed: Option<usize>,
    /// The bridges from which an interface leaves, and with it a number of the datapath.
    pub(super) vacated: BTreeSet<Name>,
    /// The interfaces that the switch opens anew, and so counts from zero.
    pub(super) replugged: Vec<Name>,
    pub(super) numbers: BTreeMap<Name, Numbers>,
    pub(super) bridges: Vec<RowChange>,
    pub(super) ports: Vec<RowChange>,
    pub(super) mirrors: Vec<RowChange>,
}

impl Changes {
    /// Changes that leave out new ports and bridges.
    pub(super) fn without_arrivals() -> Self {
        Self { postponed: Some(0), ..Self::default() }
    }

    pub(super) fn is_partial(&self) -> bool {
        self.postponed.is_some()
    }

    /// The first few changes, in words.
    pub(super) fn summary(&self) -> String {
        const SHOWN: usize = 8;
        let kinds = [("bridge", &self.bridges), ("port", &self.ports), ("mirror", &self.mirrors)];
        let mut changes = kinds.into_iter().flat_map(|(noun, rows)| {
            rows.iter().map(move |row| format!("{} {noun} `{}`", row.verb, row.name.escape_debug()))
        });
        let shown = Vec::from_iter(changes.by_ref().take(SHOWN)).join(", ");
        match changes.count() {
            0 => shown,
            more => format!("{shown}, and {more} more"),
        }
    }

    /// Whether an interface comes, and takes a number of the datapath.
    pub(super) fn has_arrivals(&self) -> bool {
        self.bridges.iter().chain(&self.ports).any(|change| change.verb == Verb::Add)
    }

    /// How many changes to ports were asked for, the postponed ones included.
    pub(super) fn ports_needed(&self) -> usize {
        self.ports.len() + self.postponed.unwrap_or(0)
    }

    /// Whether an arrival has to wait.
    fn postpone(&mut self) -> bool {
        self.postponed.as_mut().map(|count| *count += 1).is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bridges.is_empty() && self.ports.is_empty() && self.mirrors.is_empty()
    }

    /// Runs `work`, and notes that its operations are `subject`'s.
    pub(super) fn on_behalf_of(&mut self, subject: Subject, work: impl FnOnce(&mut Self)) {
        let before = self.transaction.len();
        work(self);
        if self.transaction.len() > before {
            self.subjects.push((self.transaction.len(), subject));
        }
    }

    /// Whether bringing `record` to `wanted` takes any operation.
    fn amend(&mut self, record: Record<'_>, wanted: &Wanted<'_>) -> bool {
        let before = self.transaction.len();
        wanted.amend(record, &mut self.transaction);
        self.transaction.len() > before
    }

    fn insert_port(&mut self, port: Row, interface: Row) -> Atom {
        let interface = self.transaction.insert(Table::Interface, &interface);
        let port = port.with(Column::Interfaces, Datum::set([interface]));
        self.transaction.insert(Table::Port, &port)
    }

    /// Comes after the bridge's ports. It has its `fail_mode` from its first moment.
    pub(super) fn add_bridge(&mut self, name: &Name, bridge: &Bridge, host: Option<&Name>) {
        if self.postpone() {
            return;
        }
        let (_, mut ports) = self.port_exchanges.remove(name).unwrap_or_default();
        ports.push(self.insert_port(
            Wanted::local(Table::Port, bridge.own_port(), Role::Made).into_row(name),
            Wanted::local(Table::Interface, bridge.own_port(), Role::Made).into_row(name),
        ));
        let row = Wanted::bridge(bridge, Role::Made).for_host(host).into_row(name);
        let (_, mirrors) = self.mirror_exchanges.remove(name).unwrap_or_default();
        let row =
            row.with(Column::Ports, Datum::set(ports)).with(Column::Mirrors, Datum::set(mirrors));
        self.bridge_exchange.1.push(self.transaction.insert(Table::Bridge, &row));
        self.bridges.push(RowChange { name: name.to_string(), verb: Verb::Add });
    }

    pub(super) fn amend_bridge(
        &mut self,
        record: Record<'_>,
        wanted: &Wanted<'_>,
        protocols: &[&str],
    ) {
        let mut missing = Vec::from_iter(protocols.iter().map(|&name| Atom::Text(name.into())));
        missing.retain(|protocol| !record.contains(Column::Protocols, protocol));
        let deaf = *record.get(Column::Protocols) != Datum::Empty && !missing.is_empty();
        if deaf {
            let exchange = (Vec::new(), missing);
            self.transaction.exchange(Table::Bridge, record.uuid, Column::Protocols, exchange);
        }
        if self.amend(record, wanted) || deaf {
            self.bridges.push(RowChange { name: record.name().into(), verb: Verb::Change });
        }
    }

    /// Brings the port that has its bridge's name to `own`.
    pub(super) fn amend_own_port(&mut self, plug: Plug<'_>, own: &OwnPort) {
        let role = if is_made(plug) { Role::Made } else { Role::Borrowed };
        let mut has_changed = false;
        for record in [plug.port, plug.interface] {
            if *own != OwnPort::new() || has_our_keys(&record) {
                has_changed |= self.amend(record, &Wanted::local(record.table, own, role));
            }
        }
        if has_changed {
            self.ports.push(RowChange { name: plug.port.name().into(), verb: Verb::Change });
        }
    }

    pub(super) fn remove_bridge(&mut self, record: Record<'_>) {
        self.bridge_exchange.0.push(Atom::Uuid(record.uuid));
        self.vacated.insert(record.name().into());
        self.bridges.push(RowChange { name: record.name().into(), verb: Verb::Remove });
    }

    pub(super) fn release_bridge(&mut self, record: Record<'_>) {
        self.amend(record, &Wanted::default());
        self.numbers_of(record.name()).released = true;
        self.bridges.push(RowChange { name: record.name().into(), verb: Verb::Release });
    }

    fn numbers_of(&mut self, bridge: &str) -> &mut Numbers {
        self.numbers.entry(bridge.into()).or_default()
    }

    fn take_number(&mut self, device: &Device) {
        let numbers = self.numbers.entry(device.bridge.clone()).or_default();
        numbers.requested.extend(device.ofport_request.map(OfPort::new));
        numbers.automatic |= device.ofport_request.is_none();
    }

    /// It inherits the rate limits that others have put on the port that it `replaces`.
    pub(super) fn add_port(&mut self, name: &Name, device: &Device, replaces: Option<Plug<'_>>) {
        if self.postpone() {
            return;
        }
        let mut port = Wanted::port(device, Role::Made).into_row(name);
        let mut interface = Wanted::interface(device, Role::Made).into_row(name);
        if let Some(old) = replaces {
            self.replugged.push(name.clone());
            port = port.with(Column::Qos, old.port.get(Column::Qos).clone());
            for column in [Column::PolicingRate, Column::PolicingBurst] {
                interface = interface.with(column, old.interface.get(column).clone());
            }
        }
        let port = self.insert_port(port, interface);
        self.inserted_ports.insert(name.clone(), port.clone());
        self.port_exchanges.entry(device.bridge.clone()).or_default().1.push(port);
        self.take_number(device);
        self.ports.push(RowChange { name: name.to_string(), verb: Verb::Add });
    }

    pub(super) fn amend_port(&mut self, plug: Plug<'_>, device: &Device, role: Role) {
        let port = self.amend(plug.port, &Wanted::port(device, role));
        if self.amend(plug.interface, &Wanted::interface(device, role)) || port {
            self.ports.push(RowChange { name: plug.interface.name().into(), verb: Verb::Change });
        }
        if is_renumbered(device, plug) {
            self.numbers_of(&device.bridge).freed.extend(number_of(plug));
            self.take_number(device);
        }
    }

    pub(super) fn remove_port(&mut self, plug: Plug<'_>) {
        let exchange = self.port_exchanges.entry(plug.bridge.name().into()).or_default();
        exchange.0.push(Atom::Uuid(plug.port.uuid));
        self.vacate(plug);
    }

    /// Has the switch let go of the interface, whose rows stay.
    pub(super) fn close_port(&mut self, plug: Plug<'_>) {
        let row = plug.interface.uuid;
        let closed = Row::default().with(Column::Type, Datum::text(CLOSED));
        self.transaction.update(Table::Interface, row, &closed);
        self.transaction.set_key(Table::Interface, row, (Column::ExternalIds, OPENED), None);
        self.vacate(plug);
    }

    pub(super) fn reopen_port(&mut self, plug: Plug<'_>, device: &Device) {
        if self.postpone() {
            return;
        }
        self.amend(plug.port, &Wanted::port(device, Role::Made));
        self.amend(plug.interface, &Wanted::interface(device, Role::Made));
        self.take_number(device);
        self.replugged.push(plug.interface.name().into());
        self.ports.push(RowChange { name: plug.interface.name().into(), verb: Verb::Add });
    }

    fn vacate(&mut self, plug: Plug<'_>) {
        self.vacated.extend(number_of(plug).map(|_| plug.bridge.name().into()));
        self.numbers_of(plug.bridge.name()).freed.extend(number_of(plug));
        self.ports.push(RowChange { name: plug.interface.name().into(), verb: Verb::Remove });
    }

    pub(super) fn release_port(&mut self, plug: Plug<'_>) {
        for record in [plug.port, plug.interface] {
            self.amend(record, &Wanted::default());
        }
        self.ports.push(RowChange { name: plug.interface.name().into(), verb: Verb::Release });
    }

    pub(super) fn inserted_port(&self, name: &Name) -> Option<Atom> {
        self.inserted_ports.get(name).cloned()
    }

    pub(super) fn add_mirror(&mut self, bridge: &Name, name: &Name, wanted: Wanted<'_>) {
        let mirror = self.transaction.insert(Table::Mirror, &wanted.into_row(name));
        self.mirror_exchanges.entry(bridge.clone()).or_default().1.push(mirror);
        self.mirrors.push(RowChange { name: name.to_string(), verb: Verb::Add });
    }

    pub(super) fn amend_mirror(&mut self, mirror: Record<'_>, wanted: &Wanted<'_>) {
        if self.amend(mirror, wanted) {
            self.mirrors.push(RowChange { name: mirror.name().into(), verb: Verb::Change });
        }
    }

    pub(super) fn remove_mirror(&mut self, bridge: Record<'_>, mirror: Record<'_>) {
        let exchange = self.mirror_exchanges.entry(bridge.name().into()).or_default();
        exchange.0.push(Atom::Uuid(mirror.uuid));
        self.mirrors.push(RowChange { name: mirror.name().into(), verb: Verb::Remove });
    }

    /// Any reconfiguration moves a squatter off its number, so this needs no operation.
    pub(super) fn evict(&mut self, squatter: Plug<'_>) {
        self.numbers_of(squatter.bridge.name()).freed.extend(number_of(squatter));
        self.ports.push(RowChange { name: squatter.interface.name().into(), verb: Verb::Change });
    }

    /// Notes that `plug` will move to the number that it asked for as soon as that is free.
    pub(super) fn expect_move(&mut self, plug: Plug<'_>) {
        let request = plug.interface.integer(Column::OfportRequest).and_then(|n| n.try_into().ok());
        if let Some(numbers) = self.numbers.get_mut(plug.bridge.name()) {
            numbers.requested.extend(request.map(OfPort::new));
        }
    }

    /// The finished transaction. Each set is changed by one operation, however many rows join it.
    pub(super) fn take_transaction(&mut self, replica: &Replica) -> Transaction {
        let mut transaction = std::mem::take(&mut self.transaction);
        let sets = [
            (Column::Ports, &mut self.port_exchanges),
            (Column::Mirrors, &mut self.mirror_exchanges),
        ];
        for (column, exchanges) in sets {
            for (name, exchange) in std::mem::take(exchanges) {
                if let Some(bridge) = replica.named(Table::Bridge, &name) {
                    transaction.exchange(Table::Bridge, bridge.uuid, column, exchange);
                }
            }
        }
        if let Some(root) = replica.root() {
            let exchange = std::mem::take(&mut self.bridge_exchange);
            transaction.exchange(Table::Root, root.uuid, Column::Bridges, exchange);
            transaction.request_confirmation(root.uuid);
        }
        transaction
    }

    /// Whether a port that was written has failed while another was leaving. The switch frees a
    /// tunnel's configuration only after it has tried the newcomers, and then waits to be asked again.
    pub(super) fn deserve_second_try(&self, replica: &Replica) -> bool {
        let has_failed = |change: &RowChange| replica.plug(&change.name).is_some_and(is_refused);
        self.ports.iter().any(has_failed)
            && self
                .ports
                .iter()
                .filter(|change| change.verb != Verb::Add)
                .any(|other| other.verb == Verb::Remove || !has_failed(other))
    }

    pub(super) fn subject_of(&self, operation: usize) -> Option<&Subject> {
        self.subjects.iter().find(|(end, _)| operation < *end).map(|(_, subject)| subject)
    }
}
