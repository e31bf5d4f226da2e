//! Writes a target's first corpus, made of the project's own samples: `seed TARGET DIRECTORY`.

use std::fs;
use std::path::Path;

use flowsnap::Config;
use flowsnap_fuzz::{BETWEEN_FRAMES, listing};
use flowsnap_testkit::{Frame, tcp};

const FLOWS: &str = concat!(
    include_str!("../../flow/tests/flow/samples.flows"),
    include_str!("../../ofconn/tests/samples.flows"),
);

fn main() -> std::io::Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, target, directory] = &arguments[..] else { panic!("usage: seed TARGET DIRECTORY") };
    fs::create_dir_all(directory)?;
    let write = |(index, seed)| fs::write(Path::new(directory).join(format!("seed{index}")), seed);
    seeds(target).into_iter().enumerate().try_for_each(write)
}

fn seeds(target: &str) -> Vec<Vec<u8>> {
    let owned = |texts: &[&str]| texts.iter().map(|text| text.as_bytes().to_vec()).collect();
    match target {
        "config" => configurations(),
        "flows" => flows(),
        "frames" => frames(),
        "openflow" => conversations(),
        "ovsdb" => {
            let all = include_str!("../samples/server.jsonl");
            owned(&all.lines().chain([all]).collect::<Vec<_>>())
        }
        "pcap" => captures(),
        "questions" => questions(),
        "script" => owned(&[
            include_str!("../samples/forms.churn"),
            include_str!("../../benches/churn/guests.churn"),
            include_str!("../../benches/churn/patch-pair.churn"),
            include_str!("../../benches/churn/tenant.churn"),
        ]),
        _ => panic!("there is no target `{target}`"),
    }
}

fn configurations() -> Vec<Vec<u8>> {
    let both = |toml: &str| [toml.into(), Config::from_toml(toml).unwrap().to_json().into()];
    [include_str!("../samples/start.toml"), include_str!("../../examples/shop.toml")]
        .map(both)
        .concat()
}

/// A frame of four bytes in pcap, and in each of pcapng's blocks, in both byte orders.
fn captures() -> Vec<Vec<u8>> {
    let pcap = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1, 9, 9, 4, 4, 7];
    let pcapng = [
        &[0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, !0, !0, 28][..],
        &[1, 28, 0x0001_0001, 0, 0x0001_0009, 9, 28],
        &[6, 36, 0, 0, 9, 4, 4, 7, 36],
        &[3, 20, 4, 7, 20],
    ];
    let in_order = |bytes: fn(u32) -> [u8; 4]| {
        [pcap.to_vec(), pcapng.concat()].map(|words| words.into_iter().flat_map(bytes).collect())
    };
    [in_order(u32::to_le_bytes), in_order(u32::to_be_bytes)].concat()
}

/// Each flow with its own match for a packet, alone and after a group.
fn flows() -> Vec<Vec<u8>> {
    let others = include_str!("../samples/others.txt");
    let traced = FLOWS.lines().zip(others.lines().cycle()).map(|(flow, other)| {
        let packet = flow.parse::<flowsnap_flow::Flow>().unwrap().key.matches;
        format!("{flow}\n{packet}\n{other}").into()
    });
    traced.chain([others.into()]).collect()
}

/// Each flow's listing, and after one of them every other reply that a bridge gives.
fn conversations() -> Vec<Vec<u8>> {
    let message = |kind: u8, xid: u8, body: &[u8]| {
        [&[6, kind, 0, 8 + body.len() as u8, 0, 0, 0, xid], body].concat()
    };
    let mut seeds: Vec<_> =
        FLOWS.lines().map(|flow| listing(&flow.parse().unwrap()).unwrap()).collect();
    let (echo, barrier) = (message(2, 9, b"ping"), message(21, 1, &[]));
    let count = message(19, 0, b"\0\x02\0\0\0\0\0\0\0\0\0\x0c\x80\x02\x06\x04\0\0\0\x01\0\0\0\0");
    let change = message(19, 0, &[&[0, 16, 0, 0, 0, 0, 0, 0, 0, 24, 0, 1][..], &[0; 20]].concat());
    for outcome in [message(33, 2, &[0; 8]), message(1, 200, &[0, 4, 0, 9])] {
        let replies = [&seeds[0], &echo, &barrier, &outcome, &barrier, &count, &change];
        seeds.push(replies.into_iter().flatten().copied().collect());
    }
    seeds
}

/// Exchanges of each protocol, at each port of the target's switch.
fn frames() -> Vec<Vec<u8>> {
    const MAC: &str = "02:00:00:00:00:0a";
    let link = Frame::between(MAC, "02:00:00:00:00:0b");
    let mut exchanges = vec![vec![
        link.vlan(5).arp_request("10.0.0.1", "10.0.0.2"),
        link.ethertype(0x8847, &[0, 1, 1, 64]),
        link.ethertype(0x20, b"\xaa\xaa\x03\0\0\0\x08\x00"),
        link.ip("fd00::1", "fd00::2").neighbour_solicitation("fd00::2", Some(MAC)).into(),
        link.ip("fd00::1", "ff02::16").icmp(143, 0).with_router_alert().into(),
    ]];
    for [a, b] in [["10.0.0.1", "10.0.0.2"], ["fd00::1", "fd00::2"]] {
        let (there, back) = (link.ip(a, b), link.ip(b, a));
        let datagram = there.payload([7; 40]).udp(1, 53);
        exchanges.push(datagram.fragments(24));
        for datagrams in [
            [
                there.tcp(1, 22, tcp::SYN),
                back.tcp(22, 1, tcp::SYN | tcp::ACK),
                there.tcp(1, 22, tcp::FIN),
            ],
            [datagram.clone(), back.port_unreachable(&datagram), back.udp(53, 1)],
            [there.echo_request(1), back.echo_reply(1), there.sctp(1, 2)],
        ] {
            exchanges.push(datagrams.iter().map(|frame| frame.as_ref().to_vec()).collect());
        }
    }
    let at_port = |port: u8, frames: &[Vec<u8>]| {
        let frames: Vec<_> = frames.iter().map(|frame| [&[port], &frame[..]].concat()).collect();
        frames.join(&BETWEEN_FRAMES[..])
    };
    exchanges.iter().flat_map(|frames| (0..7).map(|port| at_port(port, frames))).collect()
}

/// Each question, by its number in the target, with a frame that gets an answer.
fn questions() -> Vec<Vec<u8>> {
    const MAC: &str = "02:00:00:00:00:01";
    const HOP: &str = "fd00::10.0.0.9";
    let link = Frame::between(MAC, "0e:f0:00:00:00:01");
    let (v4, v6) = (link.ip("10.0.0.5", "10.0.0.1"), link.ip("fd00::5", "fd00::1"));
    let dhcp = |kind: u8| {
        let options =
            [99, 130, 83, 99, 53, 1, kind, 50, 4, 10, 0, 0, 6, 61, 1, 7, 57, 2, 5, 0, 255];
        v4.payload([&[1, 1, 6][..], &[0; 233], &options].concat()).udp(68, 67)
    };
    let dhcpv6 = |kind: u8| {
        let association = [&[0, 3, 0, 40][..], &[0; 12], &[0, 5, 0, 24, 0xfd], &[0; 23]].concat();
        let head = [kind, 0, 0, 0, 0, 1, 0, 1, 9, 0, 6, 0, 2, 0, 39];
        v6.payload([&head[..], &association].concat()).udp(546, 547)
    };
    let asking = |question: u8, frame: &dyn AsRef<[u8]>| [&[question], frame.as_ref()].concat();
    let leases = [dhcp(1), dhcp(3), dhcp(8), dhcpv6(1), dhcpv6(4), dhcpv6(6)];
    let mut seeds = Vec::from_iter(leases.iter().map(|frame| asking(0, frame)));
    seeds.extend([
        asking(0, &v6.router_solicitation(Some(MAC))),
        asking(0, &link.arp_request("10.0.0.5", "169.254.0.67")),
        asking(1, &v6.neighbour_solicitation("fd00::1", Some(MAC))),
        asking(2, &v4.echo_request(1)),
        asking(3, &v6.payload([7; 40]).udp(1, 53).fragments(24)[0]),
        asking(4, &v4.tcp(1, 22, tcp::SYN)),
        asking(4, &v6.udp(1, 53)),
    ]);
    for exchange in [
        [asking(5, &v4.udp(1, 53)), asking(7, &link.arp_reply("10.0.0.9", "10.0.0.1"))],
        [asking(6, &v6.udp(1, 53)), asking(7, &v6.neighbour_advertisement(HOP, Some(MAC)))],
    ] {
        seeds.push(exchange.join(&BETWEEN_FRAMES[..]));
    }
    seeds
}

#[test]
fn every_target_accepts_most_of_its_seeds() {
    for name in ["config", "flows", "frames", "openflow", "ovsdb", "pcap", "questions", "script"] {
        let (target, seeds) = (flowsnap_fuzz::target(name).unwrap(), seeds(name));
        let accepted = seeds.iter().filter(|seed| target(seed)).count();
        assert!(accepted * 10 > seeds.len() * 9, "{name}: {accepted} of {}", seeds.len());
    }
}
