//! What the tables tell each other. `reg15` stays zero, for the flow table's own use.
//!
//! The datapath freezes registers at `ct` and thaws them under whatever flows there are by then. So
//! a later pass trusts [`ZONE`] alone, and looks up the rest again.

use flowsnap_flow::{Field, Subfield};

/// 1 if the rules last consulted allow the packet, else 0.
pub(super) const ALLOWED: Field = Field::Reg0;

/// The conntrack zone of the port whose firewall the packet is in: the sender's, later the
/// receiver's. It is 0 for a sender that is not checked here.
pub(super) const ZONE: Field = Field::Reg1;
pub(super) const ZONE_NUMBER: Subfield = Subfield::new(ZONE, 0, 16);

/// The OpenFlow number of that port.
pub(super) const PORT: Field = Field::Reg5;
pub(super) const PORT_NUMBER: Subfield = Subfield::new(PORT, 0, 16);

/// The profile of that port. In a flood, 0 stands for the ports without port security.
pub(super) const PROFILE: Field = Field::Reg2;

/// In [`PROFILE`]: the port has lost its port security while the packet was on its way. No id is
/// this large.
pub(super) const UNSECURED: u32 = u32::MAX;

pub(super) const NETWORK: Field = Field::Reg3;

/// The chunk that a flood has come to.
pub(super) const CHUNK: Field = Field::Reg4;

/// A claim that is being checked: its kind, above the claimed MAC.
pub(super) const CLAIM: Field = Field::Xreg3;
pub(super) const CLAIM_KIND: Subfield = Subfield::new(CLAIM, 48, 16);
pub(super) const CLAIMED_MAC: Subfield = Subfield::new(CLAIM, 0, 48);

/// The address that is claimed with that MAC. An IPv4 address takes the low quarter.
pub(super) const CLAIMED_IPV6: Field = Field::Xxreg2;
pub(super) const CLAIMED_IPV4: Field = Field::Reg11;
