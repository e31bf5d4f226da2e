use std::net::Ipv4Addr;

use dhcproto::v4::{DhcpOption as O, Flags, Message, MessageType as Kind, OptionCode as Code};
use dhcproto::{Decodable, Encodable};
use flowsnap_compile::Question;
use flowsnap_flow::MacAddr;
use flowsnap_testkit::Frame;

use crate::{GATEWAY, MAC, ROUTER, Rig, SUBNETS, Seen, parse, routed, site};

const NONE: Ipv4Addr = Ipv4Addr::UNSPECIFIED;
const OWN: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 5);

fn message(kind: Kind, held: Ipv4Addr, options: &[O]) -> Message {
    let mut message =
        Message::new_with_id(7, held, NONE, NONE, NONE, &parse::<MacAddr>(MAC).octets());
    for option in options.iter().cloned().chain([O::MessageType(kind)]) {
        message.opts_mut().insert(option);
    }
    message
}

fn send(rig: &mut Rig, is_unicast: bool, request: &Message) -> Option<(Seen, Message)> {
    let (mac, to) =
        if is_unicast { (GATEWAY, "10.0.0.1") } else { (Frame::BROADCAST, "255.255.255.255") };
    let ip = Frame::between(MAC, mac).ip(request.ciaddr(), to);
    let seen = rig.lease(ip.payload(request.to_vec().unwrap()).udp(68, 67))?;
    let reply = Message::from_bytes(&seen.transport[8..]).unwrap();
    assert_eq!((&seen.transport[..4], reply.xid()), (&[0, 67, 0, 68][..], 7));
    Some((seen, reply))
}

fn offer(rig: &mut Rig) -> Message {
    send(rig, false, &message(Kind::Discover, NONE, &[])).unwrap().1
}

fn routes(reply: &Message) -> Vec<String> {
    let Some(O::ClasslessStaticRoute(routes)) = reply.opts().get(Code::ClasslessStaticRoute) else {
        return Vec::new();
    };
    routes.iter().map(|(to, via)| format!("{to} {via}")).collect()
}

#[test]
fn an_offer_has_the_ports_address_and_the_networks_settings() {
    let mut rig = routed(
        "{ dns = ['192.0.2.53', 'fd00::53'], search = ['a.example', 'b.example'], lease_seconds = 800 }",
    );
    let reply = offer(&mut rig);
    assert_eq!((reply.opts().msg_type(), reply.yiaddr()), (Some(Kind::Offer), OWN));
    for option in [
        O::ServerIdentifier(parse("10.0.0.1")),
        O::SubnetMask(parse("255.255.255.0")),
        O::Router(vec![parse("10.0.0.1")]),
        O::DomainNameServer(vec![parse("192.0.2.53")]),
        O::DomainSearch(vec![parse("a.example."), parse("b.example.")]),
        O::Hostname("vm.example".into()),
        O::InterfaceMtu(1500),
        O::Renewal(400),
        O::Rebinding(700),
        O::AddressLeaseTime(800),
    ] {
        assert_eq!(reply.opts().get(Code::from(&option)), Some(&option));
    }
    assert_eq!(routes(&reply), [""; 0]);
}

#[test]
fn a_renewal_a_unicast_discover_and_an_inform_are_all_answered() {
    let mut rig = routed("true");
    let selected = [O::RequestedIpAddress(OWN), O::ServerIdentifier(parse("10.0.0.1"))];
    for (request, kind, given) in [
        (message(Kind::Discover, NONE, &[]), Kind::Offer, OWN),
        (message(Kind::Request, NONE, &selected), Kind::Ack, OWN),
        (message(Kind::Request, NONE, &selected[..1]), Kind::Ack, OWN),
        (message(Kind::Request, OWN, &[]), Kind::Ack, OWN),
        (message(Kind::Inform, OWN, &[]), Kind::Ack, NONE),
    ] {
        for is_unicast in [false, true] {
            let (seen, reply) = send(&mut rig, is_unicast, &request).unwrap();
            assert_eq!((reply.opts().msg_type(), reply.yiaddr()), (Some(kind), given));
            assert_eq!(reply.opts().get(Code::AddressLeaseTime).is_some(), given == OWN);
            assert_eq!(
                [seen.from, seen.to],
                [format!("{GATEWAY} 10.0.0.1"), format!("{MAC} {OWN}")]
            );
        }
    }
    for kind in [Kind::Release, Kind::Decline, Kind::Offer] {
        assert!(send(&mut rig, true, &message(kind, OWN, &[])).is_none());
    }
}

#[test]
fn the_broadcast_flag_and_a_refusal_go_to_everybody_on_the_link() {
    let mut rig = routed("true");
    let mut flagged = message(Kind::Discover, NONE, &[]);
    flagged.set_flags(Flags::default().set_broadcast());
    let wrong = message(Kind::Request, parse("10.0.0.6"), &[]);
    for (request, kind) in [(flagged, Kind::Offer), (wrong, Kind::Nak)] {
        let (seen, reply) = send(&mut rig, false, &request).unwrap();
        assert_eq!(seen.to, "ff:ff:ff:ff:ff:ff 255.255.255.255");
        assert_eq!((reply.opts().msg_type(), reply.flags()), (Some(kind), request.flags()));
    }
}

#[test]
fn what_a_request_claims_does_not_change_who_asks() {
    let mut request = message(Kind::Discover, NONE, &[O::RequestedIpAddress(parse("10.0.0.6"))]);
    request.set_chaddr(&[2, 0, 0, 0, 0, 2]);
    let (seen, reply) = send(&mut routed("true"), false, &request).unwrap();
    assert_eq!((reply.yiaddr(), seen.to), (OWN, format!("{MAC} {OWN}")));
}

#[test]
fn routes_of_any_length_decode_to_what_was_configured() {
    let mut wanted =
        vec!["10.128.0.0/9 10.0.0.9", "192.0.2.128/25 10.0.0.9", "192.0.2.7/32 10.0.0.8"];
    for default in ["0.0.0.0/0 10.0.0.1", "0.0.0.0/0 10.0.0.7"] {
        wanted.truncate(3);
        wanted.push(default);
        let configured = wanted.iter().filter(|it| !it.ends_with(".1"));
        let configured =
            configured.map(|it| format!("{{ to = '{}' }},", it.replace(' ', "', via = '")));
        let mut rig = routed(&format!("{{ routes = [{}] }}", String::from_iter(configured)));
        assert_eq!(routes(&offer(&mut rig)), wanted);
    }
}

#[test]
fn without_our_router_the_server_has_an_address_of_its_own() {
    let mut rig = Rig::new(&site("", &format!("{SUBNETS}\ndhcp = true")));
    let reply = offer(&mut rig);
    let server = O::ServerIdentifier(parse("169.254.0.67"));
    assert_eq!(reply.opts().get(Code::ServerIdentifier), Some(&server));
    assert_eq!(routes(&reply), ["169.254.0.67/32 0.0.0.0", "0.0.0.0/0 10.0.0.1"]);
    let request = Frame::between(MAC, Frame::BROADCAST).arp_request(OWN, "169.254.0.67");
    let answer = Frame::between(GATEWAY, MAC).arp_reply("169.254.0.67", OWN);
    assert_eq!(rig.ask(Question::Lease, request).unwrap().frame, answer);

    rig.change(&site("", "subnets = [{ prefix = '10.0.0.0/24' }]\ndhcp = true"));
    let reply = offer(&mut rig);
    assert_eq!((reply.yiaddr(), reply.opts().get(Code::Router)), (OWN, None));
    assert_eq!(routes(&reply), ["169.254.0.67/32 0.0.0.0"]);
}

#[test]
fn the_mtu_is_what_the_network_carries() {
    for (vtep, dhcp, mtu) in [
        ("192.0.2.1", "true", 1450),
        ("fd09::1", "true", 1430),
        ("fd09::1", "{ mtu = 8900 }", 8900),
    ] {
        let hosts = format!("hosts.h1.vtep = '{vtep}'");
        let reply =
            offer(&mut Rig::new(&site(&hosts, &format!("vni = 7\n{SUBNETS}\ndhcp = {dhcp}"))));
        assert_eq!(reply.opts().get(Code::InterfaceMtu), Some(&O::InterfaceMtu(mtu)));
    }
}

#[test]
fn the_largest_lease_fits_what_the_client_takes() {
    let list = |count, item: fn(u8) -> String| String::from_iter((1..=count).map(item));
    let dhcp = format!(
        "dhcp = {{ dns = [{}], search = [{}], routes = [{}] }}",
        list(8, |n| format!("'192.0.2.{n}',")),
        list(2, |n| format!("'{n}{}',", "a".repeat(61))),
        list(16, |n| format!("{{ to = '192.0.2.{n}/32', via = '10.0.0.9' }},")),
    );
    for others in ["", ROUTER] {
        let mut rig = Rig::new(&site(others, &format!("{SUBNETS}\n{dhcp}")));
        for size in [576, 1500] {
            let request = message(Kind::Discover, NONE, &[O::MaxMessageSize(size)]);
            let (seen, reply) = send(&mut rig, false, &request).unwrap();
            assert!(seen.length <= size.into() && routes(&reply).len() >= 17);
            assert_eq!(reply.opts().get(Code::DomainSearch).is_some(), size > 576);
        }
    }
}

#[test]
fn lengths_that_lie_get_no_answer() {
    let mut rig = routed("true");
    let whole = message(Kind::Discover, NONE, &[]).to_vec().unwrap();
    let (mut long_mac, mut long_option) = (whole.clone(), whole.clone());
    (long_mac[2], long_option[241]) = (255, 200);
    for bytes in [&long_mac, &long_option, &whole[..239]] {
        let ip = Frame::between(MAC, Frame::BROADCAST).ip(NONE, Ipv4Addr::BROADCAST);
        assert_eq!(rig.lease(ip.payload(bytes).udp(68, 67)), None);
    }
}
