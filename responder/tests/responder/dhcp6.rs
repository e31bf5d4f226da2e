use dhcproto::v6::{
    DhcpOption as O, DhcpOptions, IAAddr, IANA, IAPD, Message, MessageType as Kind,
    OptionCode as Code, Status,
};
use dhcproto::{Decodable, Encodable};
use flowsnap_testkit::Frame;

use crate::{MAC, Rig, parse, routed};

const SERVER: [u8; 10] = [0, 3, 0, 1, 0x0e, 0xf0, 0, 0, 0, 1];

fn send_bytes(rig: &mut Rig, bytes: &[u8]) -> Option<Message> {
    let ip = Frame::between(MAC, "33:33:00:01:00:02").ip("fe80::ff:fe00:1", "ff02::1:2");
    let seen = rig.lease(ip.payload(bytes).udp(546, 547))?;
    assert_eq!(seen.to, format!("{MAC} fe80::ff:fe00:1"));
    Some(Message::from_bytes(&seen.transport[8..]).unwrap())
}

fn send(rig: &mut Rig, kind: Kind, options: &[O]) -> Option<Message> {
    let (mut request, client) = (Message::new_with_id(kind, [1, 2, 3]), O::ClientId(vec![0, 4, 9]));
    request.set_opts(options.iter().cloned().chain([client.clone()]).collect());
    let reply = send_bytes(rig, &request.to_vec().unwrap())?;
    assert_eq!((reply.xid(), reply.opts().get(Code::ClientId)), ([1, 2, 3], Some(&client)));
    assert_eq!(reply.opts().get(Code::ServerId), Some(&ours()));
    Some(reply)
}

fn ours() -> O {
    O::ServerId(SERVER.into())
}

fn holding(addresses: &[&str]) -> O {
    let held = |it: &&str| {
        O::IAAddr(IAAddr {
            addr: parse(it),
            preferred_life: 0,
            valid_life: 0,
            opts: DhcpOptions::new(),
        })
    };
    O::IANA(IANA { id: 9, t1: 0, t2: 0, opts: addresses.iter().map(held).collect() })
}

/// Each address with its lifetime, sorted.
fn granted(reply: &Message) -> Vec<String> {
    let Some(O::IANA(IANA { id: 9, opts, .. })) = reply.opts().get(Code::IANA) else { panic!() };
    let line = |option: &O| match option {
        O::IAAddr(it) => format!("{} {}", it.addr, it.valid_life),
        other => panic!("{other:?}"),
    };
    let mut lines = Vec::from_iter(opts.iter().map(line));
    lines.sort();
    lines
}

fn status(options: &DhcpOptions) -> Status {
    let Some(O::StatusCode(code)) = options.get(Code::StatusCode) else { panic!("no status") };
    code.status
}

#[test]
fn every_step_of_a_lease_gives_the_ports_address() {
    let mut rig =
        routed("{ dns = ['192.0.2.53', 'fd00::53'], search = ['a.example'], lease_seconds = 800 }");
    for (kind, options, answer) in [
        (Kind::Solicit, vec![holding(&[])], Kind::Advertise),
        (Kind::Solicit, vec![holding(&[]), O::RapidCommit], Kind::Reply),
        (Kind::Request, vec![holding(&["fd00::5"]), ours()], Kind::Reply),
        (Kind::Renew, vec![holding(&["fd00::5"]), ours()], Kind::Reply),
        (Kind::Rebind, vec![holding(&["fd00::5"])], Kind::Reply),
    ] {
        let reply = send(&mut rig, kind, &options).unwrap();
        assert_eq!((reply.msg_type(), granted(&reply)), (answer, vec!["fd00::5 800".into()]));
    }
    let reply = send(&mut rig, Kind::InformationRequest, &[]).unwrap();
    for option in [
        O::DomainNameServers(vec![parse("fd00::53")]),
        O::DomainSearchList(vec![parse("a.example.")]),
    ] {
        assert_eq!(reply.opts().get(Code::from(&option)), Some(&option));
    }
}

#[test]
fn what_is_not_the_ports_is_withdrawn_or_refused() {
    let mut rig = routed("true");
    let reply = send(&mut rig, Kind::Renew, &[holding(&["fd00::6"]), ours()]).unwrap();
    assert_eq!(granted(&reply), ["fd00::5 43200", "fd00::6 0"]);
    for (address, verdict) in [("fd00::5", Status::Success), ("fd00::6", Status::NotOnLink)] {
        assert_eq!(
            status(send(&mut rig, Kind::Confirm, &[holding(&[address])]).unwrap().opts()),
            verdict
        );
    }
    let prefix = O::IAPD(IAPD { id: 1, t1: 0, t2: 0, opts: DhcpOptions::new() });
    let reply = send(&mut rig, Kind::Solicit, &[prefix]).unwrap();
    let Some(O::IAPD(refusal)) = reply.opts().get(Code::IAPD) else { panic!("{reply:?}") };
    assert_eq!(status(&refusal.opts), Status::NoPrefixAvail);
    assert_eq!(status(send(&mut rig, Kind::Release, &[ours()]).unwrap().opts()), Status::Success);
}

#[test]
fn messages_for_others_get_no_answer() {
    let (mut rig, other) = (routed("true"), O::ServerId(vec![0, 4, 1]));
    for (kind, option) in [
        (Kind::Request, other.clone()),
        (Kind::InformationRequest, other),
        (Kind::Solicit, ours()),
        (Kind::Renew, holding(&[])),
        (Kind::Confirm, holding(&[])),
        (Kind::Reply, ours()),
    ] {
        assert_eq!(send(&mut rig, kind, &[option]), None, "{kind:?}");
    }
}

#[test]
fn options_that_are_too_short_or_deeply_nested_do_no_harm() {
    let short = [0, 13, 0, 0, 0, 16, 0, 1, 7];
    let nested =
        (0..7000u16).rev().flat_map(|left| [[0, 4], (left * 8 + 4).to_be_bytes(), [0; 2], [0; 2]]);
    for options in [short.to_vec(), nested.flatten().collect()] {
        let solicit = [&[1, 0, 0, 0, 0, 1, 0, 1, 9], &options[..]].concat();
        assert_eq!(send_bytes(&mut routed("true"), &solicit).unwrap().msg_type(), Kind::Advertise);
    }
}
