//! How a command ends badly, and with which exit status.

mod host;

use std::iter;
use std::process::ExitCode;

use flowsnap::ovs::{CutOff, RejectedFlow};
use flowsnap::{ConfigError, ConfigErrorKind, StartError, SwitchError};

use crate::diagnostic::Diagnostic;
use crate::output::Output;
use crate::words::{count, some_of};

pub(crate) type Result<T = (), E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// The input was fine, and the work could not be done.
    Failed(Vec<Diagnostic>),
    /// The user must mend a file or an argument. Nothing was changed.
    BadInput(Vec<Diagnostic>),
    /// Whoever read the output has seen enough, as `head` does.
    ClosedPipe,
}

impl Failure {
    pub(crate) fn failed(why: impl Into<Diagnostic>) -> Self {
        Self::Failed(vec![why.into()])
    }

    pub(crate) fn bad_input(why: impl Into<Diagnostic>) -> Self {
        Self::BadInput(vec![why.into()])
    }

    /// Tells the user, and gives the exit status.
    pub(crate) fn report(self, output: &mut Output) -> ExitCode {
        let (status, diagnostics) = match self {
            Self::ClosedPipe => return ExitCode::SUCCESS,
            Self::Failed(diagnostics) => (1, diagnostics),
            Self::BadInput(diagnostics) => (2, diagnostics),
        };
        // Standard output may be the very thing that failed, so its errors are let go.
        if let ([first, others @ ..], true) = (diagnostics.as_slice(), output.wants_json()) {
            let mut refusal = first.to_json();
            refusal["others"] = others.iter().map(Diagnostic::to_json).collect();
            _ = output.json(&refusal);
        }
        _ = output.flush();
        diagnostics.iter().for_each(Diagnostic::print_as_error);
        status.into()
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        let faults = iter::once(&error).chain(error.others()).map(Diagnostic::from).collect();
        match error.kind() {
            ConfigErrorKind::BrokenClaim => Self::Failed(faults),
            _ => Self::BadInput(faults),
        }
    }
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Config(error) => error.into(),
            StartError::Switch(error) => error.into(),
            StartError::State(error) => error.into(),
            StartError::Fleet(error) => error.into(),
            other => Self::failed(other.to_string()),
        }
    }
}

/// The library's words, with the command's flags for the mend.
impl From<SwitchError> for Failure {
    fn from(error: SwitchError) -> Self {
        let plain = Diagnostic::from(error.to_string());
        match error {
            SwitchError::NotOurs { bridge, cut_off, .. } => {
                Self::bad_input(not_ours(&bridge, &cut_off))
            }
            SwitchError::OtherHost { bridge, host, .. } => Self::bad_input(plain.help(format!(
                "give --host {host}; or if this machine is now another host, --adopt {bridge}"
            ))),
            SwitchError::EmptyConfiguration { .. } => {
                Self::bad_input(plain.help("if that is what you want, give --allow-empty"))
            }
            SwitchError::BadZones { .. } => Self::bad_input(
                plain.help("the switch remembers this range; give --zones to replace it"),
            ),
            SwitchError::Rejected { bridge, flows, .. } => {
                Self::Failed(flows.iter().map(|flow| rejected(&bridge, flow)).collect())
            }
            SwitchError::Unreachable { .. } => Self::failed(plain.help(
                "check that Open vSwitch runs, that --ovs is its run directory, \
                 and that you may open its sockets",
            )),
            _ => Self::failed(plain),
        }
    }
}

fn not_ours(bridge: &str, cut_off: &CutOff) -> Diagnostic {
    let CutOff { ports, flows, controllers, .. } = cut_off;
    let effects = [
        (flows.unwrap_or(0), "replace", "flow", String::new()),
        (*controllers, "override", "controller", String::new()),
        (ports.len(), "cut off", "port", format!(": {}", some_of(ports))),
    ];
    let notes = effects.into_iter().filter(|(number, ..)| *number > 0).map(
        |(number, verb, noun, names)| {
            format!("adopting it would {verb} {}{names}", count(number, noun))
        },
    );
    let refusal =
        Diagnostic::from(format!("bridge `{bridge}` exists, and flowsnap did not make it"));
    notes
        .fold(refusal, Diagnostic::note)
        .help(format!("give --adopt {bridge} to take it over, or use another name for yours"))
}

fn rejected(bridge: &str, RejectedFlow { flow, origin, reason, .. }: &RejectedFlow) -> Diagnostic {
    Diagnostic::from(format!("bridge `{bridge}` rejected a flow of {origin}: {reason}"))
        .note(format!("the flow is `{flow:.1000}`"))
        .note(format!("the flows of `{bridge}` are as they were"))
}
