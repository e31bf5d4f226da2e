//! The embedded switch, where a tunnel's outer header travels beside the frame.

use std::net::IpAddr;
use std::time::Duration;

use flowsnap::Program;
use flowsnap::embedded::{Delivery, EmbeddedSwitch, Outer};

use super::End;

/// A switch whose clock stands still, so that nothing expires on a slow machine.
pub(super) fn start(program: &Program) -> EmbeddedSwitch {
    let switch = EmbeddedSwitch::new(program);
    switch.set_time(Duration::ZERO);
    switch
}

pub(super) fn inject(
    switch: &EmbeddedSwitch,
    from: &End,
    frames: &[Vec<u8>],
) -> Vec<(End, Vec<u8>)> {
    let send = |frame: &Vec<u8>| match *from {
        End::Host(vtep, vni) => {
            switch.inject(Outer::new(vtep.into(), [192, 0, 2, 1].into(), vni.into()), frame)
        }
        _ => {
            let (interface, frame) = from.on_interface(frame);
            switch.inject(interface, frame)
        }
    };
    let arrival =
        |delivery: &Delivery| match delivery.tunnel.as_ref().map(|outer| (outer.dst, outer.id)) {
            Some((IpAddr::V4(vtep), vni)) => {
                Some((End::Host(vtep, vni.try_into().unwrap()), delivery.frame.clone()))
            }
            _ => End::of_interface(&delivery.name, &delivery.frame),
        };
    let outcomes: Vec<_> = frames.iter().map(send).collect();
    outcomes.iter().flat_map(|outcome| outcome.deliveries()).filter_map(arrival).collect()
}
