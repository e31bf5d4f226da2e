//! Hooks on real packets, whose checksums must survive a mark.

use super::machine::{Machine, Path};
use super::{assert_served, site};
use crate::guests::{BASICS, guest, ipv4};

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn marked_packets_arrive_whole_and_a_later_hook_tells_them_by_their_mark() {
    let machine = Machine::start();
    let [client, server, other] = [1, 2, 3].map(|index| machine.boot(index));
    let ports = String::from_iter((1..=3).map(|it| guest(it, "groups = ['out', 'server']")));
    let hooks = "
        [flow_sets.mark]
        hook = 'egress'
        flows = ['in_port=vm1,ip,actions=set_field:46->ip_dscp,set_queue:1,next', 'in_port=vm1,ipv6,actions=set_field:46->ip_dscp,next']
        [flow_sets.only-marked]
        hook = 'ingress'
        flows = ['priority=2,out_port=vm2,tcp,ip_dscp=46,actions=next', 'priority=1,out_port=vm2,tcp,actions=drop']";
    let _flowsnap = machine.apply(&site(BASICS, &(ports + hooks)), None);
    assert_served(&client, &server, 2);
    let unmarked = Path { from: &other, to: &server, address: ipv4(2).into() };
    unmarked.assert_ping();
    unmarked.assert_no_tcp(80);
}
