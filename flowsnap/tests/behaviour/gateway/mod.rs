//! Routers, address translation and balancers, frame by frame. What comes out is compared whole, so
//! every checksum is too.

mod balancers;
mod outside;
mod random;
mod reference;
mod routing;
mod services;

use std::net::{IpAddr, SocketAddr};

use flowsnap_compile::{GATEWAY_MAC, outside_mac};
use flowsnap_testkit::{Datagram, Frame, Ip, wait_for};

use crate::lab::{End, Lab};

/// Two tenants with the same addresses. The outside is a port, so that no next hop need be asked for.
const SITE: &str = "
[groups.out]
rules = [{ direction = 'egress' }]
[groups.in]
rules = [{ direction = 'ingress' }]

[networks.public]
subnets = [{ prefix = '198.51.100.0/24', gateway = '198.51.100.1' }, { prefix = '2001:db8::/64', gateway = '2001:db8::1' }]
[ports.isp]
network = 'public'
mac = '02:00:00:00:00:01'
ips = ['198.51.100.1', '2001:db8::1']
port_security = false

[networks.front]
vni = 1
subnets = [{ prefix = '10.1.0.0/24', gateway = '10.1.0.1' }, { prefix = 'fd01::/64', gateway = 'fd01::1' }]
[networks.back]
vni = 2
subnets = [{ prefix = '10.2.0.0/24', gateway = '10.2.0.1' }, { prefix = 'fd02::/64', gateway = 'fd02::1' }]
[routers.shop]
networks = ['front', 'back']
uplink = { network = 'public', ips = ['198.51.100.10', '2001:db8::10'] }

[networks.blog]
subnets = [{ prefix = '10.1.0.0/24', gateway = '10.1.0.1' }]
[routers.blog]
networks = ['blog']
uplink = { network = 'public', ips = ['198.51.100.20'] }

[hosts.far]
vtep = '192.0.2.10'
";

const FAR_ON_FRONT: &str = "192.0.2.10#1";
const FAR_ON_BACK: &str = "192.0.2.10#2";

/// Where a frame enters or leaves, and whose it is.
#[derive(Clone, Copy)]
struct Guest {
    name: &'static str,
    network: &'static str,
    mac: &'static str,
    v4: &'static str,
    v6: &'static str,
}

const fn guest(
    name: &'static str,
    network: &'static str,
    [mac, v4, v6]: [&'static str; 3],
) -> Guest {
    Guest { name, network, mac, v4, v6 }
}

const WEB: Guest = guest("web", "front", ["02:00:00:01:00:11", "10.1.0.11", "fd01::11"]);
const APP: Guest = guest("app", "front", ["02:00:00:01:00:12", "10.1.0.12", "fd01::12"]);
const DB: Guest = guest("db", "back", ["02:00:00:02:00:21", "10.2.0.21", "fd02::21"]);
/// It has the addresses of [`WEB`], behind the other router.
const POST: Guest = guest("post", "blog", ["02:00:00:03:00:11", "10.1.0.11", "fd01::11"]);
/// The addresses are of some machine beyond it.
const ISP: Guest = guest("isp", "public", ["02:00:00:00:00:01", "203.0.113.9", "2001:db8:9::9"]);

const SHOP_V4: &str = "198.51.100.10";
const BLOG_V4: &str = "198.51.100.20";
const OPEN: &str = "groups = ['out', 'in']";
const CLOSED: &str = "groups = ['out']";

/// Chooses one of a guest's addresses.
type Version = fn(Guest) -> &'static str;
const VERSIONS: [Version; 2] = [|guest| guest.v4, |guest| guest.v6];

impl Guest {
    fn port(self, keys: &str) -> String {
        let Self { name, network, mac, v4, v6 } = self;
        format!(
            "[ports.{name}]\nnetwork = '{network}'\nmac = '{mac}'\nips = ['{v4}', '{v6}']\n{keys}\n"
        )
    }

    /// A packet as it sends it to its gateway.
    fn sends(self, source: &str, destination: &str) -> Ip {
        Frame::between(self.mac, GATEWAY_MAC).ip(source, destination)
    }

    /// A packet as it gets it, so many routers later.
    fn gets(self, routers: u8, source: &str, destination: &str) -> Ip {
        Frame::between(GATEWAY_MAC, self.mac).ip(source, destination).ttl(64 - routers)
    }
}

/// A packet from outside, for the MAC of `via`.
fn arrives(via: &str, source: &str, destination: &str) -> Ip {
    Frame::between(ISP.mac, outside_mac(via.parse().unwrap())).ip(source, destination)
}

/// A packet for the outside, from the MAC of `via`.
fn leaves(via: &str, source: &str, destination: &str) -> Ip {
    Frame::between(outside_mac(via.parse().unwrap()), ISP.mac).ip(source, destination).ttl(63)
}

fn site(guests: &[(Guest, &str)]) -> String {
    SITE.to_owned() + &String::from_iter(guests.iter().map(|(guest, keys)| guest.port(keys)))
}

/// The source and destination of an untagged TCP or UDP frame.
fn sockets(frame: &[u8]) -> [SocketAddr; 2] {
    let (first, size) = if frame[12..14] == [8, 0] { (26, 4) } else { (22, 16) };
    [0, 1].map(|end| {
        let octets = &frame[first + end * size..][..size];
        let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
        let address = v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).unwrap();
        let port = first + 2 * size + 2 * end;
        SocketAddr::new(address, u16::from_be_bytes([frame[port], frame[port + 1]]))
    })
}

impl Lab {
    /// The one frame that comes of `frame`, and where.
    #[track_caller]
    fn forwards(&mut self, from: &str, frame: impl AsRef<[u8]>) -> (End, Vec<u8>) {
        let mut sent = self.exchange(&from.into(), &[frame.as_ref().to_vec()]);
        assert_eq!(sent.len(), 1, "of a frame from {from} came {sent:02x?}");
        sent.remove(0)
    }

    #[track_caller]
    fn turns(
        &mut self,
        (from, frame): (&str, impl AsRef<[u8]>),
        (to, result): (&str, impl AsRef<[u8]>),
    ) {
        let (end, frame) = self.forwards(from, frame);
        assert_eq!(end, to);
        assert!(frame == result.as_ref(), "got\n{frame:02x?}, not\n{:02x?}", result.as_ref());
    }

    /// As [`Self::turns`], on a connection that flowsnap must first have the switch forget.
    #[track_caller]
    fn turns_afresh(
        &mut self,
        (from, frame): (&str, impl AsRef<[u8]>),
        result: (&str, impl AsRef<[u8]>),
    ) {
        let (frames, wanted) =
            ([frame.as_ref().to_vec()], (result.0.into(), result.1.as_ref().to_vec()));
        let sent = wait_for("a frame to pass", || {
            Some(self.exchange(&from.into(), &frames)).filter(|sent| !sent.is_empty())
        });
        assert_eq!(sent, [wanted]);
    }

    /// Checks that `frame` reaches nobody, and gets no answer, which could come late.
    #[track_caller]
    fn stops(&mut self, from: &str, frame: impl AsRef<[u8]>) {
        let sent = self.exchange(&from.into(), &[frame.as_ref().to_vec()]);
        assert!(sent.is_empty(), "it got through: {sent:02x?}");
    }

    /// As [`Self::turns`], for a datagram in fragments. Their headers may be the switch's own.
    #[track_caller]
    fn turns_fragments(&mut self, (from, sent): (&str, Datagram), (to, result): (&str, Datagram)) {
        let headers = if result[12..14] == [8, 0] { 34 } else { 62 };
        let mut got = self.exchange(&from.into(), &sent.fragments(1400));
        let offset = if headers == 34 { 20 } else { 56 };
        got.sort_by_key(|(_, frame)| {
            u16::from_be_bytes([frame[offset], frame[offset + 1]]) << 3 >> 3
        });
        let expected = result.fragments(1400);
        assert_eq!(got.len(), expected.len());
        let addresses = if headers == 34 { 26..34 } else { 22..54 };
        for ((end, frame), expected) in got.iter().zip(expected) {
            assert_eq!(*end, to);
            assert_eq!(frame[addresses.clone()], expected[addresses.clone()]);
            assert!(frame[headers..] == expected[headers..], "a fragment differs");
        }
    }
}
