//! Hooks: a user's flows inside the networks' pipeline.
//!
//! A hook can drop a packet, or mark it. It has no way to send one anywhere, nor to change what port
//! security and the rules look at. The lists here name what is safe, so that whatever the parser
//! learns later is refused until someone has thought about it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use flowsnap_flow::{Action, Field, Flow, OfPort, Parser, TableId};

use super::{FlowSet, explain};
use crate::draft::{Candidate, Edited};
use crate::error::{Result, excerpt, refuse};
use crate::{ConfigError, Direction, Kind, Map, Name, Snapshot};

/// How many tables one hook may use.
pub const MOST_HOOK_TABLES: usize = 10;
const MOST_HOOKS: usize = 32;

/// The flows of a flow set that has a `hook`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hook {
    /// Whether they see what guests send, or what they get.
    pub direction: Direction,
    /// The flows.
    pub flows: BTreeSet<HookFlow>,
    /// The tables that they use. Packets start in the first, which is table 0.
    pub tables: BTreeSet<TableId>,
    /// The ports that they name.
    pub ports: BTreeSet<Name>,
    /// Those of them that they name by `out_port`.
    pub receivers: BTreeSet<Name>,
}

/// One flow of a hook.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct HookFlow {
    /// The port that `in_port` names.
    pub sender: Option<Name>,
    /// The port that `out_port` names.
    pub receiver: Option<Name>,
    /// The rest of its match, and its actions but for the last.
    pub flow: Flow,
    /// That last action.
    pub ending: Ending,
    pub(super) text: String,
}

/// How a hook's flow ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    /// The packet goes no further.
    Drop,
    /// The hook is done with it.
    Next,
    /// It goes on in this later table of the hook.
    Table(TableId),
}

/// The hooks of `snapshot`, in the order in which they run.
pub fn hooks(snapshot: &Snapshot) -> &Map<Name, Arc<Hook>> {
    &snapshot.hooks
}

/// The flows of `set`, if it is a hook.
pub fn hook_of(set: &FlowSet) -> Option<&Arc<Hook>> {
    set.hook.as_ref()
}

impl Hook {
    pub(super) fn new(direction: Direction) -> Self {
        let (flows, ports, receivers) = Default::default();
        Self { direction, flows, tables: [TableId::FIRST].into(), ports, receivers }
    }

    fn add(&mut self, flow: HookFlow) {
        self.tables.insert(flow.flow.key.table);
        if let Ending::Table(table) = flow.ending {
            self.tables.insert(table);
        }
        self.ports.extend(flow.sender.iter().chain(&flow.receiver).cloned());
        self.receivers.extend(flow.receiver.clone());
        self.flows.insert(flow);
    }

    /// Adds the flows of `text`, one a line. A refusal comes with the place of its line.
    pub(super) fn read(&mut self, text: &str) -> Result<(), (Range<usize>, ConfigError)> {
        let mut start = 0;
        for line in text.split(['\n', '\r']) {
            // No name has a `#`, so that starts a comment.
            let content = line.split('#').next().unwrap_or(line);
            let content = content.trim_start_matches('\u{feff}').trim();
            if !content.is_empty() {
                let flow = HookFlow::read(content, self.direction);
                self.add(flow.map_err(|error| (start..start + line.len(), error))?);
            }
            start += line.len() + 1;
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.tables.len() > MOST_HOOK_TABLES {
            let cause = format!("a hook may use {MOST_HOOK_TABLES} tables, with table 0");
            return refuse("flows", cause, "merge some tables, or split the hook in two");
        }
        let is_twin = |(one, other): &(&HookFlow, &HookFlow)| {
            (&one.sender, &one.receiver, &one.flow.key)
                == (&other.sender, &other.receiver, &other.flow.key)
        };
        let Some((first, second)) = self.flows.iter().zip(self.flows.iter().skip(1)).find(is_twin)
        else {
            return Ok(());
        };
        let cause =
            format!("`{}` has the table, priority and match of `{}`", second.text, first.text);
        let error = ConfigError::new(cause).suggest("remove one, or change its priority");
        Err(error.in_item(&second.text).in_key("flows"))
    }

    pub(super) fn check_fit(&self, candidate: &Candidate) -> Result<()> {
        let is_plain = |name: &&Name| {
            candidate.snapshot.ports().get(*name).is_some_and(|port| port.network().is_none())
        };
        self.ports.iter().find(is_plain).map_or(Ok(()), |name| {
            let cause = format!("port `{name}` is on no network, so no hook sees its packets");
            refuse("flows", cause, "name a guest's port")
        })
    }
}

pub(super) fn check_count(candidate: &Candidate, edits: &[Edited]) -> Result<()> {
    let all = hooks(candidate.snapshot);
    let is_hook = |(kind, name): &&(Kind, Name)| *kind == Kind::FlowSet && all.contains_key(name);
    match edits.iter().map(|edit| &edit.id).rfind(is_hook) {
        Some((kind, name)) if all.len() > MOST_HOOKS => {
            let cause = format!("there may be {MOST_HOOKS} hooks");
            Err(ConfigError::at(*kind, name, cause).suggest("put several hooks' flows into one"))
        }
        _ => Ok(()),
    }
}

impl HookFlow {
    fn read(text: &str, direction: Direction) -> Result<Self> {
        let (rest, sender) = take_port(text, "in_port")?;
        let (mut rest, receiver) = take_port(&rest, "out_port")?;
        if receiver.is_some() && direction == Direction::Egress {
            return Err(ConfigError::new("an egress hook runs before `out_port` is known")
                .suggest("match on the destination's address, or use an ingress hook"));
        }
        // The parser does not know `next`, but knows where `exit` may stand.
        let last_word = rest.rsplit(|it| is_separator(it) || it == '=').next().unwrap_or_default();
        let has_next = last_word.eq_ignore_ascii_case("next");
        if has_next {
            rest.replace_range(rest.len() - "next".len().., "exit");
        }
        // An output by name is to be refused as an output, and not for its name.
        let any_port = |_: &str| text.contains("output").then_some(OfPort::MAX);
        let mut flow = Parser::strict().ports(&any_port).flow(&rest).map_err(|error| {
            if error.token().eq_ignore_ascii_case("next") {
                return ConfigError::new("`next` must be the last action").suggest("move it there");
            }
            let usual = explain(&error, "flow");
            ConfigError::new(format!("`{}`: {}", excerpt(error.token()), usual.cause()))
                .suggest(usual.suggestion().unwrap_or_default())
        })?;
        let (ending, actions) = split_ending(&flow, has_next);
        actions.iter().try_for_each(check_action)?;
        flow.actions = actions.into();
        check_key(&flow)?;
        let ending = ending.ok_or_else(|| {
            ConfigError::new("a hook's flow must end in `drop`, `next` or a later table")
                .suggest("add `next` as its last action")
        })?;
        Ok(Self { sender, receiver, flow, ending, text: text.into() })
    }
}

fn is_separator(character: char) -> bool {
    character == ',' || character.is_whitespace()
}

/// `line` without its item `key=NAME`, and that name.
fn take_port(line: &str, key: &str) -> Result<(String, Option<Name>)> {
    let (mut rest, mut port) = (String::new(), None);
    for item in line.split_inclusive(is_separator) {
        let pair = item.trim_end_matches(is_separator).split_once('=');
        match pair.filter(|(written, _)| written.eq_ignore_ascii_case(key)) {
            None => rest.push_str(item),
            Some((_, name)) if port.is_some() || name.bytes().all(|it| it.is_ascii_digit()) => {
                let cause = format!("in a hook, `{key}` takes one port, by its name");
                return Err(ConfigError::new(cause).suggest(format!("write `{key}=NAME`")));
            }
            Some((_, name)) => port = Some(Name::from(name.trim_matches('"'))),
        }
    }
    Ok((rest, port))
}

fn split_ending(flow: &Flow, has_next: bool) -> (Option<Ending>, &[Action]) {
    match &*flow.actions {
        [] => (Some(Ending::Drop), &[]),
        [actions @ .., Action::Exit] if has_next => (Some(Ending::Next), actions),
        [
            actions @ ..,
            Action::GotoTable(table)
            | Action::Resubmit { port: None, table: Some(table), ct: false },
        ] if *table > flow.key.table => (Some(Ending::Table(*table)), actions),
        actions => (None, actions),
    }
}

/// The pipeline puts its own values aside while a hook runs.
fn is_register(field: Field) -> bool {
    (Field::Reg0..=Field::Xxreg3).contains(&field)
}

fn is_readable(field: Field) -> bool {
    let headers = [Field::EthSrc..=Field::EthType, Field::Ipv4Src..=Field::NdTll];
    is_register(field) || headers.iter().any(|fields| fields.contains(&field))
}

fn is_writable(field: Field) -> bool {
    is_register(field) || matches!(field, Field::IpDscp | Field::IpTos | Field::IpEcn)
}

fn check_key(flow: &Flow) -> Result<()> {
    if let Some(found) = flow.key.matches.fields().find(|found| !is_readable(found.field)) {
        return Err(ConfigError::new(format!("a hook cannot match on `{}`", found.field.name()))
            .suggest("match on the packet's headers, on registers, or on `in_port=NAME`"));
    }
    if *flow != Flow::new(flow.key.clone(), flow.actions.clone()) {
        return Err(ConfigError::new("a hook's flow has no cookie, timeout, importance or flag")
            .suggest("leave only its table, priority, match and actions"));
    }
    Ok(())
}

fn check_action(action: &Action) -> Result<()> {
    let cause = match action {
        Action::SetField(set) if is_writable(set.field()) => return Ok(()),
        Action::Move { src, dst } if is_readable(src.field()) && is_writable(dst.field()) => {
            return Ok(());
        }
        Action::SetQueue(_) => return Ok(()),
        Action::Output(_) | Action::OutputField(_) => {
            "a hook cannot output: that would take a packet around the rules".into()
        }
        Action::Resubmit { .. } => {
            "in a hook, `resubmit` must be the last action, and lead to a later table".into()
        }
        other => format!("a hook cannot do `{}`", excerpt(&other.to_string())),
    };
    Err(ConfigError::new(cause).suggest(
        "a hook may set registers, DSCP, ECN and the queue, and ends in `drop`, `next` or `goto_table`",
    ))
}
