//! The embedded switch: beside the real one, frame for frame, and by itself.

mod actions;
mod answers;
mod cache;
mod conntrack;
mod extraction;
mod lifetimes;
mod outdating;
mod tcp;

use flowsnap_flow::OfPort;
use flowsnap_switch::{EmbeddedSwitch, SwitchControl};
use flowsnap_testkit::{Frame, Ip, Switch};
use flowsnap_xlate::{Datapath, DatapathParts, LoadDump, Port, PortKind};

const A: &str = "02:00:00:00:00:0a";
const B: &str = "02:00:00:00:00:0b";
const PORTS: [(&str, u16); 3] = [("p1", 1), ("p2", 2), ("p3", 3)];

/// Two addresses of each family.
const HOSTS: [[&str; 2]; 2] = [["10.0.0.1", "10.0.0.2"], ["fd00::1", "fd00::2"]];

/// Packets from the first host to the second, and back.
fn both_ways([a, b]: [&str; 2]) -> (Ip, Ip) {
    (Frame::between(A, B).ip(a, b), Frame::between(B, A).ip(b, a))
}

fn datapath(flows: &str) -> Datapath {
    let mut datapath = Datapath::new();
    for (name, number) in PORTS {
        datapath.put_port("br0", Port::new(OfPort::new(number), name, PortKind::System));
    }
    datapath.put_port("br0", Port::new(OfPort::LOCAL, "br0", PortKind::Internal));
    datapath.load_dump("br0", flows).unwrap();
    datapath
}

fn embedded(flows: &str) -> EmbeddedSwitch {
    EmbeddedSwitch::with_datapath(datapath(flows))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Flows that track IP with the arguments `ct`, and send it to `p3` with what was found written
/// over its MACs: the state and mark, and the original ports and protocol.
fn tracking(ct: &str) -> String {
    let show = "move:ct_state[0..7]->eth_src[0..7],move:ct_mark[0..7]->eth_src[8..15],\
        move:ct_label[120..127]->eth_src[16..23]";
    let original = "move:ct_tp_src[]->eth_dst[0..15],move:ct_tp_dst[]->eth_dst[16..31],\
        move:ct_nw_proto[]->eth_dst[32..39]";
    let flows = ["ip", "ipv6"].map(|ip| {
        format!(
            "priority=1,{ip} actions=ct({ct},table=1)\n\
             table=1,priority=1,{ip} actions={show},output:3\n\
             table=1,priority=2,{ip},ct_state=+trk-inv-rel actions={show},{original},output:3\n\
             table=1,priority=3,{ip},ct_state=+trk+rpl actions={show},{original},output:3\n"
        )
    });
    flows.concat()
}

/// The `ct_state` that [`tracking`] wrote into a frame, without `trk`.
fn state(frame: &[u8]) -> String {
    let names = ["new", "est", "rel", "rpl", "inv", "", "snat", "dnat"].into_iter().enumerate();
    let set = names.filter(|(bit, name)| frame[11] >> bit & 1 == 1 && !name.is_empty());
    set.map(|(_, name)| name).collect::<Vec<_>>().join("+")
}

/// The real switch and the embedded one, with the same flows.
struct Twins {
    real: Switch,
    embedded: EmbeddedSwitch,
}

impl Twins {
    fn start(flows: &str) -> Self {
        let real = Switch::start();
        real.add_bridge("br0");
        real.add_ports("br0", PORTS);
        real.add_flows("br0", flows);
        real.capture_all_ports();
        Self { real, embedded: embedded(flows) }
    }

    /// Gives both a frame, checks that they send the same bytes to the same ports, and returns those.
    #[track_caller]
    fn send(&self, port: &str, frame: impl AsRef<[u8]>) -> Vec<Vec<u8>> {
        let frame = frame.as_ref();
        self.real.receive(port, [frame]);
        let (sent, outcome) = (self.real.take_sent(), self.embedded.inject(port, frame));
        let mut theirs: Vec<_> = sent.iter().map(|(port, frame)| (port, hex(frame))).collect();
        let mut ours: Vec<_> =
            outcome.deliveries().iter().map(|it| (it.name.as_str(), hex(&it.frame))).collect();
        theirs.sort();
        ours.sort();
        assert_eq!(ours, theirs, "ours, then the switch's, for {}", hex(frame));
        outcome.deliveries().iter().map(|it| it.frame.clone()).collect()
    }

    /// The state of the one frame that comes out.
    #[track_caller]
    fn state(&self, frame: impl AsRef<[u8]>) -> String {
        let [sent] = &self.send("p1", frame)[..] else { panic!("expected one frame") };
        state(sent)
    }
}
