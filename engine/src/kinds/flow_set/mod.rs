//! Flow sets.

mod action_set;
mod flows;
pub(crate) mod hook;
mod index;
pub(crate) mod names;
pub(crate) mod needs;
mod together;

use std::sync::Arc;

use flowsnap_flow::{Flow, FlowKey, Group, Meter, ParseError, Parser};
use names::{Line, Lines, Named, PortNames};
use serde_json::{Value, json};

use self::flows::Flows;
use self::hook::Hook;
pub(crate) use self::index::FlowIndex;
pub(crate) use self::together::{later_flows, rival_sets};
use crate::document::forms::{device_name, keyword, text};
use crate::document::keys::{custom, keys};
use crate::document::{Node, Reader, values};
use crate::draft::{Candidate, Edited};
use crate::error::{Result, refuse};
use crate::spec::check::first_given;
use crate::spec::{Hosts, Reference, Spec, Unique};
use crate::{BridgeMode, ConfigError, Direction, Kind, Name, SetChange, Settings, Snapshot};

/// A user's own flows, for a bridge in mode `flows`, or as a [hook](Self::for_hook) in the networks'
/// pipeline.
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
    /// Empty for a hook.
    bridge: Name,
    hook: Option<Arc<Hook>>,
    flows: Flows,
    groups: Vec<Group>,
    meters: Vec<Meter>,
    named: Arc<Named>,
    labels: Settings,
}

impl FlowSet {
    /// A set of `flows` for `bridge`.
    pub fn new(bridge: impl Into<Name>, flows: impl IntoIterator<Item = Flow>) -> Self {
        let mut set = Self {
            bridge: bridge.into(),
            hook: None,
            flows: Flows::default(),
            groups: Vec::new(),
            meters: Vec::new(),
            named: Arc::default(),
            labels: Settings::new(),
        };
        set.flows.extend(flows);
        set
    }

    /// A hook, which sees what guests send or what they get. `flows` has one flow a line.
    ///
    /// ```
    /// # use flowsnap_engine as flowsnap;
    /// use flowsnap::{Direction, FlowSet};
    ///
    /// let no_mail = FlowSet::for_hook(Direction::Egress, "in_port=vm7,tcp,tp_dst=25,actions=drop")?;
    /// assert_eq!(no_mail.hook(), Some(Direction::Egress));
    /// # Ok::<(), flowsnap::ConfigError>(())
    /// ```
    pub fn for_hook(direction: Direction, flows: &str) -> Result<Self, ConfigError> {
        let mut hook = Hook::new(direction);
        hook.read(flows)
            .map_err(|(line, error)| error.in_item(flows[line].trim()).in_key("flows"))?;
        Ok(Self { hook: Some(Arc::new(hook)), ..Self::new("", []) })
    }

    /// The direction of the packets that it sees, if it is a hook.
    pub fn hook(&self) -> Option<Direction> {
        self.hook.as_ref().map(|hook| hook.direction)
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

    /// The bridge that gets the flows. For a hook the name is empty.
    pub fn bridge(&self) -> &Name {
        &self.bridge
    }

    /// The flows for that bridge, sorted, each once. A hook has none.
    pub fn flows(&self) -> &[Arc<Flow>] {
        self.flows.list()
    }

    /// The OpenFlow groups, by rising number.
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// The meters, by rising number.
    pub fn meters(&self) -> &[Meter] {
        &self.meters
    }

    /// A line that names a port would bring its flow back when the set is read again.
    pub(crate) fn check_editable(&self) -> Result<()> {
        if self.hook.is_some() {
            return refuse(
                "flows",
                "a hook's flows cannot be edited one by one",
                "put the whole set",
            );
        }
        if self.named.flows == Lines::default() {
            return Ok(());
        }
        refuse(
            "flows",
            "its flows call ports by name, so they cannot be edited one by one",
            "put the whole set, or keep the flows that change in a set that uses numbers",
        )
    }

    fn check_place(&self) -> Result<()> {
        let Some(hook) = &self.hook else {
            let mend = "add `bridge`, or `hook` for flows inside the networks' pipeline";
            return match self.bridge.is_empty() {
                true => refuse("bridge", "`bridge` is missing", mend),
                false => Ok(()),
            };
        };
        let given = [
            ("bridge", !self.bridge.is_empty()),
            ("groups", !self.groups.is_empty()),
            ("meters", !self.meters.is_empty()),
        ];
        match first_given(given) {
            Some(key) => {
                refuse(key, format!("a hook cannot have `{key}`"), "remove one of the two")
            }
            None => hook.check(),
        }
    }

    pub(crate) fn put_flow(&mut self, flow: &Arc<Flow>) {
        self.flows.put(flow);
    }

    pub(crate) fn remove_flow(&mut self, key: &FlowKey) {
        self.flows.remove_key(key);
    }

    /// An equal set whose flows share all they can with those of `older`.
    pub(crate) fn sharing_with(&self, older: &Self) -> Self {
        Self { flows: older.flows.edited_into(&self.flows), ..self.clone() }
    }

    /// Whether two versions of a set give the same groups and meters to the same bridge.
    fn define_alike(old: Option<&Self>, new: Option<&Self>) -> bool {
        match (old, new) {
            (Some(old), Some(new)) => {
                (&old.bridge, &old.groups, &old.meters) == (&new.bridge, &new.groups, &new.meters)
            }
            _ => old.or(new).is_none_or(|set| needs::defined(set).next().is_none()),
        }
    }
}

/// The flows that leave a bridge or come to one as a set goes from `old` to `new`, each with the
/// version that has it. Between the sets of two snapshots of one engine, this costs what changed.
pub fn flow_changes<'a>(
    old: Option<&'a FlowSet>,
    new: Option<&'a FlowSet>,
) -> Vec<(&'a FlowSet, SetChange<'a, Arc<Flow>>)> {
    if let (Some(old), Some(new)) = (old, new)
        && old.bridge == new.bridge
    {
        let changes = old.flows.all.diff(&new.flows.all);
        let owner =
            |change: &SetChange<_>| if let SetChange::Added(_) = change { new } else { old };
        return changes.map(|change| (owner(&change), change)).collect();
    }
    let all = |set: &'a FlowSet| set.flows.all.iter().map(move |flow| (set, flow));
    let gone = old.into_iter().flat_map(all).map(|(set, flow)| (set, SetChange::Removed(flow)));
    let come = new.into_iter().flat_map(all).map(|(set, flow)| (set, SetChange::Added(flow)));
    gone.chain(come).collect()
}

/// How many flows `set` has. [`FlowSet::flows`] would list them all first.
pub fn flow_count(set: &FlowSet) -> usize {
    set.flows.all.len()
}

/// Whether `set` has this very flow.
pub fn has_flow(set: &FlowSet, flow: &Arc<Flow>) -> bool {
    set.flows.all.contains(flow)
}

keys! {
    FlowSet with labels = FlowSet::new("", []) => {
        bridge: "bridge" since 1, device_name(), "A bridge in mode `flows`.";
        hook: "hook" since 2, custom(keyword::<Direction>(), read_hook, write_hook),
            "In place of `bridge`: the flows see what guests send, or what they get.";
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

fn read_hook(set: &mut FlowSet, node: &Node, _: &mut Reader) -> Result<()> {
    set.hook = Some(Arc::new(Hook::new(values::keyword(node)?)));
    Ok(())
}

fn write_hook(set: &FlowSet, _: &str) -> Option<Value> {
    Some(set.hook()?.to_string().into())
}

fn read_flows(set: &mut FlowSet, node: &Node, reader: &mut Reader) -> Result<()> {
    if let Some(hook) = set.hook.as_mut().map(Arc::make_mut) {
        return values::texts(node, |text| hook.read(text).map_err(|(_, error)| error)).map(drop);
    }
    let flows = read_lines(set, node, reader)?;
    set.flows.extend(flows);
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
    let lines = match &set.hook {
        Some(hook) => hook.flows.iter().map(|flow| flow.text.clone()).collect(),
        None => set.named.flows.write(set.flows().iter()),
    };
    Some(lines.into()).filter(|it| *it != json!([]))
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
    if let Some(hook) = set.hook.as_mut().map(Arc::make_mut) {
        hook.read(&file.text).map_err(|(line, error)| file.blame(line, error))?;
    } else {
        let ports = PortNames::new(reader, &set.bridge);
        let flows = ports
            .read(&file.text, Arc::make_mut(&mut set.named))
            .map_err(|error| file.blame(error.span(), ports.explain::<Flow>(&error)))?;
        set.flows.extend(flows);
    }
    reader.keep(file);
    Ok(())
}

const ONE_FOR_A_KEY: &str = "a bridge holds one such flow: remove one, or change its priority";

impl Spec for FlowSet {
    const KEY: &str = "flow_sets";
    const NOUN: &str = "flow set";
    const ABOUT: &str = "Your own flows.";
    const SINCE: u32 = 1;
    const HOSTS: Hosts = Hosts::All;

    fn check(&self, _: &str) -> Result<()> {
        self.check_place()?;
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
        match self.flows.twins() {
            Some([first, second]) => Err(ConfigError::new(format!(
                "`{second}` has the table, priority and match of `{first}`"
            ))
            .suggest(ONE_FOR_A_KEY)
            .in_item(second)
            .in_key("flows")),
            None => Ok(()),
        }
    }

    fn references(&self) -> Vec<Reference<'_>> {
        let ports = self.named.ports.keys().chain(self.hook.iter().flat_map(|hook| &hook.ports));
        let bridge =
            self.hook.is_none().then(|| Reference::key("bridge", Kind::Bridge, &self.bridge));
        bridge
            .into_iter()
            .chain(ports.map(|port| Reference::key("flows", Kind::Port, port)))
            .collect()
    }

    fn format_of_values(&self, _: &str) -> u32 {
        self.named.format()
    }

    fn uniques(&self, _: &Name, _: &Snapshot) -> Vec<Unique> {
        // Sets may share a flow, so their keys are checked together.
        Vec::new()
    }

    fn check_fit(&self, _: &Name, candidate: &Candidate) -> Result<()> {
        if let Some(hook) = &self.hook {
            return hook.check_fit(candidate);
        }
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

    fn check_together(candidate: &Candidate, edits: &[Edited]) -> Result<()> {
        hook::check_count(candidate, edits)?;
        together::check(candidate, edits)
    }
}
