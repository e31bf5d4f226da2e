//! Sets a real switch up like a datapath, and compares their traces.

use std::fmt::Write;

use flowsnap_flow::Field;
use flowsnap_testkit::Switch;
use flowsnap_xlate::{
    Bridge, Datapath, DatapathParts, FragmentMode, Pass, Port, PortKind, StepKind, Trace, VlanMode,
};

/// A packet to trace.
#[derive(Clone, Debug)]
pub(crate) struct Probe {
    pub(crate) bridge: &'static str,
    pub(crate) packet: String,
    pub(crate) ct_next: Vec<&'static str>,
}

impl Probe {
    pub(crate) fn new(bridge: &'static str, packet: &str) -> Self {
        Self { bridge, packet: packet.to_owned(), ct_next: Vec::new() }
    }

    pub(crate) fn trace(&self, datapath: &Datapath) -> Trace {
        crate::trace(datapath, self.bridge, &self.packet, &self.ct_next)
    }
}

/// Replaces the switch's bridges and ports with those of `datapath`. `tunnel` gives a tunnel
/// port's type and options, as `ovs-vsctl` takes them.
pub(crate) fn wire(switch: &Switch, datapath: &Datapath, tunnel: impl Fn(&str) -> String) {
    let mut commands = String::new();
    for old in switch.vsctl("list-br").lines() {
        switch.vsctl(["del-br", old]);
    }
    for bridge in datapath.bridges() {
        switch.add_bridge(bridge.name());
        for port in bridge.ports().filter(|port| !port.number().is_reserved()) {
            let (name, number) = (port.device(), port.number());
            let kind = match port.kind() {
                PortKind::Patch { peer } => format!("type=patch options:peer={peer}"),
                PortKind::Tunnel(_) => tunnel(name),
                _ => String::new(),
            };
            let (bridge, vlans, bfd) = (bridge.name(), vlan_columns(port), port.has_bfd());
            write!(
                commands,
                "-- add-port {bridge} {name} {vlans} \
                 -- set interface {name} ofport_request={number} bfd:enable={bfd} {kind} "
            )
            .unwrap();
        }
    }
    use_kernel_style_tunnels(switch, datapath.bridges().next().unwrap().name());
    switch.vsctl(commands);
}

/// Takes effect at the next change to the database.
pub(crate) fn use_kernel_style_tunnels(switch: &Switch, bridge: &str) {
    switch.appctl(["dpif/set-dp-features", bridge, "tnl_push_pop", "false"]);
}

fn vlan_columns(port: &Port) -> String {
    let trunks = |list: &[u16]| format!("trunks={list:?}").replace(' ', "");
    match port.vlans() {
        VlanMode::Trunk(list) => trunks(list),
        VlanMode::Access(tag) => format!("tag={tag}"),
        VlanMode::NativeTagged(tag, list) => {
            format!("vlan_mode=native-tagged tag={tag} {}", trunks(list))
        }
        VlanMode::NativeUntagged(tag, list) => {
            format!("vlan_mode=native-untagged tag={tag} {}", trunks(list))
        }
        other => panic!("{other:?}"),
    }
}

/// Replaces the flows and groups of the switch's bridge.
pub(crate) fn install(switch: &Switch, bridge: &Bridge, groups: &str) {
    let name = bridge.name();
    let mut bundle = "flow delete\ngroup delete\n".to_owned();
    groups.lines().for_each(|group| writeln!(bundle, "group add {group}").unwrap());
    bridge.flows().for_each(|flow| writeln!(bundle, "flow add {flow}").unwrap());
    if let Err(error) = switch.try_ofctl(["bundle", name, "-"], &bundle) {
        let numbered: Vec<_> =
            (1..).zip(bundle.lines()).map(|(n, line)| format!("{n} {line}")).collect();
        panic!("{error}\n{}", numbered.join("\n"));
    }
    let mode = match bridge.fragment_mode() {
        FragmentMode::NxMatch => "nx-match",
        FragmentMode::Drop => "drop",
        _ => "normal",
    };
    switch.ofctl(["set-frags", name, mode]);
}

/// A trace by the switch.
pub(crate) struct Theirs {
    pub(crate) text: String,
    pub(crate) megaflows: Vec<String>,
    pub(crate) actions: Vec<String>,
}

pub(crate) fn ask(switch: &Switch, probe: &Probe) -> Theirs {
    let mut words = vec!["ofproto/trace", "--names", probe.bridge, &probe.packet];
    words.extend(probe.ct_next.iter().flat_map(|state| ["--ct-next", state]));
    let text = switch
        .try_appctl(words)
        .unwrap_or_else(|error| panic!("{error}: {probe:?}\n{}", switch.vswitchd().log()));
    let lines =
        |prefix| text.lines().filter_map(move |line| line.strip_prefix(prefix)).map(str::to_owned);
    Theirs {
        megaflows: lines("Megaflow: ").collect(),
        actions: lines("Datapath actions: ").collect(),
        text,
    }
}

/// How the passes of many traces compared.
#[derive(Debug, Default)]
pub(crate) struct Score {
    pub(crate) packets: usize,
    pub(crate) passes: usize,
    /// Passes that do something.
    pub(crate) forwarding: usize,
    pub(crate) equal_megaflows: usize,
}

impl Score {
    /// Traces `probe` both ways, and panics unless every pass has the same actions.
    pub(crate) fn compare(
        &mut self,
        switch: &Switch,
        datapath: &Datapath,
        probe: &Probe,
    ) -> (Trace, Theirs) {
        let (ours, theirs) = (probe.trace(datapath), ask(switch, probe));
        let report = || format!("{probe:?}\nours: {:#?}\n{}", summary(&ours), theirs.text);
        assert_eq!(ours.passes().len(), theirs.actions.len(), "{}", report());
        for (index, pass) in ours.passes().iter().enumerate() {
            let [mine, other] =
                [pass.actions(), &theirs.actions[index]].map(|text| comparable(pass, text));
            assert!(mine == other, "pass {index}:\n{mine:?}\n{other:?}\n{}", report());
            let [mine, other] =
                [pass.megaflow(), &theirs.megaflows[index]].map(without_pass_identity);
            self.equal_megaflows += usize::from(mine == other);
            self.forwarding += usize::from(pass.actions() != "drop");
        }
        self.packets += 1;
        self.passes += ours.passes().len();
        (ours, theirs)
    }
}

fn summary(trace: &Trace) -> Vec<[&str; 2]> {
    trace.passes().iter().map(|pass| [pass.megaflow(), pass.actions()]).collect()
}

/// Recirculation ids change with every trace, and the switch names a fork's ingress port as if
/// it were still in the first bridge.
pub(crate) fn without_pass_identity(megaflow: &str) -> String {
    let first = megaflow.contains("recirc_id=0,");
    let keep =
        |part: &&str| !part.starts_with("recirc_id=") && (first || !part.starts_with("in_port="));
    megaflow.split(',').filter(keep).collect::<Vec<_>>().join(",")
}

fn without_numbers_after(text: &str, prefix: &str) -> String {
    let mut pieces = text.split(prefix);
    let first = pieces.next().unwrap().to_owned();
    pieces
        .fold(first, |done, piece| done + prefix + piece.trim_start_matches(char::is_alphanumeric))
}

fn comparable(pass: &Pass, actions: &str) -> Vec<String> {
    let actions = without_numbers_after(&without_numbers_after(actions, "recirc("), "recirc_id=");
    let mut from_flood =
        pass.steps().iter().skip_while(|step| !matches!(step.kind, StepKind::Flood(_)));
    if from_flood.next().is_none() {
        return vec![actions];
    }
    let flooded = |bridge| {
        pass.steps().iter().any(|step| matches!(step.kind, StepKind::Flood(b) if b == bridge))
    };
    let through_patch = from_flood
        .any(|step| matches!(step.kind, StepKind::Patch(from, _) if flooded(from.bridge)));
    let tag = |(tpid, tci)| {
        let (tpid, tci) = (pass.packet().get(tpid), pass.packet().get(tci));
        let tpid = if tpid == 0x8100 { String::new() } else { format!("tpid={tpid:#x},") };
        (tci & 0x1000 != 0)
            .then(|| format!("push_vlan({tpid}vid={},pcp={})", tci & 0xfff, tci >> 13))
    };
    let tags = [(Field::VlanTpid, Field::VlanTci), (Field::InnerVlanTpid, Field::InnerVlanTci)];
    let mut tags: Vec<_> = tags.into_iter().map_while(tag).collect();
    tags.reverse();
    in_any_flood_order(&actions, tags, through_patch)
}

/// The switch floods in no particular order, pushing and popping tags as it goes. So this notes
/// each port's tags beside it, and sorts runs of ports, with whatever a flooded patch port led to.
fn in_any_flood_order(actions: &str, mut tags: Vec<String>, through_patch: bool) -> Vec<String> {
    let mut depth = 0;
    let top_level = actions.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    let mut steps = Vec::new();
    for action in top_level {
        match action.split_once('(') {
            Some(("push_vlan", _)) => tags.push(action.to_owned()),
            Some(("clone", inner)) => {
                let inner = in_any_flood_order(&inner[..inner.len() - 1], tags.clone(), false);
                steps.push((through_patch, format!("clone{inner:?}")));
            }
            Some(("set", _)) => steps.push((false, action.to_owned())),
            None if action == "pop_vlan" => drop(tags.pop()),
            // It does not look at the frame, so it meets whatever tags the last port left.
            None if action == "ct_clear" => steps.push((through_patch, action.to_owned())),
            other => steps.push((other.is_none() || through_patch, format!("{action} {tags:?}"))),
        }
    }
    steps.chunk_by_mut(|a, b| a.0 && b.0).for_each(<[_]>::sort);
    steps.into_iter().map(|step| step.1).collect()
}
