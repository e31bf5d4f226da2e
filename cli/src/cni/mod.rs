//! The CNI plugin: a container runtime calls it to put a container on one of a daemon's networks.
//!
//! An *attachment* is one interface of one container. It has three parts: addresses from an IPAM
//! plugin, a veth pair, and a port in the daemon. They are made in that order and removed in the
//! opposite one, so an address is never free while a port has it. The plugin stores nothing: the
//! port and the host's end of the pair have a name that follows from the attachment.

mod add;
mod attachment;
mod check;
mod daemon;
mod error;
mod ipam;
mod remove;
mod result;
mod settings;
mod status;
mod wire;

use std::env;
use std::io::{self, Read, Write};
use std::process::ExitCode;

use serde_json::{Value, json};

use self::attachment::Attachment;
use self::error::{Code, Error, Result};
use self::settings::{NEWEST, Settings, VERSIONS};

const MOST_BYTES: u64 = 16 << 20;

/// Whether a runtime has started this process.
pub(crate) fn is_called() -> bool {
    env::var_os("CNI_COMMAND").is_some() && env::args_os().len() <= 1
}

/// Does what the environment and standard input ask, and answers on standard output.
pub(crate) fn run() -> ExitCode {
    let input = read_input();
    let asked = input.as_ref().ok().and_then(|input| input["cniVersion"].as_str());
    let version = asked.unwrap_or(NEWEST).to_owned();
    let (answer, status) = match answer(input, &version) {
        Ok(answer) => (answer, ExitCode::SUCCESS),
        Err(error) => (Some(error.to_json(&version)), ExitCode::FAILURE),
    };
    match answer.map(|answer| writeln!(io::stdout(), "{answer}")) {
        Some(Err(_)) => ExitCode::FAILURE,
        _ => status,
    }
}

fn read_input() -> Result<Value> {
    let mut bytes = Vec::new();
    let read = io::stdin().take(MOST_BYTES + 1).read_to_end(&mut bytes);
    if read.map_err(Error::failed_to("read the network configuration"))? as u64 > MOST_BYTES {
        return Err(Error::new(Code::Undecodable, "the network configuration is over 16 MiB"));
    }
    serde_json::from_slice(&bytes).map(Value::Object).map_err(|error| {
        Error::new(
            Code::Undecodable,
            format!("the network configuration is no JSON object: {error}"),
        )
    })
}

fn answer(input: Result<Value>, version: &str) -> Result<Option<Value>> {
    let settings = || Settings::read(input?);
    match variable("CNI_COMMAND")?.as_str() {
        "VERSION" => Ok(Some(json!({ "cniVersion": version, "supportedVersions": VERSIONS }))),
        "ADD" => add::add(&settings()?).map(Some),
        "CHECK" => check::check(&settings()?).map(|()| None),
        "DEL" => {
            let settings = settings()?;
            let attachment = Attachment::of_environment(&settings)?;
            remove::remove(&settings, &attachment, settings.timeout).map(|()| None)
        }
        "GC" => remove::collect_garbage(&settings()?).map(|()| None),
        "STATUS" => status::status(&settings()?).map(|()| None),
        other => Err(Error::new(Code::BadVariable, format!("CNI_COMMAND is `{other:.40}`"))
            .help("use ADD, CHECK, DEL, GC, STATUS or VERSION")),
    }
}

/// One of the parameters that the runtime must set.
fn variable(name: &str) -> Result<String> {
    let value = env::var(name).ok().filter(|value| !value.is_empty());
    value
        .ok_or_else(|| Error::new(Code::BadVariable, format!("{name} is missing, or is not UTF-8")))
}

/// The value of a key in `CNI_ARGS`. Its other keys may be meant for other plugins.
fn argument(key: &str) -> Option<String> {
    let arguments = env::var("CNI_ARGS").ok()?;
    let value = arguments.split(';').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
    value.filter(|value| !value.is_empty()).map(String::from)
}
