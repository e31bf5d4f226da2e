//! ovsdb-server and ovs-vswitchd in a private run directory, and the tools that talk to them.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::{Args, or_panic, run};
use crate::daemon::Daemon;
use crate::inject::Captures;
use crate::namespace::Namespace;
use crate::rpc::Rpc;
use crate::wait::wait_until;

const DATABASE_SOCKET: &str = "db.sock";
pub(crate) const TOOL_TIMEOUT: &str = "--timeout=120";

/// A private Open vSwitch.
#[derive(Debug)]
pub struct Switch {
    // Dropped in this order: the daemons end before their directory goes.
    vswitchd: Daemon,
    ovsdb: Daemon,
    dir: TempDir,
    datapath: &'static str,
    pub(crate) control: Mutex<Rpc>,
    database: Mutex<Rpc>,
    pub(crate) captures: Mutex<Captures>,
}

impl Switch {
    /// Starts a switch on the dummy datapath, which needs no privileges. Bridges and ports of the
    /// default type are simulated, so a configuration runs unchanged.
    pub fn start() -> Self {
        let mut vswitchd = Command::new("ovs-vswitchd");
        vswitchd.args(["--enable-dummy=system", "--disable-system-route"]);
        Self::launch(vswitchd, "system")
    }

    /// Starts a switch that moves real packets inside `namespace`. Its bridges need
    /// `datapath_type=netdev`.
    pub fn start_in(namespace: &Namespace) -> Self {
        let mut vswitchd = namespace.command("ovs-vswitchd");
        vswitchd.arg("--disable-system");
        Self::launch(vswitchd, "netdev")
    }

    /// Starts a switch on the kernel datapath of `namespace`. Panics if the module is not loaded.
    pub fn start_on_kernel(namespace: &Namespace) -> Self {
        let is_loaded = Path::new("/sys/module/openvswitch").exists();
        assert!(is_loaded, "this kernel has no openvswitch module: run scripts/test-kernel");
        Self::launch(namespace.command("ovs-vswitchd"), "system")
    }

    fn launch(mut vswitchd: Command, datapath: &'static str) -> Self {
        let dir = TempDir::with_prefix("ovs.").expect("a temporary directory");
        let at = dir.path();
        let ovsdb = serve_database(at, "conf", &schema(), DATABASE_SOCKET);
        or_panic(run(tool(at, "ovs-vsctl").args([TOOL_TIMEOUT, "--no-wait", "init"]), ""));
        confine(&mut vswitchd, at);
        vswitchd.args(["--pidfile", "-vconsole:info", "-vsyslog:off"]);
        let vswitchd = Daemon::spawn(vswitchd, at.join("vswitchd.log"));
        let switch = Self {
            control: Mutex::new(Rpc::new(control_socket(at, &vswitchd))),
            vswitchd,
            ovsdb,
            datapath,
            database: Mutex::new(Rpc::new(at.join(DATABASE_SOCKET))),
            captures: Mutex::default(),
            dir,
        };
        switch.await_vswitchd();
        switch
    }

    /// The run directory, which holds `db.sock`, each `BRIDGE.mgmt`, `ovs-vswitchd.pid` and
    /// `ovs-vswitchd.PID.ctl`.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// A path in the run directory, for a socket or a scratch file.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// The ovs-vswitchd process: to kill, pause or measure.
    pub fn vswitchd(&self) -> &Daemon {
        &self.vswitchd
    }

    /// The ovsdb-server process: to kill, pause or measure.
    pub fn ovsdb(&self) -> &Daemon {
        &self.ovsdb
    }

    /// Kills ovs-vswitchd if it runs, and waits until a new one has set up its bridges.
    pub fn restart_vswitchd(&self) {
        self.vswitchd.respawn();
        *self.control.lock().unwrap() = Rpc::new(control_socket(self.dir(), &self.vswitchd));
        self.await_vswitchd();
    }

    /// Kills ovsdb-server if it runs, and waits until a new one serves the same database.
    pub fn restart_ovsdb(&self) {
        self.database.lock().unwrap().disconnect();
        self.ovsdb.respawn();
        await_socket(&self.ovsdb, &self.path(DATABASE_SOCKET));
    }

    fn await_vswitchd(&self) {
        await_socket(&self.vswitchd, &control_socket(self.dir(), &self.vswitchd));
        // ovs-vsctl waits for the switch only when it has changed something, so ask by hand.
        let bump = json!({
            "op": "mutate", "table": "Open_vSwitch", "where": [], "mutations": [["next_cfg", "+=", 1]],
        });
        or_panic(self.database.lock().unwrap().call("transact", json!(["Open_vSwitch", bump])));
        let read = |column| self.rows("Open_vSwitch", &[column])[0][column].as_i64();
        let asked = read("next_cfg");
        wait_until("ovs-vswitchd to set up its bridges", || read("cur_cfg") >= asked);
        // The server hangs up on its clients when a test converts the database.
        self.database.lock().unwrap().disconnect();
    }

    /// A command for any OVS or OVN program, aimed at this switch.
    pub fn command(&self, program: &str) -> Command {
        tool(self.dir(), program)
    }

    /// Runs any OVS or OVN program on `input`, and gives its output or its complaint.
    pub fn try_run(&self, program: &str, args: impl Args, input: &str) -> Result<String, String> {
        run(self.command(program).args(args.words()), input)
    }

    /// Runs `ovs-vsctl`, which waits for the switch to have reconfigured.
    #[track_caller]
    pub fn vsctl(&self, args: impl Args) -> String {
        or_panic(self.try_vsctl(args))
    }

    /// Like [`vsctl`](Self::vsctl), for a call that may fail.
    pub fn try_vsctl(&self, args: impl Args) -> Result<String, String> {
        run(self.command("ovs-vsctl").arg(TOOL_TIMEOUT).args(args.words()), "")
    }

    /// Runs `ovs-ofctl -O OpenFlow15`. For another version, use [`try_run`](Self::try_run).
    #[track_caller]
    pub fn ofctl(&self, args: impl Args) -> String {
        or_panic(self.try_ofctl(args, ""))
    }

    /// Like [`ofctl`](Self::ofctl), with standard input, for a call that may fail.
    pub fn try_ofctl(&self, args: impl Args, input: &str) -> Result<String, String> {
        let mut ofctl = self.command("ovs-ofctl");
        run(ofctl.args([TOOL_TIMEOUT, "-O", "OpenFlow15"]).args(args.words()), input)
    }

    /// Does what `ovs-appctl` does, over one kept connection. The first word is the command.
    #[track_caller]
    pub fn appctl(&self, args: impl Args) -> String {
        or_panic(self.try_appctl(args))
    }

    /// Like [`appctl`](Self::appctl), for a call that may fail.
    pub fn try_appctl(&self, args: impl Args) -> Result<String, String> {
        let words = args.words();
        let (command, params) = words.split_first().expect("a command");
        let result = self.control.lock().unwrap().call(command, json!(params))?;
        Ok(result.as_str().unwrap_or_default().to_owned())
    }

    /// The given columns of every row of an OVSDB table, in OVSDB's JSON.
    #[track_caller]
    pub fn rows(&self, table: &str, columns: &[&str]) -> Vec<Value> {
        let select = json!({ "op": "select", "table": table, "where": [], "columns": columns });
        let reply = self.database.lock().unwrap().call("transact", json!(["Open_vSwitch", select]));
        match or_panic(reply)[0].take() {
            Value::Object(mut result) if result.contains_key("rows") => {
                serde_json::from_value(result["rows"].take()).expect("a list of rows")
            }
            refusal => panic!("cannot select from {table}: {refusal}"),
        }
    }

    /// Adds a bridge that has no flows and drops everything.
    #[track_caller]
    pub fn add_bridge(&self, name: &str) {
        let datapath = self.datapath;
        self.vsctl(format!(
            "add-br {name} -- set bridge {name} datapath_type={datapath} fail_mode=secure"
        ));
    }

    /// Adds ports with the given names and OpenFlow numbers, in one transaction.
    #[track_caller]
    pub fn add_ports<N: AsRef<str>>(
        &self,
        bridge: &str,
        ports: impl IntoIterator<Item = (N, u16)>,
    ) {
        let commands = ports.into_iter().map(|(name, number)| {
            let name = name.as_ref();
            format!("-- add-port {bridge} {name} -- set interface {name} ofport_request={number} ")
        });
        self.vsctl(commands.collect::<String>());
    }

    /// Plugs interfaces as a hypervisor would, each with its name for its `iface-id`.
    #[track_caller]
    pub fn plug(&self, bridge: &str, ports: impl IntoIterator<Item: AsRef<str>>) {
        let commands = ports.into_iter().map(|name| {
            let name = name.as_ref();
            format!(
                "-- add-port {bridge} {name} -- set interface {name} external_ids:iface-id={name} "
            )
        });
        self.vsctl(commands.collect::<String>());
    }

    /// An interface's OpenFlow port number.
    #[track_caller]
    pub fn ofport(&self, interface: &str) -> u16 {
        let number = self.vsctl(["get", "interface", interface, "ofport"]);
        number.trim().parse().unwrap_or_else(|_| panic!("{interface} has ofport {number}"))
    }

    /// Adds flows, one a line, in one bundle.
    #[track_caller]
    pub fn add_flows(&self, bridge: &str, flows: &str) {
        or_panic(self.try_ofctl(["--bundle", "add-flows", bridge, "-"], flows));
    }

    /// A bridge's flows, with port numbers and without statistics, sorted.
    #[track_caller]
    pub fn dump_flows(&self, bridge: &str) -> Vec<String> {
        let dump = self.ofctl(["--no-stats", "--no-names", "dump-flows", bridge]);
        let mut flows: Vec<_> = dump.lines().map(|flow| flow.trim().to_owned()).collect();
        flows.sort();
        flows
    }

    /// How many flows a bridge has.
    #[track_caller]
    pub fn flow_count(&self, bridge: &str) -> usize {
        let reply = self.ofctl(["--no-names", "dump-aggregate", bridge]);
        let count = reply.split_once("flow_count=").and_then(|(_, n)| n.trim().parse().ok());
        count.unwrap_or_else(|| panic!("no flow count in: {reply}"))
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.vswitchd.log();
            let complaints: Vec<_> = log.lines().filter(|line| !line.contains("|INFO|")).collect();
            for line in &complaints[complaints.len().saturating_sub(10)..] {
                eprintln!("ovs-vswitchd: {line}");
            }
        }
    }
}

fn control_socket(dir: &Path, vswitchd: &Daemon) -> PathBuf {
    dir.join(format!("ovs-vswitchd.{}.ctl", vswitchd.pid()))
}

/// The schema of the release that is first on `PATH`, or the one in `OVS_PKGDATADIR`.
fn schema() -> PathBuf {
    let beside_the_tools = || shared_data("ovsdb-tool").join("openvswitch");
    let dir = env::var_os("OVS_PKGDATADIR").map_or_else(beside_the_tools, PathBuf::from);
    dir.join("vswitch.ovsschema")
}

/// The `share` folder of the `program` that is first on `PATH`.
pub(crate) fn shared_data(program: &str) -> PathBuf {
    let bin = env::split_paths(&search_path()).find(|dir| dir.join(program).exists());
    bin.unwrap_or_else(|| panic!("no {program}, which scripts/test installs")).join("../share")
}

/// Creates the database `name` in `dir`, and serves it on `socket` there.
pub(crate) fn serve_database(dir: &Path, name: &str, schema: &Path, socket: &str) -> Daemon {
    let (file, socket) = (dir.join(format!("{name}.db")), dir.join(socket));
    or_panic(run(tool(dir, "ovsdb-tool").arg("create").arg(&file).arg(schema), ""));
    let mut server = tool(dir, "ovsdb-server");
    server.arg(file).arg("-vsyslog:off");
    server.arg(format!("--remote=punix:{}", socket.display()));
    server.arg(format!("--unixctl={}/{name}.ctl", dir.display()));
    let server = Daemon::spawn(server, dir.join(format!("{name}.log")));
    await_socket(&server, &socket);
    server
}

/// A socket file outlives a killed daemon, so only connecting proves anything.
fn await_socket(daemon: &Daemon, socket: &Path) {
    wait_until(&format!("{} to listen", socket.display()), || {
        assert_eq!(daemon.exit_status(), None, "the daemon ended:\n{}", daemon.log());
        UnixStream::connect(socket).is_ok()
    });
}

fn tool(dir: &Path, program: &str) -> Command {
    let mut command = Command::new(program);
    confine(&mut command, dir);
    command
}

/// Points every directory that OVS and OVN use at `dir`, so that no system switch is ever reached.
fn confine(command: &mut Command, dir: &Path) {
    for suite in ["OVS", "OVN"] {
        for kind in ["RUNDIR", "LOGDIR", "DBDIR", "SYSCONFDIR"] {
            command.env(format!("{suite}_{kind}"), dir);
        }
    }
    command.env("OVN_NB_DB", format!("unix:{}/ovnnb_db.sock", dir.display()));
    command.env("OVN_SB_DB", format!("unix:{}/ovnsb_db.sock", dir.display()));
    command.env("PATH", search_path());
}

/// Debian keeps the daemons in sbin, which an ordinary user's `PATH` lacks.
fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default())
}
