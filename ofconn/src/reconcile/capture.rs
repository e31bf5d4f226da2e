//! The rows of a packet capture: a port for its link, and a mirror to that port.
//!
//! Both are named after the link and bear a capture's mark, so they are found again by name, and a
//! reconciler leaves them alone. They come in one transaction and go in one, and need no lock.

use std::collections::{BTreeMap, BTreeSet};

use flowsnap_engine::MirrorDirection;
use flowsnap_flow::OfPort;

use super::Context;
use super::database::Database;
use super::marks::{Wanted, capture_mark, is_capture};
use crate::ovsdb::{Access, Atom, Column, Datum, Plug, Record, Row, Table, Transaction, Uuid};
use crate::{Error, Options, Target};

/// How many mirrors the switch lets one bridge have. It ignores the rest.
const MAX_MIRRORS: usize = 32;
const ETHERNET_MTU: u32 = 1500;

/// Why a port cannot be captured.
#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    /// Nothing on the switch goes by this name.
    #[error("the switch has no port `{port}`")]
    NoSuchPort {
        /// The name.
        port: String,
        /// The ports that it has, sorted.
        known: Vec<String>,
    },
    /// It is a patch port.
    #[error("`{0}` is a patch port, which Open vSwitch cannot mirror")]
    Patch(String),
    /// Its bridge has no mirror to spare.
    #[error("bridge `{0}` has {MAX_MIRRORS} mirrors already, and Open vSwitch allows no more")]
    TooManyMirrors(String),
}

/// The ports of one bridge that a capture watches.
#[derive(Debug)]
pub struct Watch {
    bridge: Uuid,
    ports: Vec<Atom>,
    mtu: u32,
}

impl Watch {
    /// The MTU for the capture's link: the largest on the bridge. The switch gives internal ports
    /// the smallest MTU of the others, so any other choice could cut frames or change those ports.
    pub fn mtu(&self) -> u32 {
        self.mtu
    }
}

/// A connection to a switch's database, for captures. It needs a tokio runtime with I/O and time.
pub struct CaptureRows(Database);

impl CaptureRows {
    /// Connects, and changes nothing.
    pub async fn open(target: Target) -> Result<Self, Error> {
        Database::open(&Context::new(Options::new(target)), Access::Shared).await.map(Self)
    }

    /// Finds ports by their name, an interface's name or an `iface-id`, and sorts them by bridge.
    pub fn find(&self, ports: &[String]) -> Result<Vec<Watch>, CaptureError> {
        let mut watches = BTreeMap::new();
        for name in ports {
            let Plug { interface, port, bridge } = self.plug(name)?;
            if interface.text(Column::Type) == "patch" {
                return Err(CaptureError::Patch(name.clone()));
            }
            if bridge.members(Column::Mirrors).count() >= MAX_MIRRORS {
                return Err(CaptureError::TooManyMirrors(bridge.name().into()));
            }
            let watch = watches.entry(bridge.uuid).or_insert_with(|| {
                let mtus = self.interfaces(bridge).filter_map(|it| it.integer(Column::Mtu));
                let mtu = mtus.filter_map(|mtu| mtu.try_into().ok()).fold(ETHERNET_MTU, u32::max);
                Watch { bridge: bridge.uuid, ports: Vec::new(), mtu }
            });
            watch.ports.push(Atom::Uuid(port.uuid));
        }
        Ok(watches.into_values().collect())
    }

    fn plug(&self, name: &str) -> Result<Plug<'_>, CaptureError> {
        let replica = &self.0.replica;
        replica.plug(name).or_else(|| replica.plugs_with_iface_id(name).next()).ok_or_else(|| {
            let ports = replica.all(Table::Port).filter(|port| !is_capture(port));
            let known = BTreeSet::from_iter(ports.map(|port| port.name().to_owned()));
            CaptureError::NoSuchPort { port: name.into(), known: Vec::from_iter(known) }
        })
    }

    fn interfaces<'a>(&'a self, bridge: Record<'a>) -> impl Iterator<Item = Record<'a>> {
        let ports = self.0.replica.children(bridge, Column::Ports);
        ports.flat_map(|port| self.0.replica.children(port, Column::Interfaces))
    }

    /// The links of all captures that have rows, whether or not they still run.
    pub fn links(&self) -> BTreeSet<String> {
        let rows = self.0.replica.all(Table::Port).chain(self.0.replica.all(Table::Mirror));
        rows.filter(|row| is_capture(row)).map(|row| row.name().into()).collect()
    }

    /// Mirrors the watched ports to `link`, and waits until the switch does so. On failure the
    /// rows may exist: [`remove`](Self::remove) them.
    pub async fn add(
        &mut self,
        link: &str,
        watch: &Watch,
        direction: MirrorDirection,
    ) -> Result<(), Error> {
        let named = Row::default().with(Column::Name, Datum::text(link));
        let marked = named.with(Column::ExternalIds, capture_mark());
        let mut transaction = Transaction::default();
        let interface = marked.clone().with(Column::OfportRequest, self.spare_number());
        let interface = transaction.insert(Table::Interface, &interface);
        let port = marked.with(Column::Interfaces, Datum::set([interface]));
        let port = transaction.insert(Table::Port, &port);
        let mirror = Wanted::mirror(watch.ports.clone(), direction, port.clone()).into_row(link);
        let mirror = mirror.with(Column::ExternalIds, capture_mark());
        let mirror = transaction.insert(Table::Mirror, &mirror);
        for (column, row) in [(Column::Ports, port), (Column::Mirrors, mirror)] {
            transaction.exchange(Table::Bridge, watch.bridge, column, (Vec::new(), vec![row]));
        }
        self.commit(transaction).await?;
        self.0.reconfigured().await?;
        let interface = self.0.replica.named(Table::Interface, link);
        match interface.map_or("its bridge is gone", |it| it.row.text(Column::Error)) {
            "" => Ok(()),
            reason => Err(refusal(reason)),
        }
    }

    /// The highest free port number, far from those that flows may still give to others.
    fn spare_number(&self) -> Datum {
        let interfaces = self.0.replica.all(Table::Interface);
        let numbers = interfaces.flat_map(|it| {
            [Column::Ofport, Column::OfportRequest].map(|column| it.integer(column))
        });
        let taken = BTreeSet::from_iter(numbers.flatten());
        Datum::integer((1..=i64::from(OfPort::MAX.get())).rev().find(|it| !taken.contains(it)))
    }

    /// Removes the rows of the captures on `links`. It does not wait for ovs-vswitchd.
    pub async fn remove(&mut self, links: &BTreeSet<String>) -> Result<(), Error> {
        let (replica, mut transaction) = (&self.0.replica, Transaction::default());
        for bridge in replica.all(Table::Bridge) {
            for column in [Column::Ports, Column::Mirrors] {
                let rows = replica.children(bridge, column);
                let rows = rows.filter(|row| is_capture(row) && links.contains(row.name()));
                let rows = Vec::from_iter(rows.map(|row| Atom::Uuid(row.uuid)));
                if !rows.is_empty() {
                    transaction.exchange(Table::Bridge, bridge.uuid, column, (rows, Vec::new()));
                }
            }
        }
        if transaction.len() == 0 { Ok(()) } else { self.commit(transaction).await }
    }

    /// Waits until ovs-vswitchd has acted on all that was written.
    pub async fn settled(&mut self) -> Result<(), Error> {
        self.0.reconfigured().await
    }

    async fn commit(&mut self, mut transaction: Transaction) -> Result<(), Error> {
        if let Some(root) = self.0.replica.root() {
            transaction.request_confirmation(root.uuid);
        }
        self.0.transact(transaction).await?.map_or(Ok(()), |failure| Err(refusal(&failure.reason)))
    }
}

fn refusal(reason: &str) -> Error {
    Error::Refused { what: "the capture's port".into(), reason: reason.into() }
}
