//! Frames, through extraction and an embedded switch that tracks, translates, rewrites, tags and
//! learns. The first byte of each frame chooses its port and how much time passes before it.

use std::sync::LazyLock;
use std::time::Duration;

use flowsnap_flow::{Key, OfPort};
use flowsnap_switch::{EmbeddedSwitch, SwitchControl, extract};
use flowsnap_xlate::{Datapath, DatapathParts, LoadDump, Port, PortKind};

/// What separates the frames of one input. Lengths would not survive a mutation.
pub const BETWEEN_FRAMES: [u8; 3] = *b"|\xfe|";

const PORTS: [&str; 8] = ["plain", "track", "out", "back", "rewrite", "tag", "learn", "sink"];

static DATAPATH: LazyLock<Datapath> = LazyLock::new(|| {
    let mut datapath = Datapath::new();
    for (number, name) in (1..).zip(PORTS) {
        datapath.put_port("br0", Port::new(OfPort::new(number), name, PortKind::System));
    }
    datapath.load_dump("br0", include_str!("../../samples/frames.flows")).unwrap();
    datapath
});

pub(crate) fn run(mut data: &[u8]) -> bool {
    // A mutation breaks a checksum, and would never get into connection tracking.
    let mut switch = EmbeddedSwitch::with_datapath(DATAPATH.clone());
    if !data.len().is_multiple_of(8) {
        switch = switch.trusting_checksums();
    }
    let (mut handler, mut now, mut delivered) = (switch.handler(), Duration::ZERO, false);
    while let Some((&choice, rest)) = data.split_first() {
        let end = rest.array_windows().position(|it| *it == BETWEEN_FRAMES).unwrap_or(rest.len());
        let frame = &rest[..end];
        data = rest.get(end + BETWEEN_FRAMES.len()..).unwrap_or_default();
        now += Duration::from_secs(u64::from(choice >> 3).pow(2));
        switch.set_time(now);

        let port = PORTS[usize::from(choice) % PORTS.len()];
        let outcome = handler.inject(port, frame);
        let damage = extract(frame, &mut Key::ZERO.clone()).err();
        assert_eq!(outcome.damage(), damage);
        if let ("plain", None) = (port, damage) {
            assert!(matches!(outcome.deliveries(), [only] if only.frame == frame));
        }
        delivered |= !outcome.deliveries().is_empty();
    }
    delivered
}
