//! Tells a provider's switches where a guest now is, and says it again.
//!
//! Once is not enough: a learning Open vSwitch also learns from the counters of its cached flows, up
//! to half a second late, and so can go back to the port that the guest has left.

use std::collections::BTreeSet;
use std::time::Duration;

use flowsnap_compile::Compile;
use flowsnap_engine::Name;
use flowsnap_flow::MacAddr;
use flowsnap_flow::protocol::eth_type;

use crate::Outgoing;
use crate::discovery::announcement;
use crate::neighbours::Step;

const MILLISECONDS: [u64; 4] = [0, 20, 100, 600];

#[derive(Debug, Default)]
pub(super) struct Reminders(BTreeSet<(Duration, Name)>);

impl Reminders {
    pub(super) fn add(&mut self, port: &Name, now: Duration) {
        self.0.extend(MILLISECONDS.map(|it| (now + Duration::from_millis(it), port.clone())));
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.0.first().map(|(due, _)| *due)
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        let directory = step.program.directory();
        while self.deadline().is_some_and(|due| due <= step.now)
            && let Some((_, port)) = self.0.pop_first()
        {
            let own = directory.guest_on_provider(&port);
            step.out.extend(own.map(|(mac, actions)| Outgoing { frame: rarp(mac), actions }));
            let public = directory.public_address_here(&port);
            step.out.extend(public.and_then(|it| announcement(step.program, it)));
        }
    }
}

/// What a hypervisor sends for a guest that it has moved.
fn rarp(mac: MacAddr) -> Vec<u8> {
    const REVERSE_REQUEST: [u8; 8] = [0, 1, 8, 0, 6, 4, 0, 3];
    let (mac, kind) = (mac.octets(), eth_type::RARP.to_be_bytes());
    let header = [&MacAddr::BROADCAST.octets()[..], &mac, &kind, &REVERSE_REQUEST].concat();
    [&header[..], &mac, &[0; 4], &mac, &[0; 22]].concat()
}
