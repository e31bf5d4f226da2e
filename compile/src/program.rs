//! A snapshot together with what is compiled from it.

use flowsnap_engine::{Map, Name, Snapshot};
use flowsnap_flow::OfPort;

use crate::pipeline::{self, Compiled};
use crate::program_datapath::LazyDatapath;
use crate::{Directory, FlowTable, ZoneOwner};
use flowsnap_xlate::Datapath;

/// A snapshot with the flows made from it. Immutable, and cheap to clone.
///
/// The flows are a pure function of the configuration, the host and the ports' numbers and zones,
/// whatever led up to them.
#[derive(Debug, Clone, Default)]
pub struct Program {
    snapshot: Snapshot,
    compiled: Compiled,
    compiles: u64,
    datapath: LazyDatapath,
}

impl Program {
    /// Its bridges, flows and ports, to translate packets through.
    ///
    /// The first call builds them. Programs that follow from this one then come with theirs, each
    /// at the cost of its differences.
    pub fn datapath(&self) -> &Datapath {
        self.datapath.get(self)
    }

    /// The snapshot that it was compiled from.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// The flows of each bridge but the external ones.
    pub fn tables(&self) -> &Map<Name, FlowTable> {
        &self.compiled.tables
    }

    /// The number of flows on all bridges.
    pub fn flow_count(&self) -> usize {
        self.tables().values().map(FlowTable::len).sum()
    }

    /// How many compiles led up to it, its own included. Among the programs of one running
    /// flowsnap, a newer one has a higher count.
    pub fn compiles(&self) -> u64 {
        self.compiles
    }
}

/// Making programs, and what else `flowsnap` does not show of them.
pub trait Compile {
    /// Compiles all of `snapshot`.
    fn compile(snapshot: &Snapshot) -> Self;

    /// The program for `snapshot`, at the cost of its differences from this program's.
    #[must_use]
    fn next(&self, snapshot: &Snapshot) -> Self;

    /// The conntrack zone of each port number of the networks' bridge, and whose it is.
    fn zones(&self) -> &Map<OfPort, ZoneOwner>;

    /// What it takes to answer the packets that its flows send up.
    fn directory(&self) -> Directory<'_>;

    /// How many flows were derived, to be withdrawn or put in, to get here from the program before.
    fn work(&self) -> usize;
}

impl Compile for Program {
    fn compile(snapshot: &Snapshot) -> Self {
        Self::default().next(snapshot)
    }

    fn next(&self, snapshot: &Snapshot) -> Self {
        let compiled = pipeline::advance(&self.snapshot, &self.compiled, snapshot);
        let (compiles, datapath) = (self.compiles + 1, self.datapath.successor());
        let next = Self { snapshot: snapshot.clone(), compiled, compiles, datapath };
        next.datapath.follow(self, &next);
        next
    }

    fn zones(&self) -> &Map<OfPort, ZoneOwner> {
        &self.compiled.zones
    }

    fn directory(&self) -> Directory<'_> {
        Directory { snapshot: &self.snapshot, compiled: &self.compiled }
    }

    fn work(&self) -> usize {
        self.compiled.work
    }
}
