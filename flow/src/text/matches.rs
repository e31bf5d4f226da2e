//! Reads matches and packets.

use super::error::{Parsed, Problem, require};
use super::items::{Item, items};
use super::{Parser, datapath, names, values};
use crate::protocol::{eth_type, frag, vlan};
use crate::{Field, Format, Key, Match, OfPort, Prerequisite};

/// Fields that `field`'s name also stands for, by the protocol of the match.
fn stands_for(field: Field) -> &'static [Field] {
    match field {
        Field::Ipv4Src => &[Field::ArpSpa],
        Field::Ipv4Dst => &[Field::ArpTpa],
        Field::IpProto => &[Field::ArpOp],
        Field::TcpSrc => &[Field::UdpSrc, Field::SctpSrc, Field::IcmpType, Field::Icmpv6Type],
        Field::TcpDst => &[Field::UdpDst, Field::SctpDst, Field::IcmpCode, Field::Icmpv6Code],
        Field::IcmpType => &[Field::Icmpv6Type],
        Field::IcmpCode => &[Field::Icmpv6Code],
        _ => &[],
    }
}

pub(super) fn missing_prerequisite<'t>(
    token: &'t str,
    what: &str,
    prerequisite: Prerequisite,
) -> Problem<'t> {
    Problem::new(token, format!("`{what}` lacks its prerequisite"))
        .suggest(format!("add {} to the match", prerequisite.example()))
}

struct Given<'t> {
    item: Item<'t>,
    field: Field,
    value: u128,
    mask: u128,
}

/// Collects the items of a match. They may come in any order, so checks wait for the end.
pub(super) struct MatchBuilder<'p, 't> {
    parser: Parser<'p>,
    given: Vec<Given<'t>>,
}

impl<'p, 't> MatchBuilder<'p, 't> {
    pub(super) fn new(parser: Parser<'p>) -> Self {
        Self { parser, given: Vec::new() }
    }

    pub(super) fn add(&mut self, item: Item<'t>) -> Parsed<'t, ()> {
        let keyword = item.keyword();
        let mut give = |field, value, mask| self.given.push(Given { item, field, value, mask });
        let mut protocols = names::PROTOCOLS.iter().chain(&names::PROTOCOL_ALIASES);
        if let Some(&(_, eth_type, protocol)) = protocols.find(|row| row.0 == keyword) {
            item.no_value()?;
            give(Field::EthType, eth_type.into(), 0xffff);
            protocol.into_iter().for_each(|protocol| give(Field::IpProto, protocol.into(), 0xff));
            return Ok(());
        }
        let present = u128::from(vlan::PRESENT);
        match &*keyword {
            "eth" => item.no_value()?,
            "dl_vlan" => match values::number::<u16>(item.required_value()?)? {
                0xffff => give(Field::VlanVid, 0, Field::VlanVid.full_mask()),
                _ => give(Field::VlanVid, values::bits(item.value, 12)? | present, 0x1fff),
            },
            "dl_vlan_pcp" | "vlan_pcp" => {
                give(Field::VlanTci, present, present);
                give(Field::VlanPcp, values::bits(item.required_value()?, 3)?, 7);
            }
            _ if keyword.contains('[') => {
                let bits = values::subfield(item.key)?;
                let value = values::bits(item.required_value()?, bits.bits())?;
                give(bits.field(), value << bits.offset(), bits.mask() & bits.field().full_mask());
            }
            _ => self.read(item, values::field(item.key)?)?,
        }
        Ok(())
    }

    /// Takes the value of `item` for `field`, whatever its key.
    pub(super) fn read(&mut self, item: Item<'t>, field: Field) -> Parsed<'t, ()> {
        let (value, mask) = values::masked(self.parser, field, item.required_value()?)?;
        self.give(item, field, value, mask);
        Ok(())
    }

    pub(super) fn give(&mut self, item: Item<'t>, field: Field, value: u128, mask: u128) {
        self.given.push(Given { item, field, value, mask });
    }

    /// The match of a flow.
    pub(super) fn finish(self) -> Parsed<'t, Match> {
        let matches = self.combine()?;
        for given in self.given.iter().filter(|given| self.parser.strict && given.mask != 0) {
            given.check_installable(&matches)?;
        }
        Ok(matches)
    }

    fn combine(&self) -> Parsed<'t, Match> {
        let mut loose = Match::new();
        for given in &self.given {
            let earlier = loose.get(given.field);
            require(
                (earlier.value ^ given.value) & earlier.mask & given.mask == 0,
                given.item.text,
                "this contradicts an earlier part of the match",
                "keep one of the two, or write two flows",
            )?;
            loose.set(given.field, given.value, given.mask);
        }
        let mut matches = Match::new();
        for given in self.given.iter().filter(|given| given.mask != 0) {
            matches.set(given.resolve(&loose)?, given.value, given.mask);
        }
        Ok(matches)
    }
}

impl<'t> Given<'t> {
    /// The field that is meant, now that the protocol is known.
    fn resolve(&self, matches: &Match) -> Parsed<'t, Field> {
        let mut candidates = std::iter::once(&self.field).chain(stands_for(self.field));
        let found = candidates.find(|field| matches.implies(field.prerequisite()));
        let field = *found.ok_or_else(|| {
            let problem =
                missing_prerequisite(self.item.text, self.item.key, self.field.prerequisite());
            if self.item.keyword().starts_with("tp_") {
                return problem.suggest("add `tcp`, `udp` or `sctp` (or `tcp6`...) to the match");
            }
            problem
        })?;
        let fits = self.value <= field.full_mask();
        require(fits, self.item.value, "this number is too large", "use 0 to 255")?;
        Ok(field)
    }

    fn check_installable(&self, matches: &Match) -> Parsed<'t, ()> {
        let (field, token) = (self.resolve(matches)?, self.item.text);
        require(
            field.header().is_some() && field != Field::RecircId,
            token,
            "only the datapath can match this field",
            "remove it",
        )?;
        let whole = field.is_maskable() || self.mask & field.full_mask() == field.full_mask();
        require(whole, token, "this field takes no mask", "give one exact value")?;
        let tci = matches.get(Field::VlanTci);
        let priority = tci.mask as u16 & vlan::PCP;
        require(
            field != Field::VlanTci
                || priority == 0
                || tci.is_exact() && tci.value == 0
                || priority == vlan::PCP && matches.implies(Prerequisite::Vlan),
            token,
            "the switch would list this match without its VLAN priority",
            "match all three priority bits or none, and 0x1000 with them",
        )?;
        let later = matches.get(Field::IpFrag).value & u128::from(frag::LATER) != 0;
        let is_port = matches!(
            field.prerequisite(),
            Prerequisite::Tcp | Prerequisite::Udp | Prerequisite::Sctp
        );
        let cause = "a later fragment has no transport header";
        require(!(later && is_port), token, cause, "remove this, or `nw_frag=later`")?;
        require(
            !matches!(field, Field::CtTpSrc | Field::CtTpDst)
                || matches.get(Field::CtIpProto).mask != 0,
            token,
            "the switch would list this match without the connection's port",
            "add `ct_nw_proto`",
        )
    }
}

pub(super) fn matches<'t>(parser: Parser<'_>, text: &'t str) -> Parsed<'t, Match> {
    let mut builder = MatchBuilder::new(parser);
    items(text).try_for_each(|item| builder.add(item?))?;
    builder.finish()
}

/// Whether `item` is such as `09:41:07.250113Z`.
fn is_time(item: Item<'_>) -> bool {
    let digits = item.text.strip_suffix('Z').filter(|_| !item.value.is_empty());
    digits.is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_digit() || b":.".contains(&byte)))
}

pub(super) fn packet<'t>(parser: Parser<'_>, text: &'t str) -> Parsed<'t, Key> {
    let mut builder = MatchBuilder::new(parser);
    let mut follows_time = false;
    for item in items(text) {
        let item = item?;
        // A line of `flowsnap capture` starts with the time and the frame's length.
        if std::mem::replace(&mut follows_time, is_time(item)) {
            builder.give(item, Field::PktLen, values::bits(item.text, 32)?.min(0xffff), 0xffff);
            continue;
        } else if follows_time {
            continue;
        }
        if datapath::is_attribute(&item) {
            datapath::add(&mut builder, item)?;
            continue;
        }
        match builder.add(item) {
            Err(problem) if problem.unmodelled && item.value == "0" => {}
            result => result?,
        }
    }
    // The `Flow:` line of a trace also lists, as zeros, fields that its packet lacks.
    builder
        .given
        .retain(|given| given.value != 0 || !matches!(given.field, Field::NdSll | Field::NdTll));
    for Given { item, field, mask, .. } in &builder.given {
        let is_flags = !names::flags(field.format()).is_empty() || field.format() == Format::Frag;
        let exact = is_flags || *mask == field.full_mask() || !item.value.contains(['/', '*']);
        require(exact, item.text, "a packet has no masks", "give one exact value")?;
    }
    let (mut key, mask) = builder.combine()?.to_keys();
    if mask.get(Field::InPort) == 0 {
        key.set(Field::InPort, OfPort::NONE);
    }
    for (tci, tpid) in
        [(Field::VlanTci, Field::VlanTpid), (Field::InnerVlanTci, Field::InnerVlanTpid)]
    {
        if key.get(tci) != 0 && key.get(tpid) == 0 {
            key.set(tpid, eth_type::VLAN);
        }
    }
    Ok(key)
}
