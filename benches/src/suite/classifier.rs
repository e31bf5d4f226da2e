//! One flow table, small and large: a lookup, one more flow, and the first load. Then the map
//! beneath it, beside the ready-made ones that it could have been.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::hint::black_box;
use std::sync::Arc;

use flowsnap_flow::protocol::eth_type;
use flowsnap_flow::{Action, Field, Flow, FlowKey, Key, Match, OfPort, TableId};
use flowsnap_xlate::{BridgeId, Datapath, DatapathParts, HashTrie, Port, PortKind, Translator};

use super::Options;
use crate::figure::{Figure, grouped};
use crate::measure::{median, timed};
use crate::report::Report;

const LOOKUPS: u32 = 200_000;
const CHANGES: u32 = 2000;
const OUT: OfPort = OfPort::new(2);

/// Distinct addresses, all over the address space.
fn address(index: u32) -> u32 {
    index.wrapping_mul(0x9e37_79b1)
}

fn flow(index: u32) -> Arc<Flow> {
    let matches =
        Match::new().with(Field::EthType, eth_type::IPV4).with(Field::Ipv4Dst, address(index));
    Arc::new(Flow::new(FlowKey::new(TableId::FIRST, 1, matches), [Action::Output(OUT)]))
}

pub(super) fn run(options: Options) -> Report {
    let mut report = Report::default();
    for size in [100, options.size.map_or(300_000, |size| size.max(1) as u32)] {
        let flows: Vec<_> = (0..size).map(flow).collect();
        let mut datapath = Datapath::new();
        datapath.put_port("br", Port::new(OUT, "out", PortKind::System));
        let bridge = datapath.put_bridge("br");
        let load = timed(|| flows.into_iter().for_each(|flow| drop(bridge.put_flow(flow))));
        let runs = |measure: fn(&Datapath, u32)| {
            median((0..options.runs).map(|_| timed(|| measure(&datapath, size))))
        };
        let flows = grouped(size as usize);
        report.row(format!("{flows} flows: translating a packet"), runs(look_up) / LOOKUPS);
        report.row(format!("{flows} flows: a new version with one more"), runs(change) / CHANGES);
        report.row(format!("{flows} flows: loading, for each"), load / size);
        compare_maps(&mut report, size);
    }
    report
}

fn look_up(datapath: &Datapath, size: u32) {
    let (bridge, mut translator) = (BridgeId::of("br"), Translator::new());
    let mut packet = Key::ZERO.with(Field::EthType, eth_type::IPV4);
    for index in 0..LOOKUPS {
        packet.set(Field::Ipv4Dst, address(address(index) % size));
        assert_eq!(translator.translate(datapath, bridge, &packet).actions().len(), 1);
    }
}

fn change(datapath: &Datapath, size: u32) {
    for index in 0..CHANGES {
        let mut next = datapath.clone();
        black_box(next.put_bridge("br").put_flow(flow(size + index)));
    }
}

/// The classifier's keys are hashes already, so no map is charged for hashing.
#[derive(Default)]
struct Unhashed(u64);

impl Hasher for Unhashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("the keys are 64-bit numbers");
    }

    fn write_u64(&mut self, key: u64) {
        self.0 = key;
    }
}

fn compare_maps(report: &mut Report, size: u32) {
    type Hashing = BuildHasherDefault<Unhashed>;
    let key = |index: u32| u64::from(index).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    let entries = || (0..size).map(|index| (key(index), index));
    let keys = grouped(size as usize);
    let mut trie = HashTrie::default();
    entries().for_each(|(key, value)| trie.insert(key, value));
    let ordered: imbl::OrdMap<u64, u32> = entries().collect();
    let hashed: imbl::GenericHashMap<u64, u32, Hashing, imbl::shared_ptr::DefaultSharedPtr> =
        entries().collect();
    let flat: HashMap<u64, u32, Hashing> = entries().collect();

    // Half of the probes miss, as most do in a classifier.
    let probes: Vec<u64> = (0..LOOKUPS).map(|index| key(address(index) % (2 * size))).collect();
    let probe = |has: &dyn Fn(u64) -> bool| {
        let all = || black_box(probes.iter().filter(|&&key| has(key)).count());
        Figure::Time(median((0..5).map(|_| timed(|| _ = all()))).as_secs_f64() / f64::from(LOOKUPS))
    };
    let ours = probe(&|key| trie.get(key).is_some());
    for (name, theirs) in [
        ("imbl OrdMap", probe(&|key| ordered.contains_key(&key))),
        ("imbl HashMap", probe(&|key| hashed.contains_key(&key))),
        ("std HashMap", probe(&|key| flat.contains_key(&key))),
    ] {
        report.row(format!("{keys} keys: a probe"), ours).beside(name, theirs);
    }
    let version = |make: &dyn Fn()| timed(|| (0..100).for_each(|_| make())) / 100;
    let ours = version(&|| black_box(trie.clone()).insert(key(size), 0));
    for (name, theirs) in [
        ("imbl HashMap", version(&|| _ = black_box(hashed.clone()).insert(key(size), 0))),
        ("std HashMap", version(&|| _ = black_box(flat.clone()).insert(key(size), 0))),
    ] {
        report.row(format!("{keys} keys: a new version"), ours).beside(name, theirs);
    }
}
