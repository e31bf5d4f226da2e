//! What the two hosts of a move say to each other, in Ethernet frames.
//!
//! The target asks, again and again, and the source only answers. So any frame may be lost. Two
//! releases may meet in a move: keep reading these.

use std::net::{IpAddr, SocketAddr};

use flowsnap_compile::{Connection, HANDOVER_TYPE};
use flowsnap_flow::MacAddr;

/// So many IPv6 connections with labels fit a frame on any network that carries IPv6.
pub(super) const IN_A_PAGE: usize = 13;
/// How many pages answer one question. The switch queues a hundred packets for us.
pub(super) const PAGES_AT_ONCE: u16 = 32;

const SHORTEST_FRAME: usize = 60;
const NO_PAGE: u16 = u16::MAX;

const ASK: u8 = 1;
const PAGE: u8 = 2;
const GONE: u8 = 3;
const CHECK: u8 = 4;

/// Flags of a connection.
const IPV6: u8 = 1;
const LABELLED: u8 = 2;

/// A `round` is a random number that the target draws for each reading of the connections. Whoever
/// has not seen the question cannot answer it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Message {
    /// Says whether the guest has spoken on the target, and asks for the pages from this one on.
    Ask { round: u64, has_arrived: bool, from: Option<u16> },
    /// One of `pages` of the guest's connections. There is at least one.
    Page { round: u64, index: u16, pages: u16, connections: Vec<Connection> },
    /// The source's flows no longer let the guest's old copy send or receive.
    Gone { round: u64 },
    /// What a host sends to its own flows, to hear whether they have changed.
    Check,
}

impl Message {
    pub(super) fn write(&self, from: MacAddr, to: MacAddr) -> Vec<u8> {
        let mut frame = [&to.octets()[..], &from.octets(), &HANDOVER_TYPE.to_be_bytes()].concat();
        let mut put = |kind, round: &u64, rest: &[&[u8]]| {
            frame.extend([&[kind][..], &round.to_be_bytes(), &rest.concat()].concat());
        };
        match self {
            Self::Ask { round, has_arrived, from } => {
                put(
                    ASK,
                    round,
                    &[&[u8::from(*has_arrived)], &from.unwrap_or(NO_PAGE).to_be_bytes()],
                );
            }
            Self::Page { round, index, pages, connections } => {
                let (count, all) = ([connections.len() as u8], connections.iter().flat_map(write));
                put(
                    PAGE,
                    round,
                    &[&index.to_be_bytes(), &pages.to_be_bytes(), &count, &Vec::from_iter(all)],
                );
            }
            Self::Gone { round } => put(GONE, round, &[]),
            Self::Check => put(CHECK, &0, &[]),
        }
        frame.resize(frame.len().max(SHORTEST_FRAME), 0);
        frame
    }

    /// The message in `frame`, and the MAC that it is for.
    pub(super) fn read(frame: &[u8]) -> Option<(MacAddr, Self)> {
        let mut rest = Rest(frame);
        let (to, _, [kind]) = (MacAddr::new(rest.take()?), rest.take::<8>()?, rest.take()?);
        let round = u64::from_be_bytes(rest.take()?);
        let message = match kind {
            ASK => {
                let (has_arrived, from) = (rest.take()? != [0], rest.number()?);
                Self::Ask { round, has_arrived, from: (from != NO_PAGE).then_some(from) }
            }
            PAGE => {
                let (index, pages, [count]) = (rest.number()?, rest.number()?, rest.take()?);
                let connections = (0..count).map(|_| rest.connection()).collect::<Option<_>>()?;
                Self::Page { round, index, pages, connections }
            }
            GONE => Self::Gone { round },
            CHECK => Self::Check,
            _ => return None,
        };
        Some((to, message))
    }
}

fn write(connection: &Connection) -> Vec<u8> {
    let Connection { protocol, original, reply, mark, label } = *connection;
    let flags =
        if original[0].is_ipv6() { IPV6 } else { 0 } | if label != 0 { LABELLED } else { 0 };
    let mut bytes = vec![flags, protocol];
    for end in original.into_iter().chain(reply) {
        match end.ip() {
            IpAddr::V4(address) => bytes.extend(address.octets()),
            IpAddr::V6(address) => bytes.extend(address.octets()),
        }
        bytes.extend(end.port().to_be_bytes());
    }
    bytes.extend(mark.to_be_bytes());
    bytes.extend((label != 0).then(|| label.to_be_bytes()).into_iter().flatten());
    bytes
}

/// What is left to read of a frame.
struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    fn number(&mut self) -> Option<u16> {
        self.take().map(u16::from_be_bytes)
    }

    fn connection(&mut self) -> Option<Connection> {
        let [flags, protocol] = self.take()?;
        let mut end = || {
            let address = if flags & IPV6 != 0 {
                IpAddr::from(self.take::<16>()?)
            } else {
                self.take::<4>()?.into()
            };
            Some(SocketAddr::new(address, self.number()?))
        };
        let (original, reply) = ([end()?, end()?], [end()?, end()?]);
        let mark = u32::from_be_bytes(self.take()?);
        let label = if flags & LABELLED != 0 { u128::from_be_bytes(self.take()?) } else { 0 };
        Some(Connection { protocol, original, reply, mark, label })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_page_fits_1280_bytes_and_reads_back_only_whole() {
        let ends = ["[fd00::1]:1", "[fd00::2]:2"].map(|it| it.parse().unwrap());
        let wide = Connection { protocol: 6, original: ends, reply: ends, mark: 5, label: 9 };
        let page =
            Message::Page { round: 7, index: 1, pages: 2, connections: vec![wide; IN_A_PAGE] };
        let frame = page.write(MacAddr::ZERO, MacAddr::BROADCAST);
        assert!(frame.len() <= 14 + 1280);
        assert_eq!(Message::read(&frame), Some((MacAddr::BROADCAST, page)));
        assert!((0..frame.len()).all(|length| Message::read(&frame[..length]).is_none()));
    }
}
