//! Keeps a program's flows and ports in the form that packets are translated through.
//!
//! Someone who only installs flows on a switch never needs that form, so it is first built when it
//! is first asked for. From then on, each later program gets its own as it is compiled, by editing
//! a clone of the one before.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use flowsnap_engine::{BridgeMode, Device, DeviceId, Name, Snapshot};
use flowsnap_flow::{Definition, Need, OfPort};

use crate::{FlowChange, FlowTable, Program, definitions};
use flowsnap_xlate::{
    BridgeId, Datapath, DatapathParts, FragmentMode, Mirrors, Port, PortId, PortKind, Side, Tunnel,
    VlanMode,
};

const TUNNEL_TYPES: [&str; 9] =
    ["vxlan", "geneve", "gre", "ip6gre", "erspan", "ip6erspan", "gtpu", "stt", "lisp"];

#[derive(Debug, Clone, Default)]
pub(crate) struct LazyDatapath {
    built: Arc<OnceLock<Datapath>>,
    /// Shared by a program and all that follow from it.
    wanted: Arc<AtomicBool>,
}

impl LazyDatapath {
    pub(crate) fn get(&self, program: &Program) -> &Datapath {
        self.built.get_or_init(|| {
            self.wanted.store(true, Ordering::Relaxed);
            advance(Datapath::new(), &Program::default(), program)
        })
    }

    /// An unbuilt one, for the next program.
    pub(crate) fn successor(&self) -> Self {
        Self { built: Arc::default(), wanted: Arc::clone(&self.wanted) }
    }

    /// Builds the one of `new` from that of `old`, if anyone has shown an interest.
    pub(crate) fn follow(&self, old: &Program, new: &Program) {
        if self.wanted.load(Ordering::Relaxed) {
            self.built.get_or_init(|| advance(old.datapath().clone(), old, new));
        }
    }
}

fn advance(mut datapath: Datapath, old: &Program, new: &Program) -> Datapath {
    let (before, after) = (old.snapshot(), new.snapshot());
    for change in before.bridges().diff(after.bridges()) {
        let name = change.key.as_str();
        let Some(bridge) = change.new else {
            datapath.remove_bridge(BridgeId::of(name));
            continue;
        };
        let own = bridge.own_port();
        let local = Port::new(OfPort::LOCAL, name, PortKind::Internal);
        datapath.put_port(name, local.with_vlans(vlans(own.vlan_mode(), own.tag(), own.trunks())));
        let is_networks = bridge.mode() == BridgeMode::Networks;
        let edited = datapath.put_bridge(name);
        flowsnap_xlate::allow_assumptions(edited, is_networks);
        edited.set_external(bridge.is_external());
        edited.set_fragment_mode(if is_networks {
            FragmentMode::NxMatch
        } else {
            FragmentMode::Normal
        });
    }
    advance_ports(&mut datapath, before, after);
    let mirrors_stay = before.mirrors().ptr_eq(after.mirrors())
        && before.devices().ptr_eq(after.devices())
        && before.links().ptr_eq(after.links());
    if !mirrors_stay {
        replace_mirrors(&mut datapath, before, after);
    }
    let empty = FlowTable::default();
    for table in old.tables().diff(new.tables()) {
        let Some(bridge) = datapath.bridge_mut(BridgeId::of(table.key)) else { continue };
        let (old, new) = (table.old.unwrap_or(&empty), table.new.unwrap_or(&empty));
        for change in definitions(old).diff(definitions(new)) {
            match (change.key, change.new.map(|owned| &owned.0)) {
                (_, Some(Definition::Group(group))) => bridge.put_group(group.clone()),
                (&Need::Group(id), _) => bridge.remove_group(id),
                (Need::Meter(_), _) => {}
            }
        }
        for change in new.changes_since(old) {
            match change {
                FlowChange::Put(flow) => bridge.put_flow(Arc::clone(flow)),
                FlowChange::Remove(flow) => bridge.remove_flow(&flow.key),
            };
        }
    }
    datapath
}

fn advance_ports(datapath: &mut Datapath, before: &Snapshot, after: &Snapshot) {
    let devices = before.devices().diff(after.devices()).map(|change| change.key);
    let links = before.links().diff(after.links()).map(|change| change.key);
    let mut changed: Vec<&DeviceId> = devices.chain(links).collect();
    changed.sort_unstable();
    changed.dedup();
    // Ports may trade numbers, so all leave before any comes.
    for (device, number) in changed.iter().filter_map(|id| attached(before, id)) {
        datapath.remove_port(PortId::new(BridgeId::of(&device.bridge), number));
    }
    for id in changed {
        if let Some((device, number)) = attached(after, id)
            && let Some(port) = port(id, device, number)
        {
            datapath.put_port(&device.bridge, port);
        }
    }
}

fn replace_mirrors(datapath: &mut Datapath, before: &Snapshot, after: &Snapshot) {
    let number = |port: &Name| after.number(&DeviceId::Port(port.clone()));
    let mut by_bridge: HashMap<&Name, Option<Mirrors>> =
        before.local_mirrors().map(|local| (local.bridge, None)).collect();
    for local in after.local_mirrors() {
        let Some(output) = number(local.mirror.output()) else { continue };
        let direction = local.mirror.direction();
        let sides = [(Side::From, direction.copies_from()), (Side::To, direction.copies_to())];
        let mirrors = by_bridge.entry(local.bridge).or_default().get_or_insert_default();
        for (side, _) in sides.into_iter().filter(|(_, copied)| *copied) {
            mirrors.add(output, local.ports.iter().filter_map(|port| Some((side, number(port)?))));
        }
    }
    for (name, mirrors) in by_bridge {
        if let Some(bridge) = datapath.bridge_mut(BridgeId::of(name)) {
            bridge.set_mirrors(mirrors);
        }
    }
}

fn vlans(mode: Option<flowsnap_engine::VlanMode>, tag: Option<u16>, trunks: &[u16]) -> VlanMode {
    VlanMode::named(&mode.map(|mode| mode.to_string()).unwrap_or_default(), tag, trunks)
}

fn attached<'a>(snapshot: &'a Snapshot, id: &DeviceId) -> Option<(&'a Device, OfPort)> {
    Some((snapshot.devices().get(id)?, snapshot.number(id)?))
}

/// The port of a device, unless the switch would refuse its options.
fn port(id: &DeviceId, device: &Device, number: OfPort) -> Option<Port> {
    let kind = match device.device_type.as_str() {
        "internal" => PortKind::Internal,
        "patch" => PortKind::Patch { peer: device.options.get("peer")?.as_str().into() },
        kind if TUNNEL_TYPES.contains(&kind) => {
            let options = device.options.iter().map(|(key, value)| (key.as_str(), value.as_str()));
            PortKind::Tunnel(Box::new(Tunnel::new(kind, options).ok()?))
        }
        _ => PortKind::System,
    };
    let name = match id {
        DeviceId::Port(name) => name,
        _ => device.interface()?,
    };
    let port = Port::new(number, name.as_str(), kind)
        .with_vlans(vlans(device.vlan_mode, device.tag, &device.trunks))
        .with_bfd(device.bfd.get("enable").is_some_and(|enable| enable == "true"));
    Some(match device.interface().filter(|&interface| interface != name) {
        Some(interface) => port.with_device(interface.as_str()),
        None => port,
    })
}
