//! What a trace is of: flows that this command has read, or a daemon's.

use std::path::PathBuf;

use flowsnap::flow::{Key, OfPort, ParseError};
use flowsnap::trace::{CtState, Tracer};
use flowsnap::{LinkState, Packet, Snapshot};
use flowsnap_flow::Parser;
use serde_json::{Value, json};

use super::live::Pending;
use super::print;
use crate::daemon::client::Client;
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::{input, runtime};

pub(super) enum Source {
    Config(Tracer),
    Dump(Tracer),
    Live(Tracer, Pending),
    Daemon(PathBuf),
}

/// A packet to trace, and where its text is from.
pub(super) struct Question<'a> {
    pub(super) text: &'a str,
    pub(super) file: &'a str,
    pub(super) line: usize,
    pub(super) ct_next: &'a [State],
    pub(super) fill: bool,
    pub(super) with_steps: bool,
}

/// A connection state, with its text for a daemon.
#[derive(Debug, Clone)]
pub(super) struct State(CtState, String);

impl std::str::FromStr for State {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Ok(Self(text.parse()?, text.to_owned()))
    }
}

pub(super) struct Answer {
    pub(super) trace: Value,
    /// The packet's headers.
    pub(super) key: Key,
    /// Its `in_port` is a number, which may be that of a port that the dump names.
    pub(super) may_mistake_port: bool,
}

impl Source {
    /// Fails with [`Failure::BadInput`] if the packet is at fault.
    pub(super) fn trace(&self, question: &Question) -> Result<Answer> {
        let bad_packet = |error| Failure::bad_input(self.bad_packet(&error, question));
        let tracer = match self {
            Self::Config(tracer) | Self::Dump(tracer) | Self::Live(tracer, _) => tracer,
            Self::Daemon(socket) => {
                // Only the daemon knows the ports, but all else can be pointed at here.
                let key = Parser::lenient().ports(&|_| Some(OfPort::MAX)).packet(question.text);
                let key = key.map_err(bad_packet)?;
                let trace = ask(&Client { socket }, question)?;
                return Ok(Answer { trace, key, may_mistake_port: false });
            }
        };
        let packet: Packet = tracer.packet(question.text).map_err(bad_packet)?;
        let packet = if question.fill { tracer.complete(packet) } else { packet };
        let states = Vec::from_iter(question.ct_next.iter().map(|state| state.0));
        Ok(Answer {
            trace: print::json(&tracer.trace(&packet, &states), question.with_steps),
            key: packet.key().clone(),
            may_mistake_port: tracer.may_mistake_port(&packet),
        })
    }

    /// Whether `--fill` has a configuration to go by.
    pub(super) fn has_config(&self) -> bool {
        matches!(self, Self::Config(_) | Self::Daemon(_))
    }

    fn bad_packet(&self, error: &ParseError, question: &Question) -> Diagnostic {
        let (Question { text, file, line, .. }, name) = (question, error.token().trim_matches('"'));
        let fault = Diagnostic::of_text(error, file, *line, text);
        if !is_in_port(error, text) {
            return fault;
        }
        match self {
            Self::Config(tracer) => {
                let Some(snapshot) = tracer.program().map(|it| it.snapshot()) else { return fault };
                fault.help(match snapshot.ports().get(name).and_then(|port| port.host()) {
                    Some(host) => format!("that port is on another host: trace it there, with --host {host}"),
                    None => input::local_ports(snapshot),
                })
            }
            Self::Dump(_) => fault.help(
                "a dump knows only the names that its flows mention; give any other port as a number",
            ),
            Self::Live(_, pending) => match pending.get(name) {
                Some(why) => Diagnostic::from(pending_port(name, why)).help(WHEN_ACTIVE),
                None => fault.help("name an interface of the bridge, or of one that is patched to it"),
            },
            Self::Daemon(_) => fault,
        }
    }
}

const WHEN_ACTIVE: &str = "it can be traced once the switch has given it a number";

fn is_in_port(error: &ParseError, text: &str) -> bool {
    text[..error.span().start].trim_end_matches(['"', '=', '(']).ends_with("in_port")
}

fn pending_port(name: &str, why: &str) -> String {
    let why = if why.is_empty() { "the switch has not set it up yet" } else { why };
    format!("port `{name}` is pending: {why}")
}

/// The cause and the mend, if `error` is at an `in_port` that a running host has no flows for.
pub(crate) fn absent_port(
    error: &ParseError,
    text: &str,
    snapshot: &Snapshot,
) -> Option<(String, String)> {
    let given = Some(error.token().trim_matches('"')).filter(|_| is_in_port(error, text))?;
    let mut ports = snapshot.ports().iter();
    let found =
        ports.find(|(name, port)| *name == given || port.interface().is_some_and(|it| it == given));
    let Some((name, port)) = found else {
        return Some((error.to_string(), input::local_ports(snapshot)));
    };
    if let Some(host) = port.host().filter(|_| !snapshot.is_local(port)) {
        return Some((
            format!("port `{name}` is on host `{host}`"),
            "ask that host's daemon".to_owned(),
        ));
    }
    let cause = match snapshot.link(name).map(|link| &link.state) {
        Some(LinkState::Failed(why)) => format!("the switch has refused port `{name}`: {why}"),
        Some(LinkState::Waiting(why)) => pending_port(name, why),
        _ => pending_port(name, ""),
    };
    Some((cause, WHEN_ACTIVE.to_owned()))
}

fn ask(daemon: &Client, question: &Question) -> Result<Value> {
    let states = Vec::from_iter(question.ct_next.iter().map(|state| &state.1));
    let body = json!({ "packet": question.text, "ct_next": states, "fill": question.fill });
    let mut trace = runtime::block_on(daemon.post("/v1/trace", body.to_string()))?;
    if !question.with_steps {
        let passes = trace["passes"].as_array_mut().into_iter().flatten();
        for pass in passes.filter_map(Value::as_object_mut) {
            pass.retain(|key, _| key != "steps" && key != "ct_state");
        }
    }
    Ok(trace)
}
