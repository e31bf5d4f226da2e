//! Anybody's live bridge, read into a tracer. Nothing on the switch is changed.

mod ports;
mod tools;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use flowsnap::MacAddr;
use flowsnap::flow::{OfPort, ParseError};
use flowsnap::trace::Tracer;
use flowsnap_engine::DEFAULT_BRIDGE;
use flowsnap_xlate::{BridgeId, Datapath, DatapathParts, FragmentMode, LoadDump};

use self::tools::{ANY_VERSION, Database, Row, Tools};
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::words::some_of;

/// Why each interface that has no number has none.
pub(super) type Pending = BTreeMap<String, String>;

/// Reads `bridge` and all that patch ports join to it, or else every bridge.
pub(super) fn read(run_dir: &Path, bridge: Option<&str>) -> Result<(Tracer, Pending)> {
    let tools = Tools::at(run_dir);
    let database = tools.database()?;
    let bridges = BTreeMap::from_iter(database.bridges().map(|row| (row.name(), row)));
    let usual = Some(DEFAULT_BRIDGE).filter(|name| bridges.contains_key(name));
    let first = bridge.or(usual).or(bridges.keys().next().copied());
    let Some(first) = first.filter(|name| bridges.contains_key(name)) else {
        let cause = format!(
            "the switch has no bridge{}",
            bridge.map(|it| format!(" `{it}`")).unwrap_or_default()
        );
        let known = some_of(&Vec::from_iter(bridges.keys()));
        let help = (!bridges.is_empty()).then(|| format!("give --bridge one of: {known}"));
        return Err(Failure::bad_input(help.into_iter().fold(cause.into(), Diagnostic::help)));
    };
    let wanted = bridge.map(|name| joined_to(name, &database));
    let (mut datapath, mut pending) = (Datapath::new(), Pending::new());
    for (name, row) in bridges {
        if wanted.as_ref().is_none_or(|wanted| wanted.contains(name)) {
            ports::add(row, &database, &mut datapath, &mut pending);
            add_state(name, &tools, &mut datapath)?;
        }
    }
    Ok((Tracer::starting_on(datapath, BridgeId::of(first)), pending))
}

fn joined_to<'a>(bridge: &'a str, database: &'a Database) -> BTreeSet<&'a str> {
    let interfaces = database.bridges().flat_map(|bridge: &'a Row| {
        let ports = database.children(bridge, "ports");
        ports.flat_map(|port| database.children(port, "interfaces")).map(|it| (bridge.name(), it))
    });
    let patches = interfaces.filter(|(_, interface)| interface.text("type") == "patch");
    let patches = BTreeMap::from_iter(
        patches.map(|(bridge, it)| (it.name(), (bridge, it.value("options", "peer")))),
    );
    let (mut joined, mut unvisited) = (BTreeSet::new(), vec![bridge]);
    while let Some(bridge) = unvisited.pop() {
        if joined.insert(bridge) {
            let peers = patches.values().filter(|it| it.0 == bridge).filter_map(|it| it.1);
            unvisited.extend(peers.filter_map(|peer| Some(patches.get(peer)?.0)));
        }
    }
    joined
}

/// Adds what only ovs-vswitchd knows.
fn add_state(name: &str, tools: &Tools, datapath: &mut Datapath) -> Result {
    let dump = |command| tools.ofctl(ANY_VERSION, command, name);
    let unreadable = |error: ParseError| {
        Failure::failed(format!("cannot read what bridge `{name}` has: {error}"))
    };
    datapath.load_dump(name, &dump("dump-flows")?).map_err(unreadable)?;
    datapath.load_group_dump(name, &dump("dump-groups")?).map_err(unreadable)?;
    let bridge = datapath.put_bridge(name);
    bridge.set_fragment_mode(match dump("get-frags")?.trim() {
        "drop" => FragmentMode::Drop,
        "nx-match" => FragmentMode::NxMatch,
        _ => FragmentMode::Normal,
    });
    // Only the first version shows which ports are not flooded to.
    let described = tools.ofctl("OpenFlow10", "dump-ports-desc", name);
    let survey = bridge.survey_mut();
    ports::add_conditions(&described.or_else(|_| dump("dump-ports-desc"))?, survey);
    match tools.learned_macs(name) {
        Ok(table) => survey.macs.extend(table.lines().filter_map(learned)),
        Err(_) => {
            let doubt = "`NORMAL` goes by the learned MACs, and `ovs-appctl fdb/show` has failed";
            survey.doubt_of_normal = Some(doubt.to_owned());
        }
    }
    Ok(())
}

/// Reads a line of `fdb/show`.
fn learned(line: &str) -> Option<((u16, MacAddr), OfPort)> {
    let mut words = line.split_whitespace();
    let port = ports::number(words.next()?)?;
    Some(((words.next()?.parse().ok()?, words.next()?.parse().ok()?), port))
}
