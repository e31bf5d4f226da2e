//! One OVN chassis on top of a private switch: the peer in benchmarks, and a source of real flows.

use std::panic;
use std::time::{Duration, Instant};

use crate::command::{Args, or_panic};
use crate::daemon::Daemon;
use crate::switch::{Switch, TOOL_TIMEOUT, serve_database, shared_data};
use crate::wait::{wait_until, wait_within};

const CHASSIS: &str = "hv1";
const CONTROLLER_ATTEMPTS: usize = 10;
/// How long OVN has for one request.
const DEADLINE: Duration = Duration::from_secs(60);

/// What a thread unwinds with when OVN has not answered in time, so that a benchmark can start over.
#[derive(Debug)]
pub struct OvnSilence;

/// Both OVN databases, ovn-northd, and ovn-controller in charge of `br-int`.
#[derive(Debug)]
pub struct Ovn<'a> {
    switch: &'a Switch,
    controller: Daemon,
    northd: Daemon,
    southbound: Daemon,
    northbound: Daemon,
}

impl<'a> Ovn<'a> {
    /// Adds `br-int` to the switch, and starts OVN on it.
    pub fn start(switch: &'a Switch) -> Self {
        let database = |name: &str| {
            let schema = shared_data("ovn-northd").join(format!("ovn/ovn-{name}.ovsschema"));
            serve_database(switch.dir(), name, &schema, &format!("ovn{name}_db.sock"))
        };
        let daemon = |program| run_beside(switch, program);
        let (northbound, southbound) = (database("nb"), database("sb"));
        or_panic(switch.try_run("ovn-nbctl", [TOOL_TIMEOUT, "init"], ""));
        describe_chassis(switch, CHASSIS, "127.0.0.1", switch);
        let northd = daemon("ovn-northd");
        or_panic(switch.try_run("ovn-nbctl", [TOOL_TIMEOUT, "--wait=sb", "sync"], ""));

        let ovn =
            Self { switch, controller: daemon("ovn-controller"), northd, southbound, northbound };
        ovn.await_controller(CHASSIS, &ovn.controller);
        ovn
    }

    /// Makes another switch a chassis, whose tunnels end at `address`, for as long as the
    /// ovn-controller lives that this gives.
    pub fn add_chassis(&self, switch: &Switch, name: &str, address: &str) -> Daemon {
        describe_chassis(switch, name, address, self.switch);
        let controller = run_beside(switch, "ovn-controller");
        self.await_controller(name, &controller);
        controller
    }

    /// Now and then a fresh ovn-controller never answers, and a second one does.
    fn await_controller(&self, chassis: &str, controller: &Daemon) {
        for _ in 0..CONTROLLER_ATTEMPTS {
            wait_until("OVN's chassis to register", || self.sbctl("show").contains(chassis));
            if self.switch.try_run("ovn-nbctl", "--timeout=2 --wait=hv sync", "").is_ok() {
                return;
            }
            controller.respawn();
        }
        panic!("ovn-controller does not answer:\n{}", controller.log());
    }

    /// Runs `ovn-nbctl`. With `--wait=hv` first, it returns once the flows are installed.
    #[track_caller]
    pub fn nbctl(&self, args: impl Args) -> String {
        or_panic(self.try_nbctl(args))
    }

    /// Like [`nbctl`](Self::nbctl), for a call that may fail.
    pub fn try_nbctl(&self, args: impl Args) -> Result<String, String> {
        self.control("ovn-nbctl", args)
    }

    /// Runs `ovn-sbctl`.
    #[track_caller]
    pub fn sbctl(&self, args: impl Args) -> String {
        or_panic(self.control("ovn-sbctl", args))
    }

    fn control(&self, program: &str, args: impl Args) -> Result<String, String> {
        let (start, limit) = (Instant::now(), format!("--timeout={}", DEADLINE.as_secs()));
        let answer = self.switch.try_run(program, [limit.words(), args.words()].concat(), "");
        answer.inspect_err(|_| {
            if start.elapsed() >= DEADLINE {
                self.give_up(&format!("answered {program}"));
            }
        })
    }

    fn give_up(&self, expected: &str) -> ! {
        eprintln!("OVN has not {expected} in {DEADLINE:?}.");
        for daemon in [&self.controller, &self.northd, self.switch.vswitchd()] {
            let log = daemon.log();
            let complaints = log.lines().rev().filter(|line| !line.contains("|INFO|"));
            Vec::from_iter(complaints.take(3)).iter().rev().for_each(|line| eprintln!("  {line}"));
        }
        panic::resume_unwind(Box::new(OvnSilence))
    }

    /// Adds interfaces to `br-int`, each bound to the logical port of its name.
    pub fn plug(&self, ports: impl IntoIterator<Item: AsRef<str>>) {
        self.switch.plug("br-int", ports);
    }

    /// How many logical ports are up, which they are once their flows are installed.
    pub fn ports_up(&self) -> usize {
        let names = self.nbctl("--bare --columns=name find logical_switch_port up=true");
        names.split_whitespace().count()
    }

    /// Waits until `count` logical ports are up.
    #[track_caller]
    pub fn await_ports(&self, count: usize) {
        if wait_within(DEADLINE, || (self.ports_up() == count).then_some(())).is_none() {
            self.give_up(&format!("brought up more than {} of {count} ports", self.ports_up()));
        }
    }

    /// Waits until no logical port whose name starts with `vm` is down.
    #[track_caller]
    pub fn await_guests(&self) {
        let down = || self.nbctl("--bare --columns=name find logical_switch_port up!=true");
        let are_up = || down().split_whitespace().all(|name| !name.starts_with("vm"));
        if wait_within(DEADLINE, || are_up().then_some(())).is_none() {
            self.give_up("brought up its guests' ports");
        }
    }

    /// The ovn-controller process. Killing it leaves its flows in the switch.
    pub fn controller(&self) -> &Daemon {
        &self.controller
    }

    /// CPU time of OVN's four processes.
    pub fn cpu_time(&self) -> Duration {
        self.daemons().map(Daemon::cpu_time).sum()
    }

    /// The peak memory of OVN's four processes, added up, in bytes.
    pub fn peak_memory(&self) -> u64 {
        self.daemons().map(Daemon::peak_memory).sum()
    }

    fn daemons(&self) -> impl Iterator<Item = &Daemon> {
        [&self.controller, &self.northd, &self.southbound, &self.northbound].into_iter()
    }
}

fn run_beside(switch: &Switch, program: &str) -> Daemon {
    let mut command = switch.command(program);
    command.args(["-vconsole:warn", "-vsyslog:off"]);
    Daemon::spawn(command, switch.path(&format!("{program}.log")))
}

/// OVN's databases are beside the switch `central`.
fn describe_chassis(switch: &Switch, name: &str, address: &str, central: &Switch) {
    switch.add_bridge("br-int");
    let settings = [
        format!("system-id={name}"),
        format!("ovn-remote=unix:{}", central.path("ovnsb_db.sock").display()),
        "ovn-encap-type=geneve".to_owned(),
        format!("ovn-encap-ip={address}"),
        // With probes on, a long commit starts a loop of reconnections.
        "ovn-openflow-probe-interval=0".to_owned(),
    ];
    let settings = settings.map(|setting| format!("external_ids:{setting}"));
    switch.vsctl(["set open .".words(), settings.words()].concat());
}
