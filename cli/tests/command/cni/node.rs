//! A host with a switch and a daemon, on which tests play the container runtime.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::process::{self, Command};

use flowsnap_testkit::{DEADLINE, Namespace, Service, Switch, transfer};
use serde_json::{Value, json};

const PODS: &str = r#"
[networks.pods]
vni = 7
subnets = [{ prefix = "10.5.0.0/24", gateway = "10.5.0.1" }, { prefix = "fd05::/64", gateway = "fd05::1" }]
dhcp = { dns = ["192.0.2.53"] }

[routers.pods]
networks = ["pods"]

[groups.web]
rules = [{ direction = "egress" }, { direction = "ingress", protocol = "tcp", ports = 80 }]
"#;

pub(crate) struct Node {
    pub(crate) daemon: Service,
    pub(crate) switch: Switch,
    pub(crate) host: Namespace,
    /// The network configuration.
    pub(crate) settings: Value,
}

impl Node {
    pub(crate) fn start(start_switch: fn(&Namespace) -> Switch, datapath: &str) -> Self {
        let host = Namespace::create();
        let switch = start_switch(&host);
        let flowsnap = Command::new(env!("CARGO_BIN_EXE_flowsnap"));
        let daemon = Service::start(flowsnap, ["--ovs", switch.dir().to_str().unwrap()]);
        let config = format!("bridges.br-int.datapath = '{datapath}'{PODS}");
        daemon.request("PUT /v1/config?wait=installed", config).ok();
        let settings = json!({
            "cniVersion": "1.0.0", "name": "shop", "type": "flowsnap",
            "socket": daemon.socket(), "network": "pods", "groups": ["web"],
            "ipam": {
                "type": "host-local",
                "dataDir": daemon.dir().join("leases"),
                "ranges": [[{ "subnet": "10.5.0.0/24" }], [{ "subnet": "fd05::/64" }]],
                "routes": [{ "dst": "0.0.0.0/0" }, { "dst": "::/0" }],
            },
        });
        Self { daemon, switch, host, settings }
    }

    /// The plugin, with the settings and any `changes` to them. It finds IPAM plugins in the
    /// daemon's folder too.
    pub(crate) fn plugin(&self, command: &str, changes: Value) -> Command {
        let mut settings = self.settings.clone();
        settings.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap_or_default());
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(settings.to_string().as_bytes()).and_then(|()| input.rewind()).unwrap();
        let mut plugin = self.host.command(env!("CARGO_BIN_EXE_flowsnap"));
        let path = format!("{}:/usr/lib/cni", self.daemon.dir().display());
        plugin.env("CNI_COMMAND", command).env("CNI_PATH", path).stdin(input);
        plugin
    }

    pub(crate) fn call(&self, command: &str, container: &Container, changes: Value) -> Answer {
        answer(self.plugin(command, changes).envs(container.variables()))
    }

    #[track_caller]
    pub(crate) fn add(&self, container: &Container) -> Value {
        self.call("ADD", container, Value::Null).unwrap()
    }

    /// How many ports the daemon has, veths the host, and addresses the IPAM plugin.
    pub(crate) fn parts(&self) -> [usize; 3] {
        [self.daemon.get("/v1/ports").as_object().unwrap().len(), self.veths(), self.leases()]
    }

    pub(crate) fn veths(&self) -> usize {
        self.host.run("ip -oneline link show type veth").lines().count()
    }

    pub(crate) fn leases(&self) -> usize {
        let networks = fs::read_dir(self.daemon.dir().join("leases")).into_iter().flatten();
        let files = networks.flat_map(|network| fs::read_dir(network.unwrap().path()).unwrap());
        let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.parse::<IpAddr>().is_ok()).count()
    }
}

/// The result, which is `null` if nothing was printed, or the error.
pub(crate) type Answer = Result<Value, Value>;

pub(crate) fn answer(plugin: &mut Command) -> Answer {
    let output = plugin.output().unwrap();
    let printed = if output.stdout.is_empty() { &b"null"[..] } else { &output.stdout };
    let printed = serde_json::from_slice(printed).unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
    if output.status.success() { Ok(printed) } else { Err(printed) }
}

pub(crate) struct Container {
    id: String,
    pub(crate) inside: Namespace,
    handle: File,
}

impl Container {
    pub(crate) fn new(id: &str) -> Self {
        let inside = Namespace::create();
        let handle = inside.enter(|| File::open("/proc/thread-self/ns/net")).unwrap();
        Self { id: id.into(), inside, handle }
    }

    pub(crate) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.handle.as_raw_fd())
    }

    pub(crate) fn variables(&self) -> [(&str, String); 3] {
        let id = self.id.clone();
        [("CNI_CONTAINERID", id), ("CNI_NETNS", self.path()), ("CNI_IFNAME", "eth0".into())]
    }

    pub(crate) fn offloads_checksums(&self) -> bool {
        self.inside.run("ethtool -k eth0").contains("tx-checksumming: on")
    }

    /// Connects to `server` at `address`, and sends data both ways.
    #[track_caller]
    pub(crate) fn talk_to(&self, server: &Self, address: &str) {
        let address: SocketAddr = address.parse().unwrap();
        let listener = server.inside.enter(|| TcpListener::bind(address)).unwrap();
        let ours = self.inside.enter(|| TcpStream::connect_timeout(&address, DEADLINE)).unwrap();
        let (theirs, _) = listener.accept().unwrap();
        transfer(&ours, &theirs);
        transfer(&theirs, &ours);
    }
}
