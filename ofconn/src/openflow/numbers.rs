//! The protocol's numbers.

pub(super) const VERSION: u8 = 6;
pub(super) const NICIRA: u32 = 0x2320;
pub(super) const ALL_TABLES: u8 = 0xff;
/// As a port, a group or a buffer: none in particular.
pub(super) const ANY: u32 = u32::MAX;

/// Types of message.
pub(super) mod kind {
    pub(crate) const HELLO: u8 = 0;
    pub(crate) const ERROR: u8 = 1;
    pub(crate) const ECHO_REQUEST: u8 = 2;
    pub(crate) const ECHO_REPLY: u8 = 3;
    pub(crate) const EXPERIMENTER: u8 = 4;
    pub(crate) const SET_CONFIG: u8 = 9;
    pub(crate) const PORT_STATUS: u8 = 12;
    pub(crate) const PACKET_OUT: u8 = 13;
    pub(crate) const FLOW_MOD: u8 = 14;
    pub(crate) const GROUP_MOD: u8 = 15;
    pub(crate) const MULTIPART_REQUEST: u8 = 18;
    pub(crate) const MULTIPART_REPLY: u8 = 19;
    pub(crate) const BARRIER_REQUEST: u8 = 20;
    pub(crate) const BARRIER_REPLY: u8 = 21;
    pub(crate) const SET_ASYNC: u8 = 28;
    pub(crate) const METER_MOD: u8 = 29;
    pub(crate) const REQUEST_FORWARD: u8 = 32;
    pub(crate) const BUNDLE_CONTROL: u8 = 33;
    pub(crate) const BUNDLE_ADD: u8 = 34;
}

/// Types of multipart message.
pub(super) mod multipart {
    pub(crate) const DESCRIPTION: u16 = 0;
    pub(crate) const FLOWS: u16 = 1;
    pub(crate) const AGGREGATE: u16 = 2;
    pub(crate) const PORT_STATISTICS: u16 = 4;
    pub(crate) const GROUP_STATISTICS: u16 = 6;
    pub(crate) const GROUPS: u16 = 7;
    pub(crate) const METER_STATISTICS: u16 = 9;
    pub(crate) const METERS: u16 = 10;
    pub(crate) const PORTS: u16 = 13;
    pub(crate) const MONITOR: u16 = 16;
}

/// Transaction ids. A session does one thing at a time, so each purpose needs only one.
pub(super) mod xid {
    pub(crate) const OTHER: u32 = 1;
    pub(crate) const COMMIT: u32 = 2;
    pub(crate) const DISCARD: u32 = 3;
    pub(crate) const PACKET: u32 = 4;
    /// The flow-mods of a bundle count up from here, so an error names its flow.
    pub(crate) const FIRST_FLOW_MOD: u32 = 16;
}

pub(super) mod instruction {
    pub(crate) const GOTO_TABLE: u16 = 1;
    pub(crate) const WRITE_METADATA: u16 = 2;
    pub(crate) const WRITE_ACTIONS: u16 = 3;
    pub(crate) const APPLY_ACTIONS: u16 = 4;
    pub(crate) const CLEAR_ACTIONS: u16 = 5;
}

pub(super) mod action {
    pub(crate) const OUTPUT: u16 = 0;
    pub(crate) const PUSH_VLAN: u16 = 17;
    pub(crate) const POP_VLAN: u16 = 18;
    pub(crate) const SET_QUEUE: u16 = 21;
    pub(crate) const GROUP: u16 = 22;
    pub(crate) const DEC_TTL: u16 = 24;
    pub(crate) const SET_FIELD: u16 = 25;
    pub(crate) const COPY_FIELD: u16 = 28;
    pub(crate) const METER: u16 = 29;
    pub(crate) const EXPERIMENTER: u16 = 0xffff;
}

/// Subtypes of Nicira's actions.
pub(super) mod nx {
    pub(crate) const RESUBMIT: u16 = 1;
    pub(crate) const POP_QUEUE: u16 = 5;
    pub(crate) const NOTE: u16 = 8;
    pub(crate) const RESUBMIT_TABLE: u16 = 14;
    pub(crate) const OUTPUT_REG: u16 = 15;
    pub(crate) const LEARN: u16 = 16;
    pub(crate) const EXIT: u16 = 17;
    pub(crate) const FIN_TIMEOUT: u16 = 19;
    pub(crate) const CONTROLLER: u16 = 20;
    pub(crate) const STACK_PUSH: u16 = 27;
    pub(crate) const STACK_POP: u16 = 28;
    pub(crate) const CONJUNCTION: u16 = 34;
    pub(crate) const CT: u16 = 35;
    pub(crate) const NAT: u16 = 36;
    pub(crate) const CONTROLLER2: u16 = 37;
    pub(crate) const CLONE: u16 = 42;
    pub(crate) const CT_CLEAR: u16 = 43;
    pub(crate) const RESUBMIT_TABLE_CT: u16 = 44;
    pub(crate) const LEARN2: u16 = 45;
    pub(crate) const CHECK_PKT_LARGER: u16 = 49;
}

/// Properties of the extended `controller` action.
pub(super) mod controller {
    pub(crate) const MAX_LEN: u16 = 0;
    pub(crate) const ID: u16 = 1;
    pub(crate) const REASON: u16 = 2;
    pub(crate) const USERDATA: u16 = 3;
    pub(crate) const PAUSE: u16 = 4;
    pub(crate) const METER: u16 = 5;
}

/// The header of one part of a `learn` action.
pub(super) mod learn_spec {
    pub(crate) const BITS: u16 = 0x3ff;
    pub(crate) const IMMEDIATE: u16 = 1 << 13;
    pub(crate) const PURPOSE: u16 = 3 << 11;
    pub(crate) const MATCH: u16 = 0;
    pub(crate) const LOAD: u16 = 1 << 11;
    pub(crate) const OUTPUT: u16 = 2 << 11;
}

/// The type of the errors that concern a bundle as a whole.
pub(super) const BUNDLE_FAILED: u16 = 17;

/// An error's type and code, in words.
pub(super) fn describe_error(kind: u16, code: u16) -> String {
    let meaning = match (kind, code) {
        (0, _) => {
            "it does not offer OpenFlow 1.5, so it is older than 2.15 or its `protocols` lack that"
        }
        (1, 5) | (5, 4) => "permission denied",
        (1, 9) | (3, 2) | (5, 2) => "a table number is not usable there",
        (2, 4) => "an output port is not valid",
        (2, 5 | 15) => "an action has an invalid argument",
        (2, 9) => "the group does not exist",
        (2, 10) => "an action needs something that the match does not guarantee",
        (2, 11) => "the actions are in an unsupported order",
        (2, 17) | (12, 3) => "the meter does not exist",
        (2, _) => "an action is not acceptable",
        (3, _) => "an instruction is not acceptable",
        (4, 9) => "a matched field lacks its prerequisite",
        (4, _) => "the match is not acceptable",
        (5, 1) => "the table is full",
        (5, 3) => "it overlaps another flow",
        (6, _) => "the group is not acceptable",
        (12, 2 | 10) => "the datapath has no such meter to give",
        (12, 11) => "the datapath takes fewer bands",
        (12, _) => "the meter is not acceptable",
        (BUNDLE_FAILED, 14) => "the bundle timed out",
        (BUNDLE_FAILED, _) => "the bundle failed",
        (0xffff, _) => "an extension that it uses is not acceptable",
        _ => "the request is not acceptable",
    };
    format!("{meaning} (OpenFlow error {kind}/{code})")
}
