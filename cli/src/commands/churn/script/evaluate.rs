//! Works out a line's edits from the configuration that it meets.
//!
//! This runs on the writer's thread when the line's turn comes. So a line sees what all earlier ones
//! did, refusals included, though it was submitted without waiting for them. It costs the objects
//! that it names, except that `del-br`, and an interface whose name is not its port's, search the ports.

use std::collections::BTreeMap;

use flowsnap::{ConfigError, Kind, Name, Object, Prefix, Snapshot, Transaction};
use serde_json::Value;

use super::cell::{CellEdit, Change, Record, record_of};
use super::command::{Command, Verb};
use super::schema::{self, Shape};

type Outcome<T = ()> = Result<T, ConfigError>;

const DEFAULT_BRIDGE: &str = "br-int";

pub(super) fn evaluate(commands: &[Command], snapshot: &Snapshot) -> Outcome<Transaction> {
    let mut line = Line { snapshot, touched: BTreeMap::new(), change: Transaction::new() };
    commands.iter().try_for_each(|command| line.run(command))?;
    line.finish()
}

struct Line<'a> {
    snapshot: &'a Snapshot,
    /// What the commands so far made of each object. A record is read as an object only at the end,
    /// since it may be incomplete until then. A port's always has its `bridge`.
    touched: BTreeMap<(Kind, Name), Option<Record>>,
    change: Transaction,
}

impl Line<'_> {
    fn run(&mut self, command: &Command) -> Outcome {
        let kind = command.table.kind;
        let name = self.resolve(command);
        let refuse =
            |cause: String, help: &str| Err(ConfigError::at(kind, &name, cause).suggest(help));
        match (&command.verb, self.exists(kind, &name)) {
            (Verb::Update, false) if kind == Kind::Port && self.exists(Kind::Bridge, &name) => {
                return command.edits.iter().try_for_each(|edit| self.edit_own_port(&name, edit));
            }
            (Verb::Create(bridge), false) => self.create(kind, &name, bridge.as_ref())?,
            (Verb::Create(bridge), true) if command.lenient => {
                return self.check_bridge(&name, bridge.as_ref());
            }
            (Verb::Create(_), true) => {
                let cause = format!("{} `{name}` exists already", kind.noun());
                return refuse(cause, "use another name, or give --may-exist");
            }
            (_, false) if command.lenient => return Ok(()),
            (_, false) => {
                let cause = format!("there is no {} `{name}`", kind.noun());
                return refuse(cause, "add it first, or give --if-exists");
            }
            (Verb::Delete(bridge), true) => {
                self.check_bridge(&name, bridge.as_ref())?;
                return self.delete(kind, name);
            }
            (Verb::DeleteVlan, true) => return self.delete_vlan(&name),
            (Verb::Update, true) => {}
        }
        command.edits.iter().try_for_each(|edit| self.edit(kind, &name, edit))
    }

    /// The name of the object that a command means: an interface may have another than its port.
    fn resolve(&self, Command { table, name, .. }: &Command) -> Name {
        if *table != schema::INTERFACE || self.exists(Kind::Port, name) {
            return name.clone();
        }
        let stored =
            self.snapshot.ports().iter().filter(|(_, port)| port.interface() == Some(name));
        let mut owners = self.touched_with("interface", name).chain(stored.map(|(port, _)| port));
        owners.next().unwrap_or(name).clone()
    }

    fn touched_with(&self, key: &str, value: &str) -> impl Iterator<Item = &Name> {
        let has_it = move |record: &Record| record.get(key).is_some_and(|it| it == value);
        let found =
            self.touched.iter().filter(move |(_, record)| record.as_ref().is_some_and(has_it));
        found.map(|((_, name), _)| name)
    }

    fn exists(&self, kind: Kind, name: &Name) -> bool {
        match self.touched.get(&(kind, name.clone())) {
            Some(record) => record.is_some(),
            None if kind == Kind::Bridge => self.snapshot.bridges().contains_key(name),
            None => self.snapshot.config().contains(kind, name),
        }
    }

    fn networks_bridge(&self) -> &str {
        self.snapshot.networks_bridge().map_or(DEFAULT_BRIDGE, Name::as_str)
    }

    /// The record of an object that exists.
    fn record(&mut self, kind: Kind, name: &Name) -> &mut Record {
        let snapshot = self.snapshot;
        let stored = || {
            let mut record = record_of(name, &snapshot.config().get(kind, name)?);
            forget_auto_mode(&mut record);
            if kind == Kind::Port && !record.contains_key("bridge") {
                record.insert("bridge".into(), snapshot.networks_bridge()?.as_str().into());
            }
            Some(record)
        };
        self.touched.entry((kind, name.clone())).or_insert_with(stored).get_or_insert_default()
    }

    fn check_bridge(&self, port: &Name, wanted: Option<&Name>) -> Outcome {
        let Some(wanted) = wanted else { return Ok(()) };
        let actual = match self.touched.get(&(Kind::Port, port.clone())) {
            Some(record) => record.as_ref().and_then(|record| record.get("bridge")?.as_str()),
            None => {
                self.snapshot.ports().get(port).and_then(|port| port.bridge()).map(Name::as_str)
            }
        };
        match actual.unwrap_or(self.networks_bridge()) {
            actual if actual == wanted.as_str() => Ok(()),
            actual => {
                let cause = format!("port `{port}` is on bridge `{actual}`, not on `{wanted}`");
                Err(ConfigError::at(Kind::Port, port, cause)
                    .suggest("name the bridge that it is on"))
            }
        }
    }

    fn create(&mut self, kind: Kind, name: &Name, bridge: Option<&Name>) -> Outcome {
        let mut record = Record::new();
        if let Some(bridge) = bridge {
            if !self.exists(Kind::Bridge, bridge) && bridge.as_str() != self.networks_bridge() {
                let cause = format!("there is no bridge `{bridge}`");
                return Err(
                    ConfigError::at(kind, name, cause).suggest("add it first with `add-br`")
                );
            }
            record.insert("bridge".into(), bridge.as_str().into());
        }
        // Scripts seldom name a datapath, and where the networks need one, the default may not exist.
        let networks = self.snapshot.bridges().get(self.networks_bridge());
        if let (Kind::Bridge, Some(datapath)) = (kind, networks.and_then(|it| it.datapath())) {
            record.insert("datapath".into(), datapath.into());
        }
        self.touched.insert((kind, name.clone()), Some(record));
        Ok(())
    }

    fn delete(&mut self, kind: Kind, name: Name) -> Outcome {
        if kind == Kind::Bridge {
            self.empty_bridge(&name)?;
        }
        // Said at once, so that a port which the line adds again is a new one.
        self.change.delete_if_exists(kind, name.clone());
        self.touched.insert((kind, name), None);
        Ok(())
    }

    fn delete_vlan(&mut self, fake_bridge: &Name) -> Outcome {
        let place = |record: &Record| ["bridge", "tag"].map(|key| record.get(key).cloned());
        let vlan = place(self.record(Kind::Port, fake_bridge));
        let snapshot = self.snapshot;
        let stored = snapshot.ports().iter().filter(|(name, port)| {
            [port.bridge().map(|it| Value::from(it.as_str())), port.tag().map(Value::from)] == vlan
                && !self.touched.contains_key(&(Kind::Port, Name::clone(name)))
        });
        let touched = self.touched.iter().filter(|((kind, _), record)| {
            *kind == Kind::Port && record.as_ref().is_some_and(|it| place(it) == vlan)
        });
        let ports = stored.map(|(name, _)| name).chain(touched.map(|((_, name), _)| name));
        Vec::from_iter(ports.cloned()).into_iter().try_for_each(|it| self.delete(Kind::Port, it))
    }

    /// Every bridge has an internal port of its own name, whose settings are the bridge's `own_port`.
    fn edit_own_port(&mut self, bridge: &Name, edit: &CellEdit) -> Outcome {
        let refusal = |cause, help| ConfigError::at(Kind::Bridge, bridge, cause).suggest(help);
        match (edit.column.key, &edit.change) {
            ("type", Change::Set(kind)) if kind == "internal" => return Ok(()),
            ("tag" | "trunks" | "vlan_mode" | "mtu", _) => {}
            (key, _) => {
                let help = "it has `tag`, `trunks`, `vlan_mode` and `mtu_request`; its MAC is the \
                            bridge's `other_config:hwaddr`";
                return Err(refusal(format!("a bridge's own port takes no `{key}`"), help));
            }
        }
        let record = self.record(Kind::Bridge, bridge);
        let mut own =
            record.get("own_port").and_then(Value::as_object).cloned().unwrap_or_default();
        forget_auto_mode(&mut own);
        edit.apply(&mut own).map_err(|cause| refusal(cause, "use `set` to replace it"))?;
        settle_vlans(&mut own);
        record.insert("own_port".into(), own.into());
        Ok(())
    }

    fn empty_bridge(&mut self, bridge: &Name) -> Outcome {
        let snapshot = self.snapshot;
        if snapshot.networks_bridge() == Some(bridge)
            && let Some(network) =
                snapshot.networks().keys().find(|it| self.exists(Kind::Network, it))
        {
            let cause = format!("bridge `{bridge}` carries network `{network}`");
            return Err(
                ConfigError::at(Kind::Bridge, bridge, cause).suggest("destroy the networks first")
            );
        }
        let ports = snapshot.ports().iter().filter(|(_, port)| port.bridge() == Some(bridge));
        let sets = snapshot.flow_sets().iter().filter(|(_, set)| set.bridge() == bridge);
        let stored = (ports.map(|(name, _)| (Kind::Port, name.clone())))
            .chain(sets.map(|(name, _)| (Kind::FlowSet, name.clone())))
            .filter(|id| !self.touched.contains_key(id));
        let touched = self.touched_with("bridge", bridge).map(|name| (Kind::Port, name.clone()));
        let contents: Vec<_> = stored.chain(touched).collect();
        contents.into_iter().try_for_each(|(kind, name)| self.delete(kind, name))
    }

    fn edit(&mut self, kind: Kind, name: &Name, edit: &CellEdit) -> Outcome {
        let is_stored_set = kind == Kind::AddressSet
            && edit.column.key == "addresses"
            && !self.touched.contains_key(&(kind, name.clone()));
        match &edit.change {
            // One address must not cost the whole set.
            Change::Add(more) if is_stored_set => {
                _ = self.change.add_addresses(name.clone(), prefixes(more));
            }
            Change::Remove(gone) if is_stored_set => {
                _ = self.change.remove_addresses(name.clone(), prefixes(gone));
            }
            change if edit.column.shape == Shape::FailMode => self.set_fail_mode(name, change),
            _ => edit.apply(self.record(kind, name)).map_err(|cause| {
                ConfigError::at(kind, name, cause).suggest("use `set` to replace it")
            })?,
        }
        Ok(())
    }

    /// A secure bridge has only its flows, and a standalone one learns. The networks' is always secure.
    fn set_fail_mode(&mut self, bridge: &Name, change: &Change) {
        let is_secure = matches!(change, Change::Set(mode) | Change::Add(mode) if mode == "secure");
        if !is_secure || bridge.as_str() != self.networks_bridge() {
            let mode = if is_secure { "flows" } else { "learning" };
            self.record(Kind::Bridge, bridge).insert("mode".into(), mode.into());
        }
    }

    fn finish(mut self) -> Outcome<Transaction> {
        let declared = self.touched_with("mode", "networks").next().map(Name::as_str);
        let networks_bridge = declared.unwrap_or(self.networks_bridge()).to_owned();
        for ((kind, name), record) in self.touched {
            let Some(mut record) = record else { continue };
            if record.contains_key("network")
                && let Some(bridge) = record.remove("bridge").filter(|it| *it != networks_bridge)
            {
                let cause = format!("a port on a network cannot be on bridge {bridge}");
                return Err(ConfigError::at(kind, &name, cause)
                    .suggest(format!("add it to `{networks_bridge}`")));
            }
            settle_vlans(&mut record);
            let object = Object::from_json(kind, &name, &Value::from(record).to_string())?;
            self.change.put(name, object);
        }
        Ok(self.change)
    }
}

/// A port has the mode `auto` only while the script has given it a tag, trunks and no mode.
fn forget_auto_mode(record: &mut Record) {
    record.retain(|key, value| key != "vlan_mode" || value != "auto");
}

/// The switch takes the three columns in any order and any state, and so must a script.
fn settle_vlans(record: &mut Record) {
    record.retain(|key, value| key != "trunks" || value.as_array().is_none_or(|it| !it.is_empty()));
    if record.contains_key("network") {
        // A guest's port is in its network, whichever of the plain modes it is given.
        record.retain(|key, value| key != "vlan_mode" || value != "access" && value != "trunk");
    } else if record.contains_key("tag") && record.contains_key("trunks") {
        record.entry("vlan_mode").or_insert("auto".into());
    }
}

/// Addresses that were checked when the script was read.
fn prefixes(list: &Value) -> impl Iterator<Item = Prefix> {
    list.as_array().into_iter().flatten().filter_map(|address| address.as_str()?.parse().ok())
}
