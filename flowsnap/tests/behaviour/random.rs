//! Random configurations, changes and packets: the switch does what the reference model says.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use flowsnap_testkit::Frame;
use flowsnap_testkit::world::{Dice, Port, SERVICE_PORTS, World};

use crate::lab::{End, Lab};
use crate::packet::{Body, Carried, Ip, Packet};
use crate::reference::{Reference, sources};

const CHANGES: usize = 12;
const PACKETS_BETWEEN_CHANGES: usize = 30;

on_both_switches! {
    fn the_switch_agrees_with_the_reference_model(lab) {
        let default = if lab.is_real() { 3 } else { 40 };
        let seeds = std::env::var("FLOWSNAP_SEEDS").map_or(default, |seeds| seeds.parse().unwrap());
        let (mut sent, mut delivered) = (0, 0);
        for seed in 0..seeds {
            lab.reset();
            let dice = if seed % 3 == 2 { Dice::with_many_groups(seed) } else { Dice::new(seed) };
            delivered += play(lab, dice, seed);
            sent += CHANGES * PACKETS_BETWEEN_CHANGES;
        }
        assert!((sent / 5..sent * 4 / 5).contains(&delivered), "{delivered} of {sent} is lopsided");
    }

    fn controls_agree_with_the_reference_model(lab) {
        let default = if lab.is_real() { 3 } else { 40 };
        let seeds = std::env::var("FLOWSNAP_SEEDS").map_or(default, |seeds| seeds.parse().unwrap());
        let mut delivered = 0;
        for seed in 0..seeds {
            lab.reset();
            lab.overlooks_errors = true;
            delivered += play(lab, Dice::with_controls(seed), seed);
        }
        assert!(delivered > seeds as usize * CHANGES * PACKETS_BETWEEN_CHANGES / 6, "only {delivered} arrived");
    }
}

/// Plays one history, and gives the number of packets that reached somebody.
fn play(lab: &mut Lab, mut dice: Dice, seed: u64) -> usize {
    let (mut world, mut reference) = (dice.world(), Reference::default());
    reference.reassembles = lab.is_kernel();
    let (mut passed, mut delivered) = (Vec::new(), 0);
    for change in (0..).take(CHANGES) {
        lab.apply(&world.to_json());
        reference.configure(&world);
        // Packets meet both flows that a sweep has translated again and flows that none has.
        if !(seed + change).is_multiple_of(3) {
            lab.revalidate();
        }
        for _ in 0..PACKETS_BETWEEN_CHANGES {
            let mut traffic = Traffic { dice: &mut dice, world: &world };
            let (from, packet) = traffic.follow_up(&passed).unwrap_or_else(|| traffic.opening());
            let (expected, got) =
                (reference.send(&from, &packet), lab.send_all(&from, &packet.frames()));
            assert_eq!(
                got,
                expected,
                "seed {seed}, from {from:?}: {packet:?}\n{}",
                world.to_json()
            );
            delivered += usize::from(!got.is_empty());
            passed.extend(got.into_iter().map(|to| (from.clone(), to, packet.clone())));
        }
        passed.drain(..passed.len().saturating_sub(PACKETS_BETWEEN_CHANGES));
        dice.change(&mut world);
        dice.change(&mut world);
    }
    delivered
}

struct Traffic<'a> {
    dice: &'a mut Dice,
    world: &'a World,
}

impl Traffic<'_> {
    /// Half of the time: an earlier unicast packet again, its answer, or an error about it.
    fn follow_up(&mut self, passed: &[(End, End, Packet)]) -> Option<(End, Packet)> {
        let earlier = passed.iter().filter_map(|(from, to, packet)| match &packet.body {
            Body::Ip(ip) if !packet.is_flooded() => Some((from, to, packet, ip, ip.answer()?)),
            _ => None,
        });
        let (from, to, packet, ip, answer) =
            self.dice.any(earlier).filter(|_| self.dice.chance(50))?;
        let back = |ip| {
            let (source, destination) = (packet.destination.clone(), packet.source.clone());
            (to.clone(), Packet { source, destination, tagged: false, body: Body::Ip(ip) })
        };
        let (from, packet) = match self.dice.below(5) {
            0 | 1 => (from.clone(), packet.clone()),
            2 if ip.ports().is_some() && !ip.fragmented => {
                back(Ip { carries: Carried::Unreachable(Box::new(ip.clone())), ..answer })
            }
            _ => back(answer),
        };
        let is_here =
            |name: &String| self.world.ports.get(name).is_some_and(|port| port.host.is_none());
        let can_send = !matches!(&from, End::Port(name) if !is_here(name));
        (can_send && !packet.is_flooded()).then_some((from, packet))
    }

    /// A packet between two ports of a network, wherever they are, with an occasional lie.
    fn opening(&mut self) -> (End, Packet) {
        let (name, sender) = self.dice.any(&self.world.ports).expect("a world keeps some ports");
        let neighbours = self.world.ports.values().filter(|port| port.network == sender.network);
        let receiver = self.dice.any(neighbours).expect("the sender, at least");
        let ipv4 = self.dice.chance(55);
        let (source, from) = self.address_of(sender, ipv4);
        let (mut destination, mut to) = self.address_of(receiver, ipv4);
        while to == from {
            to = self.dice.address(ipv4);
        }
        let flooded = self.dice.chance(25);
        if flooded {
            destination = self.dice.one_of([Frame::BROADCAST, "01:00:5e:00:00:12"]).into();
        }
        let body = match self.dice.below(20) {
            0 => self.dice.one_of([Body::Rarp, Body::Lldp]),
            1..=5 if ipv4 => Body::Arp {
                request: self.dice.chance(80),
                sender_mac: self.mac_of(sender),
                sender: self.dice.one_of([from, from, to, Ipv4Addr::UNSPECIFIED.into()]),
                target: to,
            },
            1..=7 => Body::Ip(self.control(sender, from, to)),
            _ => {
                let carries = self.payload();
                let fragmented =
                    matches!(carries, Carried::Udp(..)) && !flooded && self.dice.chance(30);
                Body::Ip(Ip { source: from, destination: to, carries, fragmented })
            }
        };
        let entrance = self.entrance(name, sender);
        let tagged = !matches!(entrance, End::Uplink(None)) && self.dice.chance(2);
        (entrance, Packet { source, destination, tagged, body })
    }

    fn payload(&mut self) -> Carried {
        let (client, service) =
            (self.dice.one_of([40_000, 40_001]), self.dice.one_of(SERVICE_PORTS));
        match self.dice.below(12) {
            0..=3 => Carried::Syn(client, service),
            4..=6 => Carried::Udp(client, service),
            7 => Carried::Udp(53, 53),
            8 | 9 => Carried::Ping,
            10 => self.dice.one_of([Carried::Pong, Carried::SynAck(service, client)]),
            _ => Carried::Vrrp,
        }
    }

    /// DHCP, or on IPv6 any of the messages that have a treatment of their own.
    fn control(&mut self, sender: &Port, source: IpAddr, destination: IpAddr) -> Ip {
        let mac = self.dice.chance(70).then(|| self.mac_of(sender));
        let (unspecified, carries) = if source.is_ipv4() {
            (
                Ipv4Addr::UNSPECIFIED.into(),
                self.dice.one_of([Carried::Udp(68, 67), Carried::Udp(67, 68)]),
            )
        } else {
            let target = self.address_of(sender, false).1;
            let carries = match self.dice.below(4) {
                0 => self.dice.one_of([Carried::Udp(546, 547), Carried::Udp(547, 546)]),
                1 => Carried::Solicitation { mac },
                2 => Carried::Advertisement { target, mac },
                _ => Carried::Control(self.dice.one_of([130, 131, 132, 133, 134, 134, 137, 143])),
            };
            (Ipv6Addr::UNSPECIFIED.into(), carries)
        };
        let source = if self.dice.chance(25) { unspecified } else { source };
        Ip { source, destination, carries, fragmented: false }
    }

    /// Where the frames of `port` reach this host; now and then a wrong place.
    fn entrance(&mut self, name: &str, port: &Port) -> End {
        let Some(host) = &port.host else { return End::Port(name.to_owned()) };
        let network = self.world.networks[&port.network];
        let stray = 100 + self.dice.below(6);
        match (network.vni, network.provider, self.dice.chance(90)) {
            (Some(vni), _, true) => End::Host(self.world.hosts[host].vtep, vni),
            (_, Some(provider), true) => End::Uplink(provider.vlan),
            _ if self.dice.chance(50) => End::Uplink(Some(stray.into())),
            _ => End::Host(Ipv4Addr::new(192, 0, 2, 10 + self.dice.below(4)), stray.into()),
        }
    }

    /// Mostly a MAC and address that `port` may use together.
    fn address_of(&mut self, port: &Port, ipv4: bool) -> (String, IpAddr) {
        let (other_mac, other) = (self.dice.mac(), self.dice.address(ipv4));
        let pair = self.dice.any(sources(port).filter(|(_, net)| net.addr().is_ipv4() == ipv4));
        let (mac, net) = pair.unwrap_or((&port.mac, other.into()));
        let is_single = net.prefix_len() == net.max_prefix_len();
        match self.dice.below(25) {
            0 => (other_mac, if is_single { net.addr() } else { other }),
            1 => (mac.into(), other),
            _ => (mac.into(), if is_single { net.addr() } else { other }),
        }
    }

    fn mac_of(&mut self, port: &Port) -> String {
        let ipv4 = self.dice.chance(50);
        self.address_of(port, ipv4).0
    }
}
