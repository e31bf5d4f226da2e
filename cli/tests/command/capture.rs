//! `capture`, with real packets on the userspace datapath.

use std::fs::{self, File};
use std::io::Read;
use std::net::UdpSocket;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use flowsnap_testkit::{Daemon, Namespace, Switch, wait_for, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::run::{Scratch, assert_mentions, state_of};

const FLOWSNAP: &str = env!("CARGO_BIN_EXE_flowsnap");
/// As long as a device's name can be.
const LEFT: &str = "left-0123456789";

/// Two guests, on a bridge that flowsnap did not make.
struct Host {
    left: Namespace,
    right: Namespace,
    switch: Switch,
    namespace: Namespace,
    scratch: Scratch,
}

impl Host {
    fn unplugged() -> Self {
        let namespace = Namespace::create();
        let left = namespace.guest(LEFT, "02:00:00:00:00:01", &["10.0.0.1/24"]);
        let right = namespace.guest("right", "02:00:00:00:00:02", &["10.0.0.2/24"]);
        // The guests say nothing but what a test has them say.
        for (guest, peer) in [(&left, 2), (&right, 1)] {
            guest.sysctl("ipv6/conf/eth0/disable_ipv6", "1");
            guest.run(format!("ip neigh add 10.0.0.{peer} lladdr 02:00:00:00:00:0{peer} dev eth0"));
        }
        namespace.sysctl("ipv6/conf/default/router_solicitations", "0");
        Self {
            left,
            right,
            switch: Switch::start_in(&namespace),
            namespace,
            scratch: Scratch::new(),
        }
    }

    fn start() -> Self {
        let host = Self::unplugged();
        host.switch.add_bridge("br0");
        host.switch.add_ports("br0", [(LEFT, 1), ("right", 2)]);
        host.switch.add_flows("br0", "in_port=1,ip,actions=2\nin_port=2,ip,actions=1");
        host
    }

    fn command(&self, args: &str) -> Command {
        let mut command = self.namespace.command(FLOWSNAP);
        command.args(["capture", "--ovs"]).arg(self.switch.dir()).args(args.split(' '));
        command.current_dir(self.scratch.dir()).env("NO_COLOR", "1");
        command
    }

    fn spawn(&self, mut command: Command) -> Running {
        let log = tempfile::NamedTempFile::new_in(self.scratch.dir()).unwrap().keep().unwrap();
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log.0).spawn();
        Running { child: child.unwrap(), log: log.1 }
    }

    fn capture(&self, args: &str) -> Running {
        let mut running = self.spawn(self.command(args));
        wait_until("the capture to begin", || {
            assert_eq!(running.child.try_wait().unwrap(), None, "{}", running.log());
            running.log().contains("Capturing")
        });
        running
    }

    fn ping(&self, times: u8, size: u16) {
        self.left.run(format!("ping -c {times} -i 0.01 -W 5 -M do -s {size} 10.0.0.2"));
    }

    /// Sends datagrams, and waits until the switch has forwarded each.
    fn send(&self, datagrams: usize, size: usize) {
        let receiver = self.right.enter(|| UdpSocket::bind("10.0.0.2:9").unwrap());
        let sender = self.left.enter(|| UdpSocket::bind("10.0.0.1:0").unwrap());
        receiver.set_read_timeout(Some(flowsnap_testkit::DEADLINE)).unwrap();
        for _ in 0..datagrams {
            sender.send_to(&vec![0; size], "10.0.0.2:9").unwrap();
            receiver.recv(&mut [0]).unwrap();
        }
    }

    fn use_jumbo_frames(&self) {
        for guest in [&self.left, &self.right] {
            guest.run("ip link set eth0 mtu 9000");
        }
        for port in [LEFT, "right"] {
            self.switch.vsctl(format!("set interface {port} mtu_request=9000"));
        }
    }

    fn tcpdump(&self, file: &str) -> Vec<String> {
        let mut tcpdump = Command::new("tcpdump");
        tcpdump
            .args(["-n", "-e", "-r", "-"])
            .stdin(File::open(self.scratch.dir().join(file)).unwrap());
        let output = tcpdump.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
    }

    /// The names of captures' mirrors, ports and links.
    fn remains(&self) -> Vec<String> {
        let rows =
            self.switch.vsctl("--bare -- --columns=name list Mirror -- --columns=name list Port");
        let text = rows + &self.namespace.run("ip -brief link");
        text.split_whitespace().filter(|word| word.starts_with("_cap")).map(String::from).collect()
    }

    fn mtus(&self) -> Vec<String> {
        let links = self.namespace.run("ip -oneline link");
        let others = links.lines().filter(|link| !link.contains("_cap"));
        others.map(|link| link.split(" qdisc").next().unwrap().to_owned()).collect()
    }
}

struct Running {
    child: Child,
    log: PathBuf,
}

impl Running {
    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    fn wait(&mut self) -> ExitStatus {
        wait_for("the capture to end", || self.child.try_wait().unwrap())
    }

    #[track_caller]
    fn exits(&mut self, status: i32, phrases: &[&str]) {
        assert_eq!(self.wait().code(), Some(status), "{}", self.log());
        assert_mentions(&self.log(), phrases);
    }

    fn stdout(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.child.stdout.take().unwrap().read_to_end(&mut bytes).unwrap();
        bytes
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn tcpdump_reads_what_was_captured_and_the_link_is_the_best_that_the_kernel_has() {
    let host = Host::start();
    let has_dummy = Namespace::create().try_run("ip link add probe type dummy").is_ok();
    let mut capture = host.capture(&format!("{LEFT} -w out.pcap -c 6 --json"));
    let link = host.namespace.run(["ip", "-details", "link", "show", &host.remains()[0]]);
    assert_eq!(link.contains("dummy"), has_dummy, "{link}");
    assert_eq!(capture.log().contains("no dummy driver"), !has_dummy);

    host.ping(4, 56);
    capture.exits(0, &["6 frames captured, 0 frames dropped"]);
    assert_eq!(capture.stdout(), b"{\"captured\":6,\"dropped\":0}\n");
    let lines = host.tcpdump("out.pcap");
    assert_eq!(lines.len(), 6);
    assert_mentions(&lines[0], &["10.0.0.1 > 10.0.0.2: ICMP echo request", "seq 1"]);
    assert_mentions(&lines[5], &["10.0.0.2 > 10.0.0.1: ICMP echo reply", "seq 3"]);
    assert_eq!(host.remains(), [""; 0]);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn captures_side_by_side_each_take_their_direction_snap_length_and_format() {
    let host = Host::start();
    let mut captures = [
        host.capture("right --direction from -s 96"),
        host.capture("right --direction to -s 50 -w -"),
        host.capture(&format!("right {LEFT} -w both.pcap")),
    ];
    host.ping(2, 1000);
    for (capture, frames) in captures.iter_mut().zip([2, 2, 4]) {
        capture.signal(Signal::SIGINT);
        capture.exits(0, &[&format!("{frames} frames captured")]);
    }
    for line in String::from_utf8(captures[0].stdout()).unwrap().lines() {
        assert_mentions(line, &[" 1042 icmp", "nw_src=10.0.0.2"]);
        let flow = "icmp,nw_src=10.0.0.2,nw_ttl=64 actions=output:2";
        let packet = format!("{line},in_port=1");
        host.scratch
            .run_on_input(["trace", "--flows", "-", &packet], flow)
            .says(&["Delivered to 2"]);
    }
    let cut = captures[1].stdout();
    assert_eq!(cut.len(), 24 + 2 * (16 + 50));
    host.scratch.write("cut.pcap", cut);
    assert_mentions(&host.tcpdump("cut.pcap")[1], &["length 1042", "echo request"]);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn nothing_remains_after_two_interrupts_a_termination_a_hangup_or_a_closed_pipe() {
    let host = Host::start();
    let endings: [&[Signal]; 4] =
        [&[Signal::SIGINT, Signal::SIGINT], &[Signal::SIGTERM], &[Signal::SIGHUP], &[]];
    for signals in endings {
        let mut capture = host.capture("right -w -");
        assert_eq!(host.remains().len(), 3);
        signals.iter().for_each(|&signal| capture.signal(signal));
        if signals.is_empty() {
            drop(capture.child.stdout.take());
        }
        capture.exits(0, &["0 frames captured"]);
        assert_eq!(host.remains(), [""; 0], "{signals:?}");
    }
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn a_stalled_reader_or_a_restarted_database_keeps_no_mirror_in_place() {
    let host = Host::start();
    let mut capture = host.capture("right -w -");
    host.send(200, 1400);
    host.switch.restart_ovsdb();
    capture.signal(Signal::SIGTERM);
    capture.exits(1, &["not being read"]);
    assert_eq!(host.remains(), [""; 0]);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn the_next_capture_clears_up_after_a_killed_one_and_spares_a_running_one() {
    let host = Host::start();
    let _running = host.capture("right");
    let spared = host.remains();
    let mut killed = host.capture(LEFT);
    killed.signal(Signal::SIGKILL);
    killed.wait();
    assert!(host.remains().len() > spared.len());

    let mut next = host.capture("right");
    next.signal(Signal::SIGINT);
    next.exits(0, &[]);
    assert_eq!(host.remains(), spared);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn jumbo_frames_come_whole_and_no_mtu_changes_and_the_link_has_no_address() {
    let host = Host::start();
    host.use_jumbo_frames();
    let (mtus, mac) = (host.mtus(), host.switch.vsctl("get interface br0 mac_in_use"));
    for link in ["", " --link tap"] {
        let mut capture = host.capture(&format!("{LEFT} -w jumbo.pcap -c 2{link}"));
        assert_eq!(host.mtus(), mtus);
        assert_eq!(host.switch.vsctl("get interface br0 mac_in_use"), mac);
        let addresses = host.namespace.run(["ip", "address", "show", &host.remains()[0]]);
        assert!(!addresses.contains("inet"), "{addresses}");

        host.ping(1, 8972);
        capture.exits(0, &[]);
        let size = fs::metadata(host.scratch.dir().join("jumbo.pcap")).unwrap().len();
        assert_eq!(size, 24 + 2 * (16 + 9014));
        assert_eq!((host.mtus(), host.remains()), (mtus.clone(), vec![]));
    }
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn frames_that_find_the_queue_full_are_counted_as_dropped() {
    const SENT: usize = 9000;
    let host = Host::start();
    host.use_jumbo_frames();
    let mut capture = host.capture("right -w /dev/null --json");
    capture.signal(Signal::SIGSTOP);
    host.send(SENT, 8900);
    let ports = host.switch.ofctl("dump-ports br0");
    [Signal::SIGINT, Signal::SIGCONT].into_iter().for_each(|signal| capture.signal(signal));
    capture.exits(0, &[]);
    let counts: serde_json::Value = serde_json::from_slice(&capture.stdout()).unwrap();
    let [captured, dropped] = ["captured", "dropped"].map(|key| counts[key].as_u64().unwrap());
    assert!(dropped > 0 && captured + dropped == SENT as u64, "{counts} of\n{ports}");
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn bad_input_is_named_before_anything_is_made() {
    let host = Host::start();
    host.switch.vsctl("add-port br0 up -- set interface up type=patch options:peer=down");
    let before = state_of(&host.switch);
    let refusals: [(&str, &[&str]); 3] = [
        ("right rihgt -w new.pcap", &["no port `rihgt`", "right"]),
        ("up -w new.pcap", &["`up` is a patch port", "cannot mirror"]),
        ("right -w nowhere/new.pcap", &["cannot write to nowhere/new.pcap"]),
    ];
    for (args, phrases) in refusals {
        host.spawn(host.command(args)).exits(2, phrases);
    }
    for (capability, name) in [("net_raw", "CAP_NET_RAW"), ("net_admin", "CAP_NET_ADMIN")] {
        let mut weakened = host.namespace.command("setpriv");
        weakened
            .args([&format!("--bounding-set=-{capability}"), &format!("--inh-caps=-{capability}")]);
        weakened.args([FLOWSNAP, "capture", "right", "-w", "new.pcap", "--ovs"]);
        weakened.arg(host.switch.dir()).current_dir(host.scratch.dir());
        host.spawn(weakened).exits(2, &[name, "root"]);
    }
    assert_eq!((state_of(&host.switch), host.remains()), (before, vec![]));
    assert!(!host.scratch.dir().join("new.pcap").exists());
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn a_failure_half_way_undoes_what_was_made_and_spares_the_old_file() {
    let host = Host::start();
    let (elsewhere, file) = (Namespace::create(), host.scratch.write("old.pcap", "precious"));
    let mut command = elsewhere.command(FLOWSNAP);
    command.args(["capture", "right", "--ovs"]).arg(host.switch.dir()).arg("-w").arg(&file);
    host.spawn(command).exits(1, &["network namespace"]);
    assert_eq!(host.remains(), [""; 0]);
    assert!(!elsewhere.run("ip link").contains("_cap"));
    assert_eq!(fs::read_to_string(file).unwrap(), "precious");
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn a_daemon_that_changes_the_bridge_leaves_the_capture_alone() {
    let host = Host::unplugged();
    let (socket, state) = (host.switch.path("api.sock"), host.switch.path("state"));
    let mut serve = Command::new(FLOWSNAP);
    serve.args(["serve", "--ovs"]).arg(host.switch.dir());
    serve.arg("--state").arg(state).arg("--socket").arg(&socket);
    let _daemon = Daemon::spawn(serve, host.switch.path("daemon.log"));
    wait_until("the daemon to listen", || std::os::unix::net::UnixStream::connect(&socket).is_ok());
    let apply = |more: &str| {
        let port = |name, n| {
            format!("[ports.{name}]\nnetwork='n'\nmac='02:00:00:00:00:0{n}'\nport_security=false\n")
        };
        let base = "[bridges.br-int]\ndatapath='netdev'\n[networks.n]\n";
        host.scratch
            .write("host.toml", format!("{base}{}{}{more}", port(LEFT, 1), port("right", 2)));
        host.scratch.run(format!("apply host.toml --socket {}", socket.display())).text();
    };
    apply("");
    let mut capture = host.capture("right -c 2");
    apply(
        "[ports.ids]\nbridge='br-int'\ntype='internal'\n[mirrors.m]\nports=['right']\noutput='ids'",
    );
    apply("");
    host.ping(1, 56);
    capture.exits(0, &["2 frames captured"]);
    assert_eq!(host.remains(), [""; 0]);
}
