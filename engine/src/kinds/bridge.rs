//! Bridges.

use std::sync::Arc;

use serde_json::Value;

use super::port::MTUS;
use super::port::vlans::{self, VLANS};
use crate::collections::insert_sorted;
use crate::device::patch_names;
use crate::document::forms::{flag, keyword, nested, number, optional, settings, text};
use crate::document::keys::{custom, keys};
use crate::document::values::{self, keywords};
use crate::document::{Node, Reader};
use crate::draft::Candidate;
use crate::error::{Result, refuse};
use crate::spec::check::{self, first_given, in_range, storable};
use crate::spec::{Hosts, Reference, Spec, Unique, Uniqueness, taken};
use crate::{ConfigError, MAX_DEVICE_NAME, Name, Settings, Snapshot, VlanMode};

/// The bridge that carries the networks, unless another is declared to.
pub const DEFAULT_BRIDGE: &str = "br-int";

/// Where a bridge's flows come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BridgeMode {
    /// It carries the networks, and drops what they do not admit.
    Networks,
    /// It has only its flow sets.
    Flows,
    /// It is an ordinary learning switch.
    Learning,
}

keywords!(BridgeMode { Networks = "networks", Flows = "flows", Learning = "learning" });

impl BridgeMode {
    pub(crate) fn default_for(bridge: &str, external: bool) -> Self {
        if bridge == DEFAULT_BRIDGE && !external { Self::Networks } else { Self::Learning }
    }
}

/// A bridge of the switch.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Bridge {
    pub(crate) datapath: Option<String>,
    pub(crate) other_config: Option<Settings>,
    /// Filled in once the bridge has a name, on which the default depends.
    pub(crate) mode: Option<BridgeMode>,
    pub(crate) external: bool,
    own_port: OwnPort,
    labels: Settings,
}

/// The settings of the internal port that has its bridge's name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OwnPort {
    tag: Option<u16>,
    trunks: Vec<u16>,
    vlan_mode: Option<VlanMode>,
    mtu: Option<u16>,
}

impl OwnPort {
    /// One that is left as the switch has it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets its access VLAN, or its native one.
    #[must_use]
    pub fn with_tag(self, tag: u16) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Adds a VLAN to those that it trunks.
    #[must_use]
    pub fn trunk(mut self, vlan: u16) -> Self {
        insert_sorted(&mut self.trunks, vlan);
        self
    }

    /// Says which of its tag and trunks count.
    #[must_use]
    pub fn with_vlan_mode(self, mode: VlanMode) -> Self {
        Self { vlan_mode: Some(mode), ..self }
    }

    /// Asks for an MTU.
    #[must_use]
    pub fn with_mtu(self, mtu: u16) -> Self {
        Self { mtu: Some(mtu), ..self }
    }

    /// Its access VLAN, or its native one.
    pub fn tag(&self) -> Option<u16> {
        self.tag
    }

    /// The VLANs that it trunks, sorted; empty is all.
    pub fn trunks(&self) -> &[u16] {
        &self.trunks
    }

    /// Which of its tag and trunks count, if it says.
    pub fn vlan_mode(&self) -> Option<VlanMode> {
        self.vlan_mode
    }

    /// The MTU asked for.
    pub fn mtu(&self) -> Option<u16> {
        self.mtu
    }

    fn check(&self) -> Result<()> {
        in_range("mtu", self.mtu, MTUS).and(vlans::check(self.vlan_mode, self.tag, &self.trunks))
    }
}

impl Bridge {
    /// A bridge in the default mode for its name.
    pub fn new() -> Self {
        Self::default()
    }

    /// Someone else's bridge, which gets only the patch port of a provider network.
    pub fn external() -> Self {
        Self { external: true, ..Self::default() }
    }

    /// Sets the mode.
    #[must_use]
    pub fn with_mode(self, mode: BridgeMode) -> Self {
        Self { mode: Some(mode), ..self }
    }

    /// Sets the switch's `datapath_type`.
    #[must_use]
    pub fn with_datapath(self, datapath: impl Into<String>) -> Self {
        Self { datapath: Some(datapath.into()), ..self }
    }

    /// Sets one key of the switch's `other_config`.
    #[must_use]
    pub fn with_other_config(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.other_config.get_or_insert_default().insert(key.into(), value.into());
        self
    }

    /// Sets up the internal port that has its name.
    #[must_use]
    pub fn with_own_port(self, own_port: OwnPort) -> Self {
        Self { own_port, ..self }
    }

    /// The settings of the internal port that has its name.
    pub fn own_port(&self) -> &OwnPort {
        &self.own_port
    }

    /// Where its flows come from. Means nothing for an external bridge.
    pub fn mode(&self) -> BridgeMode {
        self.mode.unwrap_or(BridgeMode::Learning)
    }

    /// The `datapath_type`; `None` leaves it as the switch has it.
    pub fn datapath(&self) -> Option<&str> {
        self.datapath.as_deref()
    }

    /// The `other_config`; `None` leaves it as the switch has it.
    pub fn other_config(&self) -> Option<&Settings> {
        self.other_config.as_ref()
    }

    /// Whether it is someone else's.
    pub fn is_external(&self) -> bool {
        self.external
    }
}

keys! {
    Bridge with labels = Bridge::new() => {
        datapath: "datapath" since 1, optional(text()),
            "The switch's `datapath_type`. Absent: left as it is.";
        other_config: "other_config" since 1, optional(settings()),
            "The switch's `other_config`. Absent: left as it is.";
        mode: "mode" since 1, custom(keyword::<BridgeMode>(), read_mode, write_mode),
            "`networks` carries the networks, and is the default for `br-int`. `flows` has only \
             its flow sets. `learning` is an ordinary switch, and the default otherwise.";
        external: "external" since 1, flag(),
            "Someone else's bridge, which gets only a patch port.";
        own_port: "own_port" since 2, nested::<OwnPort>(),
            "The internal port that has the bridge's name. What is absent is left as it is.";
    }
    OwnPort = OwnPort::new() => {
        tag: "tag" since 2, optional(number(VLANS)), "Its access VLAN, or its native one.";
        trunks: "trunks" since 2, vlans::trunks(), "The VLANs that it carries.";
        vlan_mode: "vlan_mode" since 2, optional(keyword::<VlanMode>()),
            "Which of `tag` and `trunks` count.";
        mtu: "mtu" since 2, optional(number(MTUS)), "The MTU to ask for.";
    }
}

fn read_mode(bridge: &mut Bridge, node: &Node, _: &mut Reader) -> Result<()> {
    values::keyword(node).map(|mode| bridge.mode = Some(mode))
}

fn write_mode(bridge: &Bridge, name: &str) -> Option<Value> {
    let default = BridgeMode::default_for(name, bridge.external);
    bridge.mode.filter(|mode| *mode != default).map(|mode| mode.to_string().into())
}

/// Held by the bridge that is declared to carry the networks.
pub(crate) static NETWORKS_MODE: Uniqueness = Uniqueness(|_, holder| {
    ConfigError::new(format!("{holder} is in mode `networks` too"))
        .suggest("only one bridge can be: set the other's `mode` to `flows` or `learning`")
        .in_key("mode")
});

/// The name of a bridge or an interface on this host, which is the scope.
pub(super) static DEVICE_NAME: Uniqueness = Uniqueness(|device, holder| {
    let mend = "bridges and interfaces share one set of names: choose another";
    taken(format!("the device name `{}`", device.scope()), holder, mend).in_key("interface")
});

impl Spec for Bridge {
    const KEY: &str = "bridges";
    const NOUN: &str = "bridge";
    const ABOUT: &str = "Bridges. `br-int` need not be declared.";
    const SINCE: u32 = 1;
    const HOSTS: Hosts = Hosts::All;
    const LONGEST_NAME: usize = MAX_DEVICE_NAME;

    fn check(&self, name: &str) -> Result<()> {
        check::device_name(name)?;
        storable("datapath", self.datapath().unwrap_or_default())?;
        self.other_config().map_or(Ok(()), |other| check::settings("other_config", other))?;
        self.own_port.check().map_err(|error| error.in_key("own_port"))?;
        let managed = first_given([
            ("own_port", self.own_port != OwnPort::new()),
            ("mode", self.mode() != BridgeMode::Learning),
            ("datapath", self.datapath.is_some()),
            ("other_config", self.other_config.is_some()),
        ]);
        match managed {
            Some(key) if self.external => refuse(
                key,
                format!("flowsnap does not set `{key}` on an external bridge"),
                format!("remove `{key}` or `external`"),
            ),
            _ => Ok(()),
        }
    }

    fn references(&self) -> Vec<Reference<'_>> {
        Vec::new()
    }

    fn uniques(&self, name: &Name, _: &Snapshot) -> Vec<Unique> {
        let [patch, _] = patch_names(name);
        let mut uniques = vec![DEVICE_NAME.within(name, ()), DEVICE_NAME.within(&patch, ())];
        uniques.extend((self.mode() == BridgeMode::Networks).then(|| NETWORKS_MODE.of(())));
        uniques
    }

    fn check_fit(&self, _: &Name, _: &Candidate) -> Result<()> {
        Ok(())
    }

    fn may_break_referrers(&self, old: &Self) -> bool {
        (old.mode, old.external) != (self.mode, self.external)
    }

    fn take_name(self: &mut Arc<Self>, name: &str) {
        if self.mode.is_none() {
            Arc::make_mut(self).mode = Some(BridgeMode::default_for(name, self.external));
        }
    }
}
