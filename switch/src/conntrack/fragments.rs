//! Holding fragments until their datagram is whole, so that it can be tracked as one.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use flowsnap_engine::Family;

use crate::frame::{Extent, Ip, checksum, number};
use crate::packet::Packet;

/// How long a datagram may take to arrive.
const PATIENCE: Duration = Duration::from_secs(15);
/// The most fragments that one zone holds.
const MAX_HELD: usize = 1000;

/// A smaller fragment, other than the last, is invalid: tiny ones serve only to slip past filters.
fn smallest(family: Family) -> usize {
    match family {
        Family::Ipv4 => 1200,
        Family::Ipv6 => 1280,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct DatagramId {
    family: Family,
    addresses: [u128; 2],
    id: u32,
    /// IPv6 datagrams are told apart without it.
    protocol: u8,
    /// Fragments meet only those that came the same way.
    recirculation: u32,
}

#[derive(Debug)]
struct Partial {
    started: Duration,
    /// By their offset in the datagram.
    pieces: BTreeMap<usize, Piece>,
}

#[derive(Debug)]
struct Piece {
    packet: Packet,
    ip: Ip,
    data: std::ops::Range<usize>,
    is_last: bool,
}

/// What becomes of a fragment.
pub(super) enum Arrival {
    Held,
    /// It cannot be part of a sound datagram.
    Invalid,
    /// It completed its datagram. `whole` is that as one IP packet, unless it is too long for one.
    Complete {
        fragments: Vec<Packet>,
        whole: Option<(Vec<u8>, Ip)>,
    },
}

#[derive(Debug, Default)]
pub(super) struct Fragments {
    datagrams: HashMap<DatagramId, Partial>,
    held: usize,
}

impl Fragments {
    pub(super) fn add(&mut self, packet: &Packet, ip: Ip, now: Duration) -> Arrival {
        let sound = |is_last| {
            (is_last || ip.payload.end - ip.start >= smallest(ip.family))
                && ip.header_is_intact(packet.frame())
        };
        let Some(fragment) = ip.fragment.clone().filter(|fragment| sound(fragment.is_last)) else {
            return Arrival::Invalid;
        };
        let id = DatagramId {
            family: ip.family,
            addresses: ip.addresses().map(|at| number(&packet.frame()[at])),
            id: fragment.id,
            protocol: if ip.family == Family::Ipv4 { ip.protocol } else { 0 },
            recirculation: packet.recirculation,
        };
        self.expire(now);
        if self.held == MAX_HELD {
            return Arrival::Invalid;
        }
        let partial =
            self.datagrams.entry(id).or_insert(Partial { started: now, pieces: BTreeMap::new() });
        let data = fragment.data..ip.payload.end;
        let before_end = partial.pieces.range(..fragment.offset + data.len().max(1)).next_back();
        if before_end.is_some_and(|(at, piece)| at + piece.data.len().max(1) > fragment.offset) {
            return Arrival::Invalid;
        }
        partial.pieces.insert(
            fragment.offset,
            Piece { packet: packet.clone(), ip, data, is_last: fragment.is_last },
        );
        self.held += 1;
        if !partial.is_complete() {
            return Arrival::Held;
        }
        let (whole, pieces) = (partial.joined(), std::mem::take(&mut partial.pieces));
        self.datagrams.remove(&id);
        self.held -= pieces.len();
        Arrival::Complete { fragments: pieces.into_values().map(|it| it.packet).collect(), whole }
    }

    pub(super) fn expire(&mut self, now: Duration) {
        self.datagrams.retain(|_, partial| {
            let keep = now.saturating_sub(partial.started) < PATIENCE;
            self.held -= if keep { 0 } else { partial.pieces.len() };
            keep
        });
    }
}

impl Partial {
    fn is_complete(&self) -> bool {
        let follows = |(next, ended): (usize, bool), (&at, piece): (&usize, &Piece)| {
            (at == next && !ended).then(|| (at + piece.data.len(), piece.is_last))
        };
        self.pieces.iter().try_fold((0, false), follows).is_some_and(|(_, ended)| ended)
    }

    /// The first fragment's headers, changed to say "whole", and then all the data.
    fn joined(&self) -> Option<(Vec<u8>, Ip)> {
        let Piece { packet, ip, data, .. } = self.pieces.get(&0)?;
        let mut whole = packet.frame()[ip.start..data.start].to_vec();
        let headers = whole.len();
        whole.extend(
            self.pieces.values().flat_map(|piece| &piece.packet.frame()[piece.data.clone()]),
        );
        let put = |whole: &mut [u8], at: usize, value: u16| {
            whole[at..at + 2].copy_from_slice(&value.to_be_bytes());
        };
        let length = whole.len();
        match ip.family {
            Family::Ipv4 => {
                for (at, value) in [(2, u16::try_from(length).ok()?), (6, 0), (10, 0)] {
                    put(&mut whole, at, value);
                }
                let sum = !checksum::add(0, &whole[..headers]);
                put(&mut whole, 10, sum);
            }
            Family::Ipv6 => {
                put(&mut whole, 4, u16::try_from(length - 40).ok()?);
                put(&mut whole, headers - 6, 0);
            }
        }
        let ip = Ip::parse(&whole, 0, ip.family, Extent::Whole)?;
        Some((whole, ip))
    }
}
