//! What is known of somebody else's bridge, beyond its flows and ports.

use std::collections::BTreeMap;

use flowsnap_flow::{MacAddr, OfPort, TableId};

use crate::{BridgeId, Datapath, DatapathParts, MacTable};

/// What a dump or a live switch has told of a bridge. A program's bridges have none.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// Its ports are only those that a dump mentions.
    pub is_from_dump: bool,
    /// All of its ports are listed, whatever a dump mentions.
    pub has_all_ports: bool,
    /// The tables that a dump calls by name. Their numbers are made up.
    pub table_names: BTreeMap<TableId, String>,
    /// Where it has learned each MAC of each VLAN.
    pub macs: BTreeMap<(u16, MacAddr), OfPort>,
    /// The ports that are not as usual.
    pub ports: BTreeMap<OfPort, PortCondition>,
    /// Why `normal` gives no verdict there, if it gives none.
    pub doubt_of_normal: Option<String>,
}

/// How a port differs from one that is up and takes all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortCondition {
    /// Groups and bundles pass it over.
    pub is_down: bool,
    /// What comes in there is dropped.
    pub is_deaf: bool,
    /// Nothing is sent there.
    pub is_mute: bool,
    /// `flood` and `normal` flood nothing there.
    pub is_unflooded: bool,
    /// Why a packet that passes it gets no verdict.
    pub doubt: Option<String>,
}

/// The MACs that a datapath's surveys have.
pub(crate) struct SurveyedMacs<'a>(pub(crate) &'a Datapath);

impl MacTable for SurveyedMacs<'_> {
    fn port_of(&self, bridge: BridgeId, vlan: u16, mac: MacAddr) -> Option<OfPort> {
        self.0.bridge(bridge)?.survey()?.macs.get(&(vlan, mac)).copied()
    }
}
