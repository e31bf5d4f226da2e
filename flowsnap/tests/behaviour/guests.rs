//! Numbered guests: `vm1` has the first MAC, IPv4 address and IPv6 address, and so on.

use std::sync::atomic::{AtomicU16, Ordering};

pub(crate) use flowsnap_testkit::workload::{ipv4, ipv6, mac, name};
use flowsnap_testkit::{Datagram, Frame, Ip, tcp};

use crate::lab::Lab;

pub(crate) const NOBODY: [&str; 0] = [];

/// The network `net`; the group `out`, which may send anything; and `all`, which may also get it.
pub(crate) const BASICS: &str = "[networks.net]
[groups.out]
rules = [{ direction = 'egress' }]
[groups.all]
rules = [{ direction = 'egress' }, { direction = 'ingress' }]
";

/// The table of a guest on `net`, with further `keys`.
pub(crate) fn guest(index: u16, keys: &str) -> String {
    guest_on("net", index, keys)
}

pub(crate) fn guest_on(network: &str, index: u16, keys: &str) -> String {
    let (name, mac, ipv4, ipv6) = (name(index), mac(index), ipv4(index), ipv6(index));
    format!(
        "[ports.{name}]\nnetwork = '{network}'\nmac = '{mac}'\nips = ['{ipv4}', '{ipv6}']\n{keys}\n"
    )
}

/// The table of a group whose rules are all for ingress. Each rule is given by its other keys.
pub(crate) fn ingress(group: &str, rules: &[&str]) -> String {
    let rules: Vec<_> =
        rules.iter().map(|keys| format!("{{ direction = 'ingress', {keys} }}")).collect();
    format!("[groups.{group}]\nrules = [{}]\n", rules.join(", "))
}

pub(crate) fn link(from: u16, to: u16) -> Frame {
    Frame::between(mac(from), mac(to))
}

pub(crate) fn broadcast(from: u16) -> Frame {
    Frame::between(mac(from), Frame::BROADCAST)
}

pub(crate) fn v4(from: u16, to: u16) -> Ip {
    link(from, to).ip(ipv4(from), ipv4(to))
}

pub(crate) fn v6(from: u16, to: u16) -> Ip {
    link(from, to).ip(ipv6(from), ipv6(to))
}

/// The first packet of a connection that no test has made before.
pub(crate) fn syn(between: &Ip, port: u16) -> Datagram {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    between.tcp(NEXT.fetch_add(1, Ordering::Relaxed), port, tcp::SYN)
}

impl Lab {
    /// Whether one guest can open a TCP connection to another. Both IP versions must agree.
    #[track_caller]
    pub(crate) fn connects(&mut self, from: u16, to: u16, port: u16) -> bool {
        let [by_v4, by_v6] = [v4, v6].map(|ip| self.send(&name(from), syn(&ip(from, to), port)));
        assert_eq!(by_v4, by_v6, "IPv4 and IPv6 differ");
        assert!(by_v4.is_empty() || by_v4 == [&*name(to)], "it went to {by_v4:?}");
        !by_v4.is_empty()
    }
}
