//! Services. The program's MAC has to be asked for, so whole calls are tried with real guests.

use flowsnap_testkit::tcp::SYN;

use super::*;

const SERVICE: &str = "192.0.2.254";
const PROGRAM: &str = "02:00:00:00:09:09";

fn with_service(guests: &[(Guest, &str)]) -> String {
    let service = "[ports.calls]\nbridge = 'br-int'\n[services.me]\nport = 'calls'\n\
                   addresses = ['192.0.2.254']\ncallers = '100.64.0.0/29'\nnetworks = ['front', 'blog']\n";
    site(guests) + service
}

fn caller(lab: &Lab, guest: Guest) -> String {
    let (program, mut addresses) = (lab.program(), (1..7).map(|last| [100, 64, 0, last].into()));
    let is_its =
        |&it: &_| program.snapshot().caller("me", it).is_some_and(|port| port == guest.name);
    addresses.find(is_its).expect("an address").to_string()
}

on_both_switches! {
    fn a_service_is_answered_for_on_the_link_and_can_open_nothing(lab) {
        lab.apply(&with_service(&[(WEB, OPEN), (POST, "port_security = false"), (DB, OPEN)]));
        let request = Frame::between(WEB.mac, Frame::BROADCAST).arp_request(WEB.v4, SERVICE);
        lab.turns(("web", request), ("web", Frame::between(GATEWAY_MAC, WEB.mac).arp_reply(SERVICE, WEB.v4)));
        for guest in [WEB, POST] {
            let address = caller(lab, guest);
            let request = Frame::between(PROGRAM, Frame::BROADCAST).arp_request(SERVICE, &address);
            let reply = Frame::between(GATEWAY_MAC, PROGRAM).arp_reply(&address, SERVICE);
            lab.turns(("calls", request), ("calls", reply));
            lab.stops("calls", Frame::between(PROGRAM, GATEWAY_MAC).ip(SERVICE, &address).tcp(80, 22, SYN));
            lab.stops("calls", Frame::between(PROGRAM, guest.mac).ip(SERVICE, guest.v4).tcp(80, 22, SYN));
        }
        assert_ne!(caller(lab, WEB), caller(lab, POST));
    }

    fn a_callers_address_stays_with_its_port_and_is_the_last_to_be_used_again(lab) {
        lab.apply(&with_service(&[(WEB, OPEN), (POST, OPEN)]));
        let (web, post) = (caller(lab, WEB), caller(lab, POST));
        lab.apply(&with_service(&[(WEB, OPEN)]));
        if lab.is_real() {
            lab.stop();
        }
        lab.apply(&with_service(&[(APP, OPEN), (WEB, CLOSED)]));
        assert_eq!(caller(lab, WEB), web);
        assert!(![web, post].contains(&caller(lab, APP)));
    }
}
