//! `serve`, and the commands that talk to it.

mod answers;
mod api;
mod bad_requests;
mod chaos;
mod clients;
mod commands;
mod disk;
mod events;
mod lifecycle;
mod openapi;
mod owners;
mod relay;
mod state;
mod switch;
mod tracing;
mod usage;

use std::process::Command;

use flowsnap::Config;
use flowsnap_testkit::{Service, Switch, workload};
use serde_json::{Value, json};

use crate::run::PAIR;

pub(crate) fn flowsnap() -> Command {
    Command::new(env!("CARGO_BIN_EXE_flowsnap"))
}

/// `flowsnap`, under the `limits` of `prlimit`.
fn capped(limits: &str) -> Command {
    let mut command = Command::new("prlimit");
    command.arg("--core=0").args(limits.split(' ')).arg(flowsnap().get_program());
    command
}

/// A daemon on the embedded switch, that has [`PAIR`] as version 2.
fn embedded() -> Service {
    let service = Service::start(flowsnap(), "--embedded");
    assert_eq!(service.request("PUT /v1/config", PAIR).version(), 2);
    service
}

fn on(switch: &Switch) -> Service {
    Service::start(flowsnap(), format!("--ovs {}", switch.dir().display()))
}

pub(crate) fn config_of(service: &Service) -> Config {
    Config::from_json(&service.get("/v1/config").to_string()).unwrap()
}

/// The value of `flowsnap_NAME`, which is 0 until it has been counted.
fn metric(service: &Service, name: &str) -> u64 {
    let (page, start) = (service.request("GET /metrics", "").text, format!("flowsnap_{name} "));
    let value = page.lines().find_map(|line| line.strip_prefix(&start));
    assert!(value.is_some() || name.ends_with('}'), "there is no metric {name}");
    value.map_or(0, |value| value.parse().unwrap())
}

/// TOML that takes 15 kB of memory for each of its short lines.
fn tiny_tables(lines: usize) -> String {
    (0..lines).map(|n| format!("k{n}{}=1\n", ".a".repeat(12))).collect()
}

/// One more guest for [`PAIR`]; `number` is at least 3.
fn guest(number: u16) -> Value {
    let (mac, ip) = (workload::mac(number), workload::ipv4(number));
    json!({ "network": "blue", "mac": mac, "ips": [ip], "groups": ["client"] })
}
