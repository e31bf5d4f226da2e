//! Output to ports, patch ports and controllers.

use std::ops::ControlFlow;

use flowsnap_flow::{Controller, OfPort, TableId};

use super::tables::Jump;
use super::{Halt, Suspension, Walk};
use crate::continuation::Registers;
use crate::{
    Bridge, ControllerAction, DatapathAction, DropReason, Event, Observer, Port, PortId, PortKind,
    Side, Subject, Upcall,
};

impl<'a, O: Observer> Walk<'a, O> {
    pub(super) fn output(&mut self, port: OfPort) {
        let in_port = self.packet.in_port();
        match port {
            OfPort::IN_PORT => self.send_to(in_port),
            OfPort::TABLE => self.call(Jump::to(TableId::FIRST)),
            OfPort::NORMAL => self.normal(),
            OfPort::FLOOD => self.flood(|walk, port| {
                if walk.floods_to(port) {
                    walk.send(port);
                }
            }),
            OfPort::ALL => self.flood(|walk, port| walk.send(port)),
            OfPort::CONTROLLER => self.send_to_controller(self.place.reason, 0, u16::MAX, &[]),
            _ if port == in_port => self.refuse(DropReason::IngressPort(self.port_id(port))),
            _ => self.send_to(port),
        }
    }

    /// Offers the packet to every port but the one that it came in on.
    pub(super) fn flood(&mut self, mut offer: impl FnMut(&mut Self, &'a Port)) {
        let (bridge, in_port) = (self.place.bridge, self.packet.in_port());
        self.place.is_last = false;
        self.observer.consult(Subject::Ports(bridge.id()));
        self.observe(Event::Flood(bridge.id()));
        self.output.blame = DropReason::NobodyToFloodTo;
        let _ = bridge.ports.try_for_each(&mut |port| {
            if port.number() != in_port {
                offer(self, port);
            }
            if self.halt.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
    }

    pub(super) fn floods_to(&self, port: &Port) -> bool {
        self.place.bridge.condition(port.number()).is_none_or(|it| !it.is_unflooded)
    }

    fn send_to(&mut self, number: OfPort) {
        match self.port(number) {
            Some(port) => self.send(port),
            None if self.place.bridge.assumes_port(number) => self.transmit(number),
            None => self.refuse(DropReason::NoSuchPort(self.port_id(number))),
        }
    }

    pub(super) fn send(&mut self, port: &'a Port) {
        let id = self.port_id(port.number());
        if !self.passes(id.number, |condition| condition.is_mute) {
            return;
        }
        match port.kind() {
            PortKind::System | PortKind::Internal => self.transmit(id.number),
            PortKind::Tunnel(tunnel) => match self.encapsulate(tunnel) {
                Some(()) => self.transmit(id.number),
                None => self.refuse(DropReason::NoTunnelDestination(id)),
            },
            PortKind::Patch { .. } => match self.peer(port) {
                Some((bridge, _)) if bridge.external => self.transmit(id.number),
                Some((bridge, peer)) => self.cross(id, bridge, peer.number()),
                None => self.refuse(DropReason::NoPeer(id)),
            },
        }
    }

    fn peer(&mut self, port: &Port) -> Option<(&'a Bridge, &'a Port)> {
        // That covers the settings of the peer's bridge too.
        self.observer.consult(Subject::Patches);
        self.datapath.peer(port)
    }

    #[inline(never)]
    fn transmit(&mut self, number: OfPort) {
        let id = self.port_id(number);
        self.commit();
        self.observe(Event::Output(id));
        self.emit(DatapathAction::Output(id));
        self.mirror(Side::To, number);
    }

    /// Walks through the peer's bridge, and comes back to this one as it was.
    #[inline(never)]
    fn cross(&mut self, from: PortId, bridge: &'a Bridge, peer: OfPort) {
        self.observe(Event::Patch(from, PortId { bridge: bridge.id(), number: peer }));
        let (key, place, tracked) = (self.packet.key.clone(), self.place, self.wire.tracked);
        let tunnel_marks = self.packet.tunnel_marks();
        let action_set = std::mem::take(&mut self.action_set);
        let floor = std::mem::replace(&mut self.stack.floor, self.stack.values.len());
        self.packet.enter_bridge(peer);
        self.wire.tracked = false;
        self.place.bridge = bridge;
        let mirrored = (bridge.id() != from.bridge).then(|| std::mem::take(&mut self.mirrored));
        if self.is_heard() && !self.is_for_bfd() {
            let actions = self.enter(Jump::to(TableId::FIRST));
            self.run_on_copy(actions);
        }
        (self.packet.key, self.place, self.wire.tracked) = (key, place, tracked);
        (self.action_set, self.stack.floor) = (action_set, floor);
        self.mirrored = mirrored.unwrap_or(self.mirrored);
        self.packet.restore_tunnel_marks(&tunnel_marks);
        self.halt = self.halt.filter(|&halt| halt == Halt::Unmodelled);
    }

    pub(super) fn controller(&mut self, controller: &Controller) {
        let &Controller { max_len, id, reason, pause, .. } = controller;
        if pause {
            let (cookie, upcall) = (self.place.cookie, None);
            let action = ControllerAction { reason, paused: true, cookie, id, max_len, upcall };
            self.observe(Event::Controller);
            self.halt = Some(Halt::Suspend(Suspension::Pause(action)));
        } else {
            let reason = if controller.is_plain() { self.place.reason } else { reason };
            self.send_to_controller(reason, id, max_len, &controller.userdata);
            if !controller.userdata.is_empty()
                && let Some(upcall) = self.output.upcalls.last_mut()
            {
                upcall.meter = controller.meter;
            }
        }
    }

    #[inline(never)]
    pub(super) fn send_to_controller(
        &mut self,
        reason: u8,
        id: u16,
        max_len: u16,
        userdata: &[u8],
    ) {
        const MISS_FLOW: u8 = 6;
        let is_miss = reason == Controller::REASON_ACTION && self.place.in_miss_flow;
        let reason = if is_miss { MISS_FLOW } else { reason };
        self.commit();
        let upcall = (!userdata.is_empty()).then(|| {
            let (bridge, registers) = (self.place.bridge.id(), Registers::of(&self.packet.key));
            self.output.upcalls.push(Upcall {
                bridge,
                id,
                userdata: userdata.into(),
                meter: None,
                registers,
            });
            self.output.upcalls.len() - 1
        });
        let cookie = self.place.cookie;
        let action = ControllerAction { reason, paused: false, cookie, id, max_len, upcall };
        self.observe(Event::Controller);
        self.emit(DatapathAction::Controller(action));
    }
}
