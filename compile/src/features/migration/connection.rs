//! A connection that follows its guest to another host.

use std::net::SocketAddr;

use flowsnap_engine::Direction;
use flowsnap_flow::{Action, Ct, CtZone, Field, NatKind};

use crate::features::controls::helpers::HELPED;
use crate::features::firewall::{JUDGED, admitted};
use crate::features::gateway::translation::{CALLING, nat};

/// A TCP or UDP connection in a port's conntrack zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Connection {
    /// Its IP protocol.
    pub protocol: u8,
    /// The source and the destination of its opener's packets, as they come to the zone.
    pub original: [SocketAddr; 2],
    /// The same for its replies. They differ from the reverse of `original` if it is translated.
    pub reply: [SocketAddr; 2],
    /// Its `ct_mark`.
    pub mark: u32,
    /// Its `ct_label`.
    pub label: u128,
}

impl Connection {
    /// Whether the rules admit it, and it is not with a service, whose program stays behind.
    pub fn is_portable(&self) -> bool {
        let either = admitted(Direction::Egress) | admitted(Direction::Ingress);
        self.mark & (JUDGED | CALLING) == JUDGED && self.mark & either != 0
    }

    /// The source and the destination of the guest's own packets.
    pub fn as_the_guest_sends(&self) -> [SocketAddr; 2] {
        if self.mark & admitted(Direction::Egress) != 0 { self.original } else { self.reply }
    }

    /// The actions that record it in `zone`, for a packet of its opener that goes no further.
    pub fn record(&self, zone: u16) -> Vec<Action> {
        let ([opener, dialled], [answerer, seen_as]) = (self.original, self.reply);
        let translation =
            [(NatKind::Destination, dialled, answerer), (NatKind::Source, opener, seen_as)]
                .into_iter()
                .find(|(_, before, after)| before != after)
                .map(|(kind, _, after)| nat(kind, after.ip(), Some(after.port())));
        let label = (self.label != 0).then(|| Action::set(Field::CtLabel, self.label));
        let exec = [Action::set(Field::CtMark, self.mark)].into_iter().chain(label).collect();
        let zone = CtZone::Value(zone);
        // A helper is named by its standard port.
        let alg = if self.mark & HELPED == 0 { 0 } else { dialled.port() };
        let ct = Ct { commit: true, force: true, zone, nat: translation, exec, ..Ct::default() };
        vec![Ct { alg, ..ct }.into()]
    }

    /// The actions that only show a later packet to the tracker.
    pub fn confirm(zone: u16) -> Vec<Action> {
        vec![Ct { zone: CtZone::Value(zone), ..Ct::default() }.into()]
    }
}
