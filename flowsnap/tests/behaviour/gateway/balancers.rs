//! Load balancers.

use std::collections::BTreeSet;

use flowsnap_testkit::tcp::{ACK, SYN};

use super::*;

/// Only its addresses count.
const SERVICE: Guest = guest("", "", ["", "10.9.0.1", "fd09::1"]);
const STORE: Guest = guest("store", "back", ["02:00:00:02:00:22", "10.2.0.22", "fd02::22"]);

/// A balancer of `shop` from port 80 to port 8080.
fn balancer(protocol: &str, address: &str, backends: &[&str], keys: &str) -> String {
    format!(
        "[balancers.'{protocol}-{address}']\nrouter = 'shop'\naddress = '{address}'\nport = 80\n\
         protocol = '{protocol}'\ntarget_port = 8080\nbackends = {backends:?}\n{keys}\n"
    )
}

fn in_both_versions(protocol: &str, backend: Guest) -> String {
    VERSIONS.map(|of| balancer(protocol, of(SERVICE), &[of(backend)], "")).concat()
}

fn to_service(port: u16) -> Datagram {
    WEB.sends(WEB.v4, SERVICE.v4).udp(port, 80)
}

on_both_switches! {
    fn the_clients_rules_see_the_balancer_and_the_backends_see_the_client(lab) {
        let rules = "[groups.dial]\nrules = [{ direction = 'egress', protocol = 'tcp', ports = 80 }]\n\
                     [groups.serve]\nrules = [{ direction = 'ingress', protocol = 'tcp', ports = 8080, remote_group = 'dial' }]\n";
        let guests = site(&[(WEB, "groups = ['dial']"), (APP, CLOSED), (DB, "groups = ['serve']")]);
        lab.apply(&(guests + rules + &in_both_versions("tcp", DB)));
        for of in VERSIONS {
            let (sent, got) = (WEB.sends(of(WEB), of(SERVICE)), DB.gets(1, of(WEB), of(DB)));
            for _ in 0..2 {
                lab.turns(("web", sent.tcp(7000, 80, SYN)), ("db", got.tcp(7000, 8080, SYN)));
            }
            let (answer, answered) = (DB.sends(of(DB), of(WEB)), WEB.gets(1, of(SERVICE), of(WEB)));
            lab.turns(("db", answer.tcp(8080, 7000, SYN | ACK)), ("web", answered.tcp(80, 7000, SYN | ACK)));
            lab.turns(("web", sent.tcp(7000, 80, ACK)), ("db", got.tcp(7000, 8080, ACK)));
            lab.stops("web", WEB.sends(of(WEB), of(DB)).tcp(7001, 8080, SYN));
            lab.stops("app", APP.sends(of(APP), of(SERVICE)).tcp(7000, 80, SYN));
        }
    }

    fn a_backend_reaches_itself_also_in_fragments_and_through_two_balancers(lab) {
        let second = balancer("udp", "10.9.0.2", &[WEB.v4], "");
        lab.apply(&(site(&[(WEB, OPEN)]) + &in_both_versions("udp", WEB) + &in_both_versions("tcp", WEB) + &second));
        for of in VERSIONS {
            let (sent, got) = (WEB.sends(of(WEB), of(SERVICE)), WEB.gets(0, of(SERVICE), of(WEB)));
            lab.turns(("web", sent.tcp(7000, 80, SYN)), ("web", got.tcp(7000, 8080, SYN)));
            lab.turns(("web", sent.tcp(8080, 7000, SYN | ACK)), ("web", got.tcp(80, 7000, SYN | ACK)));
            lab.turns(("web", sent.tcp(7000, 80, ACK)), ("web", got.tcp(7000, 8080, ACK)));
            let (sent, got) = (sent.payload([7; 3000]), got.payload([7; 3000]));
            lab.turns_fragments(("web", sent.udp(7000, 80)), ("web", got.udp(7000, 8080)));
            lab.turns_fragments(("web", sent.udp(8080, 7000)), ("web", got.udp(80, 7000)));
        }
        let sent = WEB.sends(WEB.v4, "10.9.0.2");
        let [source, _] = sockets(&lab.forwards("web", sent.udp(7000, 80)).1);
        lab.turns(("web", sent.udp(8080, source.port())), ("web", WEB.gets(0, "10.9.0.2", WEB.v4).udp(80, 7000)));
    }

    fn a_connection_keeps_its_backend_unless_it_is_udp_and_that_is_removed(lab) {
        let with = |backends: &[&str]| {
            let balancers = ["tcp", "udp"].map(|protocol| balancer(protocol, SERVICE.v4, backends, ""));
            site(&[(WEB, CLOSED), (DB, OPEN), (STORE, OPEN)]) + &balancers.concat()
        };
        let tcp = |flags| WEB.sends(WEB.v4, SERVICE.v4).tcp(7000, 80, flags);
        lab.apply(&with(&[DB.v4]));
        assert_eq!(lab.forwards("web", tcp(SYN)).0, "db");
        assert_eq!(lab.forwards("db", DB.sends(DB.v4, WEB.v4).tcp(8080, 7000, SYN | ACK)).0, "web");
        (1..=6).for_each(|port| assert_eq!(lab.forwards("web", to_service(port)).0, "db"));
        assert_eq!(lab.forwards("db", DB.sends(DB.v4, WEB.v4).udp(8080, 1)).0, "web");

        lab.apply(&with(&[DB.v4, STORE.v4]));
        (1..=6).for_each(|port| assert_eq!(lab.forwards("web", to_service(port)).0, "db"));
        let chosen = BTreeSet::from_iter((10..30).map(|port| lab.forwards("web", to_service(port)).0));
        assert_eq!(Vec::from_iter(chosen), ["db", "store"]);

        lab.apply(&with(&[STORE.v4]));
        assert_eq!(lab.forwards("web", tcp(ACK)).0, "db");
        for port in [1, 2, 1] {
            lab.turns_afresh(("web", to_service(port)), ("store", STORE.gets(1, WEB.v4, STORE.v4).udp(port, 8080)));
        }
        lab.apply(&with(&[]));
        assert_eq!(lab.answer_to("web", to_service(1)).0, "web");
        lab.apply(&with(&[DB.v4]));
        lab.turns_afresh(("web", to_service(1)), ("db", DB.gets(1, WEB.v4, DB.v4).udp(1, 8080)));
    }

    fn a_backend_is_its_own_client_only_if_its_rules_admit_the_balancer(lab) {
        let admits = |remote| format!("[groups.lb]\nrules = [{{ direction = 'ingress', remote = '{remote}' }}]\n");
        let with = |remote| site(&[(WEB, "groups = ['out', 'lb']")]) + &admits(remote) + &in_both_versions("udp", WEB);
        lab.apply(&with(WEB.v4));
        assert_eq!(lab.exchange(&"web".into(), &[to_service(1).into()]), []);
        let large = WEB.sends(WEB.v4, SERVICE.v4).payload([7; 3000]).udp(2, 80);
        assert_eq!(lab.exchange(&"web".into(), &large.fragments(1400)), []);
        lab.apply(&with(SERVICE.v4));
        lab.turns(("web", to_service(3)), ("web", WEB.gets(0, SERVICE.v4, WEB.v4).udp(3, 8080)));
    }

    fn with_affinity_a_client_keeps_one_backend_of_a_group(lab) {
        let keys = "backend_group = 'in'\naffinity = 'client'";
        // `post` is in the group too, but behind another router.
        let guests = site(&[(WEB, CLOSED), (DB, OPEN), (STORE, OPEN), (POST, OPEN)]);
        lab.apply(&(guests + &balancer("udp", SERVICE.v4, &[], keys)));
        let chosen = BTreeSet::from_iter((1..12).map(|port| lab.forwards("web", to_service(port)).0));
        let [first] = &Vec::from_iter(chosen)[..] else { panic!("more than one backend") };
        let (leaver, other) = if *first == "db" { (DB, STORE) } else { (STORE, DB) };
        let guests = site(&[(WEB, CLOSED), (leaver, CLOSED), (other, OPEN), (POST, OPEN)]);
        lab.apply(&(guests + &balancer("udp", SERVICE.v4, &[], keys)));
        assert_eq!(lab.forwards("web", to_service(20)).0, other.name);
    }

    fn a_connection_straight_to_a_backend_is_kept_apart_from_a_balanced_one(lab) {
        lab.apply(&(site(&[(WEB, CLOSED), (DB, OPEN)]) + &in_both_versions("udp", DB)));
        lab.forwards("web", to_service(7000));
        let [straight, _] = sockets(&lab.forwards("web", WEB.sends(WEB.v4, DB.v4).udp(7000, 8080)).1);
        let answer = |port| DB.sends(DB.v4, WEB.v4).udp(8080, port);
        lab.turns(("db", answer(straight.port())), ("web", WEB.gets(1, DB.v4, WEB.v4).udp(8080, 7000)));
        lab.turns(("db", answer(7000)), ("web", WEB.gets(1, SERVICE.v4, WEB.v4).udp(80, 7000)));
    }

    fn the_outside_and_other_routers_reach_a_balancer_on_the_uplink(lab) {
        let backend = format!("{OPEN}\npublic_ip = '198.51.100.21'");
        for address in [SHOP_V4, "198.51.100.11"] {
            lab.apply(&(site(&[(DB, &backend), (WEB, CLOSED), (POST, CLOSED)]) + &balancer("tcp", address, &[DB.v4], "")));
            let port = 7000 + u16::from(address == SHOP_V4);
            let (came, got) = (arrives(SHOP_V4, ISP.v4, address), DB.gets(1, ISP.v4, DB.v4));
            for _ in 0..2 {
                lab.turns(("isp", came.tcp(port, 80, SYN)), ("db", got.tcp(port, 8080, SYN)));
            }
            let left = leaves(SHOP_V4, address, ISP.v4).tcp(80, port, SYN | ACK);
            lab.turns(("db", DB.sends(DB.v4, ISP.v4).tcp(8080, port, SYN | ACK)), ("isp", left));
            lab.turns(("isp", came.tcp(port, 80, ACK)), ("db", got.tcp(port, 8080, ACK)));
            lab.stops("isp", came.tcp(port, 81, SYN));

            let (sent, got) = (POST.sends(POST.v4, address), DB.gets(2, BLOG_V4, DB.v4));
            lab.turns(("post", sent.tcp(port, 80, SYN)), ("db", got.tcp(port, 8080, SYN)));
            let answered = POST.gets(2, address, POST.v4).tcp(80, port, SYN | ACK);
            lab.turns(("db", DB.sends(DB.v4, BLOG_V4).tcp(8080, port, SYN | ACK)), ("post", answered));
            lab.turns(("post", sent.tcp(port, 80, ACK)), ("db", got.tcp(port, 8080, ACK)));

            lab.forwards("web", WEB.sends(WEB.v4, ISP.v4).udp(port, 53));
            assert_eq!(lab.forwards("isp", arrives(SHOP_V4, ISP.v4, SHOP_V4).udp(53, port)).0, "web");

            // Its last backend goes, and connections may still finish.
            lab.apply(&(site(&[(DB, &backend), (WEB, CLOSED), (POST, CLOSED)]) + &balancer("tcp", address, &[], "")));
            lab.turns(("post", sent.tcp(port, 80, ACK)), ("db", got.tcp(port, 8080, ACK)));
        }
    }

    fn an_ipv6_balancer_on_the_uplink_leaves_other_ipv6_as_it_is(lab) {
        let address = "2001:db8::80";
        lab.apply(&(site(&[(DB, OPEN)]) + &balancer("tcp", address, &[DB.v6], "")));
        let (got, answer) = (DB.gets(1, ISP.v6, DB.v6), DB.sends(DB.v6, ISP.v6));
        for (dialled, port, target) in [(address, 80, 8080), (DB.v6, 22, 22)] {
            lab.turns(("isp", arrives(SHOP_V4, ISP.v6, dialled).tcp(7000, port, SYN)), ("db", got.tcp(7000, target, SYN)));
            let left = leaves(SHOP_V4, dialled, ISP.v6).tcp(port, 7000, SYN | ACK);
            lab.turns(("db", answer.tcp(target, 7000, SYN | ACK)), ("isp", left));
        }
    }

    fn a_networks_balancer_needs_no_router_and_serves_guests_without_port_security(lab) {
        let balancer = balancer("udp", SERVICE.v4, &[APP.v4], "").replace("router = 'shop'", "network = 'front'");
        let groups = SITE.split("[networks").next().unwrap();
        lab.apply(&format!("{groups}[networks.front]\n{}{}{balancer}", WEB.port("port_security = false"), APP.port(OPEN)));
        let request = Frame::between(WEB.mac, Frame::BROADCAST).arp_request(WEB.v4, SERVICE.v4);
        lab.turns(("web", request), ("web", Frame::between(GATEWAY_MAC, WEB.mac).arp_reply(SERVICE.v4, WEB.v4)));
        let (there, back) = (Frame::between(WEB.mac, APP.mac), Frame::between(APP.mac, WEB.mac));
        let to_any_mac = Frame::between(WEB.mac, ISP.mac).ip(WEB.v4, SERVICE.v4).udp(7, 80);
        lab.turns(("web", to_any_mac), ("app", there.ip(WEB.v4, APP.v4).udp(7, 8080)));
        lab.turns(("app", back.ip(APP.v4, WEB.v4).udp(8080, 7)), ("web", back.ip(SERVICE.v4, WEB.v4).udp(80, 7)));
        // It still has no address checks and no rules.
        assert_eq!(lab.send("web", there.ip("10.7.7.7", APP.v4).udp(67, 68)), ["app"]);
        assert_eq!(lab.send("app", back.ip(APP.v4, "10.7.7.7").udp(1, 2)), ["web"]);
    }
}
