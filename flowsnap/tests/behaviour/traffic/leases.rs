//! Debian's DHCP clients, in guests that start with no address.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use flowsnap_testkit::{Args, DEADLINE, Namespace, wait_until};

use super::machine::{Machine, bridge};

const MAC: &str = "02:00:00:00:00:01";

/// The guest's groups allow nothing.
fn site(router: &str) -> String {
    format!(
        "{router}
        {}
        [networks.net]
        subnets = [
          {{ prefix = '10.0.0.0/24', gateway = '10.0.0.1' }},
          {{ prefix = 'fd00::/64', gateway = 'fd00::1' }},
        ]
        [networks.net.dhcp]
        dns = ['192.0.2.53', 'fd00::53']
        search = ['a.example', 'b.example']
        routes = [{{ to = '192.0.2.128/25', via = '10.0.0.9' }}]
        mtu = 1400
        [ports.vm]
        network = 'net'
        mac = '{MAC}'
        ips = ['10.0.0.5', 'fd00::5']
        hostname = 'vm'",
        bridge("br-int")
    )
}

const ROUTER: &str = "routers.r.networks = ['net']";

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

#[test]
#[ignore = "needs root, Open vSwitch and udhcpc: run scripts/test"]
fn udhcpc_gets_its_lease_and_renews_it_with_the_server() {
    const SETTINGS: &str = "10.0.0.5/24 10.0.0.1 192.0.2.53 a.example b.example 1400 vm";
    for (router, server) in [("", "169.254.0.67"), (ROUTER, "10.0.0.1")] {
        let machine = Machine::start();
        let guest = machine.namespace.guest("vm", MAC, &[]);
        let _flowsnap = machine.apply(&site(router), None);
        let (script, log) = (machine.switch.path("udhcpc.sh"), machine.switch.path("udhcpc.log"));
        let text = r#"#!/bin/sh
            [ "$1" = deconfig ] && exit
            ip address replace "$ip/$mask" dev eth0
            echo $staticroutes | xargs -n 2 sh -c 'ip route replace $0 via $1 dev eth0'
            echo "$1 $serverid $ip/$mask $router $dns $search $mtu $hostname" >>"${0%.sh}.log""#;
        fs::write(&script, text).unwrap();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        let mut udhcpc = guest.command("udhcpc");
        udhcpc.args(["-f", "-i", "eth0", "-T", "1", "-s"]).arg(&script).stderr(Stdio::null());
        let udhcpc = Running(udhcpc.spawn().unwrap());
        let event = |index| {
            let lines = || fs::read_to_string(&log).unwrap_or_default();
            wait_until("udhcpc's script", || lines().matches('\n').count() > index);
            lines().lines().nth(index).unwrap().to_owned()
        };
        assert_eq!(event(0), format!("bound {server} {SETTINGS}"));
        let renew =
            Command::new("sh").arg("-c").arg(format!("kill -USR1 {}", udhcpc.0.id())).status();
        assert!(renew.unwrap().success());
        assert_eq!(event(1), format!("renew {server} {SETTINGS}"));
        let neighbours = guest.run("ip -4 neighbour");
        assert!(
            neighbours.starts_with(&format!("{server} dev eth0 lladdr 0e:f0:")),
            "{neighbours}"
        );
    }
}

/// Runs udhcpc until the guest has its address, its MTU and its routes.
pub(super) fn udhcpc(guest: &Namespace, machine: &Machine) {
    let script = machine.switch.path("configure.sh");
    let text = r#"#!/bin/sh
        [ "$1" = bound ] || exit 0
        ip address add "$ip/$mask" dev eth0
        ip link set eth0 mtu "$mtu"
        echo ${staticroutes:-default $router} | xargs -n 2 sh -c 'ip route add $0 via $1 dev eth0'"#;
    fs::write(&script, text).unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    guest.run(format!(
        "udhcpc -f -q -n -i eth0 -T 1 -t {} -s {}",
        DEADLINE.as_secs(),
        script.display()
    ));
}

/// Runs dhcpcd until the guest has both addresses, with files and processes of its own, and no hooks.
/// It ends with its first lease, so it runs once for each IP version.
pub(super) fn dhcpcd(guest: &Namespace) {
    for version in ["-4", "-6"] {
        let command = format!(
            "mount -t tmpfs none /run && mount -t tmpfs none /var/lib/dhcpcd && \
             dhcpcd {version} --config /dev/null --script /bin/true --nobackground --oneshot --noarp \
             --nodelay --option classless_static_routes --option interface_mtu --timeout {} eth0 2>&1",
            DEADLINE.as_secs()
        );
        let mut words = "unshare --mount --pid --mount-proc --kill-child sh -c".words();
        words.push(command);
        let log = guest.run(words);
        assert!(guest.run(["ip", version, "route"]).contains("default"), "no route, after:\n{log}");
    }
}

#[test]
#[ignore = "needs root, Open vSwitch and dhcpcd: run scripts/test"]
fn dhcpcd_gets_both_addresses_and_their_routes() {
    let machine = Machine::start();
    let guest = machine.namespace.guest("vm", MAC, &[]);
    let _flowsnap = machine.apply(&site(ROUTER), None);
    dhcpcd(&guest);
    let state = ["ip address", "ip -4 route", "ip -6 route"].map(|it| guest.run(it)).concat();
    for wanted in [
        "inet 10.0.0.5/24",
        "inet6 fd00::5/128",
        "default via 10.0.0.1",
        "192.0.2.128/25 via 10.0.0.9",
        "fd00::/64 dev eth0",
        "default via fe80::cf0:ff:fe00:1",
    ] {
        assert!(state.contains(wanted), "`{wanted}` is missing from:\n{state}");
    }
}
