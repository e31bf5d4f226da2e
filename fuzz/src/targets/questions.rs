//! Frames that come up from a switch, through the responder. The first byte of each frame chooses its
//! question and how much time passes before it.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use flowsnap::{Config, Program};
use flowsnap_compile::{Compile, GATEWAY_MAC, Question, RoutingError};
use flowsnap_flow::{Action, Field, Key};
use flowsnap_responder::{Asked, Responder};
use flowsnap_switch::extract;

use super::frames::BETWEEN_FRAMES;

static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
    let config = Config::from_toml(include_str!("../../samples/questions.toml")).unwrap();
    flowsnap::compile(&config, None).unwrap()
});

fn question(choice: u8) -> Question {
    let [v4, v6]: [IpAddr; 2] = ["10.0.0.1", "fd00::1"].map(|it| it.parse().unwrap());
    [
        Question::Lease,
        Question::Solicitation(GATEWAY_MAC),
        Question::Error(RoutingError::TimeExceeded, v4),
        Question::Error(RoutingError::TooBig(1280), v6),
        Question::Refused,
        Question::NextHop(GATEWAY_MAC, v4),
        Question::NextHop(GATEWAY_MAC, v6),
        Question::Announcement,
    ][usize::from(choice % 8)]
}

pub(crate) fn run(mut data: &[u8]) -> bool {
    let guest = PROGRAM.snapshot().link("vm").unwrap().number().unwrap();
    let switched = PROGRAM.directory().switch_on(&"net".into()).unwrap();
    let Action::SetField(network) = &switched[0] else { panic!("no network is set") };
    // Its low quarter is the IPv4 next hop.
    let next_hop: IpAddr = "fd00::10.0.0.9".parse().unwrap();
    let packet = Key::ZERO.with(Field::InPort, guest).with(Field::Xxreg2, next_hop);
    let packet = packet.with(network.field(), network.value());

    let (mut responder, mut now, mut answered) = (Responder::default(), Duration::ZERO, false);
    responder.follow(&PROGRAM, now);
    while let Some((&choice, rest)) = data.split_first() {
        let end = rest.array_windows().position(|it| *it == BETWEEN_FRAMES).unwrap_or(rest.len());
        let (question, frame) = (question(choice), &with_checksum(rest[..end].to_vec()));
        data = rest.get(end + BETWEEN_FRAMES.len()..).unwrap_or_default();
        now += Duration::from_secs((choice >> 3).into());
        if responder.tick(now) {
            responder.count(std::iter::empty(), now);
        }
        responder.take_frames();

        responder.hear(Asked { question, packet: &packet, frame }, now);
        let answers = responder.take_frames();
        answered |= !answers.is_empty();
        if !matches!(question, Question::NextHop(..) | Question::Announcement) {
            assert!(answers.len() <= 1);
            for answer in answers {
                assert!(
                    answer.frame.len() <= 1514
                        && extract(&answer.frame, &mut Key::ZERO.clone()).is_ok()
                );
                assert!(question != Question::Lease || answer.actions == [Action::output(guest)]);
            }
        }
    }
    answered
}

/// Mends the checksum of plain ICMPv6, which no mutation would get past.
fn with_checksum(mut frame: Vec<u8>) -> Vec<u8> {
    const ICMPV6: u8 = 58;
    let (addresses, message, checksum) = (22, 54, 56..58);
    if frame.len() >= checksum.end && (&frame[12..14], frame[20]) == (&[0x86, 0xdd], ICMPV6) {
        frame[checksum.clone()].fill(0);
        let word =
            |pair: &[u8]| usize::from(pair[0]) << 8 | usize::from(*pair.get(1).unwrap_or(&0));
        let words: usize = frame[addresses..].chunks(2).map(word).sum();
        let sum = (words + frame.len() - message + usize::from(ICMPV6)) % 0xffff;
        frame[checksum].copy_from_slice(&(!(sum as u16)).to_be_bytes());
    }
    frame
}
