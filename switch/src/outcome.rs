//! What became of a frame.

use crate::Damage;
use flowsnap_xlate::{Datapath, DropReason, PortId, TunnelHeader};

/// A frame that left the switch.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The port that it left by.
    pub port: PortId,
    /// That port's name.
    pub name: String,
    /// The frame, as the actions left it.
    pub frame: Vec<u8>,
    /// Its outer header, if the port is a tunnel.
    pub tunnel: Option<TunnelHeader>,
    /// Whether the port is a mirror's output, so that this is only a copy.
    pub is_copy: bool,
    /// The [`Outcome::serial`] of the frame that it came from, which differs for a fragment that
    /// had been held.
    pub serial: u64,
}

/// Why a frame went nowhere.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Loss {
    /// The flows dropped it.
    Dropped(DropReason),
    /// It is a fragment, and waits for the rest of its datagram.
    Held,
    /// It went only to a controller, which sent nothing because of it.
    Controller,
    /// It met an action that is not modelled.
    Unmodelled,
    /// It went round the datapath too many times.
    TooManyPasses,
    /// It is shorter than an Ethernet header.
    Runt,
    /// No port has the name, or takes the tunnel, that it came in by.
    NoIngress,
    /// A meter's rate was exceeded.
    Metered,
}

impl Loss {
    /// A phrase such as `no flow matches in table 3 of br-int`.
    pub fn describe(self, datapath: &Datapath) -> String {
        match self {
            Self::Dropped(reason) => return reason.describe(datapath),
            Self::Held => "the fragment waits for the rest of its datagram",
            Self::Controller => "sent to a controller",
            Self::Unmodelled => "reached an action that is not modelled",
            Self::TooManyPasses => "recirculated too many times",
            Self::Metered => "over the rate of a meter",
            Self::Runt => "shorter than an Ethernet header",
            Self::NoIngress => "there is no such port to come in by",
        }
        .to_owned()
    }
}

/// What the switch did because of one frame.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outcome {
    pub(crate) serial: u64,
    pub(crate) deliveries: Vec<Delivery>,
    pub(crate) loss: Option<Loss>,
    pub(crate) damage: Option<Damage>,
    /// The frame was dropped, and all that left is the answer of a rule that rejects.
    pub(crate) is_rejected: bool,
}

impl Outcome {
    /// How many frames the switch had been given before this one.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// The frames that left, in order. The fragment that completes a datagram brings the others.
    /// What flowsnap sends because of the frame, such as a lease, comes last.
    pub fn deliveries(&self) -> &[Delivery] {
        &self.deliveries
    }

    /// The names of the ports that frames left by, sorted, each once.
    pub fn ports(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.deliveries.iter().map(|it| it.name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// If nothing left but mirrors' copies and the answer to a rejected packet, the last reason why.
    pub fn loss(&self) -> Option<Loss> {
        self.loss
            .filter(|_| self.is_rejected || self.deliveries.iter().all(|delivery| delivery.is_copy))
    }

    /// What is wrong with the frame. Flows still decide on a damaged frame, by what could be read.
    pub fn damage(&self) -> Option<Damage> {
        self.damage
    }
}
