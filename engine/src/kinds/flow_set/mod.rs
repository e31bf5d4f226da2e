//! Flow sets.

mod action_set;
pub(crate) mod names;
pub(crate) mod needs;

use std::collections::BTreeSet;
use std::sync::Arc;

use flowsnap_flow::{Flow, Group, Meter, Need, ParseError, Parser};
use names::{Line, Named, PortNames};
use serde_json::{Value, json};

use crate::document::forms::{device_name, text};
use crate::document::keys::{custom, keys};
use crate::document::{Node, Reader, values};
use crate::draft::{Candidate, Edited};
use crate::error::{Result, refuse};
use crate::spec::{Hosts, ObjectId, Reference, Spec, Unique, Uniqueness};
use crate::{BridgeMode, ConfigError, Kind, Name, Settings, Snapshot};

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
    flows: Flows,
    groups: Vec<Group>,
    meters: Vec<Meter>,
    named: Arc<Named>,
    labels: Settings,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Flows {
    sorted: Vec<Arc<Flow>>,
    /// The groups and meters that they use, so that asking does not cost a look at each flow.
    needs: BTreeSet<Need>,
}

impl FlowSet {
    /// A set of `flows` for `bridge`.
    pub fn new(bridge: impl Into<Name>, flows: impl IntoIterator<Item = Flow>) -> Self {
        let mut set = Self {
            bridge: bridge.into(),
            flows: Flows::default(),
            groups: Vec::new(),
            meters: Vec::new(),
            named: Arc::default(),
            labels: Settings::new(),
        };
        set.add_flows(flows);
        set
    }

    fn add_flows(&mut self, flows: impl IntoIterator<Item = Flow>) {
        let Flows { sorted, needs } = &mut self.flows;
        for flow in flows {
            needs.extend(Need::of_actions(&flow.actions));
            sorted.push(Arc::new(flow));
        }
        sorted.sort_unstable();
        sorted.dedup();
    }

    /// Adds OpenFlow groups, which any flow set of the bridge may use.
    #[must_use]
    pub fn with_groups(mut self, groups: impl IntoIterator<Item = Group>) -> Self {
        self.groups.extend(groups);
        self.groups.sort_by_key(|group| group.id);
        self.groups.dedup();
        self
    }

    /// Adds meters, which any flow set of the bridge may use.
    #[must_use]
    pub fn with_meters(mut self, meters: impl IntoIterator<Item = Meter>) -> Self {
        self.meters.extend(meters);
        self.meters.sort_by_key(|meter| meter.id);
        self.meters.dedup();
        self
    }

    /// The bridge that gets the flows.
    pub fn bridge(&self) -> &Name {
        &self.bridge
    }

    /// The flows, sorted, each once.
    pub fn flows(&self) -> &[Arc<Flow>] {
        &self.flows.sorted
    }

    /// The OpenFlow groups, by rising number.
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// The meters, by rising number.
    pub fn meters(&self) -> &[Meter] {
        &self.meters
    }
}

keys! {
    FlowSet with labels = FlowSet::new("", []) => {
        bridge: "bridge" since 1, device_name(), "A bridge in mode `flows`.".required();
        flows: "flows" since 1, custom(lines(), read_flows, write_flows),
            "Flows in ovs-ofctl's syntax: a list, or a text with one a line.".always_written();
        named: "file" since 1, custom(text(), read_file, |_, _| None),
            "A file with more, one a line, relative to this document.";
        groups: "groups" since 2, custom(lines(), read_groups, write_groups),
            "OpenFlow groups in ovs-ofctl's syntax: a list, or a text with one a line."
            .always_written();
        meters: "meters" since 2, custom(lines(), read_meters, |set, _| write(&set.meters)),
            "Meters in ovs-ofctl's syntax: a list, or a text with one a line.";
    }
}

/// The schema of a list of texts, or of one text.
fn lines() -> Value {
    json!({ "type": ["array", "string"], "items": { "type": "string" } })
}

fn read_flows(set: &mut FlowSet, node: &Node, reader: &mut Reader) -> Result<()> {
    let flows = read_lines(set, node, reader)?;
    set.add_flows(flows);
    Ok(())
}

fn read_groups(set: &mut FlowSet, node: &Node, reader: &mut Reader) -> Result<()> {
    let groups = read_lines(set, node, reader)?;
    *set = set.clone().with_groups(groups);
    Ok(())
}

/// Returns those that name no port.
fn read_lines<T: Line>(set: &mut FlowSet, node: &Node, reader: &Reader) -> Result<Vec<T>> {
    let (ports, named) = (PortNames::new(reader, &set.bridge), Arc::make_mut(&mut set.named));
    let read = |text: &str| ports.read(text, named).map_err(|it| ports.explain::<T>(&it));
    Ok(values::texts(node, read)?.into_iter().flatten().collect())
}

fn write_flows(set: &FlowSet, _: &str) -> Option<Value> {
    Some(set.named.flows.write(set.flows().iter()).into()).filter(|it| *it != json!([]))
}

fn write_groups(set: &FlowSet, _: &str) -> Option<Value> {
    Some(set.named.groups.write(set.groups.iter()).into()).filter(|it| *it != json!([]))
}

fn read_meters(set: &mut FlowSet, node: &Node, _: &mut Reader) -> Result<()> {
    let parse = |text: &str| Parser::strict().meters(text).map_err(|it| explain(&it, "meter"));
    *set = set.clone().with_meters(values::texts(node, parse)?.concat());
    Ok(())
}

fn write(lines: &[impl ToString]) -> Option<Value> {
    Some(lines.iter().map(ToString::to_string).collect())
}

fn explain(error: &ParseError, noun: &str) -> ConfigError {
    let usual = format!("write {noun}s as `ovs-ofctl add-{noun}` takes them");
    ConfigError::new(error.cause()).suggest(error.suggestion().unwrap_or(&usual))
}

fn read_file(set: &mut FlowSet, node: &Node, reader: &mut Reader) -> Result<()> {
    let file = reader.file(node)?;
    let ports = PortNames::new(reader, &set.bridge);
    let flows = ports
        .read(&file.text, Arc::make_mut(&mut set.named))
        .map_err(|error| file.blame(error.span(), ports.explain::<Flow>(&error)))?;
    set.add_flows(flows);
    reader.keep(file);
    Ok(())
}

/// A flow's table, priority and match on a bridge.
static FLOW: Uniqueness = Uniqueness(|_, holder| {
    let cause = format!("{holder} has a different flow with the same table, priority and match");
    ConfigError::new(cause)
        .suggest("a bridge holds one such flow: remove one, or change its priority")
});

impl Spec for FlowSet {
    const KEY: &str = "flow_sets";
    const NOUN: &str = "flow set";
    const ABOUT: &str = "Your own flows.";
    const SINCE: u32 = 1;
    const HOSTS: Hosts = Hosts::All;

    fn check(&self, _: &str) -> Result<()> {
        // A program can build what no text says, and a store could not read that back.
        for group in &self.groups {
            group
                .to_string()
                .parse::<Group>()
                .map_err(|it| explain(&it, "group").in_key("groups"))?;
        }
        for meter in &self.meters {
            meter
                .to_string()
                .parse::<Meter>()
                .map_err(|it| explain(&it, "meter").in_key("meters"))?;
        }
        match self.flows().array_windows().find(|[a, b]| a.key == b.key) {
            Some([first, second]) => Err(ConfigError::new(format!(
                "`{second}` has the table, priority and match of `{first}`"
            ))
            .suggest("a bridge holds one such flow: remove one, or change its priority")
            .in_item(second)
            .in_key("flows")),
            None => Ok(()),
        }
    }

    fn references(&self) -> Vec<Reference<'_>> {
        let ports = self.named.ports.keys().map(|port| Reference::key("flows", Kind::Port, port));
        [Reference::key("bridge", Kind::Bridge, &self.bridge)].into_iter().chain(ports).collect()
    }

    fn format_of_values(&self) -> u32 {
        self.named.format()
    }

    fn uniques(&self, _: &Name, _: &Snapshot) -> Vec<Unique> {
        self.flows().iter().map(|flow| FLOW.within(&self.bridge, &flow.key)).collect()
    }

    fn check_fit(&self, _: &Name, candidate: &Candidate) -> Result<()> {
        let name = self.bridge();
        match candidate.snapshot.bridges.get(name) {
            Some(bridge) if bridge.mode() != BridgeMode::Flows => refuse(
                "bridge",
                format!("bridge `{name}` is not in mode `flows`"),
                "set `mode = \"flows\"` on it, or use another bridge",
            ),
            _ => Ok(()),
        }
    }

    fn may_break_referrers(&self, _: &Self) -> bool {
        false
    }

    /// Sets that agree on a flow share it.
    fn clash(
        &self,
        unique: &Unique,
        position: usize,
        holder: &ObjectId,
        snapshot: &Snapshot,
    ) -> Option<ConfigError> {
        let flow = &self.flows()[position];
        let differs = snapshot.flow_sets().get(&holder.1)?.flows().binary_search(flow).is_err();
        differs.then(|| unique.taken_by(holder).in_item(flow).in_key("flows"))
    }

    fn check_together(candidate: &Candidate, edits: &[Edited]) -> Result<()> {
        let config = candidate.snapshot.config();
        let sets = edits.iter().filter(|edit| edit.id.0 == Kind::FlowSet);
        let sets = sets.filter_map(|edit| config.flow_sets().get(&edit.id.1));
        for bridge in BTreeSet::from_iter(sets.map(|set| set.bridge())) {
            let on_bridge = config.flow_sets().iter().filter(|(_, set)| set.bridge() == bridge);
            let sets = Vec::from_iter(on_bridge.map(|(name, set)| (name, &**set)));
            needs::check_definitions(&sets)?;
            action_set::check(&sets)?;
        }
        Ok(())
    }
}
