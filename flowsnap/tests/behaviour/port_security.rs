//! What a guest may claim, and the protocols that need no rule.

use flowsnap_testkit::Frame;

use crate::guests::*;

const VIRTUAL_MAC: &str = "00:00:5e:00:01:01";

/// `vm1` has `keys`. `vm2` has no port security, so it gets whatever `vm1` gets out.
fn watched(keys: &str) -> String {
    format!("{BASICS}{}{}", guest(1, keys), guest(2, "port_security = false"))
}

on_both_switches! {
    fn a_source_must_be_a_pair_of_the_port(lab) {
        let pairs = format!("[{{ ip = '10.0.9.0/24' }}, {{ ip = '10.0.0.100', mac = '{VIRTUAL_MAC}' }}]");
        lab.apply(&watched(&format!("groups = ['out']\naddress_pairs = {pairs}")));
        let (own, foreign) = (&*mac(1), &*mac(7));
        let cases = [
            (own, "10.0.0.1", true),
            (own, "10.0.9.77", true),
            (VIRTUAL_MAC, "10.0.0.100", true),
            (own, "10.0.0.100", false),
            (VIRTUAL_MAC, "10.0.0.1", false),
            (own, "10.0.0.7", false),
            (foreign, "10.0.0.1", false),
        ];
        for (source, address, passes) in cases {
            let link = Frame::between(source, mac(2));
            for frame in [syn(&link.ip(address, ipv4(2)), 80).into(), link.arp_reply(address, ipv4(2))] {
                assert_eq!(!lab.send("vm1", frame).is_empty(), passes, "{source} {address}");
            }
        }
        for (address, passes) in [("fd00::1", true), ("fe80::ff:fe00:1", true), ("fe80::1", false), ("::10.0.0.1", false)] {
            let frame = syn(&link(1, 2).ip(address, ipv6(2)), 80);
            assert_eq!(!lab.send("vm1", frame).is_empty(), passes, "{address}");
        }
    }

    fn a_guest_with_no_rules_can_still_get_an_address_and_find_its_neighbours(lab) {
        lab.apply(&watched(""));
        let (all, own) = (broadcast(1), Some(&*mac(1)));
        let (unaddressed, addressed) = (all.ip("::", "ff02::16"), all.ip("fe80::ff:fe00:1", "ff02::1"));
        let frames = [
            all.arp_request("0.0.0.0", ipv4(1)),
            all.arp_request(ipv4(1), ipv4(2)),
            all.rarp(),
            all.ip("0.0.0.0", "255.255.255.255").udp(68, 67).into(),
            v4(1, 2).udp(68, 67).into(),
            addressed.udp(546, 547).into(),
            unaddressed.neighbour_solicitation(ipv6(1), None).into(),
            unaddressed.icmp(143, 0).with_router_alert().into(),
            addressed.router_solicitation(own).into(),
            addressed.neighbour_solicitation(ipv6(2), own).into(),
            v6(1, 2).neighbour_advertisement(ipv6(1), own).into(),
        ];
        for (index, frame) in frames.iter().enumerate() {
            assert_eq!(lab.send("vm1", frame), ["vm2"], "frame {index}");
        }
        assert_eq!(lab.send("vm1", v4(1, 2).echo_request(1)), NOBODY);
    }

    fn exempt_protocols_are_no_way_to_spoof(lab) {
        lab.apply(&watched("groups = ['all']"));
        let (own, other) = (Some(&*mac(1)), Some(&*mac(7)));
        let second_option = [1, 1, 2, 0, 0, 0, 0, 1];
        let frames = [
            broadcast(1).arp(1, (mac(7), ipv4(1)), (mac(2), ipv4(2))),
            broadcast(1).arp_reply("0.0.0.0", ipv4(2)),
            broadcast(7).rarp(),
            broadcast(7).ip("0.0.0.0", "255.255.255.255").udp(68, 67).into(),
            broadcast(1).ip("0.0.0.0", "255.255.255.255").udp(68, 53).into(),
            v4(1, 2).udp(67, 68).into(),
            v6(1, 2).udp(547, 546).into(),
            v6(1, 2).router_advertisement(own).into(),
            v6(1, 2).icmp(137, 0).into(),
            v6(1, 2).neighbour_advertisement(ipv6(7), own).into(),
            v6(1, 2).neighbour_advertisement(ipv6(7), None).into(),
            v6(1, 2).neighbour_advertisement(ipv6(1), other).into(),
            v6(1, 2).neighbour_solicitation(ipv6(2), other).into(),
            v6(1, 2).payload(second_option).neighbour_solicitation(ipv6(2), other).into(),
            v6(1, 2).payload(ipv6(7).octets()).icmp(136, 1).into(),
            link(1, 2).ethertype(0x88cc, &[0; 46]),
        ];
        for (index, frame) in frames.iter().enumerate() {
            assert_eq!(lab.send("vm1", frame), NOBODY, "frame {index}");
        }
    }

    fn fragments_are_no_way_to_advertise_a_router_or_serve_dhcp(lab) {
        lab.apply(&watched("groups = ['all']"));
        let large = |ip: flowsnap_testkit::Ip| ip.payload([0; 2000]);
        assert_eq!(lab.send("vm2", v4(2, 1).udp(68, 67)), ["vm1"]);
        assert_eq!(lab.send_all("vm1", &large(v4(1, 2)).udp(67, 68).fragments(1400)), NOBODY);
        let advertisement = large(broadcast(1).ip(ipv6(1), "ff02::1")).router_advertisement(None);
        assert_eq!(lab.send("vm1", &advertisement.fragments(1400)[0]), NOBODY);
        // The first fragment ends with an extension header, and so shows nothing of the message.
        assert_eq!(lab.send("vm1", &advertisement.with_router_alert().fragments(8)[0]), NOBODY);
    }

    fn a_flooded_fragment_that_ends_inside_an_extension_header_is_dropped(lab) {
        lab.apply(&watched("groups = ['all']"));
        for (sender, from, receiver) in [("vm1", 1, "vm2"), ("vm2", 2, "vm1")] {
            let ip = broadcast(from).ip(ipv6(from), "ff02::1");
            // Sixteen bytes of destination options, and then the message.
            let options = [58, 1, 1, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
            let message = |kind| ip.payload([&options[..], &[kind], &[0; 15]].concat()).protocol(60);
            assert_eq!(lab.send(sender, message(128)), [receiver]);
            assert_eq!(lab.send(sender, &message(134).fragments(8)[0]), NOBODY);
        }
    }

    fn a_guest_hears_dhcp_servers_and_routers_unless_a_rule_denies_them(lab) {
        let frames = [
            v4(2, 1).udp(67, 68),
            broadcast(2).ip(ipv4(2), "255.255.255.255").udp(67, 68),
            v6(2, 1).udp(547, 546),
            v6(2, 1).router_advertisement(None),
            broadcast(2).ip(ipv6(2), "ff02::1").router_advertisement(None),
        ];
        lab.apply(&watched(""));
        for frame in &frames {
            assert_eq!(lab.send("vm2", frame), ["vm1"]);
        }
        lab.apply(&(watched("groups = ['deaf']") + &ingress("deaf", &["action = 'deny'"])));
        for frame in &frames {
            assert_eq!(lab.send("vm2", frame), NOBODY);
        }
        assert_eq!(lab.send("vm2", link(2, 1).arp_reply(ipv4(2), ipv4(1))), ["vm1"]);
        assert_eq!(lab.send("vm2", v6(2, 1).neighbour_solicitation(ipv6(1), None)), ["vm1"]);
    }

    fn a_port_without_security_sends_and_gets_anything_but_tags(lab) {
        lab.apply(&(watched("port_security = false") + &guest(3, "groups = ['all']")));
        assert_eq!(lab.send("vm1", broadcast(7).ethertype(0x88cc, &[0; 46])), ["vm2"]);
        assert_eq!(lab.send("vm1", syn(&v4(7, 3), 80)), ["vm3"]);
        let plain = link(1, 2);
        for tagged in [plain.vlan(5), plain.vlan(0), plain.tag(0x88a8, 5).vlan(6)] {
            assert_eq!(lab.send("vm1", tagged.ip(ipv4(1), ipv4(2)).echo_request(1)), NOBODY);
        }
    }
}
