//! Excerpts give the answers of the whole, for far less work.

use std::collections::BTreeMap;
use std::net::IpAddr;

use flowsnap_testkit::workload::{AddressSet, Claims, scattered};
use flowsnap_testkit::world::{Dice, IpNet, Rule, SERVICE_PORTS};

use super::attempts::{Attempt, Finder};
use super::connection::{Connection, Station};
use super::fleet::Fleet;
use super::journey::{End, Reach};
use crate::{Config, Kind, Protocol};

/// Judges every claim, all of which must be of open connections.
fn judged(toml: &str) -> Fleet {
    let config = Config::from_toml(toml).unwrap();
    let mut fleet = Fleet::new(&config, None);
    for claim in config.expectations().values() {
        let attempts = Finder::new(&fleet).of_claim(claim).unwrap();
        assert_eq!(fleet.judge(&attempts).unwrap().surest.reach, Reach::Open);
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
fn a_claim_costs_the_same_among_any_number_of_routers_and_balancers() {
    let tenant = |n: u8| {
        format!(
            "networks.n{n}.subnets = [{{ prefix = '10.{n}.0.0/24', gateway = '10.{n}.0.1' }}]
             routers.r{n} = {{ networks = ['n{n}'], uplink = {{ network = 'out', ips = ['198.18.1.{n}'] }} }}
             ports.p{n} = {{ network = 'n{n}', mac = '02:00:00:00:00:{n:02}', ips = ['10.{n}.0.2'], groups = ['all'] }}
             balancers.b{n} = {{ router = 'r{n}', address = '198.18.2.{n}', port = 80, backend_group = 'all' }}\n"
        )
    };
    let shared = "networks.out.subnets = [{ prefix = '198.18.0.0/16' }]
        groups.all.rules = [{ direction = 'egress' }, { direction = 'ingress' }]
        expect.c = { from = 'p1', to = '198.18.2.2', protocol = 'tcp', port = 80, verdict = 'allow' }";
    let work = |tenants| judged(&(String::from_iter((0..tenants).map(tenant)) + shared)).work;
    assert_eq!(work(5), work(100));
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
            let mut needs = whole.source.needs([&from, &to], &connection, BTreeMap::new());
            needs.objects.extend(names.iter().map(|name| (Kind::Port, name.clone())));
            whole.begin(needs);
            let (wanted, _) = whole.follow((&from, &to), &connection).unwrap();
            let attempt = Attempt { from: from.clone(), to: to.clone(), connection, backend: None };
            let got = Fleet::new(&padded, None).judge(&[attempt]).unwrap().furthest;
            assert_eq!(
                got.reach, wanted.reach,
                "seed {seed}, {from:?} to {to:?}: {got:?}, {wanted:?}"
            );
            open += usize::from(got.reach == Reach::Open);
        }
    }
    assert!(open > 20, "only {open} connections were open");
}
