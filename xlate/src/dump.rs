//! Builds a bridge from the output of `ovs-ofctl dump-flows` and `dump-groups`.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use flowsnap_flow::{Action, Field, OfPort, ParseError, Parser};

use crate::{BridgeId, Datapath, DatapathParts, Port, PortId, PortKind};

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
}

impl LoadDump for Datapath {
    fn load_dump(&mut self, bridge: &str, text: &str) -> Result<BridgeId, ParseError> {
        let flows = self.parse_naming_ports(bridge, |parser| parser.dump(text))?;
        let mut mentioned = BTreeSet::from([OfPort::LOCAL]);
        let loaded = self.put_bridge(bridge);
        loaded.has_every_port = true;
        for flow in flows {
            let in_port = flow.key.matches.get(Field::InPort);
            mentioned.extend(in_port.is_exact().then_some(OfPort::new(in_port.value as u16)));
            outputs(&flow.actions, &mut mentioned);
            loaded.put_flow(Arc::new(flow));
        }
        Ok(self.list_ports(bridge, mentioned))
    }

    fn load_group_dump(&mut self, bridge: &str, text: &str) -> Result<BridgeId, ParseError> {
        let groups = self.parse_naming_ports(bridge, |parser| parser.groups(text))?;
        let mut mentioned = BTreeSet::new();
        let loaded = self.put_bridge(bridge);
        loaded.has_every_port = true;
        for group in groups {
            group.buckets.iter().for_each(|bucket| outputs(&bucket.actions, &mut mentioned));
            loaded.put_group(group);
        }
        Ok(self.list_ports(bridge, mentioned))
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
        for (name, number) in named.into_inner() {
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
            _ => outputs(action.nested(), ports),
        }
    }
}
