//! A datapath's calls, and frames through the embedded switch.

use std::sync::mpsc;

use flowsnap::embedded::{EmbeddedSwitch, read_frame};
use flowsnap::flow::{Field, Key, OfPort};
use flowsnap::translate::{BridgeId, DatapathAction, MacTable, PortId, Verdict};
use flowsnap::{Config, Flowsnap, MacAddr, Packet, Port, Transaction};

const FRAME: [u8; 14] = [2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x88, 0xb5];

fn learning_switch() -> Config {
    Config::from_toml("bridges.br0 = {}\nports = { a.bridge = 'br0', b.bridge = 'br0' }").unwrap()
}

struct AllBehind(PortId);

impl MacTable for AllBehind {
    fn port_of(&self, bridge: BridgeId, _vlan: u16, _mac: MacAddr) -> Option<OfPort> {
        (bridge == self.0.bridge).then_some(self.0.number)
    }
}

#[tokio::test]
async fn a_datapath_brings_its_own_macs_and_notices_a_newer_program() {
    let switch = Flowsnap::builder(learning_switch()).embedded().start().await.unwrap();
    let [a, b] = ["a", "b"].map(|name| switch.program().datapath().port_named(name).unwrap());
    let packet = Packet::new(a, read_frame(&FRAME).0);
    let mut translator = switch.translator();

    let result = translator.translate_with(a.bridge, packet.key(), &AllBehind(b));
    assert_eq!(result.verdict(), Verdict::Forward);
    assert_eq!(result.actions(), [DatapathAction::Output(b)]);
    assert_eq!(result.sightings()[0].port, packet.in_port());
    let destination = Key::mask_of(&[Field::EthDst]);
    assert_eq!(result.mask().masked(&destination), destination);

    let made_at = result.program().compiles();
    let mut change = Transaction::new();
    change.put_port("c", Port::plain("br0"));
    switch.installed(switch.commit(change).await.unwrap()).await.unwrap();
    assert!(switch.program().compiles() > made_at);
}

#[test]
fn handler_threads_deliver_what_a_trace_says() {
    let program = flowsnap::compile(&learning_switch(), None).unwrap();
    let switch = EmbeddedSwitch::new(&program).trusting_checksums();
    let (sink, outcomes) = mpsc::channel();
    let handlers = switch.start_handlers(2, move |outcome| sink.send(outcome).unwrap()).unwrap();
    handlers.send("a", FRAME.to_vec());
    let outcome = outcomes.recv().unwrap();
    assert_eq!((outcome.loss(), outcome.damage(), switch.stats().frames), (None, None, 1));
    assert_eq!(outcome.deliveries()[0].frame, FRAME);

    let tracer = flowsnap::trace::Tracer::new(program);
    let packet = tracer.packet("in_port=a,dl_src=02:00:00:00:00:01").unwrap();
    let mut traced = tracer.trace(&packet, &[]).outputs();
    traced.sort();
    assert_eq!(outcome.ports(), traced);
}
