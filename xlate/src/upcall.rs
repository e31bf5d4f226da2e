//! What a switch of our own needs to be its own controller.

use flowsnap_flow::{Action, Field, Key, OfPort, TableId};

use crate::continuation::{Pending, Registers};
use crate::mirror::OutputSet;
use crate::{BridgeId, Continuation, ControllerAction, Translation};

/// What a controller is told beside the packet. Only an action with `userdata` has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upcall {
    /// The bridge whose flow sends it.
    pub bridge: BridgeId,
    /// Which controller connections get it.
    pub id: u16,
    /// The action's bytes.
    pub userdata: Vec<u8>,
    /// The meter that this copy alone must pass.
    pub meter: Option<u32>,
    pub(crate) registers: Registers,
}

impl Upcall {
    /// The upcall of one of `translation`'s actions.
    pub fn of<'a>(translation: &'a Translation, action: &ControllerAction) -> Option<&'a Self> {
        translation.upcalls.get(action.upcall?)
    }

    /// `packet` with the ingress port and the registers that the flows had given it by then.
    pub fn restored(&self, mut packet: Key) -> Key {
        self.registers.restore(&mut packet);
        packet
    }
}

/// The bridge whose meter `translation` means by `id`.
pub fn meter_bridge(translation: &Translation, id: u32) -> Option<BridgeId> {
    translation.meters.iter().find(|(meter, _)| *meter == id).map(|(_, bridge)| *bridge)
}

/// Where a frame starts that a controller gives to `bridge`, with these actions.
pub fn packet_out(bridge: BridgeId, actions: Vec<Action>) -> Continuation {
    let table = TableId::FIRST;
    let key = Key::ZERO.with(Field::InPort, OfPort::CONTROLLER);
    Continuation {
        bridge,
        table,
        registers: Registers::of(&key.with(Field::ActsetOutput, OfPort::UNSET)),
        tracked: false,
        exits: false,
        mirrored: OutputSet::default(),
        stack: Vec::new(),
        action_set: Vec::new(),
        pending: vec![Pending { table, cookie: 0, actions }],
    }
}
