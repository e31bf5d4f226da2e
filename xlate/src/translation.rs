//! The result of translating a packet.

use flowsnap_flow::protocol::{eth_type, ip_proto, tun_flags};
use flowsnap_flow::{Field, Key, Match, OfPort, Printer};

use crate::{
    BridgeId, Continuation, Datapath, DatapathAction, DatapathParts, PortId, Sighting, Upcall,
    Verdict, action_text,
};

/// What the datapath must do with a packet, and with which other packets it may do the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Translation {
    pub(crate) verdict: Verdict,
    pub(crate) mask: Key,
    pub(crate) actions: Vec<DatapathAction>,
    pub(crate) continuations: Vec<Continuation>,
    pub(crate) sightings: Vec<Sighting>,
    pub(crate) upcalls: Vec<Upcall>,
    /// The bridge of each meter among the actions.
    pub(crate) meters: Vec<(u32, BridgeId)>,
    /// Those of the [asides](crate::aside) that count its packets.
    pub(crate) tags: Vec<u32>,
}

impl Translation {
    /// What becomes of the packet.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The actions.
    pub fn actions(&self) -> &[DatapathAction] {
        &self.actions
    }

    /// The megaflow mask. A packet with the same [`Start`](super::Start) that agrees with this
    /// one on these bits has the same actions.
    ///
    /// Registers and metadata are not in it, since a datapath has none. It relies on keys being
    /// zero in fields that their packet lacks, such as tunnel fields off a tunnel.
    pub fn mask(&self) -> &Key {
        &self.mask
    }

    /// Where each [`Recirculate`](DatapathAction::Recirculate) action goes on.
    pub fn continuations(&self) -> &[Continuation] {
        &self.continuations
    }

    /// What `normal` would learn from the packet.
    pub fn sightings(&self) -> &[Sighting] {
        &self.sightings
    }

    /// The ports that the packet leaves by, in order.
    pub fn outputs(&self) -> impl Iterator<Item = PortId> {
        self.actions.iter().filter_map(|action| match action {
            DatapathAction::Output(port) => Some(*port),
            _ => None,
        })
    }

    /// The actions as `ofproto/trace --names` writes them, with recirculation ids counted from
    /// `first_id`.
    #[doc(hidden)]
    pub fn actions_text(&self, datapath: &Datapath, packet: &Key, first_id: u32) -> String {
        let ipv6 = packet.get(Field::EthType) == eth_type::IPV6.into();
        action_text::actions(datapath, &self.actions, ipv6, first_id)
    }

    /// The megaflow of a packet in this bridge, as `ofproto/trace --names` writes it.
    pub(crate) fn megaflow_text(
        &self,
        datapath: &Datapath,
        bridge: BridgeId,
        packet: &Key,
    ) -> String {
        let mut megaflow = Match::from_key(packet, &self.mask);
        // The switch's datapath tells packets that lack a tag or an option apart by itself.
        use Field::{InnerVlanTci, TunFlags, TunGbpFlags, TunGbpId, TunMetadata0, VlanTci};
        for optional in [VlanTci, InnerVlanTci, TunGbpId, TunGbpFlags, TunMetadata0] {
            if packet.get(optional) == 0 {
                megaflow.remove(optional);
            }
        }
        if packet.get(Field::IpProto) != ip_proto::TCP.into() {
            megaflow.remove(Field::TcpFlags);
        }
        megaflow.remove(Field::PktLen);
        let (flags, oam) = (megaflow.get(TunFlags), u128::from(tun_flags::OAM));
        megaflow.remove(TunFlags);
        megaflow.set(TunFlags, flags.value, flags.mask & (!oam | flags.value));
        let name =
            |number: OfPort| Some(datapath.port(PortId { bridge, number })?.device().to_owned());
        Printer::with_port_names(&name).megaflow(&megaflow).to_string()
    }
}
