//! What a packet carries beside its bytes.

use crate::guests::{guest, mac};
use crate::lab::Lab;

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_mark_that_a_guest_gives_its_packet_reaches_neither_the_tunnel_nor_a_neighbour() {
    let mut lab = Lab::real();
    let ports = [guest(1, "port_security = false"), guest(2, ""), guest(3, "host = 'far'")];
    lab.apply(&format!("networks.net.vni = 7\nhosts.far.vtep = '192.0.2.10'\n{}", ports.concat()));
    for (from, to) in [(1, 2), (1, 3), (2, 3)] {
        let (source, target) = (mac(from), mac(to));
        let packet = format!(
            "in_port=vm{from},pkt_mark=5,arp,dl_src={source},dl_dst={target},arp_op=1,arp_sha={source}"
        );
        let trace = lab.switch().appctl(["ofproto/trace", "br-int", &packet]);
        let (_, actions) = trace.rsplit_once("Datapath actions: ").unwrap();
        // The kernel is told a tunnel's header first, which sends nothing yet.
        let after_header = actions.strip_prefix("set(tunnel(").and_then(|it| it.split_once(")),"));
        let actions = after_header.map_or(actions, |(_, rest)| rest);
        assert!(actions.starts_with("set(skb_mark(0)),"), "{trace}");
    }
}
