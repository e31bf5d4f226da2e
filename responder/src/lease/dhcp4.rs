//! DHCP: RFC 2131.

use std::net::{IpAddr, Ipv4Addr};

use dhcproto::Encodable;
use dhcproto::v4::{
    CLIENT_PORT, DhcpOption, Message, MessageType, Opcode, OptionCode, SERVER_PORT, UnknownOption,
    borrowed,
};
use flowsnap_compile::{DHCP_SERVER, GATEWAY_MAC};
use flowsnap_engine::{Family, Prefix, Subnet};
use flowsnap_flow::MacAddr;
use ipnet::Ipv4Net;

use super::{Lease, ipv4};
use crate::frame;

const NONE: Ipv4Addr = Ipv4Addr::UNSPECIFIED;

/// The size of IP packet that every client takes.
const LEAST_PACKET: u16 = 576;
const IP_AND_UDP_HEADERS: usize = 28;
/// Some clients take nothing shorter than BOOTP's message.
const LEAST_MESSAGE: usize = 300;

/// What is left out of a reply that is too large, in this order.
const DISPENSABLE: [OptionCode; 4] = [
    OptionCode::DomainName,
    OptionCode::Hostname,
    OptionCode::DomainSearch,
    OptionCode::ClientIdentifier,
];

/// Only the options that matter are decoded: dhcproto trusts the lengths of some others.
struct Request<'a>(borrowed::Message<'a>);

impl<'a> Request<'a> {
    fn read(message: &'a [u8]) -> Option<Self> {
        let message = borrowed::Message::new(message).ok()?;
        (message.opcode() == Opcode::BootRequest && message.hlen() <= 16).then_some(Self(message))
    }

    fn option(&self, code: OptionCode) -> Option<Vec<u8>> {
        self.0.opts().find(|option| option.code() == code).map(|option| option.data().to_vec())
    }

    fn fixed<const N: usize>(&self, code: OptionCode) -> Option<[u8; N]> {
        self.option(code)?.try_into().ok()
    }

    /// The address that the client has, or else would like.
    fn address(&self) -> Option<Ipv4Addr> {
        let held = Some(self.0.ciaddr()).filter(|it| *it != NONE);
        held.or_else(|| self.fixed(OptionCode::RequestedIpAddress).map(Ipv4Addr::from))
    }
}

pub(super) fn answer(lease: &Lease<'_>, client: MacAddr, message: &[u8]) -> Option<Vec<u8>> {
    let request = Request::read(message)?;
    let own = || lease.addresses(Family::Ipv4).filter_map(|(it, subnet)| Some((ipv4(it)?, subnet)));
    let granted = own().find(|(address, _)| Some(*address) == request.address());
    let (address, subnet) = granted.or_else(|| own().next())?;
    let server = server(lease, subnet);
    let chosen = request.fixed(OptionCode::ServerIdentifier).map(Ipv4Addr::from);

    let [kind] = request.fixed(OptionCode::MessageType)?;
    let (kind, given) = match MessageType::from(kind) {
        MessageType::Discover => (MessageType::Offer, address),
        MessageType::Request if granted.is_some() => (MessageType::Ack, address),
        MessageType::Request if chosen.is_none_or(|it| it == server) => (MessageType::Nak, NONE),
        MessageType::Inform => (MessageType::Ack, NONE),
        // The address stays the port's, whether it is released or declined.
        _ => return None,
    };
    let held = if kind == MessageType::Ack { request.0.ciaddr() } else { NONE };
    let mut reply = Message::new_with_id(
        request.0.xid(),
        held,
        given,
        NONE,
        request.0.giaddr(),
        request.0.chaddr(),
    );
    reply.set_opcode(Opcode::BootReply).set_htype(request.0.htype()).set_flags(request.0.flags());

    let mut options = vec![DhcpOption::MessageType(kind), DhcpOption::ServerIdentifier(server)];
    options.extend(request.option(OptionCode::ClientIdentifier).map(DhcpOption::ClientIdentifier));
    if given != NONE {
        let [renewal, rebinding, end] = lease.times();
        options.extend([DhcpOption::Renewal(renewal), DhcpOption::Rebinding(rebinding)]);
        options.push(DhcpOption::AddressLeaseTime(end));
    }
    if kind != MessageType::Nak {
        options.extend(settings(lease, subnet)?);
    }
    for option in options {
        reply.opts_mut().insert(option);
    }

    let unicast = [held, given].into_iter().find(|it| *it != NONE);
    let to = match unicast.filter(|_| !request.0.flags().broadcast()) {
        Some(address) => (client, address.into()),
        None => (MacAddr::BROADCAST, Ipv4Addr::BROADCAST.into()),
    };
    let taken = request.fixed(OptionCode::MaxMessageSize).map_or(0, u16::from_be_bytes);
    let reply = write(reply, taken.min(lease.mtu).max(LEAST_PACKET))?;
    frame::udp((GATEWAY_MAC, server.into()), to, (SERVER_PORT, CLIENT_PORT), &reply)
}

/// Clients send renewals to this address, so somebody must answer ARP for it. Another's gateway
/// would not do: it may be down, and is not ours to speak for.
fn server(lease: &Lease<'_>, subnet: &Subnet) -> Ipv4Addr {
    subnet.gateway().and_then(ipv4).filter(|_| lease.is_routed).unwrap_or(DHCP_SERVER)
}

fn settings(lease: &Lease<'_>, subnet: &Subnet) -> Option<Vec<DhcpOption>> {
    let gateway = subnet.gateway().and_then(ipv4);
    let mask = net(subnet.prefix())?.netmask();
    let servers = Vec::from_iter(lease.dhcp.dns().iter().copied().filter_map(ipv4));
    let (routes, domain) = (routes(lease, subnet), lease.dhcp.search().first());
    let search = || UnknownOption::new(OptionCode::DomainSearch, lease.search_list());
    let options = [
        Some(DhcpOption::SubnetMask(mask)),
        Some(DhcpOption::InterfaceMtu(lease.mtu)),
        gateway.map(|gateway| DhcpOption::Router(vec![gateway])),
        (!servers.is_empty()).then_some(DhcpOption::DomainNameServer(servers)),
        (!routes.is_empty()).then_some(DhcpOption::ClasslessStaticRoute(routes)),
        lease.port.hostname().map(|name| DhcpOption::Hostname(name.into())),
        domain.map(|domain| DhcpOption::DomainName(domain.clone())),
        domain.map(|_| DhcpOption::Unknown(search())),
    ];
    Some(options.into_iter().flatten().collect())
}

/// The routes of a lease in `subnet`, each with its next hop, which is [`NONE`] on the link. Empty
/// if the gateway says it all.
fn routes(lease: &Lease<'_>, subnet: &Subnet) -> Vec<(Ipv4Net, Ipv4Addr)> {
    let usable = lease.dhcp.routes().iter().filter(|it| subnet.prefix().contains(it.via()));
    let mut routes = Vec::from_iter(usable.filter_map(|it| net(it.to()).zip(ipv4(it.via()))));
    if server(lease, subnet) == DHCP_SERVER {
        routes.push((DHCP_SERVER.into(), NONE));
    }
    let services = lease.services().filter(|&it| !subnet.prefix().contains(IpAddr::V4(it)));
    routes.extend(services.map(|address| (address.into(), NONE)));
    // A client that gets routes ignores the gateway.
    if !routes.is_empty() && routes.iter().all(|(to, _)| to.prefix_len() > 0) {
        routes.extend(subnet.gateway().and_then(ipv4).map(|it| (Ipv4Net::default(), it)));
    }
    routes
}

fn net(prefix: Prefix) -> Option<Ipv4Net> {
    Ipv4Net::new(ipv4(prefix.address())?, prefix.length()).ok()
}

fn write(mut reply: Message, largest_packet: u16) -> Option<Vec<u8>> {
    let mut dispensable = DISPENSABLE.into_iter();
    loop {
        let mut bytes = reply.to_vec().ok()?;
        if bytes.len() + IP_AND_UDP_HEADERS <= largest_packet.into() {
            bytes.resize(bytes.len().max(LEAST_MESSAGE), 0);
            return Some(bytes);
        }
        reply.opts_mut().remove(dispensable.next()?);
    }
}
