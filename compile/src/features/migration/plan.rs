//! One move as this host sees it, and the actions by which the responder takes part in it.

use flowsnap_engine::{
    DeviceId, Direction, Incarnation, Milestone, Name, has_guest, milestones, peer_in_move,
};
use flowsnap_flow::{Action, Field, Flow, Key, MacAddr, OfPort};

use super::{HANDOVER, HANDOVER_VNI, has_strayed};
use crate::Question;
use crate::features::entry::ENTRY;
use crate::features::firewall::{TRACKING, ZONE};
use crate::features::{overlay, provider};
use crate::macs::handover_mac;
use crate::pipeline::{Exit, Scope, Seat, Tunnel};

/// This host's part in a move.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The guest is moving away from it.
    Source,
    /// The guest is moving to it.
    Target,
    /// The move to it has been ended, and some connections have yet to follow.
    Home,
}

/// A port's move from this host or to it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Move {
    /// This host's part.
    pub side: Side,
    /// The other host.
    pub peer: Name,
    /// Which life of the port this is.
    pub life: Incarnation,
    /// Whether the guest is on this host.
    pub has_guest: bool,
    /// The guest's MAC.
    pub mac: MacAddr,
    /// Where this host takes messages about the move.
    pub own_mac: MacAddr,
    /// Where the other host does.
    pub peer_mac: MacAddr,
    pub(super) is_resuming: bool,
    pub(super) seat: Option<Seat>,
    pub(super) way: Exit,
}

impl Move {
    pub(super) fn of(name: &Name, scope @ Scope { snapshot, .. }: Scope<'_>) -> Option<Self> {
        let port = snapshot.ports().get(name).filter(|port| snapshot.is_local(port))?;
        let (here, network) = (snapshot.host()?, snapshot.networks().get(port.network()?)?);
        let resuming = milestones(snapshot).get(&(name.clone(), Milestone::Resuming));
        let (side, peer) = match peer_in_move(snapshot, port) {
            Some(peer) if port.host() == Some(here) => (Side::Source, peer),
            Some(peer) => (Side::Target, peer),
            None => (Side::Home, resuming?),
        };
        let hosts = if side == Side::Source { [here, peer] } else { [peer, here] };
        let has_guest = has_guest(snapshot, name, port);
        Some(Self {
            side,
            peer: peer.clone(),
            life: snapshot.incarnation(name)?,
            has_guest,
            mac: port.mac()?,
            own_mac: handover_mac(name, hosts, here),
            peer_mac: handover_mac(name, hosts, peer),
            is_resuming: resuming.is_some() || side == Side::Target && !has_guest,
            seat: Seat::of(&DeviceId::Port(name.clone()), snapshot),
            way: scope.exit_to(Some(peer), network),
        })
    }

    /// The milestone that it had passed when `flow` was installed, if that is its flow for messages.
    pub(crate) fn milestone_in(&self, flow: &Flow) -> Option<Milestone> {
        let is_ours = flow.key.matches.get(Field::EthDst).value == self.own_mac.to_bits().into();
        match (self.side, flow.actions.iter().find_map(Question::asked_by).filter(|_| is_ours)?) {
            (Side::Source, Question::Handover { has_guest: false }) => Some(Milestone::Left),
            (Side::Target, Question::Handover { has_guest: true }) => Some(Milestone::Arrived),
            _ => None,
        }
    }

    /// The port's number, once it has one.
    pub fn number(&self) -> Option<OfPort> {
        self.seat.map(|seat| seat.number)
    }

    /// The port's conntrack zone, likewise.
    pub fn zone(&self) -> Option<u16> {
        self.seat.map(|seat| seat.zone)
    }

    /// Whether `packet` is in the port's firewall.
    pub fn is_judging(&self, packet: &Key) -> bool {
        self.zone().is_some_and(|zone| packet.get(ZONE) == zone.into())
    }

    /// The actions that send a message to the other host.
    pub fn to_peer(&self) -> Option<Vec<Action>> {
        match self.way {
            Exit::Tunnel(tunnel) => {
                Some(overlay::send(Tunnel { vni: HANDOVER_VNI, ..tunnel }).into())
            }
            Exit::Uplink(uplink) => Some(provider::send(uplink)),
            _ => None,
        }
    }

    /// The actions that bring a message straight back, with what the installed flows hold.
    pub fn to_own_flows() -> Vec<Action> {
        vec![HANDOVER.run()]
    }

    /// The actions that treat a frame as one that the guest has just sent.
    pub fn as_sent(&self) -> Option<Vec<Action>> {
        Some(vec![Action::set(Field::InPort, self.number()?), ENTRY.run()])
    }

    /// The actions that take a [stray](Question::Stray) packet through the port's firewall again.
    pub fn to_firewall(&self, direction: Direction) -> Option<Vec<Action>> {
        let Seat { number, zone } = self.seat?;
        let sender = (direction == Direction::Egress).then(|| Action::set(Field::InPort, number));
        let again = [Action::set(ZONE, zone), Action::load(has_strayed(direction), 1u8)];
        Some(sender.into_iter().chain(again).chain([TRACKING.of(direction).run()]).collect())
    }
}
