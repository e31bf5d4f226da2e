use std::sync::Arc;

use flowsnap_flow::Flow;

use crate::Name;

/// A user's own flows, for a bridge in mode `flows`.
///
/// ```
/// # use flowsnap_engine as flowsnap;
/// use flowsnap::FlowSet;
///
/// let set = FlowSet::new("br0", ["priority=0,actions=normal".parse()?, "udp,actions=drop".parse()?]);
/// assert_eq!(set.flows().len(), 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FlowSet {
    bridge: Name,
    flows: Vec<Arc<Flow>>,
}

impl FlowSet {
    /// A set of `flows` for `bridge`.
    pub fn new(bridge: impl Into<Name>, flows: impl IntoIterator<Item = Flow>) -> Self {
        let mut flows: Vec<_> = flows.into_iter().map(Arc::new).collect();
        flows.sort_unstable();
        flows.dedup();
        Self { bridge: bridge.into(), flows }
    }

    /// The bridge that gets the flows.
    pub fn bridge(&self) -> &Name {
        &self.bridge
    }

    /// The flows, sorted, each once.
    pub fn flows(&self) -> &[Arc<Flow>] {
        &self.flows
    }
}
