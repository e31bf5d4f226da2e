//! Random gateways: both switches on one host, and claims across a fleet, agree with the reference.

use flowsnap::embedded::read_frame;
use flowsnap::flow::Field;
use flowsnap::preview::check_claims;
use flowsnap::{Config, ConfigErrorKind, Expectation, MacAddr, Protocol, Verdict};
use flowsnap_testkit::tcp::{ACK, RST, SYN};
use flowsnap_testkit::world::Dice;
use flowsnap_testkit::world::site::{Router, Site};

use super::reference::{Arrival, Fates, Model, Opening};
use super::*;

const CHANGES: usize = 8;
const OPENINGS_BETWEEN_CHANGES: usize = 25;
const CLAIMS_OF_A_SITE: usize = 12;

/// `FLOWSNAP_SEED` runs one alone.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name: &str| std::env::var(name).ok().map(|it| it.parse::<u64>().unwrap());
    number("FLOWSNAP_SEED").map_or(0..number("FLOWSNAP_SEEDS").unwrap_or(usual), |it| it..it + 1)
}

fn stranger(ipv4: bool) -> IpAddr {
    if ipv4 { ISP.v4 } else { ISP.v6 }.parse().unwrap()
}

fn guests(site: &Site) -> impl Iterator<Item = &String> {
    site.world.ports.keys().filter(|name| *name != "isp")
}

fn is_outermost(router: &Router) -> bool {
    router.uplink.as_ref().is_some_and(|uplink| uplink.network == Site::OUTSIDE)
}

on_both_switches! {
    fn the_switch_agrees_with_the_reference_model(lab) {
        let (mut sent, mut arrived, mut translated) = (0, 0, 0);
        for seed in seeds(if lab.is_real() { 3 } else { 30 }) {
            lab.reset();
            let mut dice = Dice::new(seed);
            let mut site = dice.site(false);
            for _ in 0..CHANGES {
                lab.apply(&site.to_json());
                let model = Model::of(&site);
                for _ in 0..OPENINGS_BETWEEN_CHANGES {
                    let Some(call) = Call::draw(&mut dice, &site, &model, 20_000 + sent % 20_000) else { continue };
                    let arrival = call.make(lab, &|| format!("seed {seed}: {call:?}\n{}", site.to_json()));
                    sent += 1;
                    arrived += u32::from(arrival.is_some());
                    translated += u32::from(arrival.is_some_and(|it| it.packet != call.packet));
                }
                (0..3).for_each(|_| dice.change_site(&mut site));
            }
        }
        assert!((sent / 4..sent * 4 / 5).contains(&arrived), "{arrived} of {sent} is lopsided");
        assert!(translated > sent / 10, "only {translated} of {sent} were translated");
    }
}

/// A connection, and what may become of it.
#[derive(Debug)]
struct Call {
    sender: String,
    macs: [String; 2],
    packet: Opening,
    fates: Fates,
}

impl Call {
    /// `None` if no guest could send it, for want of a MAC. No other call has had the port `client`.
    fn draw(dice: &mut Dice, site: &Site, model: &Model<'_>, client: u32) -> Option<Self> {
        let (mut protocol, mut port) = (dice.one_of(["tcp", "udp"]), dice.one_of([80, 8080]));
        let ipv4 = dice.chance(65);
        let address = match dice.below(10) {
            0..=2 => *dice.any(guests(site).flat_map(|it| &site.world.ports[it].ips))?,
            3 | 4 => *dice.any(site.public_ips.values())?,
            5 => dice.one_of([stranger(ipv4), [172, 16, 0, 5].into()]),
            6 => stranger(ipv4),
            _ => {
                let balancer = dice.any(site.balancers.values())?;
                if dice.chance(90) {
                    (protocol, port) = (balancer.protocol, balancer.socket.port());
                }
                balancer.socket.ip()
            }
        };
        let sender = if dice.chance(20) { "isp" } else { dice.any(guests(site))? };
        let (keys, to) = (&site.world.ports[sender], SocketAddr::new(address, port));
        let own = *keys.ips.iter().find(|it| it.is_ipv4() == to.is_ipv4())?;
        let source = if sender == "isp" { stranger(to.is_ipv4()) } else { own };
        let packet = Opening { protocol, from: SocketAddr::new(source, client as u16), to };
        let uplink_mac = |router: &Router| outside_mac(router.uplink.as_ref().unwrap().ips[0]);

        let (network, mut ports) = (keys.network.as_str(), site.world.ports.values());
        let entrance = dice.any(site.routers.values().filter(|it| is_outermost(it)));
        let is_on_link = Site::has(network, address);
        let is_balanced = site.balancers.values().any(|it| {
            (it.network, it.protocol, it.socket) == (Some(network), protocol, to)
                || it.socket == to
                    && site
                        .router_of(network)
                        .is_some_and(|(name, _)| it.router.as_ref() == Some(name))
        });
        let mac = if let Some(port) =
            ports.find(|it| it.network == network && it.ips.contains(&address))
        {
            port.mac.parse().unwrap()
        } else if let Some((router, is_public)) =
            model.uplink_with(network, address).filter(|_| is_on_link)
        {
            if is_public { outside_mac(address) } else { uplink_mac(router) }
        } else if sender == "isp" {
            uplink_mac(entrance.filter(|_| !is_on_link)?)
        } else {
            (is_balanced || !is_on_link && site.router_of(network).is_some())
                .then_some(GATEWAY_MAC)?
        };
        let fates = match sender {
            "isp" => model.open_from_outside(entrance?, packet),
            _ => model.open(sender, packet),
        };
        let macs = [keys.mac.clone(), mac.to_string()];
        (source != address).then(|| Self { sender: sender.to_owned(), macs, packet, fates })
    }

    /// Opens it, answers it, and goes on with it.
    fn make(&self, lab: &mut Lab, context: &dyn Fn() -> String) -> Option<Arrival> {
        let got = self.send(lab, &self.sender, &self.macs, self.packet, SYN);
        let seen = Vec::from_iter(got.iter().map(|(end, _, packet)| (end.clone(), *packet)));
        let is_it = |fate: &&Option<Arrival>| {
            Vec::from_iter(fate.iter().map(|it| (End::from(it.port.as_str()), it.packet))) == seen
        };
        let fate = self.fates.iter().find(is_it);
        let arrival =
            fate.unwrap_or_else(|| panic!("it came out as {seen:?}; {}", context())).clone()?;
        if arrival.is_answerable {
            let reversed = |it: Opening| Opening { from: it.to, to: it.from, ..it };
            let [from, to] = got[0].1.clone();
            let back =
                self.send(lab, &arrival.port, &[to, from], reversed(arrival.packet), SYN | ACK);
            let back = Vec::from_iter(back.into_iter().map(|(end, _, packet)| (end, packet)));
            let expected = [(End::from(self.sender.as_str()), reversed(self.packet))];
            assert_eq!(back, expected, "the answer of {arrival:?}; {}", context());
            assert_eq!(
                self.send(lab, &self.sender, &self.macs, self.packet, ACK),
                got,
                "{}",
                context()
            );
        }
        Some(arrival)
    }

    /// Where packets of this call come out, with their MACs. What flowsnap sends is left out.
    fn send(
        &self,
        lab: &mut Lab,
        sender: &str,
        [source, destination]: &[String; 2],
        Opening { protocol, from, to }: Opening,
        flags: u8,
    ) -> Vec<(End, [String; 2], Opening)> {
        let ip = Frame::between(source, destination).ip(from.ip(), to.ip());
        let (frame, number) = match protocol {
            "tcp" => (ip.tcp(from.port(), to.port(), flags), 6),
            _ => (ip.udp(from.port(), to.port()), 17),
        };
        let ours = |(end, frame): (End, Vec<u8>)| {
            let (key, _) = read_frame(&frame);
            let is_reset = key.get(Field::TcpFlags) & u128::from(RST) != 0;
            let [from, to] = flowsnap_compile::sockets(&key)?;
            let has_port = [from.port(), to.port()].contains(&self.packet.from.port());
            let mac = |field| MacAddr::from_bits(key.get(field) as u64).to_string();
            let macs = [Field::EthSrc, Field::EthDst].map(mac);
            (key.get(Field::IpProto) == number && has_port && !is_reset).then_some((
                end,
                macs,
                Opening { protocol, from, to },
            ))
        };
        lab.exchange(&sender.into(), &[frame.into()]).into_iter().filter_map(ours).collect()
    }
}

/// A claim's ends and traffic, and the verdict that must hold.
struct Case {
    from: String,
    to: String,
    protocol: &'static str,
    port: u16,
    /// Whether `allow` holds, if the manual says.
    is_open: Option<bool>,
    is_closed: bool,
}

impl Case {
    fn draw(dice: &mut Dice, site: &Site, model: &Model<'_>) -> Option<Self> {
        let (sender, receiver) = (dice.any(guests(site))?, dice.any(guests(site))?);
        let (mut protocol, mut port) =
            (dice.one_of(["tcp", "udp", "icmp"]), dice.one_of([80, 8080, 8080]));
        let (mut to, mut wanted, mut is_balancer) =
            (receiver.clone(), Some(receiver.as_str()), false);
        let mut network = site.world.ports[receiver].network.as_str();
        let mut ways = Vec::new();
        match dice.below(10) {
            0..=4 => {
                let own =
                    site.world.ports[receiver].ips.iter().chain(site.public_ips.get(receiver));
                ways.extend(own.map(|&address| SocketAddr::new(address, port)));
                let leads_there = site.balancers.values().filter(|it| {
                    (it.protocol, Site::TARGET_PORT) == (protocol, port)
                        && site.reach(it).contains(&network)
                        && model
                            .backends(it)
                            .iter()
                            .any(|it| site.world.ports[receiver].ips.contains(it))
                });
                ways.extend(leads_there.map(|balancer| balancer.socket));
            }
            5..=7 => {
                let balancer = dice.any(site.balancers.values())?;
                (protocol, port, network) =
                    (balancer.protocol, balancer.socket.port(), site.reach(balancer)[0]);
                (to, wanted, is_balancer) = (balancer.socket.ip().to_string(), None, true);
                ways.push(balancer.socket);
                // An address of the sender's own subnets, or behind no router, would mean a stranger.
                let home = site.world.ports[sender].network.as_str();
                let own = site.router_of(home).map_or(vec![home], |(_, it)| it.networks.clone());
                let is_inside = own.iter().any(|it| Site::has(it, balancer.socket.ip()));
                if (is_inside || site.router_of(network).is_none())
                    && !site.reach(balancer).contains(&home)
                {
                    return None;
                }
            }
            8 => {
                ways.push(SocketAddr::new(stranger(dice.chance(60)), port));
                (to, wanted) = (ways[0].ip().to_string(), Some("isp"));
            }
            _ => {
                let keys = &site.world.ports[sender];
                let from = SocketAddr::new(*keys.ips.first()?, 49152);
                let packet = Opening { protocol, from, to: SocketAddr::new(Site::SERVICE, port) };
                let is_open = site.served.contains(keys.network.as_str())
                    && model.allows(sender, "egress", packet);
                let (from, to) = (sender.clone(), Site::SERVICE.to_string());
                let case =
                    Self { from, to, protocol, port, is_open: Some(is_open), is_closed: !is_open };
                return (!site.served.is_empty()).then_some(case);
            }
        }
        let outermost =
            site.router_of(network).and_then(|(_, router)| match is_outermost(router) {
                true => Some(router),
                false => site.router_of(router.uplink.as_ref()?.network).map(|(_, upper)| upper),
            });
        let entrance =
            outermost.filter(|it| is_outermost(it) && wanted != Some("isp") && dice.chance(30));
        let ipv4 = if is_balancer { ways[0].is_ipv4() } else { dice.chance(70) };
        let fates =
            ways.iter().filter(|it| entrance.is_none() || it.is_ipv4() == ipv4).flat_map(|&to| {
                let own =
                    site.world.ports[sender].ips.iter().find(|it| it.is_ipv4() == to.is_ipv4());
                let packet =
                    |source| Opening { protocol, from: SocketAddr::new(source, 49152), to };
                match entrance {
                    Some(router) => model.open_from_outside(router, packet(stranger(ipv4))),
                    None => model.open(sender, packet(*own.unwrap())),
                }
            });
        let is_wanted = |it: &Arrival| match wanted {
            Some(port) => it.port == port,
            None => it.packet.to.port() == Site::TARGET_PORT,
        };
        let answers =
            Vec::from_iter(fates.map(|fate| fate.filter(is_wanted).map(|it| it.is_answerable)));
        let is_open = match is_balancer {
            true if answers.contains(&None) => Some(false),
            false if answers.contains(&Some(true)) => Some(true),
            _ => (!answers.contains(&Some(false))).then_some(is_balancer),
        };
        let from = if entrance.is_some() { stranger(ipv4).to_string() } else { sender.clone() };
        // With no router, another address is that of some machine on the link.
        let is_routed = entrance.is_some()
            || site
                .router_of(&site.world.ports[sender].network)
                .is_some_and(|(_, it)| is_outermost(it) || wanted != Some("isp"));
        let is_closed = answers.iter().all(Option::is_none);
        (is_routed && from != to).then_some(Self { from, to, protocol, port, is_open, is_closed })
    }

    /// Why the claim holds, or why it does not.
    fn check(&self, config: &Config, verdict: Verdict) -> Result<String, String> {
        let protocol = match self.protocol {
            "tcp" => Protocol::TCP,
            "udp" => Protocol::UDP,
            _ => Protocol::ICMP,
        };
        let claim = Expectation::new(verdict, self.from.as_str(), self.to.as_str(), protocol);
        let mut config = config.clone();
        config.put("c", if protocol.has_ports() { claim.with_port(self.port) } else { claim });
        check_claims(&config, None).map(|upheld| upheld[0].reason().to_owned()).map_err(|error| {
            assert_eq!(error.kind(), ConfigErrorKind::BrokenClaim, "{error}");
            error.to_string()
        })
    }
}

#[test]
fn claims_across_a_fleet_agree_with_the_reference_model() {
    let (mut open, mut closed) = (0, 0);
    for seed in seeds(25) {
        let mut dice = Dice::new(seed);
        let site = dice.site(true);
        let (model, config) = (Model::of(&site), Config::from_json(&site.to_json()).unwrap());
        for case in (0..CLAIMS_OF_A_SITE).filter_map(|_| Case::draw(&mut dice, &site, &model)) {
            let verdicts = [(Verdict::Allow, case.is_open), (Verdict::Deny, Some(case.is_closed))];
            for (verdict, holds) in
                verdicts.into_iter().filter_map(|(it, holds)| Some((it, holds?)))
            {
                let (got, Case { from, to, protocol, port, .. }) =
                    (case.check(&config, verdict), &case);
                let claim = format!("{verdict} {protocol} {port} from {from} to {to}");
                assert_eq!(got.is_ok(), holds, "seed {seed}, {claim}: {got:?}\n{}", site.to_json());
            }
            open += u32::from(case.is_open == Some(true));
            closed += u32::from(case.is_closed);
        }
    }
    assert!(open > 40 && closed > 40, "{open} were open, and {closed} closed");
}
