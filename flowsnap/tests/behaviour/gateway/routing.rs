//! Routing between a router's own networks.

use flowsnap_compile::host_mac;
use flowsnap_testkit::tcp::{ACK, SYN};

use super::*;

on_both_switches! {
    fn a_guest_reaches_another_subnet_and_both_ports_rules_apply(lab) {
        lab.apply(&site(&[(WEB, CLOSED), (DB, OPEN), (APP, "groups = ['in']")]));
        for of in VERSIONS {
            let (web, app, db) = (of(WEB), of(APP), of(DB));
            lab.turns(("web", WEB.sends(web, db).tcp(7, 80, SYN)), ("db", DB.gets(1, web, db).tcp(7, 80, SYN)));
            let (answer, answered) = (DB.sends(db, web), WEB.gets(1, db, web));
            lab.turns(("db", answer.tcp(80, 7, SYN | ACK)), ("web", answered.tcp(80, 7, SYN | ACK)));
            lab.stops("db", answer.tcp(8, 80, SYN));
            lab.stops("app", APP.sends(app, db).tcp(7, 80, SYN));
            assert_eq!(lab.answer_to("web", WEB.sends(web, db).ttl(1).tcp(9, 80, SYN)).0, "web");
        }
    }

    fn routers_are_as_separate_as_networks(lab) {
        lab.apply(&site(&[(WEB, OPEN), (DB, OPEN), (POST, OPEN)]));
        let sent = lab.exchange(&"post".into(), &[POST.sends(POST.v4, DB.v4).udp(7, 53).into()]);
        assert!(sent.iter().all(|(end, _)| *end == "isp"), "{sent:02x?}");
        lab.turns(("db", DB.sends(DB.v4, WEB.v4).udp(7, 53)), ("web", WEB.gets(1, DB.v4, WEB.v4).udp(7, 53)));
    }

    fn the_router_answers_arp_and_ping_on_the_guests_own_host(lab) {
        lab.apply(&site(&[(WEB, CLOSED), (APP, "host = 'far'")]));
        let request = Frame::between(WEB.mac, Frame::BROADCAST).arp_request(WEB.v4, "10.1.0.1");
        lab.turns(("web", request), ("web", Frame::between(GATEWAY_MAC, WEB.mac).arp_reply("10.1.0.1", WEB.v4)));
        let link_local = GATEWAY_MAC.link_local().to_string();
        for (own, router) in [(WEB.v4, "10.1.0.1"), (WEB.v4, "10.2.0.1"), (WEB.v4, SHOP_V4), (WEB.v6, "fd01::1"), (WEB.v6, &link_local)] {
            lab.turns(("web", WEB.sends(own, router).echo_request(3)), ("web", WEB.gets(0, router, own).echo_reply(3)));
        }
    }

    fn an_uplink_answers_pings_from_outside_and_from_another_routers_guests(lab) {
        lab.apply(&site(&[(WEB, CLOSED), (APP, &format!("{CLOSED}\npublic_ip = '198.51.100.21'"))]));
        let reply = leaves(BLOG_V4, BLOG_V4, ISP.v4).ttl(64).echo_reply(3);
        lab.turns(("isp", arrives(BLOG_V4, ISP.v4, BLOG_V4).echo_request(3)), ("isp", reply));
        for guest in [WEB, APP, WEB, APP] {
            let reply = guest.gets(1, BLOG_V4, guest.v4).echo_reply(3);
            lab.turns((guest.name, guest.sends(guest.v4, BLOG_V4).echo_request(3)), (guest.name, reply));
        }
    }

    fn a_packet_is_routed_on_its_senders_host_and_crosses_one_tunnel(lab) {
        lab.apply(&site(&[(WEB, OPEN), (DB, "host = 'far'")]));
        for of in VERSIONS {
            let (web, db) = (of(WEB), of(DB));
            lab.turns(("web", WEB.sends(web, db).udp(7, 53)), (FAR_ON_BACK, DB.gets(1, web, db).udp(7, 53)));
            let answer = WEB.gets(1, db, web).udp(53, 7);
            lab.turns((FAR_ON_FRONT, &answer), ("web", &answer));
        }
    }

    fn the_longest_prefix_wins_and_a_connected_one_beats_its_static_twin(lab) {
        let routes = "routes = [{ to = '10.2.0.0/24', via = '10.1.0.12' }, { to = '10.2.0.128/25', via = '10.1.0.12' }, \
                      { to = '10.0.0.0/8', via = '10.2.0.21' }]\n[networks.blog]";
        lab.apply(&site(&[(WEB, OPEN), (APP, OPEN), (DB, OPEN)]).replace("[networks.blog]", routes));
        for (destination, next_hop) in [(DB.v4, DB), ("10.2.0.200", APP), ("10.9.9.9", DB)] {
            let routed = next_hop.gets(1, WEB.v4, destination).udp(7, 53);
            lab.turns(("web", WEB.sends(WEB.v4, destination).udp(7, 53)), (next_hop.name, routed));
        }
    }

    fn a_provider_never_sees_the_gateways_mac_and_a_guest_no_other(lab) {
        let provided = |vlan| format!("provider = {{ bridge = 'br-ex', vlan = {vlan} }}");
        let site = site(&[(WEB, OPEN), (DB, "host = 'far'")]) + "[bridges.br-ex]\n[ports.uplink]\nbridge = 'br-ex'\n";
        lab.apply(&site.replace("vni = 1", &provided(1)).replace("vni = 2", &provided(2)));
        let routed = Frame::between(host_mac(None), DB.mac).ip(WEB.v4, DB.v4).ttl(63);
        lab.turns(("web", WEB.sends(WEB.v4, DB.v4).udp(7, 53)), ("uplink.2", routed.udp(7, 53)));
        let answer = Frame::between(host_mac(Some(&"far".into())), WEB.mac).ip(DB.v4, WEB.v4).ttl(63);
        lab.turns(("uplink.1", answer.udp(53, 7)), ("web", WEB.gets(1, DB.v4, WEB.v4).udp(53, 7)));
        let request = Frame::between(ISP.mac, Frame::BROADCAST).arp_request("10.1.0.99", "10.1.0.1");
        let reply = Frame::between(host_mac(None), ISP.mac).arp_reply("10.1.0.1", "10.1.0.99");
        lab.turns(("uplink.1", request), ("uplink.1", reply));
    }
}
