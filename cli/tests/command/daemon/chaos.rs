//! Random faults under random changes. After each, the switch must return to the configuration
//! unprompted, and the configuration must have every change that was acknowledged.
//!
//! `FLOWSNAP_CHAOS_FAULTS` and `FLOWSNAP_CHAOS_SEED` set the run's length and seed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{env, thread};

use flowsnap::{Config, Flowsnap, Kind, Object};
use flowsnap_testkit::world::{Dice, PROVIDER_BRIDGE, World};
use flowsnap_testkit::{DEADLINE, Service, Switch, wait_until, wait_within};
use serde_json::{Value, json};

use super::relay::{Cut, Relay};
use super::{config_of, flowsnap};

const SOCKETS: [&str; 3] = ["db.sock", "br-int.mgmt", "br-ex.mgmt"];
const LEDGER: &str = "ledger";

#[derive(Debug, Clone, Copy)]
enum Fault {
    KillDaemon,
    KillVswitchd,
    KillOvsdb,
    KillAll,
    Cut(Cut),
    WipeFlows(&'static str),
    AddFlow(&'static str),
}

impl Fault {
    fn draw(dice: &mut Dice) -> Self {
        let bridge = dice.one_of(["br-int", "br-int", PROVIDER_BRIDGE]);
        match dice.below(12) {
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
            _ => Self::AddFlow(bridge),
        }
    }
}

struct Rig {
    service: Service,
    relay: Relay,
    switch: Switch,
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
        }
    }

    /// Whether the change was acknowledged. If not, the daemon may or may not have it.
    fn change(&self, head: &str, body: &Value) -> bool {
        let reply = self.service.connect().and_then(|mut daemon| daemon.request(head, body));
        let Ok(reply) = reply else { return false };
        self.acknowledged.fetch_max(reply.version(), Relaxed);
        true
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
        let acknowledged = rig.change("PATCH /v1/config", &merge_patch(&old, &new));
        if let Some(next) = self.in_doubt.take_if(|_| acknowledged) {
            self.world = next;
        }
        acknowledged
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
    acknowledged: Vec<Ipv4Addr>,
}

impl Clerk {
    fn change(&mut self, rig: &Rig) -> bool {
        self.tried += 1;
        let address = Ipv4Addr::from_bits(self.tried);
        let added =
            rig.change("POST /v1/address_sets/ledger/addresses", &json!({ "add": [address] }));
        self.acknowledged.extend(added.then_some(address));
        added
    }

    fn audit(&self, held: &Config) {
        let Some(Object::AddressSet(ledger)) = held.get(Kind::AddressSet, LEDGER) else { panic!() };
        let lost = self.acknowledged.iter().find(|&&it| !ledger.addresses().contains(&it.into()));
        assert_eq!(lost, None, "an acknowledged address is missing");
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
#[ignore = "needs Open vSwitch: run scripts/test"]
fn after_each_fault_the_switch_heals_and_no_acknowledged_change_is_missing() {
    let (faults, seed) = (setting("FLOWSNAP_CHAOS_FAULTS", 16), setting("FLOWSNAP_CHAOS_SEED", 1));
    let switch = Switch::start();
    let relay = Relay::start(&switch, &SOCKETS);
    let service = Service::start(flowsnap(), format!("--ovs {}", relay.dir().display()));
    let rig = Rig { service, relay, switch, acknowledged: AtomicU64::new(0) };
    let (mut dice, mut clerk) = (Dice::new(seed), Clerk::default());
    let mut tenant = Tenant { world: dice.world(), dice: Dice::new(!seed), in_doubt: None };
    rig.service.request("PUT /v1/config", tenant.world.to_json()).ok();
    rig.service.request("PUT /v1/address_sets/ledger?wait=installed", "{}").ok();

    let mut tally = BTreeMap::<String, u32>::new();
    for round in 1..=faults {
        let (fault, lead) = (Fault::draw(&mut dice), u64::from(dice.below(20)));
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
        let held = config_of(&rig.service);
        assert!(rig.service.count("version") >= rig.acknowledged.load(Relaxed));
        clerk.audit(&held);
        tenant.audit(held.clone());
        let healed = wait_within(DEADLINE, || rig.difference(&held).is_none().then_some(()));
        let log = || rig.service.process().log();
        assert!(healed.is_some(), "{}\n{}", log(), rig.difference(&held).unwrap_or_default());
        assert_eq!(
            rig.service.get("/v1/status?wait=installed")["problems"],
            json!([]),
            "{}",
            log()
        );
        *tally.entry(format!("{fault:?}").split('(').take(1).collect()).or_default() += 1;
    }
    println!("healed {tally:?} under {} changes", rig.acknowledged.load(Relaxed));
}
