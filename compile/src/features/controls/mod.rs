//! What an operator limits and watches tenants with, and the rules that do more than allow or deny.
//! `docs/tenants.md` says what they do.
//!
//! Only the ports' counters are always there. The other features have no flow until a port here needs
//! one, and then stand above the firewall's own.

pub(crate) mod counters;
pub(crate) mod helpers;
pub(crate) mod hits;
pub(crate) mod limits;
pub(crate) mod rejections;
pub(crate) mod reports;
pub(crate) mod stateless;

use flowsnap_engine::{DeviceId, Map, Name, Port, Rule, Set, SetChange};
use flowsnap_flow::{Band, Definition, Match, Meter, OfPort, Subfield};

use super::port_security::PORT;
use crate::incremental::Sign;
use crate::pipeline::{Change, Seat};

/// What a port has a meter for. With the port's number, that makes the meter's.
/// [`super::meters`] has the numbers below these.
#[derive(Clone, Copy)]
enum Purpose {
    EgressBits = 1,
    EgressPackets,
    EgressAllowance,
    IngressBits,
    Reports,
    Rejections,
}

impl Purpose {
    fn meter(self, port: OfPort) -> u32 {
        (self as u32) << 16 | u32::from(port.get())
    }
}

fn packet_meter(id: u32, band: Band) -> Definition {
    let mut meter = Meter::new(id, vec![band]);
    meter.counts_packets = true;
    Definition::Meter(meter)
}

const PORT_NUMBER: Subfield = Subfield::new(PORT, 0, 16);

/// The packets that are in the firewall of this port.
fn at_port(number: OfPort) -> Match {
    Match::new().subfield(PORT_NUMBER, number)
}

/// How many rules of some kind the groups of this host's ports have.
#[derive(Debug, Clone, Copy, Default)]
struct Demand(usize);

impl Demand {
    /// Returns whether the first such rule has come, or the last has gone.
    fn follow(&mut self, change: &Change<'_>, is_one: impl Fn(&Rule) -> bool) -> bool {
        let existed = self.exists();
        for (sign, _, group) in &change.groups {
            let rules = group.rules().iter().filter(|rule| is_one(rule)).count();
            self.0 = if *sign == Sign::Plus { self.0 + rules } else { self.0 - rules };
        }
        self.exists() != existed
    }

    fn exists(self) -> bool {
        self.0 > 0
    }
}

/// The ports of this host that have a rule of some kind.
#[derive(Debug, Clone, Default)]
struct Subjects {
    groups: Set<Name>,
    ports: Map<OfPort, Name>,
}

impl Subjects {
    /// A port that `asks` is one whatever its rules. A group's members are visited only when it gains
    /// its first such rule, or loses its last.
    fn follow(
        &mut self,
        change: &Change<'_>,
        is_one: impl Fn(&Rule) -> bool,
        asks: impl Fn(&Port) -> bool,
    ) {
        let Self { groups, ports } = self;
        let before = groups.clone();
        for &(sign, name, group) in change.groups.iter().rev() {
            if group.rules().iter().any(&is_one) {
                _ = if sign == Sign::Plus {
                    groups.insert(name.clone())
                } else {
                    groups.remove(name)
                };
            }
        }
        let is_subject =
            |port: &Port| asks(port) || port.groups().iter().any(|it| groups.contains(it));
        // Ports may trade numbers, so all leave before any comes.
        for seat in change.gone.iter().filter_map(|guest| guest.seat) {
            if ports.contains_key(&seat.number) {
                ports.remove(&seat.number);
            }
        }
        for guest in change.come.iter().filter(|guest| is_subject(guest.port)) {
            guest.seat.inspect(|seat| _ = ports.insert(seat.number, guest.name.clone()));
        }
        let snapshot = change.after.snapshot;
        for SetChange::Added(group) | SetChange::Removed(group) in before.diff(groups) {
            for name in snapshot.members(group).iter() {
                if let Some(seat) = Seat::of(&DeviceId::Port(name.clone()), snapshot)
                    && let Some(port) = snapshot.ports().get(name)
                {
                    ports.set(&seat.number, is_subject(port).then(|| name.clone()));
                }
            }
        }
    }

    /// The ports that came or went since `before`, and `None` if they were the first or the last.
    fn changes_since(&self, before: &Self) -> Vec<Option<OfPort>> {
        let ports = before.ports.diff(&self.ports).map(|change| Some(*change.key));
        ports.chain((self.ports.is_empty() != before.ports.is_empty()).then_some(None)).collect()
    }
}
