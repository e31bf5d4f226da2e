//! Networks that leave through another bridge.

use crate::guests::*;

/// `vm1` and `vm2` are on VLAN 200, `vm3` is on the untagged network, and `vm4` on a private one.
fn site() -> String {
    let provider = "[bridges.br-ex]\n[ports.uplink]\nbridge = 'br-ex'\n\
                    [networks.tagged]\nprovider = { bridge = 'br-ex', vlan = 200 }\n\
                    [networks.flat]\nprovider = { bridge = 'br-ex' }\n";
    let ports = [("tagged", 1, "all"), ("tagged", 2, "out"), ("flat", 3, "all"), ("net", 4, "all")];
    let ports =
        ports.map(|(network, n, group)| guest_on(network, n, &format!("groups = ['{group}']")));
    format!("{provider}{BASICS}{}", ports.concat())
}

on_both_switches! {
    fn frames_leave_with_their_networks_tag_and_other_networks_stay_in(lab) {
        lab.apply(&site());
        assert_eq!(lab.send("vm1", syn(&v4(1, 9), 80)), ["uplink.200"]);
        assert_eq!(lab.send("vm3", syn(&v4(3, 9), 80)), ["uplink"]);
        assert_eq!(lab.send("vm4", syn(&v4(4, 9), 80)), NOBODY);
        assert_eq!(lab.send("vm2", syn(&v4(2, 1), 80)), ["vm1"]);
        assert_eq!(lab.send("vm1", broadcast(1).arp_request(ipv4(1), ipv4(9))), ["vm2", "uplink.200"]);
        assert_eq!(lab.send("vm4", broadcast(4).arp_request(ipv4(4), ipv4(9))), NOBODY);
    }

    fn only_frames_with_the_networks_tag_come_in_and_rules_hold_for_them(lab) {
        lab.apply(&site());
        let request = broadcast(9).arp_request(ipv4(9), ipv4(1));
        assert_eq!(lab.send("uplink.200", &request), ["vm1", "vm2"]);
        assert_eq!(lab.send("uplink", &request), ["vm3"]);
        assert_eq!(lab.send("uplink.201", &request), NOBODY);
        assert_eq!(lab.send("uplink.200", broadcast(9).vlan(5).arp_request(ipv4(9), ipv4(1))), NOBODY);

        assert_eq!(lab.send("uplink.200", v4(9, 2).udp(53, 5000)), NOBODY);
        assert_eq!(lab.send("vm2", v4(2, 9).udp(5000, 53)), ["uplink.200"]);
        assert_eq!(lab.send("uplink.200", v4(9, 2).udp(53, 5000)), ["vm2"]);
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn the_way_across_both_bridges_is_one_datapath_flow() {
    let mut lab = crate::lab::Lab::real();
    lab.apply(&format!("{}{}", site(), guest_on("tagged", 5, "port_security = false")));
    assert_eq!(lab.send("uplink.200", v4(9, 5).udp(53, 5000)), ["vm5"]);
    lab.switch().appctl("revalidator/purge");
    assert_eq!(lab.send("vm5", v4(5, 9).udp(5000, 53)), ["uplink.200"]);
    let cached = lab.switch().appctl("dpctl/dump-flows --names");
    let cached: Vec<_> = cached.lines().filter(|line| line.contains("actions:")).collect();
    assert!(
        matches!(cached[..], [flow] if flow.contains("vm5") && flow.ends_with(",uplink")),
        "{cached:?}"
    );
}
