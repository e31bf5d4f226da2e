//! An engine, a compiler and a connector, wired together as an embedder would.

use std::collections::BTreeSet;
use std::sync::Arc;

use flowsnap_compile::{Compile, Program, start_compiler};
use flowsnap_engine::cell::Watcher;
use flowsnap_engine::{Config, Engine, Numbering, Transaction, Version, block_on_for};
use flowsnap_flow::{Flow, Parser};
use flowsnap_ofconn::{Connector, Counters, Error, Mode, Options, Plan, PortState, Target};
use flowsnap_testkit::{DEADLINE, Datagram, Frame, Ip, Switch, tcp, wait_until};

pub(crate) struct Rig {
    pub(crate) connector: Connector,
    pub(crate) engine: Arc<Engine>,
    pub(crate) programs: Watcher<Program>,
}

#[track_caller]
pub(crate) fn wait<T>(future: impl Future<Output = T>) -> T {
    block_on_for(DEADLINE, future).expect("an answer in time")
}

#[track_caller]
pub(crate) fn parse(text: &str) -> Config {
    let parsed =
        if text.starts_with('{') { Config::from_json(text) } else { Config::from_toml(text) };
    parsed.unwrap_or_else(|error| panic!("{error}"))
}

pub(crate) fn options(switch: &Switch) -> Options {
    Options::new(Target::run_dir(switch.dir()))
}

pub(crate) fn engine(config: Config) -> (Arc<Engine>, Watcher<Program>) {
    let host = config.hosts().keys().next().cloned();
    let builder = Engine::builder(config).numbering(Numbering::Switch);
    let builder = host.into_iter().fold(builder, |builder, host| builder.host(host));
    let engine = builder.start().unwrap_or_else(|error| panic!("{error}"));
    let programs = start_compiler(engine.watch()).unwrap();
    (Arc::new(engine), programs)
}

/// A one-off apply.
pub(crate) fn apply_with(options: Options, config: &str) -> Result<Counters, Error> {
    let rig = Rig::try_start(options.mode(Mode::Once), config)?;
    rig.installed()?;
    Ok(rig.counters())
}

#[track_caller]
pub(crate) fn apply(switch: &Switch, config: &str) -> Counters {
    apply_with(options(switch), config).unwrap()
}

pub(crate) fn plan(options: Options, config: &str) -> Result<Plan, Error> {
    let (engine, programs) = engine(parse(config));
    wait(flowsnap_ofconn::plan(options, programs, move |report| engine.report(report)))
}

impl Rig {
    pub(crate) fn try_start(options: Options, config: &str) -> Result<Self, Error> {
        let (engine, programs) = engine(parse(config));
        let intake = engine.clone();
        let start =
            Connector::start(options, programs.clone(), move |report| intake.report(report));
        Ok(Self { connector: wait(start)?, engine, programs })
    }

    /// A long-running connector that has installed `config`.
    #[track_caller]
    pub(crate) fn start_with(options: Options, config: &str) -> Self {
        let rig = Self::try_start(options, config).unwrap();
        rig.installed().unwrap();
        rig
    }

    #[track_caller]
    pub(crate) fn start(switch: &Switch, config: &str) -> Self {
        Self::start_with(options(switch), config)
    }

    #[track_caller]
    pub(crate) fn installed(&self) -> Result<(), Error> {
        wait(self.connector.installed(self.engine.snapshot().version()))
    }

    #[track_caller]
    pub(crate) fn submit(
        &self,
        edit: impl FnOnce(&mut Transaction) -> &mut Transaction,
    ) -> Version {
        let mut transaction = Transaction::new();
        edit(&mut transaction);
        self.engine.submit(transaction).wait().unwrap()
    }

    /// Replaces the configuration, without waiting for the switch.
    #[track_caller]
    pub(crate) fn send(&self, config: &str) -> Version {
        self.engine.submit(Transaction::replace(parse(config))).wait().unwrap()
    }

    #[track_caller]
    pub(crate) fn change(&self, config: &str) -> Result<(), Error> {
        wait(self.connector.installed(self.send(config)))
    }

    #[track_caller]
    pub(crate) fn await_port(&self, port: &str) {
        wait(self.connector.port_active(port, self.engine.snapshot().version())).unwrap();
    }

    #[track_caller]
    pub(crate) fn port(&self, port: &str) -> PortState {
        self.connector.status().port(port).expect("a port of the configuration")
    }

    pub(crate) fn counters(&self) -> Counters {
        self.connector.counters()
    }

    /// The flows that the switch has and a fresh compile has not, and the reverse.
    fn differences(&self, switch: &Switch) -> Vec<String> {
        let program = Program::compile(&self.engine.snapshot());
        let mut differences = Vec::new();
        for (bridge, table) in program.tables().iter() {
            let dump = match switch.try_ofctl(["--no-names", "dump-flows", bridge], "") {
                Ok(dump) => dump,
                Err(error) => return vec![error],
            };
            let has = BTreeSet::from_iter(Parser::lenient().flows(&dump).unwrap());
            let needs: BTreeSet<Flow> = table.iter().map(|flow| (**flow).clone()).collect();
            differences.extend(has.difference(&needs).map(|flow| format!("{bridge} has {flow}")));
            differences.extend(needs.difference(&has).map(|flow| format!("{bridge} lacks {flow}")));
        }
        differences
    }

    #[track_caller]
    pub(crate) fn assert_in_step(&self, switch: &Switch) {
        assert_eq!(self.differences(switch), [""; 0]);
    }

    /// Waits until the switch is back at the configuration, with every port active.
    #[track_caller]
    pub(crate) fn await_recovery(&self, switch: &Switch) {
        wait_until("the switch to equal the configuration", || {
            let status = self.connector.status();
            status.is_connected()
                && status.ports().all(|(_, state)| state.reason().is_none())
                && self.differences(switch).is_empty()
        });
    }
}

/// The network `blue` with the groups `open`, which admits everything, `client`, which may only open
/// connections, and `web`, which admits port 80.
pub(crate) const BLUE: &str = r#"
[networks.blue]
[groups]
open.rules = [{ direction = "ingress" }, { direction = "egress" }]
client.rules = [{ direction = "egress" }]
web.rules = [{ direction = "ingress", protocol = "tcp", ports = 80 }]
"#;

/// Guest `n` of [`BLUE`], as the port `vmN`, with any further keys.
pub(crate) fn guest(n: u8, group: &str, more: &str) -> String {
    format!(
        "[ports.vm{n}]\nnetwork = 'blue'\nmac = '{}'\nips = ['10.0.0.{n}']\ngroups = ['{group}']\n{more}\n",
        mac(n)
    )
}

fn mac(n: u8) -> String {
    format!("02:00:00:00:00:{n:02x}")
}

fn between(from: u8, to: u8) -> Ip {
    Frame::between(mac(from), mac(to)).ip(format!("10.0.0.{from}"), format!("10.0.0.{to}"))
}

pub(crate) fn segment(from: (u8, u16), to: (u8, u16), flags: u8) -> Datagram {
    between(from.0, to.0).tcp(from.1, to.1, flags)
}

pub(crate) fn datagram(from: (u8, u16), to: (u8, u16)) -> Datagram {
    between(from.0, to.0).udp(from.1, to.1)
}

/// Whether guest `from` can open a connection to `port` of guest `to`.
pub(crate) fn connects(switch: &Switch, from: u8, to: u8, port: u16) -> bool {
    let syn = segment((from, 40_000), (to, port), tcp::SYN);
    switch.inject(&format!("vm{from}"), syn).ports() == [format!("vm{to}")]
}

/// Whether guest `from` can answer the connection that [`connects`] has opened to its `port`.
pub(crate) fn answers(switch: &Switch, from: u8, to: u8, port: u16) -> bool {
    let answer = segment((from, port), (to, 40_000), tcp::SYN | tcp::ACK);
    switch.inject(&format!("vm{from}"), answer).ports() == [format!("vm{to}")]
}

/// The zones that hold connections.
pub(crate) fn busy_zones(switch: &Switch) -> BTreeSet<u16> {
    let zone = |line: &str| line.split("zone=").nth(1)?.split(',').next()?.parse().ok();
    switch.appctl("dpctl/dump-conntrack").lines().filter_map(zone).collect()
}

/// Counts every change to ports and every bump of the sequence number, whoever made it.
pub(crate) fn next_cfg(switch: &Switch) -> i64 {
    switch.rows("Open_vSwitch", &["next_cfg"])[0]["next_cfg"].as_i64().unwrap()
}

pub(crate) fn lines(text: &str) -> Vec<&str> {
    text.lines().collect()
}

/// The bridge `br0` with these flow sets.
pub(crate) fn flow_sets(sets: &[(&str, &[&str])]) -> String {
    let set = |(name, flows): &(&str, &[&str])| {
        format!("[flow_sets.{name}]\nbridge = 'br0'\nflows = {flows:?}\n")
    };
    sets.iter().map(set).fold("bridges.br0.mode = 'flows'\n".into(), |all, set| all + &set)
}

/// Guest 1 may reach port 80 of guest 2.
pub(crate) fn client_and_server() -> String {
    [BLUE, &guest(1, "client", ""), &guest(2, "web", "")].concat()
}
