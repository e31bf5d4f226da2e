//! Random faults under random changes. After each, the switch must return to the configuration
//! unprompted, and the configuration must have every change that was acknowledged.
//!
//! `FLOWSNAP_CHAOS_FAULTS` and `FLOWSNAP_CHAOS_SEED` set the run's length and seed.

mod crowds;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{env, thread};

use flowsnap::{Config, Flowsnap, Kind, Object};
use flowsnap_testkit::world::{Dice, PROVIDER_BRIDGE, World};
use flowsnap_testkit::{
    Connection, DEADLINE, Service, Switch, wait_for, wait_until, wait_within, workload,
};
use serde_json::{Value, json};

use super::capped;
use super::disk::Disk;
use super::relay::{Cut, Relay};

const SOCKETS: [&str; 3] = ["db.sock", "br-int.mgmt", "br-ex.mgmt"];
const LEDGER: &str = "ledger";
/// They leave 96 connections, and 96 MiB to read a request.
const CAPS: &str = "--nofile=160 --data=402653184";

#[derive(Debug, Clone, Copy)]
enum Fault {
    KillDaemon,
    KillVswitchd,
    KillOvsdb,
    KillAll,
    Cut(Cut),
    WipeFlows(&'static str),
    AddFlow(&'static str),
    SlowClients(u64),
    GreedyClients,
    VanishingClients(u64),
    /// With so many pages left, and perhaps a crash before there is room again.
    FullDisk(u8, bool),
}

impl Fault {
    fn draw(dice: &mut Dice, seed: u64) -> Self {
        let bridge = dice.one_of(["br-int", "br-int", PROVIDER_BRIDGE]);
        match dice.below(16) {
            0..=1 => Self::KillDaemon,
            2..=3 => Self::KillVswitchd,
            4..=5 => Self::KillOvsdb,
            6 => Self::KillAll,
            7..=9 => Self::Cut(Cut {
                socket: dice.one_of(["db.sock", "br-int.mgmt"]),
                towards_switch: dice.chance(50),
                after: dice.below(4),
                garbage: dice.chance(30),
            }),
            10 => Self::WipeFlows(bridge),
            11 => Self::AddFlow(bridge),
            12 => Self::SlowClients(seed),
            13 => Self::GreedyClients,
            14 => Self::VanishingClients(seed),
            _ => Self::FullDisk(dice.below(8), dice.chance(50)),
        }
    }
}

struct Rig {
    service: Service,
    relay: Relay,
    switch: Switch,
    disk: Disk,
    may_be_full: AtomicBool,
    /// They stay, through the next faults, until another crowd comes.
    crowd: Mutex<Vec<Connection>>,
    /// The newest version that any client was told.
    acknowledged: AtomicU64,
}

impl Rig {
    fn inflict(&self, fault: Fault) {
        let Self { service, relay, switch, .. } = self;
        // Under churn, a bridge may be on its way back from the last fault's repair.
        let meddle = |args: String| wait_until(&args, || switch.try_ofctl(&args, "").is_ok());
        match fault {
            Fault::KillDaemon => service.restart(),
            Fault::KillVswitchd => switch.restart_vswitchd(),
            Fault::KillOvsdb => switch.restart_ovsdb(),
            Fault::KillAll => {
                for process in [service.process(), switch.vswitchd(), switch.ovsdb()] {
                    process.kill();
                }
                service.restart();
                switch.restart_ovsdb();
                switch.restart_vswitchd();
            }
            Fault::Cut(cut) => {
                relay.arm(cut);
                wait_until("the cut", || relay.has_cut());
            }
            Fault::WipeFlows(bridge) => meddle(format!("del-flows {bridge}")),
            Fault::AddFlow(bridge) => {
                meddle(format!("add-flow {bridge} priority=60000,actions=flood"));
            }
            Fault::SlowClients(seed) => self.host(|| crowds::slow(service, &mut Dice::new(seed))),
            Fault::GreedyClients => self.host(|| crowds::greedy(service)),
            Fault::VanishingClients(seed) => crowds::vanishing(service, &mut Dice::new(seed)),
            Fault::FullDisk(pages, crashes) => self.fill_disk(pages, crashes),
        }
    }

    fn host(&self, crowd: impl FnOnce() -> Vec<Connection>) {
        let mut present = self.crowd.lock().unwrap();
        present.clear();
        *present = crowd();
    }

    /// Keeps the disk full until a change has been refused.
    fn fill_disk(&self, spare_pages: u8, crashes: bool) {
        self.may_be_full.store(true, Relaxed);
        self.disk.fill(u64::from(spare_pages) * 4096);
        let is_refused = |doublings: &u8| {
            let addresses = Vec::from_iter(workload::scattered().take(1000 << doublings));
            let set = json!({ "addresses": addresses });
            !self.change("PUT /v1/address_sets/large", &set).expect("an answer")
        };
        let stored = (0..8).find(is_refused).expect("a refusal");
        if crashes {
            self.service.restart();
        }
        self.disk.make_room();
        if stored > 0 {
            let delete = || self.change("DELETE /v1/address_sets/large", &Value::Null);
            wait_until("room", || delete().expect("an answer"));
        }
    }

    /// Whether the change was made, if it was answered. If not, the daemon may or may not have it.
    fn change(&self, head: &str, body: &Value) -> Option<bool> {
        let reply =
            self.service.connect().and_then(|mut daemon| daemon.request(head, body)).ok()?;
        if reply.code == 507 && self.may_be_full.load(Relaxed) {
            return Some(false);
        }
        self.acknowledged.fetch_max(reply.version(), Relaxed);
        Some(true)
    }

    /// Asks again if it is told to, for the last crowd's requests may still be under way.
    fn get(&self, path: &str) -> Value {
        let ask = || self.service.request(&format!("GET {path}"), "");
        wait_for(path, || Some(ask()).filter(|reply| reply.header("retry-after").is_none())).ok()
    }

    /// How the switch differs from a fresh compile of `config`. It only reads, and not through the
    /// daemon, so it prompts nothing.
    fn difference(&self, config: &Config) -> Option<String> {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let plan = match runtime
            .block_on(Flowsnap::builder(config.clone()).ovs(self.switch.dir()).plan())
        {
            Ok(plan) if plan.is_empty() && plan.pending_ports.is_empty() => plan,
            other => return Some(format!("{other:#?}")),
        };
        // The switch's own tools, as a check on the plan.
        let flows = self.switch.flow_count("br-int") + self.switch.flow_count(PROVIDER_BRIDGE);
        let rows = self.switch.rows("Interface", &["name"]);
        let guests =
            rows.iter().filter_map(|row| row["name"].as_str().filter(|it| it.starts_with("vm")));
        let local =
            config.ports().iter().filter(|(_, it)| it.network().is_some() && it.host().is_none());
        let found = (flows, BTreeSet::from_iter(guests));
        let wanted = (plan.total_flows, local.map(|(name, _)| name.as_str()).collect());
        (found != wanted).then(|| format!("found {found:?}, wanted {wanted:?}"))
    }
}

/// A client that changes networks, ports and rules at random.
struct Tenant {
    dice: Dice,
    world: World,
    in_doubt: Option<World>,
}

impl Tenant {
    fn change(&mut self, rig: &Rig) -> bool {
        let mut next = self.world.clone();
        self.dice.change(&mut next);
        let [old, new] =
            [&self.world, &next].map(|it| serde_json::from_str(&it.to_json()).unwrap());
        self.in_doubt = Some(next);
        let Some(is_made) = rig.change("PATCH /v1/config", &merge_patch(&old, &new)) else {
            return false;
        };
        if let Some(next) = self.in_doubt.take().filter(|_| is_made) {
            self.world = next;
        }
        true
    }

    fn audit(&mut self, mut held: Config) {
        held.remove(Kind::AddressSet, LEDGER);
        let is_held = |world: &World| Config::from_json(&world.to_json()).unwrap() == held;
        if let Some(world) = self.in_doubt.take().filter(is_held) {
            self.world = world;
        }
        assert!(
            is_held(&self.world),
            "acknowledged {}\nbut has {}",
            self.world.to_json(),
            held.to_json()
        );
    }
}

fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(before), Value::Object(after)) = (old, new) else { return new.clone() };
    let keys = before.keys().chain(after.keys()).filter(|key| old[key] != new[key]);
    keys.map(|key| (key, merge_patch(&old[key], &new[key]))).collect()
}

/// A client that only ever adds addresses, so that no later change hides a lost one.
#[derive(Default)]
struct Clerk {
    tried: u32,
    /// Each address that got an answer, and whether that was yes.
    answered: Vec<(Ipv4Addr, bool)>,
}

impl Clerk {
    fn change(&mut self, rig: &Rig) -> bool {
        self.tried += 1;
        let address = Ipv4Addr::from_bits(self.tried);
        let added =
            rig.change("POST /v1/address_sets/ledger/addresses", &json!({ "add": [address] }));
        self.answered.extend(added.map(|added| (address, added)));
        added.is_some()
    }

    fn audit(&self, held: &Config) {
        let Some(Object::AddressSet(ledger)) = held.get(Kind::AddressSet, LEDGER) else { panic!() };
        let has = |address: Ipv4Addr| ledger.addresses().contains(&address.into());
        let wrong = self.answered.iter().find(|&&(address, added)| has(address) != added);
        assert_eq!(wrong, None, "the ledger contradicts an answer");
    }
}

/// Runs `work` while both clients make changes.
fn under_churn(rig: &Rig, tenant: &mut Tenant, clerk: &mut Clerk, work: impl FnOnce() + Send) {
    let done = AtomicBool::new(false);
    let repeat = |change: &mut dyn FnMut() -> bool| {
        while !done.load(Relaxed) && change() {
            thread::sleep(Duration::from_millis(2));
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| repeat(&mut || tenant.change(rig)));
        scope.spawn(|| repeat(&mut || clerk.change(rig)));
        let outcome = scope.spawn(work).join();
        done.store(true, Relaxed);
        outcome.unwrap();
    });
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn after_each_fault_the_switch_heals_and_no_acknowledged_change_is_missing() {
    let (faults, seed) = (setting("FLOWSNAP_CHAOS_FAULTS", 24), setting("FLOWSNAP_CHAOS_SEED", 1));
    let (switch, disk) = (Switch::start(), Disk::of_mib(32));
    let relay = Relay::start(&switch, &SOCKETS);
    let service =
        Service::start(disk.under(&capped(CAPS)), format!("--ovs {}", relay.dir().display()));
    let rig = Rig {
        service,
        relay,
        switch,
        disk,
        may_be_full: false.into(),
        crowd: Mutex::default(),
        acknowledged: 0.into(),
    };
    let (mut dice, mut clerk) = (Dice::new(seed), Clerk::default());
    let mut tenant = Tenant { world: dice.world(), dice: Dice::new(!seed), in_doubt: None };
    rig.service.request("PUT /v1/config", tenant.world.to_json()).ok();
    rig.service.request("PUT /v1/address_sets/ledger?wait=installed", "{}").ok();

    let mut tally = BTreeMap::<String, u32>::new();
    for round in 1..=faults {
        let (fault, lead) = (Fault::draw(&mut dice, seed ^ round), u64::from(dice.below(20)));
        println!("seed {seed}, fault {round}: {fault:?}");
        // Some faults come alone, for a change would prompt a repair. A cut needs traffic.
        if dice.chance(25) && !matches!(fault, Fault::Cut(_)) {
            rig.inflict(fault);
        } else {
            let due = rig.acknowledged.load(Relaxed) + lead;
            under_churn(&rig, &mut tenant, &mut clerk, || {
                wait_until("some changes", || rig.acknowledged.load(Relaxed) >= due);
                rig.inflict(fault);
            });
        }
        rig.may_be_full.store(false, Relaxed);
        let held = Config::from_json(&rig.get("/v1/config").to_string()).unwrap();
        assert!(rig.service.count("version") >= rig.acknowledged.load(Relaxed));
        clerk.audit(&held);
        tenant.audit(held.clone());
        let healed = wait_within(DEADLINE, || rig.difference(&held).is_none().then_some(()));
        let log = || rig.service.process().log();
        assert!(healed.is_some(), "{}\n{}", log(), rig.difference(&held).unwrap_or_default());
        assert_eq!(rig.get("/v1/status?wait=installed")["problems"], json!([]), "{}", log());
        *tally.entry(format!("{fault:?}").split('(').take(1).collect()).or_default() += 1;
    }
    println!("healed {tally:?} under {} changes", rig.acknowledged.load(Relaxed));
}
