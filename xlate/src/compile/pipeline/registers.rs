//! What the tables tell each other. `reg15` stays zero, for the flow table's own use.

use flowsnap_flow::{Field, Subfield};

/// 1 if the rules last consulted allow the packet, else 0.
pub(super) const ALLOWED: Field = Field::Reg0;

/// The number of the port whose firewall the packet is in: the sender's, later the receiver's.
pub(super) const PORT: Field = Field::Reg1;

/// [`PORT`], as wide as an output or a conntrack zone needs it.
pub(super) const PORT_NUMBER: Subfield = Subfield::new(PORT, 0, 16);

/// The profile of that port, or 0 if it has no port security.
pub(super) const PROFILE: Field = Field::Reg2;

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
