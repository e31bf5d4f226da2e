//! What a reader must know of a trace, beside its verdict.

use flowsnap_flow::Field;
use flowsnap_xlate::{StepKind, Verdict};

use super::Explanation;
use crate::Name;
use crate::packet::address_in;

const FLOOD_IN_DUMP: &str =
    "a flood also reaches the bridge's ports that the dump does not mention";

impl Explanation<'_> {
    /// What the trace has assumed, and causes that the verdict does not show, such as a TTL that ran
    /// out or a receiver that is pending.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for step in self.steps() {
            let note = match step {
                StepKind::Note(note) => note,
                StepKind::Flood(_) if self.tracer.is_dump() => FLOOD_IN_DUMP,
                _ => continue,
            };
            if !notes.iter().any(|known| known == note) {
                notes.push(note.to_owned());
            }
        }
        let pending = self.pending_receivers().into_iter();
        notes.extend(
            pending.map(|port| format!("port {port} is pending, so no flow leads to it yet")),
        );
        notes
    }

    /// The ports with no number that a dropped packet is addressed to.
    fn pending_receivers(&self) -> Vec<&Name> {
        let (Some(program), Verdict::Drop(_)) = (self.tracer.program(), self.trace.verdict())
        else {
            return Vec::new();
        };
        let (snapshot, datapath) = (program.snapshot(), &self.tracer.datapath);
        let pending = self.tracer.pending.get_or_init(|| {
            let local = snapshot.ports().iter().filter(|(_, port)| snapshot.is_local(port));
            local
                .map(|(name, _)| name)
                .filter(|it| datapath.port_named(it).is_none())
                .cloned()
                .collect()
        });
        let is_receiver = |name: &&Name| {
            let Some(port) = snapshot.ports().get(*name) else { return false };
            // A balancer or a router may have changed the destination on the way.
            self.steps().any(|step| {
                let StepKind::Visit { packet, .. } = step else { return false };
                let addresses = [Field::Ipv4Dst, Field::Ipv6Dst].map(|it| address_in(packet, it));
                port.mac().is_some_and(|mac| packet.get(Field::EthDst) == mac.to_bits().into())
                    || port.ips().iter().any(|ip| addresses.contains(ip))
            })
        };
        pending.iter().filter(is_receiver).collect()
    }
}
