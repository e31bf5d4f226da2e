//! `replay`.

use flowsnap_testkit::{Frame, Ip, Switch, pcap, tcp};
use serde_json::{Value, json};

use crate::run::{PAIR, SHOP, Scratch, apply};

const WEB: &str = "02:00:00:00:00:01";
const DB: &str = "02:00:00:00:00:02";

fn out() -> Ip {
    Frame::between(WEB, DB).ip("10.0.0.1", "10.0.0.2")
}

fn back() -> Ip {
    Frame::between(DB, WEB).ip("10.0.0.2", "10.0.0.1")
}

/// Six frames that [`PAIR`] delivers, and then three that it drops.
fn traffic() -> Vec<Vec<u8>> {
    let mut frames: Vec<Vec<u8>> = vec![
        Frame::between(WEB, Frame::BROADCAST).arp_request("10.0.0.1", "10.0.0.2"),
        out().tcp(40000, 5432, tcp::SYN).into(),
        back().tcp(5432, 40000, tcp::SYN | tcp::ACK).into(),
        out().tcp(40000, 5432, tcp::ACK).into(),
    ];
    frames.extend(out().payload([0; 2000]).tcp(40001, 5432, tcp::SYN).fragments(1400));
    frames.push(out().tcp(40000, 22, tcp::SYN).into());
    frames.push(back().udp(1, 2).into());
    frames.push(Frame::between(WEB, DB).ip("10.0.0.9", "10.0.0.2").udp(1, 2).into());
    frames
}

fn scratch(config: &str, capture: impl AsRef<[u8]>) -> Scratch {
    let scratch = Scratch::with("host.toml", config);
    scratch.write("capture", capture);
    scratch
}

fn replay(config: &str, capture: impl AsRef<[u8]>, flags: &str) -> Value {
    scratch(config, capture).run(format!("replay host.toml capture --json {flags}")).json()
}

fn counts(summary: &Value) -> [u64; 3] {
    ["packets", "delivered", "dropped"].map(|counter| summary[counter].as_u64().unwrap())
}

/// A big-endian pcapng file of one interface, with each frame at its second.
fn pcapng(link_type: u16, frames: impl IntoIterator<Item = (u32, Vec<u8>)>) -> Vec<u8> {
    let block = |kind: u32, fields: &[u32], data: &[u8]| {
        let mut body: Vec<u8> = fields.iter().flat_map(|field| field.to_be_bytes()).collect();
        body.extend(data);
        body.resize(body.len().next_multiple_of(4), 0);
        let length = (body.len() as u32 + 12).to_be_bytes();
        [&kind.to_be_bytes()[..], &length, &body, &length].concat()
    };
    let mut file = block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1 << 16, !0, !0], &[]);
    file.extend(block(1, &[u32::from(link_type) << 16, 0], &[]));
    for (second, frame) in frames {
        let length = frame.len() as u32;
        file.extend(block(6, &[0, 0, second * 1_000_000, length, length], &frame));
    }
    file
}

#[test]
fn frames_enter_at_their_senders_and_get_stateful_verdicts() {
    let summary = replay(PAIR, pcap(traffic()), "");
    assert_eq!(counts(&summary), [9, 6, 3]);
    assert_eq!(summary["outputs"], json!({ "db": 5, "web": 1 }));
    let reasons =
        json!({ "denied by egress rules": 1, "denied by ingress rules": 1, "port security": 1 });
    assert_eq!(summary["drop_reasons"], reasons);

    let scratch = Scratch::with("host.toml", PAIR);
    scratch.run_on_input("replay host.toml -", pcap(traffic())).says(&[
        "9 frames",
        "embedded switch",
        "5 to db",
    ]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_real_switch_delivers_the_same_frames_and_its_own_capture_replays() {
    let switch = Switch::start();
    apply(&switch, PAIR);
    let sender = |frame: &[u8]| if frame[11] == 1 { "web" } else { "db" };
    let delivered =
        traffic().into_iter().map(|frame| switch.inject(sender(&frame), frame).ports().len());
    assert_eq!(replay(PAIR, pcap(traffic()), "")["delivered"], delivered.sum::<usize>());

    let heard_by_db = std::fs::read(switch.path("db.tx.pcap")).unwrap();
    assert_eq!(counts(&replay(PAIR, heard_by_db, "")), [5, 5, 0]);
}

#[test]
fn many_connections_share_a_few_megaflows() {
    let megaflows = |connections| {
        let syns = (0..connections).map(|n| out().tcp(40000 + n, 5432, tcp::SYN));
        replay(PAIR, pcap(syns), "")["megaflows"].as_u64().unwrap()
    };
    assert!(megaflows(1) > 0);
    assert_eq!(megaflows(500), megaflows(1));
}

#[test]
fn pcapng_replays_alike_and_its_clock_ages_connections() {
    let at_once = traffic().into_iter().map(|frame| (1, frame));
    assert_eq!(counts(&replay(PAIR, pcapng(1, at_once), "")), [9, 6, 3]);

    let config = PAIR.replace("tcp", "udp");
    let answered_after = |seconds: u32| {
        let frames = [(1, out().udp(7, 5432).into()), (1 + seconds, back().udp(5432, 7).into())];
        counts(&replay(&config, pcapng(1, frames), ""))
    };
    assert_eq!((answered_after(5), answered_after(3600)), ([2, 2, 0], [2, 1, 1]));
}

#[test]
fn a_listed_frame_can_be_handed_to_trace() {
    let scratch = scratch(PAIR, pcap(traffic()));
    let listing = scratch.run("replay host.toml capture --list");
    let line =
        listing.text().lines().find(|line| line.contains("dropped: denied by ingress")).unwrap();
    let headers = line.rsplit(' ').next().unwrap();
    assert!(headers.contains("tp_dst=22"), "{line}");
    scratch.run(format!("trace host.toml in_port=web,{headers}")).says(&["Dropped: ingress to db"]);
}

#[test]
fn a_remote_port_s_frames_come_through_the_tunnel_and_a_stranger_s_by_the_default_port() {
    let from_app2 =
        Frame::between("52:54:00:41:00:12", "52:54:00:41:00:21").ip("10.41.0.12", "10.41.0.21");
    let from_outside = Frame::between("02:00:00:00:00:99", "52:54:00:31:00:10")
        .vlan(310)
        .ip("192.0.2.80", "198.51.100.10");
    let capture =
        pcap([from_app2.tcp(40000, 3306, tcp::SYN), from_outside.tcp(40000, 443, tcp::SYN)]);

    let summary = replay(SHOP, &capture, "");
    assert_eq!((counts(&summary), &summary["outputs"]), ([2, 1, 1], &json!({ "orders-db": 1 })));
    assert_eq!(replay(SHOP, &capture, "--default-port eth1")["outputs"]["edge"], 1);
    assert_eq!(
        replay(SHOP, &capture, "--in-port app1")["drop_reasons"],
        json!({ "port security": 2 })
    );
    scratch(SHOP, &capture)
        .run("replay host.toml capture --in-port app2")
        .exits(2, &["app2", "app1"]);
}

#[test]
fn a_mac_on_two_networks_is_told_apart_by_address_or_not_guessed() {
    let twin = |ip| {
        format!(
            "{PAIR}[networks.red]\n[ports.twin]\nnetwork = 'red'\nmac = '{WEB}'\nips = ['{ip}']"
        )
    };
    let capture = pcap([out().tcp(40000, 5432, tcp::SYN)]);
    assert_eq!(counts(&replay(&twin("10.9.0.1"), &capture, "")), [1, 1, 0]);
    scratch(&twin("10.0.0.1"), &capture)
        .run("replay host.toml capture")
        .says(&["several networks", "--in-port"]);
}

#[test]
fn checksums_left_to_offload_are_trusted_unless_asked() {
    let mut syn = out().tcp(40000, 5432, tcp::SYN).to_vec();
    syn[50..52].copy_from_slice(&[0x14, 0x1d]);
    assert_eq!(counts(&replay(PAIR, pcap([&syn]), "")), [1, 1, 0]);
    assert_eq!(counts(&replay(PAIR, pcap([&syn]), "--verify-checksums")), [1, 0, 1]);
}

#[test]
fn cut_frames_are_counted() {
    let syn = out().tcp(40000, 5432, tcp::SYN);
    let summary = replay(PAIR, pcap((0..=syn.len()).map(|length| &syn[..length])), "");
    assert_eq!((counts(&summary), &summary["malformed"]), ([55, 1, 54], &json!(54)));
}

#[test]
fn a_capture_cut_short_gives_its_whole_frames_and_a_warning() {
    let whole = pcap(traffic());
    let outcome = scratch(PAIR, &whole[..whole.len() - 5]).run("replay host.toml capture --json");
    outcome.exits(0, &["warning", "cut short after 8 frames"]);
    assert_eq!(counts(&outcome.json()), [8, 6, 2]);
    assert_eq!(counts(&replay(PAIR, &whole[..24], "")), [0, 0, 0]);
}

#[test]
fn what_is_no_capture_of_ethernet_is_refused() {
    const LINUX_COOKED: u16 = 113;
    let mut damaged = pcapng(1, [(1, vec![0; 60])]);
    *damaged.last_mut().unwrap() ^= 0x40;
    for (capture, phrase) in [
        (PAIR.into(), "not a pcap or pcapng"),
        (Vec::new(), "not a pcap or pcapng"),
        (vec![0x1f, 0x8b, 8, 0], "zcat"),
        (pcapng(LINUX_COOKED, [(1, vec![0; 60])]), "`any`"),
        (damaged, "damaged after 0 frames"),
    ] {
        scratch(PAIR, capture).run("replay host.toml capture").exits(2, &["capture", phrase]);
    }
}

#[test]
fn a_mirror_s_copy_does_not_make_a_dropped_frame_delivered() {
    let mirror =
        "[ports.ids]\nbridge = 'br-int'\n[mirrors.m]\nports = ['web', 'db']\noutput = 'ids'";
    let mut frames = traffic();
    frames.push(out().payload([0; 2000]).udp(1, 2).fragments(1400).remove(0));
    let plain = replay(PAIR, pcap(&frames), "");
    let mirrored = replay(&format!("{PAIR}{mirror}"), pcap(&frames), "");
    assert_eq!(counts(&mirrored), [10, 6, 4]);
    assert_eq!(mirrored["drop_reasons"], plain["drop_reasons"]);
    assert_eq!(mirrored["outputs"]["ids"], 10);
}
