//! The text form that `ovs-ofctl` reads and writes.
//!
//! Parsers pass around slices of the caller's input and never copy it, so an error's place is
//! simply where its token lies in that input.

mod actions;
mod changes;
mod conntrack;
mod datapath;
mod dump;
mod error;
mod flows;
mod groups;
mod guarded;
mod items;
mod learn;
mod matches;
mod meters;
mod names;
mod pasted;
mod print_actions;
mod print_match;
mod table_names;
mod traced;
mod values;

use std::fmt;
use std::str::FromStr;

use crate::{Action, Flow, Group, Key, Match, Meter, OfPort, TableId};
pub use dump::Dump;
use error::Parsed;
pub use error::{ParseError, refuse_text};
pub use pasted::{DumpPart, dump_parts};

type PortNumbers<'a> = &'a dyn Fn(&str) -> Option<OfPort>;
type PortNames<'a> = &'a dyn Fn(OfPort) -> Option<String>;
type TableNumbers<'a> = &'a dyn Fn(&str) -> Option<TableId>;
type TableNames<'a> = &'a dyn Fn(TableId) -> Option<String>;

/// Reads `ovs-ofctl` text.
///
/// Keywords may be in any case. Byte order marks, CRLF, `#` comments and stray spaces are fine.
///
/// ```
/// use flowsnap_flow::Parser;
///
/// let error = Parser::strict().flow("tp_dst=22 actions=drop").unwrap_err();
/// assert_eq!(error.token(), "tp_dst=22");
/// assert!(error.suggestion().unwrap().contains("`tcp`"));
/// ```
#[derive(Clone, Copy)]
pub struct Parser<'a> {
    strict: bool,
    ports: Option<PortNumbers<'a>>,
    tables: Option<TableNumbers<'a>>,
    /// Whether a line may stand for further flows. See [`guarded`].
    may_add_helpers: bool,
}

impl<'a> Parser<'a> {
    /// For flows that will be installed: refuses what the switch would refuse or quietly change,
    /// and any action that is not modelled.
    pub const fn strict() -> Self {
        Self { strict: true, ports: None, tables: None, may_add_helpers: false }
    }

    /// For dumps of any OpenFlow version: keeps an action that is not modelled as
    /// [`Action::Unmodelled`], and trusts that the switch has checked the actions.
    pub const fn lenient() -> Self {
        Self { strict: false, ..Self::strict() }
    }

    /// Accepts port names, and asks `number` for their numbers.
    #[must_use]
    pub const fn ports(mut self, number: PortNumbers<'a>) -> Self {
        self.ports = Some(number);
        self
    }

    /// Accepts table names, and asks `number` for their numbers.
    #[must_use]
    pub const fn tables(mut self, number: TableNumbers<'a>) -> Self {
        self.tables = Some(number);
        self
    }

    /// One flow. Statistics in it are skipped.
    pub fn flow(self, text: &str) -> Result<Flow, ParseError> {
        whole(text, |text| flows::flow(self, text))
    }

    /// One flow a line, up to the first error. The header lines of a dump are skipped.
    ///
    /// An OpenFlow 1.0 action that changes a field which the match does not imply needs a few more
    /// flows. Those come first.
    pub fn flows(self, text: &str) -> Result<Vec<Flow>, ParseError> {
        let parser = Self { may_add_helpers: true, ..self };
        let (mut flows, mut helpers) = (each_line(text, |it| flows::flow(parser, it))?, Vec::new());
        if self.strict {
            flows.iter().for_each(|flow| guarded::collect_helpers(&flow.actions, &mut helpers));
            flows.splice(..0, helpers);
        }
        Ok(flows)
    }

    /// One bridge's flows, with the prompts and commands that a terminal shows among them. A match on
    /// an unknown field is no error: every packet that it could concern reaches an
    /// [`Action::Unmodelled`].
    pub fn dump(self, text: &str) -> Result<Dump, ParseError> {
        dump::dump(self, text).map_err(|error| error.locate(text))
    }

    /// One group a line, as `dump-groups` prints them.
    pub fn groups(self, text: &str) -> Result<Vec<Group>, ParseError> {
        let is_wanted = |line: &&str| self.strict || !pasted::is_from_terminal(line);
        let groups = items::lines(text).and_then(|lines| {
            lines.filter(is_wanted).map(|line| groups::group(self, line)).collect()
        });
        groups.map_err(|error| error.locate(text))
    }

    /// One meter a line, or as `dump-meters` prints them.
    pub fn meters(self, text: &str) -> Result<Vec<Meter>, ParseError> {
        meters::meters(text).map_err(|error| error.locate(text))
    }

    /// A match, with no table or priority.
    pub fn matches(self, text: &str) -> Result<Match, ParseError> {
        whole(text, |text| matches::matches(self, text))
    }

    /// A list of actions, as a flow of the first table with this match could have.
    pub fn actions(self, matches: &Match, text: &str) -> Result<Vec<Action>, ParseError> {
        whole(text, |text| actions::Context::new(self, matches.clone()).instructions(text))
    }

    /// A packet, as `ofproto/trace` takes it: in OpenFlow's syntax or the datapath's. What is not
    /// given is zero, and the ingress port is [`OfPort::NONE`].
    pub fn packet(self, text: &str) -> Result<Key, ParseError> {
        whole(text, |text| matches::packet(self, text))
    }

    /// A connection state such as `trk,est`, as `ofproto/trace --ct-next` takes it.
    pub fn ct_state(self, text: &str) -> Result<u8, ParseError> {
        whole(text, conntrack::state)
    }
}

fn whole<'t, T>(
    text: &'t str,
    parse: impl FnOnce(&'t str) -> Parsed<'t, T>,
) -> Result<T, ParseError> {
    let parsed = items::check_length(text).and_then(|()| parse(items::content(text)));
    parsed.map_err(|error| error.locate(text))
}

fn each_line<'t, T>(
    text: &'t str,
    parse: impl Fn(&'t str) -> Parsed<'t, T>,
) -> Result<Vec<T>, ParseError> {
    let parsed = items::lines(text).and_then(|lines| lines.map(parse).collect());
    parsed.map_err(|error| error.locate(text))
}

/// Writes `ovs-ofctl` text with ports by name. For numbers, `Display` does the same.
#[derive(Clone, Copy, Default)]
pub struct Printer<'a> {
    ports: Option<PortNames<'a>>,
    tables: Option<TableNames<'a>>,
}

impl<'a> Printer<'a> {
    /// Asks `name` for the names of ports, and writes the number of one that has none.
    pub const fn with_port_names(name: PortNames<'a>) -> Self {
        Self { ports: Some(name), tables: None }
    }

    /// Asks `name` for the names of tables too.
    #[must_use]
    pub const fn with_table_names(self, name: TableNames<'a>) -> Self {
        Self { tables: Some(name), ..self }
    }

    fn table(self, table: TableId) -> String {
        match self.tables.and_then(|name| name(table)) {
            Some(name) if is_bare_port_name(&name) => name,
            Some(name) => format!("\"{name}\""),
            None => table.to_string(),
        }
    }

    /// A flow, as `add-flows` takes it.
    pub fn flow(self, flow: &'a Flow) -> impl fmt::Display {
        fmt::from_fn(move |f| self.write_flow(f, flow))
    }

    /// A match.
    pub fn matches(self, matches: &'a Match) -> impl fmt::Display {
        fmt::from_fn(move |f| self.write_match(f, matches, false))
    }

    /// A match as `ofproto/trace` writes a megaflow, which names the packet type.
    pub fn megaflow(self, matches: &'a Match) -> impl fmt::Display {
        fmt::from_fn(move |f| self.write_match(f, matches, true))
    }

    /// A list of actions; `drop` if it is empty.
    pub fn actions(self, actions: &'a [Action]) -> impl fmt::Display {
        fmt::from_fn(move |f| self.write_actions(f, actions))
    }

    fn port(self, port: OfPort) -> impl fmt::Display {
        let name = self.ports.filter(|_| !port.is_reserved()).and_then(|name| name(port));
        fmt::from_fn(move |f| match &name {
            Some(name) if *name == port.to_string() || is_bare_port_name(name) => f.write_str(name),
            Some(name) => write!(f, "\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\"")),
            None => write!(f, "{port}"),
        })
    }
}

fn is_bare_port_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric())
        && OfPort::from_reserved_name(name).is_none()
}

impl FromStr for Flow {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Parser::strict().flow(text)
    }
}

impl FromStr for Group {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        whole(text, |text| groups::group(Parser::strict(), text))
    }
}

impl FromStr for Meter {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        whole(text, meters::meter)
    }
}

impl FromStr for Match {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Parser::strict().matches(text)
    }
}
