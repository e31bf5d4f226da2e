//! A live bridge's ports and mirrors, and which of its settings a trace cannot follow.

use flowsnap::flow::OfPort;
use flowsnap_xlate::{
    Datapath, DatapathParts, Mirrors, Port, PortCondition, PortKind, Side, Survey, Tunnel, VlanMode,
};

use super::Pending;
use super::tools::{Database, Row};
use crate::diagnostic::Diagnostic;

pub(super) fn add(
    bridge: &Row,
    database: &Database,
    datapath: &mut Datapath,
    pending: &mut Pending,
) {
    let mut survey = Survey::default();
    survey.has_all_ports = true;
    for port in database.children(bridge, "ports") {
        let tag = port.numbers("tag").first().copied();
        let vlans = VlanMode::named(port.text("vlan_mode"), tag, &port.numbers("trunks"));
        for interface in database.children(port, "interfaces") {
            let Some(number) = number_of(interface) else {
                pending.insert(interface.name().to_owned(), interface.text("error").to_owned());
                continue;
            };
            let mut condition = condition_of(port, interface);
            let kind = kind_of(interface).unwrap_or_else(|why| {
                condition.doubt = Some(format!("port {} is not modelled: {why}", interface.name()));
                PortKind::System
            });
            survey.ports.insert(number, condition);
            let has_bfd = interface.value("bfd", "enable") == Some("true");
            let made = Port::new(number, interface.name(), kind).with_vlans(vlans.clone());
            datapath.put_port(bridge.name(), made.with_bfd(has_bfd));
        }
    }
    survey.doubt_of_normal = unmodelled_switching(bridge, database).map(|what| {
        format!("`NORMAL` is not modelled on bridge {}, which has {what}", bridge.name())
    });
    let added = datapath.put_bridge(bridge.name());
    *added.survey_mut() = survey;
    added.set_mirrors(mirrors_of(bridge, database));
}

fn number_of(interface: &Row) -> Option<OfPort> {
    interface.numbers("ofport").first().copied().filter(|&it| it > 0).map(OfPort::new)
}

fn kind_of(interface: &Row) -> Result<PortKind, String> {
    let option = |key| interface.value("options", key);
    Ok(match interface.text("type") {
        "internal" => PortKind::Internal,
        "patch" => PortKind::Patch { peer: option("peer").unwrap_or_default().into() },
        kind if option("remote_ip").is_some() => {
            if option("packet_type").is_some_and(|it| it != "legacy_l2") {
                return Err("it carries packets with no Ethernet header".to_owned());
            }
            let tunnel = Tunnel::new(kind, interface.pairs("options"));
            PortKind::Tunnel(Box::new(tunnel.map_err(|error| error.to_string())?))
        }
        _ => PortKind::System,
    })
}

fn condition_of(port: &Row, interface: &Row) -> PortCondition {
    let states = [port.value("status", "stp_state"), port.value("rstp_status", "rstp_port_state")];
    let forwards =
        |state: &str| ["forwarding", "disabled"].iter().any(|it| state.eq_ignore_ascii_case(it));
    let is_blocked = !states.into_iter().flatten().all(forwards);
    let mut condition = PortCondition::default();
    (condition.is_deaf, condition.is_mute) = (is_blocked, is_blocked);
    condition.is_down = interface.value("bfd_status", "forwarding") == Some("false")
        || interface.is_on("cfm_fault");
    condition
}

fn unmodelled_switching(bridge: &Row, database: &Database) -> Option<&'static str> {
    let has_port = |test: fn(&Row, &Database) -> bool| {
        database.children(bridge, "ports").any(|port| test(port, database))
    };
    let features = [
        (bridge.is_on("mcast_snooping_enable"), "multicast snooping"),
        (bridge.value("other_config", "forward-bpdu") == Some("true"), "`forward-bpdu`"),
        (has_port(|port, all| all.children(port, "interfaces").count() > 1), "a bond"),
        (has_port(|port, _| port.text("vlan_mode") == "dot1q-tunnel"), "a `dot1q-tunnel` port"),
        (has_port(|port, _| port.is_on("protected")), "a protected port"),
        (
            has_port(|port, _| {
                port.value("other_config", "priority-tags")
                    .is_some_and(|it| !matches!(it, "never" | "false"))
            }),
            "a port with `priority-tags`",
        ),
    ];
    features.into_iter().find_map(|(is_there, what)| is_there.then_some(what))
}

fn mirrors_of(bridge: &Row, database: &Database) -> Option<Mirrors> {
    let numbers = |row: &Row, column: &str| {
        let interfaces =
            database.children(row, column).flat_map(|it| database.children(it, "interfaces"));
        Vec::from_iter(interfaces.filter_map(number_of))
    };
    let mut mirrors = None::<Mirrors>;
    for mirror in database.children(bridge, "mirrors") {
        let is_filtered =
            !mirror.numbers("select_vlan").is_empty() || !mirror.text("filter").is_empty();
        let output = numbers(mirror, "output_port").first().copied();
        if is_filtered || !mirror.numbers("output_vlan").is_empty() {
            let doubt = format!("the copies of mirror `{}` are not shown", mirror.name());
            let note =
                "a mirror that selects by VLAN or by filter, or outputs to a VLAN, is not modelled";
            Diagnostic::from(doubt).note(note).print_as_warning();
        }
        let Some(output) = output else { continue };
        let sides = [(Side::From, "select_src_port"), (Side::To, "select_dst_port")];
        let watched = sides.into_iter().filter(|_| !is_filtered).flat_map(|(side, column)| {
            let ports = if mirror.is_on("select_all") {
                numbers(bridge, "ports")
            } else {
                numbers(mirror, column)
            };
            ports.into_iter().map(move |port| (side, port))
        });
        mirrors.get_or_insert_default().add(output, watched);
    }
    mirrors
}

/// A port's number, as the tools print it.
pub(super) fn number(text: &str) -> Option<OfPort> {
    if text == "LOCAL" { Some(OfPort::LOCAL) } else { text.parse().ok().map(OfPort::new) }
}

/// Takes in the flags that `ovs-ofctl dump-ports-desc` has printed.
pub(super) fn add_conditions(described: &str, survey: &mut Survey) {
    let mut port = None;
    for line in described.lines().map(str::trim) {
        let Some(flags) = line.strip_prefix("config:").or(line.strip_prefix("state:")) else {
            port = line.split_once('(').and_then(|(text, _)| number(text)).or(port);
            continue;
        };
        let Some(condition) = port.and_then(|port| survey.ports.get_mut(&port)) else { continue };
        for flag in flags.split_whitespace() {
            match flag {
                "PORT_DOWN" | "LINK_DOWN" => condition.is_down = true,
                "NO_RECV" => condition.is_deaf = true,
                "NO_FWD" => condition.is_mute = true,
                "NO_FLOOD" => condition.is_unflooded = true,
                _ => {}
            }
        }
    }
}
