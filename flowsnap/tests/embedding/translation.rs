//! Translators beside a configuration that changes.

use flowsnap::flow::Field;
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
