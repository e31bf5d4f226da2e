//! DHCPv6: RFC 8415.

use std::net::Ipv6Addr;

use dhcproto::v6::{
    CLIENT_PORT, DhcpOption, DhcpOptions, IAAddr, IANA, IAPD, Message, MessageType, OptionCode,
    SERVER_PORT, Status, StatusCode, UnknownOption,
};
use dhcproto::{Decoder, Encodable};
use flowsnap_compile::GATEWAY_MAC;
use flowsnap_engine::Family;

use super::{Lease, ipv6, ipv6_server, labels};
use crate::frame::{self, Station};

/// With these, a reply fits the least MTU.
const MOST_ADDRESSES: usize = 12;
const MOST_ASSOCIATIONS: usize = 4;
const MOST_WITHDRAWN: usize = 4;
const LONGEST_DUID: usize = 130;

/// An association's id and its two times come before its options.
const ASSOCIATION_HEAD: usize = 12;

/// A list of options, each with its code. dhcproto's own decoder trusts their lengths, and follows
/// them to any depth.
#[derive(Clone, Copy)]
struct Options<'a>(&'a [u8]);

impl<'a> Options<'a> {
    fn all(self, wanted: OptionCode) -> impl Iterator<Item = &'a [u8]> {
        let mut decoder = Decoder::new(self.0);
        let options = std::iter::from_fn(move || {
            let (code, length) = (decoder.read_u16().ok()?, decoder.read_u16().ok()?);
            Some((code, decoder.read_slice(length.into()).ok()?))
        });
        options.filter(move |(code, _)| *code == u16::from(wanted)).map(|(_, data)| data)
    }

    fn first(self, code: OptionCode) -> Option<&'a [u8]> {
        self.all(code).next()
    }

    /// The id and the options of each association of this kind.
    fn associations(self, kind: OptionCode) -> impl Iterator<Item = (u32, Self)> {
        let read = |data: &'a [u8]| {
            Some((u32::from_be_bytes(*data.first_chunk()?), Self(data.get(ASSOCIATION_HEAD..)?)))
        };
        self.all(kind).filter_map(read).take(MOST_ASSOCIATIONS)
    }

    fn addresses(self) -> impl Iterator<Item = Ipv6Addr> {
        self.all(OptionCode::IAAddr).filter_map(|data| Some((*data.first_chunk::<16>()?).into()))
    }
}

pub(super) fn answer(lease: &Lease<'_>, client: Station, message: &[u8]) -> Option<Vec<u8>> {
    use MessageType::*;
    let (&[kind, transaction @ ..], options) = message.split_first_chunk::<4>()?;
    let (kind, request) = (MessageType::from(kind), Options(options));
    let own = lease.addresses(Family::Ipv6).filter_map(|(address, _)| ipv6(address));
    let own = Vec::from_iter(own.take(MOST_ADDRESSES));
    if own.is_empty() || client.1.is_unspecified() || !is_valid(kind, request) {
        return None;
    }
    let is_rapid = kind == Solicit && request.first(OptionCode::RapidCommit).is_some();
    let is_offer = kind == Solicit && !is_rapid;
    let mut options = match kind {
        Confirm => vec![confirm(request, &own)?],
        // The addresses stay the port's.
        Release | Decline => vec![status(Status::Success)],
        InformationRequest => settings(lease, request),
        _ => [grant(lease, request, &own), settings(lease, request)].concat(),
    };
    options.push(DhcpOption::ServerId(duid()));
    options.extend(request.first(OptionCode::ClientId).map(|it| DhcpOption::ClientId(it.into())));
    options.extend(is_rapid.then_some(DhcpOption::RapidCommit));
    // No other server hears the client, so it need not wait for one.
    options.extend(is_offer.then_some(DhcpOption::Preference(u8::MAX)));

    let mut reply = Message::new_with_id(if is_offer { Advertise } else { Reply }, transaction);
    reply.set_opts(options.into_iter().collect());
    frame::udp(ipv6_server(), client, (SERVER_PORT, CLIENT_PORT), &reply.to_vec().ok()?)
}

/// Section 16.
fn is_valid(kind: MessageType, request: Options<'_>) -> bool {
    use MessageType::*;
    let (client, server) =
        (request.first(OptionCode::ClientId), request.first(OptionCode::ServerId));
    let is_for_us = server.map(|server| server == duid());
    client.is_none_or(|client| client.len() <= LONGEST_DUID)
        && match kind {
            Solicit | Confirm | Rebind => client.is_some() && is_for_us.is_none(),
            Request | Renew | Release | Decline => client.is_some() && is_for_us == Some(true),
            InformationRequest => {
                is_for_us != Some(false) && request.first(OptionCode::IANA).is_none()
            }
            _ => false,
        }
}

/// The kind that is made from a MAC. It is the same on every host, so a guest that moves renews.
fn duid() -> Vec<u8> {
    [&[0, 3, 0, 1][..], &GATEWAY_MAC.octets()].concat()
}

fn status(status: Status) -> DhcpOption {
    DhcpOption::StatusCode(StatusCode { status, msg: String::new() })
}

/// An address of the subnet that is not the port's is of no use either.
fn confirm(request: Options<'_>, own: &[Ipv6Addr]) -> Option<DhcpOption> {
    let mut held =
        request.associations(OptionCode::IANA).flat_map(|(_, it)| it.addresses()).peekable();
    held.peek()?;
    Some(status(if held.all(|it| own.contains(&it)) { Status::Success } else { Status::NotOnLink }))
}

/// The first association gets all the port's addresses, and loses any others that it has.
fn grant(lease: &Lease<'_>, request: Options<'_>, own: &[Ipv6Addr]) -> Vec<DhcpOption> {
    let [t1, t2, seconds] = lease.times();
    let lasting = |addr, life| {
        let opts = DhcpOptions::new();
        DhcpOption::IAAddr(IAAddr { addr, preferred_life: life, valid_life: life, opts })
    };
    let lacking = |why| DhcpOptions::from_iter([status(why)]);
    let mut associations = request.associations(OptionCode::IANA);
    let mut granted = Vec::from_iter(associations.next().map(|(id, held)| {
        let others = held.addresses().filter(|it| !own.contains(it) && !it.is_unspecified());
        let withdrawn = others.take(MOST_WITHDRAWN).map(|it| lasting(it, 0));
        let opts = own.iter().map(|&it| lasting(it, seconds)).chain(withdrawn).collect();
        DhcpOption::IANA(IANA { id, t1, t2, opts })
    }));
    granted.extend(
        associations.map(|(id, _)| {
            DhcpOption::IANA(IANA { id, t1, t2, opts: lacking(Status::NoAddrsAvail) })
        }),
    );
    granted.extend(request.associations(OptionCode::IAPD).map(|(id, _)| {
        DhcpOption::IAPD(IAPD { id, t1, t2, opts: lacking(Status::NoPrefixAvail) })
    }));
    granted
}

fn settings(lease: &Lease<'_>, request: Options<'_>) -> Vec<DhcpOption> {
    const NO_DNS_UPDATES: u8 = 0b100;
    let raw = |code, data| DhcpOption::Unknown(UnknownOption::new(code, data));
    let servers = Vec::from_iter(lease.dhcp.dns().iter().copied().filter_map(ipv6));
    let search = lease.search_list();
    let requested = request.first(OptionCode::ORO).unwrap_or_default();
    let wants_name =
        requested.as_chunks().0.contains(&u16::from(OptionCode::ClientFqdn).to_be_bytes());
    let name = lease.port.hostname().filter(|_| wants_name).map(|name| {
        // Only a name with a domain ends in the root's empty label.
        let root = name.contains('.').then_some(0);
        [NO_DNS_UPDATES].into_iter().chain(labels(name)).chain(root).collect()
    });
    let options = [
        (!servers.is_empty()).then_some(DhcpOption::DomainNameServers(servers)),
        (!search.is_empty()).then(|| raw(OptionCode::DomainSearchList, search)),
        name.map(|name| raw(OptionCode::ClientFqdn, name)),
    ];
    options.into_iter().flatten().collect()
}
