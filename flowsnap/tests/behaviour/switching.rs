//! Who gets a frame on one host.

use flowsnap_testkit::Frame;

use crate::guests::*;

on_both_switches! {
    fn networks_with_equal_addresses_never_mix(lab) {
        let twin = |index| guest_on("other", index, "groups = ['all']").replace("vm", "twin");
        let ports = guest(1, "groups = ['all']") + &guest(2, "groups = ['all']") + &twin(1) + &twin(2);
        lab.apply(&format!("{BASICS}[networks.other]\n{ports}"));
        for frame in [syn(&v4(1, 2), 80).into(), broadcast(1).arp_request(ipv4(1), ipv4(2))] {
            assert_eq!(lab.send("vm1", &frame), ["vm2"]);
            assert_eq!(lab.send("twin1", &frame), ["twin2"]);
        }
    }

    fn unknown_unicast_goes_only_to_ports_without_security(lab) {
        let secured = guest(1, "groups = ['all']") + &guest(2, "groups = ['all']");
        let open = guest(3, "port_security = false") + &guest(4, "port_security = false");
        lab.apply(&format!("{BASICS}{secured}{open}"));
        assert_eq!(lab.send("vm1", syn(&v4(1, 2), 80)), ["vm2"]);
        assert_eq!(lab.send("vm1", syn(&v4(1, 9), 80)), ["vm3", "vm4"]);
        assert_eq!(lab.send("vm3", syn(&v4(3, 9), 80)), ["vm4"]);
    }

    fn a_shared_mac_reaches_each_of_its_ports_by_that_ports_rules(lab) {
        let shared = "address_pairs = [{ ip = '10.0.0.100', mac = '00:00:5e:00:01:01' }]";
        let routers = [(2, "all"), (3, "all"), (4, "out")].map(|(n, g)| guest(n, &format!("groups = ['{g}']\n{shared}")));
        lab.apply(&format!("{BASICS}{}{}", guest(1, "groups = ['all']"), routers.concat()));
        let to_router = Frame::between(mac(1), "00:00:5e:00:01:01").ip(ipv4(1), "10.0.0.100");
        assert_eq!(lab.send("vm1", syn(&to_router, 80)), ["vm2", "vm3"]);
        assert_eq!(lab.send_all("vm1", &to_router.payload([0; 2000]).udp(5000, 53).fragments(1400)), ["vm2", "vm3"]);
    }

    fn a_broadcast_reaches_all_of_a_thousand_ports_that_each_have_their_own_rules(lab) {
        let own_group = |n| guest(n, &format!("groups = ['out', 'g{n}']"))
            + &ingress(&format!("g{n}"), &[&format!("protocol = 'udp', ports = {}", 9 + n % 2)]);
        lab.apply(&(BASICS.to_owned() + &(1..=1001).map(own_group).collect::<String>()));
        let named = |ports: &mut dyn Iterator<Item = u16>| {
            let mut names: Vec<_> = ports.map(|n| crate::lab::End::Port(name(n))).collect();
            names.sort();
            names
        };
        assert_eq!(lab.send("vm1", broadcast(1).arp_request(ipv4(1), ipv4(2))), named(&mut (2..=1001)));
        let wake = broadcast(1).ip(ipv4(1), "10.0.255.255").udp(5000, 9);
        assert_eq!(lab.send("vm1", wake), named(&mut (2..=1001).step_by(2)));
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn an_interface_that_nobody_configured_sends_and_gets_nothing() {
    let mut lab = crate::lab::Lab::real();
    lab.apply(&format!(
        "{BASICS}{}{}",
        guest(1, "port_security = false"),
        guest(2, "port_security = false")
    ));
    lab.plug("br-int", "stranger", 99);
    assert_eq!(lab.send("stranger", broadcast(3).arp_request(ipv4(3), ipv4(1))), NOBODY);
    assert_eq!(lab.send("vm1", broadcast(1).arp_request(ipv4(1), ipv4(3))), ["vm2"]);
}
