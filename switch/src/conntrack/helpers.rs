//! Helpers, which read a connection for the further ones that it announces.
//!
//! As in the switch, an end can announce only its own address. Announcements are not translated.

use std::net::IpAddr;
use std::time::Duration;

use flowsnap_engine::{Family, Helper};
use foldhash::HashMap;

use super::connection::Connection;
use super::tuple::Tuple;
use crate::frame::Ethernet;

const LIFETIME: Duration = Duration::from_secs(30);
/// In one zone. Guests choose how many they announce.
const MOST_EXPECTED: usize = 4096;

/// The helper that a `ct` action names by its port.
pub(super) fn named(port: u16) -> Option<Helper> {
    [Helper::Ftp, Helper::Tftp].into_iter().find(|helper| helper.service().1 == port)
}

/// What an announced connection inherits.
#[derive(Debug, Clone, Copy)]
pub(super) struct Heritage {
    pub(super) mark: u32,
    pub(super) label: u128,
    since: Duration,
}

/// The connections that were announced and have not come yet, by their tuples without a source port.
#[derive(Debug, Default)]
pub(super) struct Expected(HashMap<Tuple, Heritage>);

fn from_any_port(tuple: &Tuple) -> Tuple {
    Tuple { ports: [0, tuple.ports[1]], ..*tuple }
}

impl Expected {
    /// Reads `frame`, which is a valid packet of `connection`.
    #[cold]
    pub(super) fn read(
        &mut self,
        connection: &Connection,
        is_reply: bool,
        frame: &[u8],
        now: Duration,
    ) {
        let sent = if is_reply { connection.reverse } else { connection.forward };
        let port = match connection.helper {
            Some(Helper::Ftp) => tcp_text(frame).and_then(|text| ftp_port(text, &sent, is_reply)),
            Some(Helper::Tftp) if !is_reply => Some(sent.ports[0]),
            _ => None,
        };
        if let Some(port) = port.filter(|_| self.0.len() < MOST_EXPECTED) {
            let heritage = Heritage { mark: connection.mark, label: connection.label, since: now };
            self.0.insert(Tuple { ports: [0, port], ..sent.reversed() }, heritage);
        }
    }

    pub(super) fn find(&self, tuple: &Tuple, now: Duration) -> Option<Heritage> {
        self.0.get(&from_any_port(tuple)).copied().filter(|it| now < it.since + LIFETIME)
    }

    pub(super) fn fulfil(&mut self, tuple: &Tuple) {
        self.0.remove(&from_any_port(tuple));
    }

    pub(super) fn expire(&mut self, now: Duration) {
        self.0.retain(|_, it| now < it.since + LIFETIME);
    }
}

/// The first line of a whole TCP segment.
fn tcp_text(frame: &[u8]) -> Option<&str> {
    let ip = Ethernet::parse(frame)?.ip(frame).filter(|ip| ip.fragment.is_none())?;
    let segment = ip.transport(frame);
    let data = segment.get(usize::from(segment.get(12)? >> 4) * 4..)?;
    std::str::from_utf8(data.split(|&byte| byte == b'\r' || byte == b'\n').next()?).ok()
}

/// The port on which the sender of `line` says that it listens: RFC 959 and RFC 2428.
fn ftp_port(line: &str, sent: &Tuple, is_reply: bool) -> Option<u16> {
    let own = match sent.family {
        Family::Ipv4 => IpAddr::from((sent.addresses[0] as u32).to_be_bytes()),
        Family::Ipv6 => IpAddr::from(sent.addresses[0].to_be_bytes()),
    };
    let (word, rest) = line.split_once(' ')?;
    let (address, port) = match (is_reply, word.to_ascii_uppercase().as_str()) {
        (false, "PORT") | (true, "227") => six_numbers(rest)?,
        (false, "EPRT") => extended(rest, own)?,
        (true, "229") => extended(rest.split_once('(')?.1, own)?,
        _ => return None,
    };
    (address == own).then_some(port)
}

/// `192,0,2,1,195,80`, among other words.
fn six_numbers(text: &str) -> Option<(IpAddr, u16)> {
    let list =
        text.split(|it: char| !it.is_ascii_digit() && it != ',').find(|it| it.contains(','))?;
    let numbers: Option<Vec<u8>> = list.split(',').map(|it| it.parse().ok()).collect();
    let [a, b, c, d, high, low]: [u8; 6] = numbers?.try_into().ok()?;
    Some(([a, b, c, d].into(), u16::from_be_bytes([high, low])))
}

/// `|2|fd00::1|50000|`, or with no address `|||50000|`.
fn extended(text: &str, own: IpAddr) -> Option<(IpAddr, u16)> {
    let mut parts = text.split(text.chars().next()?).skip(2);
    let (address, port) = (parts.next()?, parts.next()?.parse().ok()?);
    Some((if address.is_empty() { own } else { address.parse().ok()? }, port))
}
