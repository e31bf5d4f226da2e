//! `serve`, and the commands that talk to it.

mod api;
mod bad_requests;
mod chaos;
mod commands;
mod lifecycle;
mod relay;
mod state;
mod switch;

use std::process::Command;

use flowsnap::Config;
use flowsnap_testkit::{Service, Switch, workload};
use serde_json::{Value, json};

use crate::run::PAIR;

pub(crate) fn flowsnap() -> Command {
    Command::new(env!("CARGO_BIN_EXE_flowsnap"))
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

/// One more guest for [`PAIR`]; `number` is at least 3.
fn guest(number: u16) -> Value {
    let (mac, ip) = (workload::mac(number), workload::ipv4(number));
    json!({ "network": "blue", "mac": mac, "ips": [ip], "groups": ["client"] })
}
