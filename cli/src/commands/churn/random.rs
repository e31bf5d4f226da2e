//! Random changes that are all valid, and that stay within bounds however many there are.
//!
//! Guests come, go and change groups on the configuration's networks. The rules and addresses that
//! change are those of a group and a set of its own, so nothing of the user's is edited.

use std::net::{Ipv4Addr, Ipv6Addr};

use flowsnap::{
    AddressSet, Group, Kind, MacAddr, Name, Network, Port, Protocol, Rule, Snapshot, Transaction,
};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

const MOST_GUESTS: u16 = 1000;
const ADDRESSES: u32 = 4096;
/// The range for benchmarks: guests take its first half, and the set its second.
const GUEST_ADDRESSES: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const SET_ADDRESSES: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 0);
const GUEST_PREFIX: Ipv6Addr = Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 0);
const GUEST_MACS: u64 = 0x06c4_0000_0000;

pub(super) struct RandomChanges {
    rng: SmallRng,
    /// The name of its own objects, and the start of its guests' names.
    own: Name,
    networks: Vec<Name>,
    groups: Vec<Name>,
    /// Makes its own objects, along with the first guest.
    setup: Option<Transaction>,
    present: Vec<Guest>,
    free_addresses: Vec<u16>,
    arrivals: u32,
}

#[derive(Clone)]
struct Guest {
    /// Gives its name, MAC and IPv6 address, which are never used again.
    serial: u32,
    /// Gives its IPv4 address, which is.
    address: u16,
    network: Name,
}

impl RandomChanges {
    pub(super) fn new(start: &Snapshot, seed: u64) -> Self {
        let is_free = |own: &String| {
            let mut names = Kind::ALL.iter().flat_map(|&kind| start.config().names(kind));
            !names.any(|name| name.starts_with(own.as_str()))
        };
        let mut candidates =
            ["churn".to_owned()].into_iter().chain((2..).map(|n| format!("churn{n}")));
        let own = Name::from(candidates.find(is_free).unwrap_or_default());

        let mut setup = Transaction::new();
        setup.put_address_set(&own, AddressSet::new()).put_group(&own, rules(&own, 22));
        let mut networks: Vec<_> = start.networks().keys().cloned().collect();
        if networks.is_empty() {
            setup.put_network(&own, Network::local());
            networks.push(own.clone());
        }
        Self {
            rng: SmallRng::seed_from_u64(seed),
            own,
            networks,
            groups: start.groups().keys().cloned().collect(),
            setup: Some(setup),
            present: Vec::new(),
            free_addresses: (0..MOST_GUESTS).rev().collect(),
            arrivals: 0,
        }
    }

    fn name(&self, guest: &Guest) -> String {
        format!("{}-{:x}", self.own, guest.serial)
    }

    /// An internal port, so that a real switch has its device.
    fn put_guest(&mut self, change: &mut Transaction, guest: &Guest) {
        let port =
            Port::on(&guest.network, MacAddr::from_bits(GUEST_MACS | u64::from(guest.serial)))
                .with_type("internal")
                .ip(Ipv4Addr::from_bits(GUEST_ADDRESSES.to_bits() + u32::from(guest.address)))
                .ip(Ipv6Addr::from_bits(GUEST_PREFIX.to_bits() + u128::from(guest.serial)))
                .group(&self.own);
        let further = self.groups.choose(&mut self.rng).filter(|_| self.rng.random());
        change.put_port(self.name(guest), further.into_iter().fold(port, Port::group));
    }

    fn add_guest(&mut self, change: &mut Transaction) -> Option<()> {
        self.arrivals = self.arrivals.wrapping_add(1);
        let network = self.networks.choose(&mut self.rng)?.clone();
        let guest = Guest { serial: self.arrivals, address: self.free_addresses.pop()?, network };
        self.put_guest(change, &guest);
        self.present.push(guest);
        Some(())
    }

    fn remove_guest(&mut self, change: &mut Transaction) {
        let guest = self.present.swap_remove(self.rng.random_range(0..self.present.len()));
        self.free_addresses.push(guest.address);
        change.delete_port(self.name(&guest));
    }

    fn address(&mut self) -> [Ipv4Addr; 1] {
        [Ipv4Addr::from_bits(SET_ADDRESSES.to_bits() + self.rng.random_range(0..ADDRESSES))]
    }
}

impl Iterator for RandomChanges {
    type Item = Transaction;

    fn next(&mut self) -> Option<Transaction> {
        if let Some(mut setup) = self.setup.take() {
            self.add_guest(&mut setup)?;
            return Some(setup);
        }
        let mut change = Transaction::new();
        match self.rng.random_range(0..100) {
            // The fuller it is, the likelier a guest leaves, so about half of them are there.
            0..70
                if self.rng.random_range(0..usize::from(MOST_GUESTS) - 1) + 1
                    < self.present.len() =>
            {
                self.remove_guest(&mut change);
            }
            0..70 => self.add_guest(&mut change)?,
            70..78 => {
                let guest = self.present.choose(&mut self.rng)?.clone();
                self.put_guest(&mut change, &guest);
            }
            78..88 => _ = change.add_addresses(self.own.clone(), self.address()),
            88..98 => _ = change.remove_addresses(self.own.clone(), self.address()),
            _ => _ = change.put_group(&self.own, rules(&self.own, self.rng.random_range(1..1024))),
        }
        Some(change)
    }
}

/// Anything out; in, the group's members, and the set to one service.
fn rules(own: &Name, service: u16) -> Group {
    Group::new()
        .rule(Rule::egress())
        .rule(Rule::ingress().with_remote_group(own))
        .rule(Rule::ingress().with_protocol(Protocol::TCP).port(service).with_remote_set(own))
}
