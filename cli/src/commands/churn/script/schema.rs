//! The tables and columns that a script can name, and the configuration keys behind them.
//!
//! Every key of a table's kind is a column. The lists here add the switch's own names and columns,
//! and give the order in which a mistake offers them.

use std::sync::LazyLock;

use flowsnap::Kind;
use flowsnap_engine::json_schema;
use serde_json::Value;

use super::mistake::{Mistake, Parsed};
use super::words::Word;
use crate::words::list;

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// One value, or none.
    Single,
    /// Any number of values.
    Set,
    /// Keys with a value each.
    Map,
    /// Any number of maps, such as rules.
    Records,
    /// The switch's `fail_mode`, which stands for a bridge's `mode`.
    FailMode,
    /// One of the switch's own limits on a port's rate, which flowsnap does not set.
    RateLimit,
    /// A feature of the switch that is off, and that flowsnap cannot turn on.
    Off,
    /// Common in scripts, and without bearing on what flowsnap does. Holds the reason.
    Unused(&'static str),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Column {
    /// The key in a configuration.
    pub(super) key: &'static str,
    /// The switch's name for it, where that differs.
    alias: Option<&'static str>,
    pub(super) shape: Shape,
}

const fn column(key: &'static str, shape: Shape) -> Column {
    Column { key, alias: None, shape }
}

const fn renamed(key: &'static str, alias: &'static str, shape: Shape) -> Column {
    Column { key, alias: Some(alias), shape }
}

const EXTERNAL_IDS: Column = column(
    "external_ids",
    Shape::Unused("set `labels` for notes, and `iface_id` to bind to a plugged interface"),
);

const BRIDGE_COLUMNS: &[Column] = &[
    renamed("datapath", "datapath_type", Shape::Single),
    column("other_config", Shape::Map),
    column("mode", Shape::Single),
    column("external", Shape::Single),
    column("fail_mode", Shape::FailMode),
    column("stp_enable", Shape::Off),
    column("rstp_enable", Shape::Off),
    column("mcast_snooping_enable", Shape::Off),
    column("protocols", Shape::Unused("flowsnap chooses the OpenFlow versions of its bridges")),
    EXTERNAL_IDS,
];

/// A port of flowsnap's is a port and an interface of the switch's, so both tables have all these.
const PORT_COLUMNS: &[Column] = &[
    column("type", Shape::Single),
    column("options", Shape::Map),
    column("bfd", Shape::Map),
    renamed("ofport", "ofport_request", Shape::Single),
    renamed("mtu", "mtu_request", Shape::Single),
    column("tag", Shape::Single),
    column("trunks", Shape::Set),
    column("vlan_mode", Shape::Single),
    column("network", Shape::Single),
    column("mac", Shape::Single),
    column("ips", Shape::Set),
    column("groups", Shape::Set),
    column("address_pairs", Shape::Records),
    column("port_security", Shape::Single),
    column("host", Shape::Single),
    column("interface", Shape::Single),
    column("iface_id", Shape::Single),
    column("qos", Shape::RateLimit),
    column("ingress_policing_rate", Shape::RateLimit),
    column("ingress_policing_burst", Shape::RateLimit),
    column("ingress_policing_kpkts_rate", Shape::RateLimit),
    column("ingress_policing_kpkts_burst", Shape::RateLimit),
    EXTERNAL_IDS,
];

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Table {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    columns: &'static [Column],
}

const fn table(name: &'static str, kind: Kind, columns: &'static [Column]) -> Table {
    Table { name, kind, columns }
}

pub(super) const BRIDGE: &Table = &table("Bridge", Kind::Bridge, BRIDGE_COLUMNS);
pub(super) const PORT: &Table = &table("Port", Kind::Port, PORT_COLUMNS);
pub(super) const INTERFACE: &Table = &table("Interface", Kind::Port, PORT_COLUMNS);

const TABLES: &[&Table] = &[
    BRIDGE,
    PORT,
    INTERFACE,
    &table(
        "Network",
        Kind::Network,
        &[column("vni", Shape::Single), column("provider", Shape::Map)],
    ),
    &table("Host", Kind::Host, &[]),
    &table("Group", Kind::Group, &[]),
    &table("Address_Set", Kind::AddressSet, &[]),
    &table("Router", Kind::Router, &[column("uplink", Shape::Map)]),
    &table("Balancer", Kind::Balancer, &[]),
    &table("Service", Kind::Service, &[]),
];

/// `add-port` gives a port its bridge, a script reads no files, and a bridge's own port is a `Port`.
const NO_COLUMNS: [(Kind, &str); 3] =
    [(Kind::Port, "bridge"), (Kind::AddressSet, "file"), (Kind::Bridge, "own_port")];

/// A column for each key of each kind.
static KEYS: LazyLock<Vec<(Kind, Column)>> = LazyLock::new(|| {
    static SCHEMA: LazyLock<Value> = LazyLock::new(json_schema);
    let columns = Kind::ALL.iter().flat_map(|&kind| {
        let keys =
            SCHEMA["properties"][kind.key()]["additionalProperties"]["properties"].as_object();
        keys.into_iter().flatten().map(move |(key, value)| (kind, column(key, Shape::of(value))))
    });
    columns.filter(|(kind, column)| !NO_COLUMNS.contains(&(*kind, column.key))).collect()
});

impl Shape {
    /// The shape of a key with this JSON Schema.
    fn of(schema: &Value) -> Self {
        let is_table = |schema: &Value| schema.get("additionalProperties").is_some();
        match schema.get("items") {
            Some(item) if is_table(item) => Self::Records,
            Some(_) => Self::Set,
            None if is_table(schema) => Self::Map,
            None => Self::Single,
        }
    }
}

/// Whether `word` names the table of the switch's own settings, which are not flowsnap's.
pub(super) fn is_root(word: &Word) -> bool {
    find(&word.text, [("Open_vSwitch", ())].into_iter()).is_some()
}

impl Table {
    pub(super) fn named(word: &Word) -> Parsed<&'static Self> {
        let spellings =
            TABLES.iter().flat_map(|&table| [(table.name, table), (table.kind.key(), table)]);
        // `ports` is the configuration's word for `Port`, not for `Interface`.
        let spellings = spellings.filter(|&(name, table)| table != INTERFACE || name == table.name);
        find(&word.text, spellings).ok_or_else(|| {
            if ["qos", "queue"].iter().any(|table| word.text.eq_ignore_ascii_case(table)) {
                return no_rate_limits(word);
            }
            let known = TABLES.iter().map(|table| table.name);
            word.mistake(format!("unknown table `{:.60}`", word.text), suggest(&word.text, known))
        })
    }

    /// The column called `name`, which stands in `word`.
    pub(super) fn column(&self, name: &str, word: &Word) -> Parsed<&'static Column> {
        let is_listed = |key| self.columns.iter().any(|column| column.key == key);
        let unlisted = KEYS.iter().filter(|(kind, it)| *kind == self.kind && !is_listed(it.key));
        let columns = self.columns.iter().chain(unlisted.map(|(_, column)| column));
        let spellings = columns.flat_map(|column| {
            [Some(column.key), column.alias].into_iter().flatten().map(move |name| (name, column))
        });
        find(name, spellings.clone()).ok_or_else(|| {
            let cause = format!("unknown column `{name:.60}` of {}", self.name);
            word.mistake(cause, suggest(name, spellings.map(|(name, _)| name)))
        })
    }
}

pub(super) fn no_rate_limits(word: &Word) -> Mistake {
    let help = "set them with ovs-vsctl itself: flowsnap leaves them on its ports";
    word.mistake("the switch's own rate limits and queues are not supported", help)
}

/// Finds a name as `ovs-vsctl` does: in any case, with `-` for `_`, or by a start that no other has.
fn find<T: Copy + PartialEq>(
    name: &str,
    spellings: impl Iterator<Item = (&'static str, T)> + Clone,
) -> Option<T> {
    let name = name.replace('-', "_");
    let starts =
        |full: &str| full.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(&name));
    let mut candidates = spellings.filter(|(full, _)| !name.is_empty() && starts(full));
    if let Some((_, exact)) = candidates.clone().find(|(full, _)| full.len() == name.len()) {
        return Some(exact);
    }
    let (_, first) = candidates.next()?;
    candidates.all(|(_, other)| other == first).then_some(first)
}

/// The likely meaning of a misspelt word, or else all that it could be.
pub(super) fn suggest(word: &str, known: impl Iterator<Item = &'static str> + Clone) -> String {
    let word: String = word.to_lowercase().chars().take(60).collect();
    let distance = |name: &&str| strsim::damerau_levenshtein(&word, &name.to_lowercase());
    match known.clone().min_by_key(distance).filter(|name| distance(name) <= name.len() / 4 + 1) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("use one of: {}", list(known)),
    }
}
