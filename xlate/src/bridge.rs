//! One bridge: its flow tables, groups and ports.

use std::fmt;
use std::sync::Arc;

use flowsnap_flow::{Flow, FlowKey, Group, GroupId, OfPort, TableId};

use crate::classifier::Classifier;
use crate::hash_trie::HashTrie;
use crate::port::name_key;
use crate::select::InstalledGroup;
use crate::{Mirrors, Port, PortCondition, Survey};

/// Names a bridge. It follows from the name alone, so it is the same in every [`Datapath`].
///
/// [`Datapath`]: super::Datapath
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BridgeId(pub(crate) u64);

impl BridgeId {
    /// The id of the bridge with this name.
    pub fn of(name: &str) -> Self {
        Self(name_key(name))
    }
}

/// How flow tables see IP fragments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FragmentMode {
    /// Every fragment is looked up with its transport ports as zero.
    #[default]
    Normal,
    /// Fragments are dropped.
    Drop,
    /// A first fragment is looked up with its real ports.
    NxMatch,
}

/// A bridge of a [`Datapath`](super::Datapath).
#[derive(Clone)]
pub struct Bridge {
    id: BridgeId,
    name: Arc<str>,
    fragment_mode: FragmentMode,
    pub(crate) external: bool,
    /// See [`allow_assumptions`].
    pub(crate) may_assume: bool,
    pub(crate) tables: Vec<Classifier>,
    flow_count: usize,
    mirrors: Option<Arc<Mirrors>>,
    pub(crate) groups: HashTrie<Arc<InstalledGroup>>,
    pub(crate) ports: HashTrie<Arc<Port>>,
    /// It was read from a dump, which does not list ports, so any number may be one.
    pub(crate) has_every_port: bool,
    survey: Option<Arc<Survey>>,
}

/// A number that only this bridge has.
pub fn bridge_number(bridge: BridgeId) -> u64 {
    bridge.0
}

/// Says whether translation in `bridge` may assume what it cannot know, instead of giving up. A select
/// group that hashes fields then chooses by a hash of our own, though each build of a switch may have
/// another. A frame whose length is not given is taken to be short.
pub fn allow_assumptions(bridge: &mut Bridge, is_allowed: bool) {
    bridge.may_assume = is_allowed;
}

pub(crate) fn port_key(number: OfPort) -> u64 {
    u64::from(number.get()) << 48
}

fn group_key(id: GroupId) -> u64 {
    u64::from(id.get()).reverse_bits()
}

impl Bridge {
    pub(crate) fn new(name: &str) -> Self {
        Self {
            id: BridgeId::of(name),
            name: name.into(),
            fragment_mode: FragmentMode::default(),
            external: false,
            may_assume: false,
            tables: Vec::new(),
            flow_count: 0,
            mirrors: None,
            groups: HashTrie::Empty,
            ports: HashTrie::Empty,
            has_every_port: false,
            survey: None,
        }
    }

    /// Its id.
    pub fn id(&self) -> BridgeId {
        self.id
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How its tables see fragments.
    pub fn fragment_mode(&self) -> FragmentMode {
        self.fragment_mode
    }

    /// Changes how its tables see fragments.
    pub fn set_fragment_mode(&mut self, mode: FragmentMode) {
        self.fragment_mode = mode;
    }

    /// Says whether its flows are someone else's, and unknown. A packet for a patch port that
    /// leads to such a bridge is then simply output to that port.
    pub fn set_external(&mut self, external: bool) {
        self.external = external;
    }

    /// Whether its flows are someone else's, and unknown.
    pub fn is_external(&self) -> bool {
        self.external
    }

    /// All that decides a translation, other than flows, groups, ports and mirrors.
    pub(crate) fn settings(&self) -> (FragmentMode, [bool; 3]) {
        // Every field is named, so that a new one cannot be forgotten here.
        let Self {
            fragment_mode,
            external,
            may_assume,
            has_every_port,
            id: _,
            name: _,
            flow_count: _,
            tables: _,
            mirrors: _,
            groups: _,
            ports: _,
            // Only traces read it, and those are not cached.
            survey: _,
        } = *self;
        (fragment_mode, [external, may_assume, has_every_port])
    }

    #[inline]
    pub(crate) fn table(&self, table: TableId) -> Option<&Classifier> {
        self.tables.get(usize::from(table.get()))
    }

    fn table_mut(&mut self, table: TableId) -> &mut Classifier {
        let index = usize::from(table.get());
        if self.tables.len() <= index {
            self.tables.resize_with(index + 1, Classifier::default);
        }
        &mut self.tables[index]
    }

    /// Adds a flow, and returns the one with the same key that it replaces.
    pub fn put_flow(&mut self, flow: Arc<Flow>) -> Option<Arc<Flow>> {
        let replaced = self.table_mut(flow.key.table).insert(&flow);
        self.flow_count += usize::from(replaced.is_none());
        replaced
    }

    /// Removes the flow with this key, and returns it.
    pub fn remove_flow(&mut self, key: &FlowKey) -> Option<Arc<Flow>> {
        let removed = self.table_mut(key.table).remove(key);
        self.flow_count -= usize::from(removed.is_some());
        removed
    }

    /// Its flows, table by table.
    pub fn flows(&self) -> impl Iterator<Item = &Arc<Flow>> {
        self.tables.iter().flat_map(|table| table.flows())
    }

    /// How many flows it has.
    pub fn flow_count(&self) -> usize {
        self.flow_count
    }

    /// Adds a group, or replaces the one with its id.
    pub fn put_group(&mut self, group: Group) {
        self.groups.insert(group_key(group.id), Arc::new(InstalledGroup::new(group)));
    }

    /// Removes the group with this id, if there is one.
    pub fn remove_group(&mut self, id: GroupId) {
        self.groups.remove(group_key(id));
    }

    pub(crate) fn group(&self, id: GroupId) -> Option<&InstalledGroup> {
        self.groups.get(group_key(id)).map(|group| &**group)
    }

    /// Its mirrors, if it has any.
    #[inline]
    pub fn mirrors(&self) -> Option<&Mirrors> {
        self.mirrors.as_deref()
    }

    /// Replaces its mirrors.
    pub fn set_mirrors(&mut self, mirrors: Option<Mirrors>) {
        self.mirrors = mirrors.map(Arc::new);
    }

    /// Whether a port is kept for mirrors' copies.
    #[inline]
    pub fn is_mirror_output(&self, port: OfPort) -> bool {
        self.mirrors().is_some_and(|mirrors| mirrors.is_output(port))
    }

    /// The port with this number.
    #[inline]
    pub fn port(&self, number: OfPort) -> Option<&Port> {
        self.ports.get(port_key(number)).map(|port| &**port)
    }

    /// Its ports, by number.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.values().map(|port| &**port)
    }

    /// What a dump or a live switch has told of it.
    #[inline]
    pub fn survey(&self) -> Option<&Survey> {
        self.survey.as_deref()
    }

    /// The same, to add to.
    pub fn survey_mut(&mut self) -> &mut Survey {
        Arc::make_mut(self.survey.get_or_insert_default())
    }

    /// How a port is unusual, if it is.
    #[inline]
    pub(crate) fn condition(&self, port: OfPort) -> Option<&PortCondition> {
        self.survey()?.ports.get(&port)
    }

    /// The name that a dump gave a table.
    pub fn table_name(&self, table: TableId) -> Option<&str> {
        self.survey()?.table_names.get(&table).map(String::as_str)
    }

    /// Whether a port with this number is taken to exist, though it is not listed.
    pub(crate) fn assumes_port(&self, number: OfPort) -> bool {
        self.has_every_port
            && (number == OfPort::LOCAL || (1..=OfPort::MAX.get()).contains(&number.get()))
    }
}

impl fmt::Debug for Bridge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bridge = f.debug_struct("Bridge");
        bridge.field("name", &self.name).field("flows", &self.flow_count).finish_non_exhaustive()
    }
}
