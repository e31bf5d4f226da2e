//! flowsnap's own pipeline.

use flowsnap_compile::{Compile, Program};
use flowsnap_engine::{Config, Draft, Numbering, Transaction, Version};
use flowsnap_testkit::Switch;
use flowsnap_testkit::world::{Dice, PROVIDER_BRIDGE, SERVICE_PORTS, UPLINK, World};
use flowsnap_xlate::{BridgeId, Datapath, DatapathParts};

use crate::oracle::{self, Probe, Score};
use crate::random::Random;
use crate::{first_seed, packets_wanted};

const PACKETS_FOR_EACH_WORLD: usize = 500;

fn config(world: &World) -> Config {
    Config::from_json(&world.to_json()).unwrap()
}

fn draft(world: &World) -> Draft {
    Draft::new(&config(world), None, Numbering::Engine, Version::default()).unwrap()
}

pub(crate) fn program(world: &World) -> Program {
    Program::compile(&draft(world).snapshot())
}

/// A packet from one port to another, honest more often than not.
pub(crate) fn probe(
    world: &World,
    datapath: &Datapath,
    dice: &mut Dice,
    random: &mut Random,
) -> Probe {
    let (name, from) = dice.any(&world.ports).unwrap();
    let neighbours = world.ports.values().filter(|port| port.network == from.network);
    let to = dice.any(neighbours).unwrap();
    let network = &world.networks[&from.network];
    let (bridge, ingress) = match (&from.host, network.vni, &network.provider) {
        (None, ..) => ("br-int", format!("in_port={name}")),
        (Some(host), Some(vni), _) if datapath.port_named("_vxlan").is_some() => {
            let vtep = world.hosts[host].vtep;
            ("br-int", format!("in_port=_vxlan,tun_id={vni},tun_src={vtep},tun_dst=192.0.2.1"))
        }
        (.., Some(provider)) => (
            PROVIDER_BRIDGE,
            format!("in_port={UPLINK},dl_vlan={}", provider.vlan.unwrap_or(0xffff)),
        ),
        _ => ("br-int", "in_port=LOCAL".to_owned()),
    };
    let ipv4 = dice.chance(60);
    let [source, target] = [from, to].map(|port| {
        let own = dice.any(port.ips.iter().filter(|ip| ip.is_ipv4() == ipv4)).copied();
        own.filter(|_| dice.chance(90)).unwrap_or_else(|| dice.address(ipv4))
    });
    let mac = if dice.chance(95) { from.mac.clone() } else { dice.mac() };
    let next_hop = match dice.below(10) {
        0 => random.pick("ff:ff:ff:ff:ff:ff 33:33:00:00:00:01 02:00:00:00:99:99"),
        _ => to.mac.clone(),
    };
    let service = dice.one_of(SERVICE_PORTS);
    let payload = random.pick(&if ipv4 {
        let ip = format!("nw_src={source},nw_dst={target},nw_ttl=64");
        format!(
            "tcp,{ip},tcp_src=40000,tcp_dst={service} udp,{ip},udp_src=40000,udp_dst={service} \
             udp,{ip},udp_dst={service},nw_frag=first udp,{ip},nw_frag=later icmp,{ip},icmp_type=8 \
             udp,{ip},udp_src=68,udp_dst=67 ip,{ip},nw_proto=47 dl_type=0x1234 \
             arp,arp_op=1,arp_spa={source},arp_tpa={target},arp_sha={mac}"
        )
    } else {
        let ip = format!("ipv6_src={source},ipv6_dst={target},nw_ttl=255");
        format!(
            "tcp6,{ip},tcp_src=40000,tcp_dst={service} udp6,{ip},udp_dst={service} \
             icmp6,{ip},icmpv6_type=128 icmp6,{ip},icmpv6_type=134 \
             icmp6,{ip},icmpv6_type=135,nd_target={target},nd_sll={mac} \
             icmp6,{ip},icmpv6_type=136,nd_target={source},nd_tll={mac}"
        )
    });
    let packet = format!(
        "{ingress},dl_src={mac},dl_dst={next_hop},{},{payload}",
        random.pick("ct_mark={n}")
    );
    Probe { bridge, packet, ct_next: random.states() }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn our_own_pipeline_gives_the_switchs_actions() {
    let switch = Switch::start();
    let mut score = Score::default();
    for seed in (first_seed()..).take(packets_wanted().div_ceil(PACKETS_FOR_EACH_WORLD)) {
        println!("seed {seed}");
        let (mut dice, mut random) = (Dice::new(seed), Random::new(seed));
        let world = dice.world();
        let program = program(&world);
        let datapath = program.datapath();
        oracle::wire(&switch, datapath, |_| {
            "type=vxlan options:remote_ip=flow options:key=flow".into()
        });
        datapath.bridges().for_each(|bridge| oracle::install(&switch, bridge, ""));
        for _ in 0..PACKETS_FOR_EACH_WORLD {
            score.compare(&switch, datapath, &probe(&world, datapath, &mut dice, &mut random));
        }
    }
    println!("{score:?}");
    assert!(score.forwarding > score.passes / 3 && score.passes > score.packets * 11 / 10);
}

#[test]
fn a_datapath_that_followed_every_change_equals_a_fresh_one() {
    for seed in 0..4 {
        let (mut dice, mut random) = (Dice::new(seed), Random::new(seed));
        let mut world = dice.world();
        let mut draft = draft(&world);
        let mut program = Program::compile(&draft.snapshot());
        for _ in 0..20 {
            dice.change(&mut world);
            draft.apply(&Transaction::replace(config(&world))).unwrap();
            program = program.next(&draft.snapshot());
            let fresh = Program::compile(program.snapshot());
            let (followed, fresh) = (program.datapath(), fresh.datapath());
            assert!(followed.bridges().map(|b| b.id()).eq(fresh.bridges().map(|b| b.id())));
            for (one, other) in followed.bridges().zip(fresh.bridges()) {
                assert!(one.flows().eq(other.flows()) && one.ports().eq(other.ports()));
            }
            for _ in 0..10 {
                let probe = probe(&world, fresh, &mut dice, &mut random);
                let [one, other] = [followed, fresh].map(|datapath| probe.trace(datapath));
                let mut passes = one.passes().iter().zip(other.passes());
                assert!(passes.all(|(one, other)| one.translation() == other.translation()));
            }
        }
    }
}

#[test]
fn ports_go_by_their_own_names_and_an_external_bridge_is_the_end_of_the_way() {
    let toml = "bridges.theirs = { external = true }
        networks.net = { provider = { bridge = 'theirs', vlan = 7 } }
        [ports.guest]
        network = 'net'
        mac = '02:00:00:00:00:01'
        interface = 'tap0'
        port_security = false";
    let config = Config::from_toml(toml).unwrap();
    let draft = Draft::new(&config, None, Numbering::Engine, Version::default()).unwrap();
    let program = Program::compile(&draft.snapshot());
    let datapath = program.datapath();
    let packet = |text| datapath.parse_packet(BridgeId::of("br-int"), text).unwrap();
    assert_eq!(packet("in_port=guest"), packet("in_port=tap0"));

    let trace = crate::trace(datapath, "br-int", "in_port=guest,dl_dst=02:00:00:00:00:02", &[]);
    assert_eq!(trace.passes()[0].actions(), "push_vlan(vid=7,pcp=0),_to_theirs");
    assert!(trace.passes()[0].megaflow().contains("in_port=tap0"));
}
