//! Source NAT and public addresses.

use flowsnap_testkit::tcp::{ACK, SYN};

use super::*;

const PUBLIC: &str = "198.51.100.21";
const OPEN_AND_PUBLIC: &str = "groups = ['out', 'in']\npublic_ip = '198.51.100.21'";

on_both_switches! {
    fn the_outside_sees_the_uplinks_address_and_can_open_nothing(lab) {
        lab.apply(&site(&[(WEB, OPEN), (POST, OPEN)]));
        for (guest, uplink) in [(WEB, SHOP_V4), (POST, BLOG_V4)] {
            let (sent, left) = (guest.sends(guest.v4, ISP.v4), leaves(uplink, uplink, ISP.v4));
            let (back, got) = (arrives(uplink, ISP.v4, uplink), guest.gets(1, ISP.v4, guest.v4));
            for _ in 0..2 {
                lab.turns((guest.name, sent.tcp(7000, 80, SYN)), ("isp", left.tcp(7000, 80, SYN)));
            }
            lab.turns(("isp", back.tcp(80, 7000, SYN | ACK)), (guest.name, got.tcp(80, 7000, SYN | ACK)));
            lab.turns((guest.name, sent.tcp(7000, 80, ACK)), ("isp", left.tcp(7000, 80, ACK)));
            lab.turns((guest.name, sent.echo_request(5)), ("isp", left.echo_request(5)));
            lab.turns(("isp", back.echo_reply(5)), (guest.name, got.echo_reply(5)));
            lab.stops("isp", back.tcp(81, 7000, SYN));
            lab.stops("isp", arrives(uplink, ISP.v4, guest.v4).tcp(81, 22, SYN));
        }
        let pong = Frame::between(outside_mac(SHOP_V4.parse().unwrap()), ISP.mac).ip(SHOP_V4, ISP.v4);
        lab.turns(("isp", arrives(SHOP_V4, ISP.v4, SHOP_V4).echo_request(9)), ("isp", pong.echo_reply(9)));
    }

    fn two_guests_with_one_source_port_both_get_their_replies(lab) {
        lab.apply(&site(&[(WEB, CLOSED), (DB, CLOSED)]));
        for guest in [WEB, DB] {
            let [source, _] = sockets(&lab.forwards(guest.name, guest.sends(guest.v4, ISP.v4).udp(7000, 53)).1);
            assert_eq!(source.ip().to_string(), SHOP_V4);
            let reply = arrives(SHOP_V4, ISP.v4, SHOP_V4).udp(53, source.port());
            lab.turns(("isp", reply), (guest.name, guest.gets(1, ISP.v4, guest.v4).udp(53, 7000)));
        }
    }

    fn ipv6_and_ipv4_without_snat_are_routed_but_never_from_an_inside_source_or_back_out(lab) {
        lab.apply(&site(&[(WEB, OPEN), (DB, CLOSED)]).replace("'2001:db8::10'] }", "'2001:db8::10'], snat = false }"));
        for of in VERSIONS {
            let (web, far) = (of(WEB), of(ISP));
            lab.turns(("isp", arrives(SHOP_V4, far, web).udp(7, 53)), ("web", WEB.gets(1, far, web).udp(7, 53)));
            lab.turns(("web", WEB.sends(web, far).udp(53, 7)), ("isp", leaves(SHOP_V4, web, far).udp(53, 7)));
            lab.stops("isp", arrives(SHOP_V4, far, of(DB)).udp(7, 53));
            lab.stops("isp", arrives(SHOP_V4, of(DB), web).udp(7, 53));
            assert_eq!(lab.exchange(&"isp".into(), &[arrives(SHOP_V4, far, far).udp(7, 53).into()]), []);
        }
    }

    fn errors_and_fragments_cross_both_kinds_of_translation(lab) {
        lab.apply(&site(&[(WEB, CLOSED), (DB, OPEN_AND_PUBLIC)]));
        for (guest, outside) in [(WEB, SHOP_V4), (DB, PUBLIC)] {
            let (sent, left) = (guest.sends(guest.v4, ISP.v4), leaves(outside, outside, ISP.v4));
            lab.turns((guest.name, sent.udp(7000, 53)), ("isp", left.udp(7000, 53)));
            let (end, error) = lab.forwards("isp", arrives(outside, "203.0.113.1", outside).icmp_error(11, 0, &left.udp(7000, 53)));
            assert_eq!(end, guest.name);
            let expected = guest.gets(1, "203.0.113.1", guest.v4).icmp_error(11, 0, &sent.ttl(63).udp(7000, 53));
            // The userspace datapath puts the connection's far end in place of the router's address.
            assert_eq!((&error[30..34], &error[42..66]), (&expected[30..34], &expected[42..66]));

            let (back, got) = (arrives(outside, ISP.v4, outside), guest.gets(1, ISP.v4, guest.v4));
            lab.turns(("isp", back.udp(53, 7000)), (guest.name, got.udp(53, 7000)));
            let (_, error) = lab.forwards(guest.name, sent.port_unreachable(&got.udp(53, 7000)));
            let expected = left.port_unreachable(&back.ttl(63).udp(53, 7000));
            assert_eq!((&error[26..34], &error[42..66]), (&expected[26..34], &expected[42..66]));

            let large = [7; 3000];
            lab.turns_fragments((guest.name, sent.payload(large).udp(7001, 53)), ("isp", left.payload(large).udp(7001, 53)));
            lab.turns_fragments(("isp", back.payload(large).udp(53, 7001)), (guest.name, got.payload(large).udp(53, 7001)));
        }
    }

    fn a_public_address_works_both_ways_on_the_ports_own_host_with_or_without_port_security(lab) {
        for (keys, port) in [(OPEN, 7000), ("port_security = false", 7100)] {
            let keys = format!("{keys}\npublic_ip = '{PUBLIC}'");
            lab.apply(&site(&[(WEB, &keys)]).replace("'2001:db8::10'] }", "'2001:db8::10'], host = 'far' }"));
            let (sent, left) = (WEB.sends(WEB.v4, ISP.v4), leaves(PUBLIC, PUBLIC, ISP.v4));
            let (came, got) = (arrives(PUBLIC, ISP.v4, PUBLIC), WEB.gets(1, ISP.v4, WEB.v4));
            for _ in 0..2 {
                lab.turns(("isp", came.tcp(port, 22, SYN)), ("web", got.tcp(port, 22, SYN)));
                lab.turns(("web", sent.udp(port, 53)), ("isp", left.udp(port, 53)));
            }
            lab.turns(("web", sent.tcp(22, port, SYN | ACK)), ("isp", left.tcp(22, port, SYN | ACK)));
            lab.turns(("isp", came.tcp(port, 22, ACK)), ("web", got.tcp(port, 22, ACK)));
            lab.turns(("isp", came.udp(53, port)), ("web", got.udp(53, port)));
            lab.turns(("web", sent.udp(port, 53)), ("isp", left.udp(port, 53)));
        }
    }

    fn a_public_address_is_guarded_by_its_ports_rules_and_reached_from_inside(lab) {
        lab.apply(&site(&[(WEB, &format!("{CLOSED}\npublic_ip = '{PUBLIC}'")), (DB, CLOSED)]));
        lab.stops("isp", arrives(PUBLIC, ISP.v4, PUBLIC).tcp(7, 22, SYN));
        lab.apply(&site(&[(WEB, OPEN_AND_PUBLIC), (DB, CLOSED)]));
        for (client, seen_as) in [(DB, DB.v4), (WEB, PUBLIC)] {
            let arrived = WEB.gets(1, seen_as, WEB.v4).tcp(7000, 22, SYN);
            lab.turns((client.name, client.sends(client.v4, PUBLIC).tcp(7000, 22, SYN)), ("web", arrived));
            let answered = client.gets(1, PUBLIC, client.v4).tcp(22, 7000, SYN | ACK);
            lab.turns(("web", WEB.sends(WEB.v4, seen_as).tcp(22, 7000, SYN | ACK)), (client.name, answered));
        }
    }

    fn one_routers_guest_reaches_anothers_public_address_on_the_same_host(lab) {
        lab.apply(&site(&[(WEB, OPEN_AND_PUBLIC), (POST, CLOSED)]));
        let (sent, got) = (POST.sends(POST.v4, PUBLIC), WEB.gets(2, BLOG_V4, WEB.v4));
        lab.turns(("post", sent.tcp(7000, 22, SYN)), ("web", got.tcp(7000, 22, SYN)));
        let (answer, answered) = (WEB.sends(WEB.v4, BLOG_V4), POST.gets(2, PUBLIC, POST.v4));
        lab.turns(("web", answer.tcp(22, 7000, SYN | ACK)), ("post", answered.tcp(22, 7000, SYN | ACK)));
    }

    fn the_uplinks_host_serves_guests_of_other_hosts_and_they_send_to_it(lab) {
        lab.apply(&site(&[(WEB, "host = 'far'")]));
        let sent = WEB.sends(WEB.v4, ISP.v4).udp(7000, 53);
        lab.turns((FAR_ON_FRONT, &sent), ("isp", leaves(SHOP_V4, SHOP_V4, ISP.v4).udp(7000, 53)));
        let reply = WEB.gets(1, ISP.v4, WEB.v4).udp(53, 7000);
        lab.turns(("isp", arrives(SHOP_V4, ISP.v4, SHOP_V4).udp(53, 7000)), (FAR_ON_FRONT, reply));

        lab.apply(&site(&[(WEB, CLOSED)]).replace("'2001:db8::10'] }", "'2001:db8::10'], host = 'far' }"));
        lab.turns(("web", &sent), (FAR_ON_FRONT, &sent));
        let request = Frame::between(ISP.mac, Frame::BROADCAST).arp_request("198.51.100.1", SHOP_V4);
        assert_eq!(lab.exchange(&"isp".into(), &[request]), [], "only the uplink's host answers");
    }

    fn a_stream_follows_each_change_of_its_outside_address_and_never_leaves_with_an_old_one(lab) {
        let sent = WEB.sends(WEB.v4, ISP.v4);
        let with = |keys: &str| site(&[(WEB, &format!("{CLOSED}\n{keys}"))]);
        let steps = [
            (with(&format!("public_ip = '{PUBLIC}'")), PUBLIC),
            (with("public_ip = '198.51.100.22'"), "198.51.100.22"),
            (with(""), SHOP_V4),
            (with("").replace(SHOP_V4, "198.51.100.11"), "198.51.100.11"),
        ];
        for (config, outside) in steps {
            lab.apply(&config);
            let left = leaves(outside, outside, ISP.v4);
            for (frame, expected) in [(sent.udp(7000, 53), left.udp(7000, 53)), (sent.echo_request(4), left.echo_request(4))] {
                lab.turns_afresh(("web", frame), ("isp", expected));
            }
            let reply = WEB.gets(1, ISP.v4, WEB.v4).udp(53, 7000);
            lab.turns(("isp", arrives(outside, ISP.v4, outside).udp(53, 7000)), ("web", reply));
        }
    }

    fn a_router_may_have_its_uplink_on_anothers_network(lab) {
        let stacked = site(&[(POST, CLOSED), (DB, OPEN)])
            .replace("uplink = { network = 'public', ips = ['198.51.100.10', '2001:db8::10'] }", "")
            .replace("{ network = 'public', ips = ['198.51.100.20'] }", "{ network = 'back', ips = ['10.2.0.2'] }")
            .replace("networks = ['front', 'back']", "networks = ['back', 'public']")
            .replace("['198.51.100.1', '2001:db8::1']", "['198.51.100.2']");
        lab.apply(&stacked);
        let routed = ISP.gets(2, "10.2.0.2", "198.51.100.2").udp(7000, 53);
        lab.turns(("post", POST.sends(POST.v4, "198.51.100.2").udp(7000, 53)), ("isp", routed));
        let reply = POST.gets(2, "198.51.100.2", POST.v4).udp(53, 7000);
        lab.turns(("isp", ISP.sends("198.51.100.2", "10.2.0.2").udp(53, 7000)), ("post", reply));
    }
}
