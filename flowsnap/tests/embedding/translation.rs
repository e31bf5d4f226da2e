//! Translators beside a configuration that changes.

use flowsnap::embedded::{describe_frame, read_frame};
use flowsnap::flow::Field;
use flowsnap::trace::Tracer;
use flowsnap::translate::{DatapathAction, Verdict};
use flowsnap::{Config, Flowsnap, Group, Packet, Rule, Transaction, Translator};
use flowsnap_testkit::Frame;
use flowsnap_testkit::workload::{DefaultGroup, ipv4, mac};

/// Plays an embedder's datapath whose connection tracker finds every packet new.
fn deliver(translator: &mut Translator, packet: &Packet) -> Vec<String> {
    const NEW_AND_TRACKED: u8 = 0x21;
    let tracked = packet.key().clone().with(Field::CtState, NEW_AND_TRACKED);
    let mut result = translator.translate(packet);
    while let Some(DatapathAction::Recirculate(index)) = result.actions().last() {
        let continuation = result.continuations()[*index].clone();
        result = translator.translate_with(&continuation, &tracked, &());
    }
    assert_ne!(result.verdict(), Verdict::Unknown);
    result.outputs().map(|port| result.program().datapath().port_name(port)).collect()
}

#[tokio::test]
async fn a_translator_follows_changes_and_a_tracer_keeps_its_program() {
    let config = Config::from_toml(&DefaultGroup { ports: 3 }.toml()).unwrap();
    let switch = Flowsnap::builder(config).embedded().start().await.unwrap();
    let (tracer, mut translator) = (switch.tracer(), switch.translator());
    let packet = tracer.complete(tracer.packet("in_port=vm1,udp,nw_dst=10.0.0.3").unwrap());
    assert_eq!(deliver(&mut translator, &packet), ["vm3"]);

    let mut change = Transaction::new();
    change.put_group("default", Group::new().rule(Rule::egress()));
    let version = switch.commit(change).await.unwrap();
    switch.installed(version).await.unwrap();

    assert!(deliver(&mut translator, &packet).is_empty());
    assert_eq!(translator.translate(&packet).version(), version);
    assert_eq!(tracer.trace(&packet, &[]).outputs(), ["vm3"]);
    assert!(switch.tracer().trace(&packet, &[]).drop_reason().unwrap().contains("ingress to vm3"));
}

#[tokio::test]
async fn once_a_version_is_installed_frames_meet_it() {
    let config = Config::from_toml(&DefaultGroup { ports: 2 }.toml()).unwrap();
    let switch = Flowsnap::builder(config).embedded().start().await.unwrap();
    let frame = Frame::between(mac(1), mac(2)).ip(ipv4(1), ipv4(2)).udp(40000, 53);
    for is_open in [false, true].repeat(50) {
        let rules = [Rule::egress()].into_iter().chain(is_open.then(Rule::ingress));
        let mut change = Transaction::new();
        change.put_group("default", rules.collect());
        switch.installed(switch.commit(change).await.unwrap()).await.unwrap();
        assert_eq!(switch.embedded().unwrap().inject("vm1", &frame).ports() == ["vm2"], is_open);
    }
}

#[test]
fn a_described_frame_reads_back_as_its_headers() {
    let tracer = Tracer::from_dump("").unwrap();
    let link = Frame::between(mac(1), mac(2));
    let (v4, v6) = (link.vlan(5).ip(ipv4(1), ipv4(2)), link.ip("fd00::1", "fd00::2"));
    let mut frames = vec![link.arp_request(ipv4(1), ipv4(2)), link.ethertype(0x88b5, &[])];
    frames.extend(v4.payload([0; 2000]).udp(7, 53).fragments(1400));
    frames.extend(
        [v4.icmp(3, 1), v4.sctp(300, 400), v6.udp(7, 53), v6.echo_request(1)].map(Vec::from),
    );
    frames.push(v6.neighbour_solicitation("fd00::9", Some(&mac(1))).into());
    for frame in frames {
        let described = tracer.packet(&describe_frame(&frame)).unwrap();
        let mut headers = read_frame(&frame).0;
        assert_eq!(headers.get(Field::PktLen), frame.len() as u128);
        headers.set(Field::IpTtl, 0u8);
        headers.set(Field::PktLen, 0u8);
        assert_eq!(described, Packet::new(described.in_port(), headers));
    }
}
