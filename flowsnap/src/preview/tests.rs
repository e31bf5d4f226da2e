//! Excerpts give the answers of the whole, for far less work.

use std::net::IpAddr;

use flowsnap_testkit::workload::{AddressSet, Claims, scattered};
use flowsnap_testkit::world::{Dice, IpNet, Rule, SERVICE_PORTS};

use super::attempts::{Attempt, Scene};
use super::connection::{Connection, Station};
use super::fleet::Fleet;
use super::journey::{End, Reach};
use crate::{Config, Kind, Protocol};

/// Judges every claim, all of which must be of open connections.
fn judged(toml: &str) -> Fleet {
    let config = Config::from_toml(toml).unwrap();
    let (mut scene, mut attempts) = (Scene::new(&config), Vec::new());
    config.expectations().values().for_each(|it| attempts.extend(scene.attempts(it).unwrap()));
    let mut fleet = Fleet::new(&scene.config, None);
    for Attempt { from, to, connection } in attempts {
        assert_eq!(fleet.connect((&from, &to), &connection).unwrap().reach, Reach::Open);
    }
    fleet
}

#[test]
fn claims_cost_the_same_among_any_number_of_ports_and_few_flows_are_kept() {
    let work = |ports| judged(&Claims { claims: 40, ports, hosts: 20 }.toml()).work;
    assert_eq!(work(100), work(1000));

    let fleet = judged(&Claims { claims: 199, ports: 200, hosts: 200 }.toml());
    let kept: usize = fleet.hosts.values().map(|kept| kept.program.flow_count()).sum();
    assert!(kept < 32_000 && fleet.work > 40_000, "{kept} flows are kept of {}", fleet.work);
}

#[test]
fn a_claim_costs_the_same_beside_a_set_of_any_size() {
    let address = scattered().next().unwrap();
    let claim = format!(
        "\n[expect.c]\nfrom = '{address}'\nto = 'vm1'\nprotocol = 'tcp'\nport = {}\nverdict = 'allow'",
        AddressSet::service(1)
    );
    let work = |addresses| judged(&(AddressSet { addresses }.toml() + &claim)).work;
    assert_eq!(work(100), work(1000));
}

#[test]
fn an_excerpt_gives_the_answer_of_all_ports() {
    let mut open = 0;
    for seed in 0..20 {
        let mut dice = Dice::new(seed);
        let mut world = dice.world();
        for group in world.groups.values_mut() {
            group.rules.push(Rule { direction: "egress", action: "allow", ..Rule::default() });
        }
        let config = Config::from_json(&world.to_json()).unwrap();
        // Addresses that no packet has make the sets large enough to be excerpted.
        for set in world.address_sets.values_mut() {
            set.addresses.extend(scattered().take(20).map(|it| IpNet::from(IpAddr::V4(it))));
        }
        let padded = Config::from_json(&world.to_json()).unwrap();
        let mut whole = Fleet::new(&config, None);
        let names = Vec::from_iter(config.names(Kind::Port).cloned());
        for _ in 0..20 {
            let ipv4 = dice.chance(50);
            let network = dice.any(config.ports().values()).unwrap().network();
            let [(from, opener), (to, receiver)] = [(); 2].map(|()| {
                let (name, port) =
                    dice.any(config.ports().iter().filter(|it| it.1.network() == network)).unwrap();
                let own = port.ips().iter().find(|it| it.is_ipv4() == ipv4 && dice.chance(80));
                let address = own.copied().unwrap_or_else(|| dice.address(ipv4));
                let mac = port.mac().filter(|_| dice.chance(80));
                let mac = mac.unwrap_or_else(|| dice.mac().parse().unwrap());
                let end = if dice.chance(85) { End::Port(name.clone()) } else { End::Outside };
                (end, Station { mac, address, port: dice.one_of(SERVICE_PORTS) })
            });
            let connection = Connection::new(opener, receiver, Protocol::TCP);
            whole.begin(&Vec::from_iter(&names), &connection);
            let wanted =
                whole.follow((&from, &to), &connection.request(), connection.reply().as_ref());
            let got = Fleet::new(&padded, None).connect((&from, &to), &connection);
            let (wanted, got) = (wanted.unwrap(), got.unwrap());
            assert_eq!(
                got.reach, wanted.reach,
                "seed {seed}, {from:?} to {to:?}: {got:?}, {wanted:?}"
            );
            open += usize::from(got.reach == Reach::Open);
        }
    }
    assert!(open > 20, "only {open} connections were open");
}
