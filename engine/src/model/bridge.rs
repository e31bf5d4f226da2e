use super::Settings;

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
