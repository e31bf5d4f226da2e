//! A host with many guests: networks of at most 1,000 dual-stack ports, each network with a group
//! that lets everything out, and admits its own members and ssh.

use std::net::{Ipv4Addr, Ipv6Addr};

use flowsnap::{Config, Group, MacAddr, Network, Port, Protocol, Rule, Transaction};

/// The most ports on one network.
pub const NETWORK_SIZE: usize = 1000;

/// The name of a guest's port.
pub fn name(guest: usize) -> String {
    format!("vm{guest}")
}

/// The name of a guest's network, and of its group.
pub fn tenant(guest: usize) -> String {
    format!("t{}", guest / NETWORK_SIZE)
}

/// A guest's MAC.
pub fn mac(guest: usize) -> MacAddr {
    MacAddr::from_bits(0x0200_0000_0001 + guest as u64)
}

/// A guest's IPv4 address.
pub fn ipv4(guest: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0a00_0001 + guest as u32)
}

/// A guest's IPv6 address.
pub fn ipv6(guest: usize) -> Ipv6Addr {
    Ipv6Addr::from_bits((0xfd00 << 112) + 1 + guest as u128)
}

fn port(guest: usize) -> Port {
    Port::on(tenant(guest), mac(guest)).ip(ipv4(guest)).ip(ipv6(guest)).group(tenant(guest))
}

/// The networks and groups for so many guests, without the guests.
pub fn tenants(guests: usize) -> Config {
    let mut config = Config::new();
    for tenant in (0..guests).step_by(NETWORK_SIZE).map(tenant) {
        let group = Group::new()
            .rule(Rule::egress())
            .rule(Rule::ingress().with_remote_group(&tenant))
            .rule(Rule::ingress().with_protocol(Protocol::TCP).port(22));
        config.put(&tenant, group);
        config.put(&tenant, Network::local());
    }
    config
}

/// So many guests, numbered from 0, with their networks and groups.
pub fn config(guests: usize) -> Config {
    let mut config = tenants(guests);
    (0..guests).for_each(|guest| _ = config.put(name(guest), port(guest)));
    config
}

/// A guest arrives.
pub fn arrival(guest: usize) -> Transaction {
    let mut change = Transaction::new();
    change.put_port(name(guest), port(guest));
    change
}

/// A guest leaves.
pub fn departure(guest: usize) -> Transaction {
    let mut change = Transaction::new();
    change.delete_port(name(guest));
    change
}

/// The guests with odd numbers leave in a scattered order, and each comes back a while later.
pub fn churn(guests: usize) -> impl Iterator<Item = Transaction> {
    // So many are away at a time, so that no arrival cancels a departure within a batch.
    let (odd, away) = (guests / 2, (guests / 4).min(500));
    let guest = move |turn: usize| turn * 7919 % odd * 2 + 1;
    (0_usize..).flat_map(move |turn| {
        let back = turn.checked_sub(away).map(guest).map(arrival);
        [departure(guest(turn))].into_iter().chain(back)
    })
}
