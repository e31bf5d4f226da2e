//! Reads and writes `ct` actions, and reads connection states.

use std::fmt;
use std::net::IpAddr;

use super::actions::Context;
use super::error::{Parsed, Problem, require};
use super::items::{Item, items};
use super::{Printer, names, values};
use crate::protocol::ct_state;
use crate::{Action, Ct, CtZone, Field, Nat, NatKind, Prerequisite};

impl Context<'_> {
    pub(super) fn ct<'t>(&mut self, item: Item<'t>) -> Parsed<'t, Action> {
        const ARGUMENTS: [&str; 7] = ["commit", "force", "table", "zone", "nat", "exec", "alg"];
        self.needs(Prerequisite::Ip, item.text, "ct")?;
        let mut ct = Ct::default();
        for argument in items(item.value) {
            let argument = argument?;
            match &*argument.keyword() {
                "commit" => ct.commit = argument.no_value().map(|()| true)?,
                "force" => ct.force = argument.no_value().map(|()| true)?,
                "table" => ct.table = Some(values::table(self.parser, argument.required_value()?)?),
                "zone" => ct.zone = self.zone(argument.required_value()?)?,
                "nat" => ct.nat = Some(self.nat(argument)?),
                "exec" => ct.exec.extend(self.exec(argument)?),
                "alg" => {
                    let name = argument.required_value()?;
                    let known = names::ALGS.iter().find(|row| row.0.eq_ignore_ascii_case(name));
                    ct.alg = known.map_or_else(|| values::number(name), |row| Ok(row.1))?;
                }
                _ => return Err(argument.unknown("argument of `ct`", &ARGUMENTS)),
            }
        }
        let invalid = self.packet.get(Field::CtState).value as u8 & ct_state::INVALID != 0;
        let cause = "an invalid packet cannot be committed";
        require(!(ct.commit && invalid && self.parser.strict), item.text, cause, "match `-inv`")?;
        match ct.alg {
            21 => self.needs(Prerequisite::Tcp, item.text, "alg=ftp")?,
            69 => self.needs(Prerequisite::Udp, item.text, "alg=tftp")?,
            _ => {}
        }
        let translates = ct.nat.is_some_and(|nat| nat.kind != NatKind::Existing);
        require(
            ct.commit || !self.parser.strict || !(ct.force || translates || !ct.exec.is_empty()),
            item.text,
            "`force`, `exec` and a new translation work only on a committed connection",
            "add `commit`",
        )?;
        Ok(ct.into())
    }

    fn zone<'t>(&self, text: &'t str) -> Parsed<'t, CtZone> {
        if text.starts_with(|c: char| c.is_ascii_digit()) {
            return values::number(text).map(CtZone::Value);
        }
        let bits = self.source(text)?;
        require(bits.bits() == 16, text, "a zone has 16 bits", "write, say, `reg0[0..15]`")?;
        Ok(CtZone::Field(bits))
    }

    fn exec<'t>(&mut self, item: Item<'t>) -> Parsed<'t, Vec<Action>> {
        let outer = std::mem::replace(&mut self.in_ct, true);
        let actions = self.list(item.value);
        self.in_ct = outer;
        let actions = actions?;
        let allowed = |action: &Action| match action {
            Action::SetField(set) => matches!(set.field(), Field::CtMark | Field::CtLabel),
            Action::Move { dst, .. } => matches!(dst.field(), Field::CtMark | Field::CtLabel),
            action => matches!(action, Action::Unmodelled(_)),
        };
        let cause = "`exec` can only set `ct_mark` and `ct_label`";
        require(actions.iter().all(allowed), item.text, cause, "move the rest out of `ct`")?;
        Ok(actions)
    }

    fn nat<'t>(&self, item: Item<'t>) -> Parsed<'t, Nat> {
        const ARGUMENTS: [&str; 5] = ["src", "dst", "persistent", "hash", "random"];
        let mut nat = Nat::default();
        for argument in items(item.value) {
            let argument = argument?;
            match &*argument.keyword() {
                end @ ("src" | "dst") => {
                    let first = nat.kind == NatKind::Existing;
                    require(
                        first,
                        argument.text,
                        "only one end can be translated",
                        "use two `ct`s",
                    )?;
                    nat.kind = if end == "src" { NatKind::Source } else { NatKind::Destination };
                    nat_range(&mut nat, argument.value).ok_or_else(|| {
                        Problem::new(argument.value, "this is not a range of addresses and ports")
                            .suggest("write, say, `10.0.0.1-10.0.0.9:1000-2000` or `[fd00::1]:80`")
                    })?;
                }
                "persistent" => nat.persistent = true,
                "hash" => nat.hash = true,
                "random" => nat.random = true,
                _ => return Err(argument.unknown("argument of `nat`", &ARGUMENTS)),
            }
        }
        let flags = nat.persistent || nat.hash || nat.random;
        let sound = !(nat.hash && nat.random) && (!flags || nat.kind != NatKind::Existing);
        let suggestion = "give `src` or `dst`, and at most one of `hash` and `random`";
        require(sound, item.text, "these flags do not go together", suggestion)?;
        if let Some((address, _)) = nat.addresses {
            let family = if address.is_ipv4() { Prerequisite::Ipv4 } else { Prerequisite::Ipv6 };
            self.needs(family, item.text, "nat")?;
        }
        Ok(nat)
    }
}

fn nat_range(nat: &mut Nat, text: &str) -> Option<()> {
    fn range<T: PartialOrd>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<(T, T)> {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        Some((parse(low)?, parse(high)?)).filter(|(low, high)| low <= high)
    }
    if text.is_empty() {
        return Some(());
    }
    let has_ports = text.contains("]:") || text.matches(':').count() == 1;
    let (addresses, ports) = if has_ports { text.rsplit_once(':')? } else { (text, "") };
    let (low, high) =
        range(addresses, |text| text.trim_matches(['[', ']']).parse::<IpAddr>().ok())?;
    // The switch refuses an address of zeros. With none, it changes only a port that clashes.
    nat.addresses = Some((low, high)).filter(|_| !high.is_unspecified() || has_ports);
    if has_ports {
        nat.ports = Some(range(ports, |text| text.parse().ok())?);
    }
    (low.is_ipv4() == high.is_ipv4()).then_some(())
}

pub(super) fn state(text: &str) -> Parsed<'_, u8> {
    let names = text.split([',', '|', '+', ' ']).filter(|name| !name.is_empty());
    let mut state = 0;
    for name in names {
        state |= values::flag(Field::CtState, name)? as u8;
    }
    let has = |flags: u8| state & flags != 0;
    require(has(ct_state::TRACKED), text, "a tracked packet has `trk`", "write, say, `trk,est`")?;
    let alone = !has(ct_state::INVALID) || state == ct_state::INVALID | ct_state::TRACKED;
    require(alone, text, "an invalid packet has no other state", "write `trk,inv`")?;
    let both = has(ct_state::NEW) && has(ct_state::ESTABLISHED | ct_state::REPLY);
    require(!both, text, "a new connection is neither `est` nor `rpl`", "keep one of them")?;
    Ok(state)
}

impl fmt::Display for Ct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        parts.extend(self.commit.then(|| "commit".to_owned()));
        parts.extend(self.force.then(|| "force".to_owned()));
        parts.extend(self.table.map(|table| format!("table={table}")));
        match self.zone {
            CtZone::Value(0) => {}
            CtZone::Value(zone) => parts.push(format!("zone={zone}")),
            CtZone::Field(bits) => parts.push(format!("zone={bits}")),
        }
        parts.extend(self.nat.map(|nat| nat.to_string()));
        if !self.exec.is_empty() {
            parts.push(format!("exec({})", Printer::default().actions(&self.exec)));
        }
        match names::ALGS.iter().find(|row| row.1 == self.alg) {
            Some((name, _)) => parts.push(format!("alg={name}")),
            None if self.alg != 0 => parts.push(format!("alg={}", self.alg)),
            None => {}
        }
        write!(f, "ct({})", parts.join(","))
    }
}

impl fmt::Display for Nat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            NatKind::Existing => return f.write_str("nat"),
            NatKind::Source => f.write_str("nat(src")?,
            NatKind::Destination => f.write_str("nat(dst")?,
        }
        if let Some((low, high)) = self.addresses {
            let bracketed = low.is_ipv6() && (self.ports.is_some() || low != high);
            let (open, close) = if bracketed { ("[", "]") } else { ("", "") };
            write!(f, "={open}{low}{close}")?;
            if high != low {
                write!(f, "-{open}{high}{close}")?;
            }
        }
        match self.ports {
            Some((low, high)) if low == high => write!(f, ":{low}")?,
            Some((low, high)) => write!(f, ":{low}-{high}")?,
            None => {}
        }
        let flags = [(self.persistent, "persistent"), (self.hash, "hash"), (self.random, "random")];
        flags.iter().filter(|flag| flag.0).try_for_each(|flag| write!(f, ",{}", flag.1))?;
        f.write_str(")")
    }
}
