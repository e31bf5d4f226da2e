//! A real switch that carries steady traffic while its configuration changes. Its cache is never
//! purged, and is large enough that revalidating it takes some milliseconds.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use flowsnap::{Config, Flowsnap, Transaction};
use flowsnap_engine::block_on;
use flowsnap_testkit::world::World;
use flowsnap_testkit::{Frame, Switch};
use serde_json::{Value, json};

use crate::lab::End;
use crate::packet::{Body, Carried, Ip, Packet};
use crate::reference::Reference;

const UNRELATED_FLOWS: u16 = 2000;

/// A UDP packet that one port sends over and over. Its source port tells it from the others.
#[derive(Debug)]
pub(super) struct Probe {
    pub(super) from: String,
    pub(super) packet: Packet,
}

impl Probe {
    /// The local ports that get it in `world`.
    pub(super) fn receivers(&self, world: &World) -> Vec<String> {
        if world.ports.get(&self.from).is_none_or(|port| port.host.is_some()) {
            return Vec::new();
        }
        let mut reference = Reference::default();
        reference.configure(world);
        let ends = reference.send(&End::Port(self.from.clone()), &self.packet).into_iter();
        ends.filter_map(|end| if let End::Port(name) = end { Some(name) } else { None }).collect()
    }

    fn frame(&self) -> Vec<u8> {
        self.packet.frames().remove(0)
    }
}

pub(super) struct Bench {
    flowsnap: Flowsnap,
    switch: Switch,
    pub(super) world: World,
    next_source_port: u16,
}

impl Bench {
    pub(super) fn start(world: World) -> Self {
        let switch = Switch::start();
        switch.vsctl("set open . other_config:max-idle=600000 other_config:max-revalidator=100");
        switch.add_bridge("unrelated");
        switch.add_ports("unrelated", [("noise", 1)]);
        switch.add_flows("unrelated", "udp actions=move:udp_src->reg0[0..15]");
        let noise =
            Frame::between("02:00:00:00:ee:01", "02:00:00:00:ee:02").ip("10.9.0.1", "10.9.0.2");
        for port in 1..=UNRELATED_FLOWS {
            switch.appctl(["netdev-dummy/receive", "noise", &hex(noise.udp(port, 9).as_ref())]);
        }
        let builder = Flowsnap::builder(recorded(&world, &switch)).ovs(switch.dir());
        let flowsnap = block_on(builder.start()).unwrap();
        block_on(flowsnap.installed(flowsnap.snapshot().version())).unwrap();
        Self { flowsnap, switch, world, next_source_port: 10_000 }
    }

    pub(super) fn probe(
        &mut self,
        from: &str,
        [source, target]: [(&str, &str); 2],
        port: u16,
    ) -> Probe {
        self.next_source_port += 1;
        let ip = Ip {
            source: source.1.parse().unwrap(),
            destination: target.1.parse().unwrap(),
            carries: Carried::Udp(self.next_source_port, port),
            fragmented: false,
        };
        let (source, destination) = (source.0.to_owned(), target.0.to_owned());
        let packet = Packet { source, destination, tagged: false, body: Body::Ip(ip) };
        Probe { from: from.to_owned(), packet }
    }

    /// Goes to `new` while `probes` are being sent. Checks that no port gets a packet that neither
    /// version gives it, and that none misses one that both do. Returns how many packets that covered
    /// of each kind: delivered, and dropped.
    pub(super) fn change(&mut self, new: World, probes: &[Probe]) -> [usize; 2] {
        let rounds = self.send_during(probes, || {
            let config = recorded(&new, &self.switch);
            let version = block_on(self.flowsnap.commit(Transaction::replace(config))).unwrap();
            block_on(self.flowsnap.installed(version)).unwrap();
            // Not through the switch's kept connection, which the traffic needs.
            for _ in 0..2 {
                self.switch.try_run("ovs-appctl", "revalidator/wait", "").unwrap();
            }
        });
        self.switch.capture_all_ports();
        let (sent, old) = (self.switch.take_sent(), std::mem::replace(&mut self.world, new));
        let (new, mut covered) = (&self.world, [0, 0]);
        // A port that is new may lose what is on its way, and one that has just lost its port
        // security may get it.
        let life = |world: &World, name: &str| {
            world.ports.get(name).map(|port| (port.network.clone(), port.mac.clone()))
        };
        let stays = |name: &str| life(&old, name) == life(new, name);
        let secured = |world: &World, name: &str| world.ports.get(name).map(|it| it.port_security);
        let opens =
            |name: &str| (secured(&old, name), secured(new, name)) == (Some(true), Some(false));

        for probe in probes {
            let (frame, before, after) =
                (probe.frame(), probe.receivers(&old), probe.receivers(new));
            let mut got = BTreeMap::<&str, usize>::new();
            for (port, _) in sent.iter().filter(|(_, it)| *it == frame) {
                *got.entry(port).or_default() += 1;
            }
            for name in
                old.ports.keys().chain(new.ports.keys().filter(|it| !old.ports.contains_key(*it)))
            {
                let count = got.get(&**name).copied().unwrap_or(0);
                let expected = match (before.contains(name), after.contains(name)) {
                    (true, true) if stays(name) && stays(&probe.from) => rounds,
                    (false, false) if !opens(name) => 0,
                    _ => continue,
                };
                let (old, new) = (old.to_json(), new.to_json());
                assert_eq!(
                    count, expected,
                    "{name} and {rounds} of {probe:?}\nfrom {old}\nto {new}"
                );
                covered[usize::from(expected == 0)] += rounds;
            }
        }
        covered
    }

    /// Sends all `probes` in turn, from before `work` until after it. Returns how often.
    fn send_during(&self, probes: &[Probe], work: impl FnOnce()) -> usize {
        let frames = Vec::from_iter(probes.iter().map(|probe| (&probe.from, hex(&probe.frame()))));
        let send_all = || {
            for (from, frame) in &frames {
                // A sender may be gone. If one that stays fails, its packets are missed.
                self.switch.try_appctl(["netdev-dummy/receive", from, frame]).ok();
                // This returns after a turn of the switch's loop, so no port's queue overflows.
                self.switch.receive("noise", [[0; 60]]);
            }
        };
        let done = AtomicBool::new(false);
        send_all();
        let rounds = thread::scope(|scope| {
            let traffic = scope.spawn(|| (1..).find(|_| (send_all(), done.load(SeqCst)).1));
            let stop = StopOnDrop(&done);
            work();
            drop(stop);
            traffic.join().unwrap()
        });
        1 + rounds.expect("traffic ends only when told to")
    }
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// `world`, with ports that record what they send from their first moment.
fn recorded(world: &World, switch: &Switch) -> Config {
    let mut document: Value = serde_json::from_str(&world.to_json()).unwrap();
    for (name, port) in document["ports"].as_object_mut().unwrap() {
        port["options"] = json!({ "tx_pcap": switch.path(&format!("{name}.tx.pcap")) });
    }
    Config::from_json(&document.to_string()).unwrap()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").unwrap();
        text
    })
}
