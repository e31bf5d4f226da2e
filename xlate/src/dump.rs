//! Builds a bridge from the output of `ovs-ofctl dump-flows` and `dump-groups`.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use flowsnap_flow::{Action, Dump, Effect, Field, OfPort, ParseError, Parser};

use crate::{Bridge, BridgeId, Datapath, DatapathParts, Port, PortId, PortKind};

/// Filling a datapath from what `ovs-ofctl` prints.
pub trait LoadDump {
    /// Adds the flows of a dump to the bridge with this name, which is made if need be.
    ///
    /// A dump does not list ports. So every number counts as a port, and a flood reaches the local
    /// port and those that the dump mentions. A name that the bridge does not know gets a number
    /// from the top of the range. On an error nothing changes.
    fn load_dump(&mut self, bridge: &str, text: &str) -> Result<BridgeId, ParseError>;

    /// Adds the groups of a dump, as [`load_dump`](Self::load_dump) adds flows.
    fn load_group_dump(&mut self, bridge: &str, text: &str) -> Result<BridgeId, ParseError>;

    /// The port of a dump whose name is what OpenFlow leaves of this longer one.
    fn port_cut_from(&self, name: &str) -> Option<PortId>;
}

/// OpenFlow has room for so many bytes of a port's name.
const LONGEST_NAME: usize = 15;

const NO_PORTS: &str = "`NORMAL` goes by the bridge's ports, their VLANs and the MACs that it has \
                        learned, and a dump has none of those";

impl LoadDump for Datapath {
    fn load_dump(&mut self, bridge: &str, text: &str) -> Result<BridgeId, ParseError> {
        let Dump { flows, table_names } = self.parse_naming_ports(bridge, |it| it.dump(text))?;
        let mut mentioned = BTreeSet::from([OfPort::LOCAL]);
        let loaded = self.put_bridge(bridge);
        loaded.has_every_port = !loaded.survey_mut().has_all_ports;
        loaded.survey_mut().table_names = table_names;
        for flow in flows {
            let in_port = flow.key.matches.get(Field::InPort);
            mentioned.extend(in_port.is_exact().then_some(OfPort::new(in_port.value as u16)));
            outputs(&flow.actions, &mut mentioned);
            loaded.put_flow(Arc::new(flow));
        }
        Ok(self.list_ports(bridge, mentioned))
    }

    fn load_group_dump(&mut self, bridge: &str, text: &str) -> Result<BridgeId, ParseError> {
        let survey = self.bridge(BridgeId::of(bridge)).and_then(|bridge| bridge.survey());
        let names = survey.map(|it| it.table_names.clone()).unwrap_or_default();
        let table = |name: &str| names.iter().find(|(_, it)| *it == name).map(|(table, _)| *table);
        let groups =
            self.parse_naming_ports(bridge, |parser| parser.tables(&table).groups(text))?;
        let mut mentioned = BTreeSet::new();
        let loaded = self.put_bridge(bridge);
        loaded.has_every_port = !loaded.survey_mut().has_all_ports;
        for group in groups {
            group.buckets.iter().for_each(|bucket| outputs(&bucket.actions, &mut mentioned));
            loaded.put_group(group);
        }
        Ok(self.list_ports(bridge, mentioned))
    }

    fn port_cut_from(&self, name: &str) -> Option<PortId> {
        let port = self.port_named(name.get(..LONGEST_NAME)?)?;
        self.bridge(port.bridge)?.survey()?.is_from_dump.then_some(port)
    }
}

impl Datapath {
    fn parse_naming_ports<T>(
        &mut self,
        bridge: &str,
        parse: impl FnOnce(Parser<'_>) -> Result<T, ParseError>,
    ) -> Result<T, ParseError> {
        let id = BridgeId::of(bridge);
        let numbers = (1..=OfPort::MAX.get()).rev().map(OfPort::new);
        let free = RefCell::new(
            numbers.filter(|&number| self.port(PortId { bridge: id, number }).is_none()),
        );
        let named = RefCell::new(HashMap::new());
        let number = |name: &str| {
            self.port_number(id, name).or_else(|| {
                // A number in quotes is that number.
                name.parse::<u16>().err()?;
                let mut named = named.borrow_mut();
                *named.entry(name.to_owned()).or_insert_with(|| free.borrow_mut().next())
            })
        };
        let parsed = parse(Parser::lenient().ports(&number))?;
        let named = named.into_inner();
        let is_bare = |it: &Bridge| it.ports().next().is_none() && it.survey().is_none();
        if self.bridge(id).is_none_or(is_bare) {
            let survey = self.put_bridge(bridge).survey_mut();
            survey.is_from_dump = true;
            survey.doubt_of_normal = Some(NO_PORTS.to_owned());
        }
        for (name, number) in named {
            number.map(|number| self.put_port(bridge, Port::new(number, name, PortKind::System)));
        }
        Ok(parsed)
    }

    fn list_ports(&mut self, name: &str, numbers: BTreeSet<OfPort>) -> BridgeId {
        let bridge = self.put_bridge(name);
        for number in numbers {
            if bridge.assumes_port(number) && bridge.port(number).is_none() {
                // Its number is no name that other bridges must keep clear of.
                let mut port = Port::new(number, number.to_string(), PortKind::System);
                port.name_key = 0;
                bridge.ports.insert(super::bridge::port_key(number), Arc::new(port));
            }
        }
        bridge.id()
    }
}

fn outputs(actions: &[Action], ports: &mut BTreeSet<OfPort>) {
    for action in actions {
        match action {
            Action::Output(port) => drop(ports.insert(*port)),
            Action::Traced(action) => match &action.effect {
                Effect::Truncate { port, .. } => drop(ports.insert(*port)),
                Effect::Bundle { members, .. } => ports.extend(members),
                _ => {}
            },
            _ => outputs(action.nested(), ports),
        }
    }
}
