//! The codec against `ovs-ofctl`, and the session against scripted switches.

use std::time::{Duration, Instant};

use bytes::{BufMut, BytesMut};
use flowsnap_flow::{Action, Field, Flow, FlowKey, Match, TableId};
use flowsnap_testkit::Switch;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::message::{put_hello, put_plain};
use super::numbers::{BUNDLE_FAILED, kind, multipart, xid};
use super::wire::{Reader, Writer};
use super::*;
use crate::session::{Fault, Session};

const SAMPLES: &str = include_str!("../../tests/samples.flows");
const LIMIT: Duration = Duration::from_secs(60);

fn bundle_of(flows: &str) -> Bundle {
    let mut bundle = Bundle::default();
    flows.lines().for_each(|flow| bundle.add(&flow.parse().unwrap()).unwrap());
    bundle
}

/// A session that has been greeted, with all that it has sent.
struct Script {
    session: OpenFlowSession,
    sent: Vec<u8>,
    now: Instant,
}

impl Script {
    fn new() -> Self {
        let now = Instant::now();
        let mut script = Self { session: OpenFlowSession::new(LIMIT, now), sent: Vec::new(), now };
        let mut hello = Vec::new();
        put_hello(&mut hello);
        script.feed(&hello).unwrap();
        assert!(matches!(script.session.poll_event(), Some(Event::Ready)));
        script.kinds_sent();
        script
    }

    /// One that has sent a bundle of two flows and its barrier.
    fn updating() -> Self {
        let mut script = Self::new();
        let bundle = bundle_of("priority=1 actions=drop\npriority=2 actions=drop");
        script.session.handle_request(Request::Update(bundle));
        let (control, add) = (kind::BUNDLE_CONTROL, kind::BUNDLE_ADD);
        assert_eq!(script.kinds_sent(), [control, add, add, kind::BARRIER_REQUEST]);
        script
    }

    fn feed(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.session.handle_input(&mut BytesMut::from(bytes), self.now)
    }

    fn say(&mut self, kind: u8, xid: u32, body: &[u8]) -> Result<(), Fault> {
        let mut message = Vec::new();
        put_plain(&mut message, kind, xid, body);
        self.feed(&message)
    }

    fn error(&mut self, xid: u32, kind: u16, code: u8) -> Result<(), Fault> {
        self.say(kind::ERROR, xid, &[0, kind as u8, 0, code])
    }

    fn barrier(&mut self) -> Result<(), Fault> {
        self.say(kind::BARRIER_REPLY, xid::OTHER, &[])
    }

    /// The types of the messages sent since the last call.
    fn kinds_sent(&mut self) -> Vec<u8> {
        let output = self.session.outbox().take();
        self.sent.extend(&output);
        let mut reader = Reader(&output);
        let mut next = || {
            Some((reader.u16().ok()? as u8, reader.u16().unwrap())).inspect(|(_, length)| {
                reader.skip(usize::from(*length) - 4).unwrap();
            })
        };
        std::iter::from_fn(|| next().map(|(kind, _)| kind)).collect()
    }
}

#[test]
fn nothing_is_committed_before_the_barrier_nor_confirmed_before_the_reply() {
    let mut script = Script::updating();
    script.barrier().unwrap();
    assert_eq!(script.kinds_sent(), [kind::BUNDLE_CONTROL, kind::BARRIER_REQUEST]);
    assert!(script.session.poll_event().is_none());
    script.say(kind::BUNDLE_CONTROL, xid::COMMIT, &[0; 8]).unwrap();
    script.barrier().unwrap();
    assert!(matches!(script.session.poll_event(), Some(Event::Committed)));
}

#[test]
fn zones_are_flushed_with_no_bundle_open_and_with_signs_of_life() {
    let mut script = Script::new();
    script.session.handle_request(Request::Flush((1..=33).collect()));
    let (flush, echo) = (kind::EXPERIMENTER, kind::ECHO_REQUEST);
    assert_eq!(script.kinds_sent()[31..], [flush, echo, flush, echo, kind::BARRIER_REQUEST]);
    assert!(script.session.poll_event().is_none());
    script.barrier().unwrap();
    assert!(matches!(script.session.poll_event(), Some(Event::Flushed)));
}

#[test]
fn a_rejected_flow_discards_the_bundle() {
    let mut script = Script::updating();
    script.error(xid::FIRST_FLOW_MOD + 1, 4, 9).unwrap();
    script.barrier().unwrap();
    assert_eq!(script.kinds_sent(), [kind::BUNDLE_CONTROL, kind::BARRIER_REQUEST]);
    script.say(kind::BUNDLE_CONTROL, xid::DISCARD, &[0; 8]).unwrap();
    script.barrier().unwrap();
    let Some(Event::Rejected(rejected)) = script.session.poll_event() else { panic!() };
    assert!(matches!(&rejected[..], [(1, reason)] if reason.contains("prerequisite")));
}

#[test]
fn a_bundle_that_times_out_is_never_committed() {
    let mut script = Script::updating();
    let fault = script.error(xid::OTHER, BUNDLE_FAILED, 14).unwrap_err();
    assert!(fault.to_string().contains("timed out"), "{fault}");
    assert!(script.kinds_sent().is_empty());
}

#[test]
fn a_commit_without_a_reply_is_not_taken_for_done() {
    let mut script = Script::updating();
    script.barrier().unwrap();
    assert!(script.barrier().is_err());
    assert!(script.session.poll_event().is_none());
}

#[test]
fn echoes_are_answered_in_the_middle_of_an_update() {
    let mut script = Script::updating();
    script.say(kind::ECHO_REQUEST, 77, b"ping").unwrap();
    assert_eq!(script.session.outbox().take(), b"\x06\x03\x00\x0c\0\0\0\x4dping");
}

#[test]
fn a_silent_switch_is_probed_and_given_up_but_later_when_it_has_a_bundle() {
    let silence = |mut script: Script| {
        script.session.handle_timeout(script.session.deadline()).unwrap();
        assert_eq!(script.kinds_sent(), [kind::ECHO_REQUEST]);
        match script.session.handle_timeout(script.session.deadline()) {
            Err(Fault::Silent(time)) => time,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(silence(Script::new()), LIMIT);
    assert!(silence(Script::updating()) > LIMIT);
}

#[test]
fn a_peer_that_is_no_switch_or_too_old_a_one_is_turned_away() {
    for (greeting, reason) in [
        (&b"SSH-2.0-server\r\n"[..], "unintelligible"),
        (b"\x06\x00\x00\x04", "length 4"),
        (b"\x04\x00\x00\x08\0\0\0\0", "OpenFlow 1.5"),
    ] {
        let now = Instant::now();
        let fault = OpenFlowSession::new(LIMIT, now).handle_input(&mut greeting.into(), now);
        assert!(fault.as_ref().unwrap_err().to_string().contains(reason), "{fault:?}");
    }
}

#[test]
fn a_flow_too_large_to_list_is_refused_and_leaves_the_bundle_whole() {
    let flow = |clauses| {
        let actions = Vec::from_iter((1..=clauses).map(|id| Action::conjunction(id, 1, 2)));
        Flow::new("ip,nw_src=10.0.0.1 actions=drop".parse::<Flow>().unwrap().key, actions)
    };
    let mut bundle = Bundle::default();
    bundle.add(&flow(4087)).unwrap();
    let before = bundle.bytes.clone();
    assert!(bundle.add(&flow(4088)).unwrap_err().contains("65472"));
    assert_eq!((bundle.len(), bundle.bytes), (1, before));
}

#[test]
fn a_match_that_the_switch_would_list_wider_is_refused() {
    for (field, bits) in [(Field::VlanTci, 0x3000u16), (Field::CtTpDst, 0xffff)] {
        let key = FlowKey::new(TableId::FIRST, 1, Match::new().masked(field, bits, bits));
        let reason = Bundle::default().add(&Flow::new(key, [])).unwrap_err();
        assert!(reason.contains(field.name()), "{reason}");
    }
}

/// The reply that lists `flow`.
fn listing(flow: &Flow) -> Vec<u8> {
    let mut out = Vec::new();
    let message = out.open_message(kind::MULTIPART_REPLY, xid::OTHER);
    out.put_u64(u64::from(multipart::FLOWS) << 48);
    let entry = out.len();
    out.put_slice(&[0, 0, 0, 0, flow.key.table.get(), 0]);
    for field in [flow.key.priority, flow.idle_timeout, flow.hard_timeout, flow.flags.bits()] {
        out.put_u16(field);
    }
    out.put_u16(flow.importance);
    out.put_u64(flow.cookie);
    oxm::put_match(&mut out, &flow.key.matches).unwrap();
    let no_statistics = 4 << 32;
    out.put_u64(no_statistics);
    encode::put_instructions(&mut out, &flow.actions).unwrap();
    let length = (out.len() - entry) as u16;
    out[entry..entry + 2].copy_from_slice(&length.to_be_bytes());
    out.close(message);
    out
}

fn read_listing(bytes: &[u8]) -> Option<Flow> {
    let mut script = Script::new();
    script.session.handle_request(Request::Dump);
    script.feed(bytes).ok()?;
    let Event::Dumped(dump) = script.session.poll_event()? else { return None };
    dump.entries().next()?.flow()
}

#[test]
fn listings_read_back_equal_and_damaged_ones_cause_no_panic() {
    let mut random = SmallRng::seed_from_u64(1);
    for flow in SAMPLES.lines().map(|text| text.parse::<Flow>().unwrap()) {
        let bytes = listing(&flow);
        assert_eq!(read_listing(&bytes), Some(flow));
        for _ in 0..1000 {
            let mut damaged = bytes.clone();
            for _ in 0..random.random_range(1..4) {
                damaged[random.random_range(0..bytes.len())] = random.random();
            }
            read_listing(&damaged).as_ref().map(Flow::to_string);
        }
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn ovs_ofctl_decodes_every_message_as_it_was_meant() {
    let flows = format!("{SAMPLES}priority=25 actions=meter:3,controller(meter_id=4),group:5");
    let mut bundle = bundle_of(&flows);
    bundle.delete(&"table=2,priority=9,udp actions=drop".parse::<Flow>().unwrap().key).unwrap();
    bundle.delete_all().unwrap();
    let mut script = Script::updating();
    script.error(xid::FIRST_FLOW_MOD, 4, 9).and_then(|()| script.barrier()).unwrap();
    script.barrier().unwrap();
    for request in [
        Request::Describe,
        Request::Monitor,
        Request::SetFragments(Fragments::NxMatch),
        Request::Count,
        Request::Dump,
        Request::Revalidate,
        Request::Flush(vec![700]),
        Request::Update(bundle),
    ] {
        script.session.handle_request(request);
    }
    script.barrier().and_then(|()| script.say(kind::ECHO_REQUEST, 1, &[])).unwrap();
    script.session.handle_timeout(script.session.deadline()).unwrap();
    script.kinds_sent();

    let switch = Switch::start();
    let file = switch.path("messages");
    std::fs::write(&file, &script.sent).unwrap();
    let printed = switch.ofctl(["ofp-parse", file.to_str().unwrap()]);
    assert!(!printed.contains("***"), "{printed}");
    let others = [
        "version bitmap: 0x06",
        "type=OPEN_REQUEST flags=atomic ordered",
        "type=DISCARD_REQUEST",
        "type=COMMIT_REQUEST",
        "id=1 flags=add,delete,modify",
        "frags=nx-match miss_send_len=0",
        "OFPST_DESC request",
        "OFPST_AGGREGATE request",
        "OFPST_FLOW request",
        "DEL_STRICT table:2 priority=9,udp",
        "DEL table:255",
        "DEL_STRICT priority=0 cookie:0xffffffffffffffff/0xffffffffffffffff",
        "zone_id=700",
        "OFPT_BARRIER_REQUEST",
        "OFPT_ECHO_REQUEST",
        "OFPT_ECHO_REPLY",
    ];
    let as_ovs_encodes = flows.lines().map(|flow| {
        let parsed = switch.ofctl(["parse-flow", flow]);
        format!("): {}", parsed.split_once("): ").unwrap().1)
    });
    for expected in as_ovs_encodes.chain(others.map(String::from)) {
        assert!(printed.contains(&expected), "no `{expected}` in:\n{printed}");
    }
}
