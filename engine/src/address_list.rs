//! The lines of an address list, as people and other tools write them: addresses, prefixes, netmasks,
//! ranges, and what `ipset save` and `ipset list` print.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use flowsnap_flow::FieldValue;

use crate::document::values::parse_prefix;
use crate::error::{Result, excerpt};
use crate::{ConfigError, Family, Prefix};

/// What `ipset list` says of a set before its members, other than its name, type and options.
const HEADINGS: [&str; 5] =
    ["Revision:", "Size in memory:", "References:", "Number of entries:", "Members:"];

/// Reads the lines of one list, in order.
#[derive(Default)]
pub(crate) struct AddressList {
    pub(crate) prefixes: Vec<Prefix>,
    /// The name of the ipset that the lines are of.
    ipset: Option<String>,
}

impl AddressList {
    /// Takes a line that has no comment and no outer spaces.
    pub(crate) fn add(&mut self, line: &str) -> Result<()> {
        // A spreadsheet saves a column with quotes, and with a comma for an empty neighbour.
        let entry = line.trim_end_matches(',').trim_matches('"');
        if let Ok(prefix) = entry.parse() {
            self.prefixes.push(prefix);
            return Ok(());
        }
        match &Vec::from_iter(entry.split_whitespace())[..] {
            [] => Ok(()),
            ["create", set, kind, options @ ..] => {
                self.note_ipset(set).and(check_type(kind)).and(check_options(options))
            }
            ["add", set, member, options @ ..] => {
                self.note_ipset(set).and(check_options(options))?;
                self.add_entry(member)
            }
            ["Name:", set] => self.note_ipset(set),
            ["Type:", kind] => check_type(kind),
            ["Header:", options @ ..] => check_options(options),
            _ if self.ipset.is_none() => self.add_entry(entry),
            _ if HEADINGS.iter().any(|heading| entry.starts_with(heading)) => Ok(()),
            [member, options @ ..] if options.first().is_some_and(|it| is_member_option(it)) => {
                check_options(options)?;
                self.add_entry(member)
            }
            _ => self.add_entry(entry),
        }
    }

    fn note_ipset(&mut self, name: &str) -> Result<()> {
        match self.ipset.get_or_insert_with(|| name.to_owned()) {
            first if first.as_str() == name => Ok(()),
            first => {
                let (first, name) = (excerpt(first), excerpt(name));
                Err(ConfigError::new(format!("the file has two ipsets, `{first}` and `{name}`"))
                    .suggest("save one of them, with `ipset save NAME`"))
            }
        }
    }

    fn add_entry(&mut self, entry: &str) -> Result<()> {
        let address = |text: &str| text.trim().parse::<IpAddr>().ok();
        if let Some((first, last)) = entry.split_once('-')
            && let (Some(first), Some(last)) = (address(first), address(last))
        {
            return self.add_range(first, last);
        }
        let with_length = entry.split_once('/').and_then(|(address, mask)| {
            let mask = mask.trim().parse::<Ipv4Addr>().ok()?.to_bits();
            let is_whole = mask.leading_ones() == mask.count_ones() && !address.contains(':');
            is_whole.then(|| format!("{address}/{}", mask.leading_ones()))
        });
        self.prefixes.push(parse_prefix(with_length.as_deref().unwrap_or(entry))?);
        Ok(())
    }

    /// Adds the fewest prefixes that hold just these two and all between them.
    fn add_range(&mut self, first: IpAddr, last: IpAddr) -> Result<()> {
        if first.is_ipv4() != last.is_ipv4() || first > last {
            return Err(ConfigError::new(format!("{first} to {last} is not a range"))
                .suggest("write two addresses of one IP version, the lower one first"));
        }
        let (bits, end) = (Family::of(first).bits(), FieldValue::to_bits(last));
        let mut next = Some(FieldValue::to_bits(first));
        while let Some(start) = next.filter(|&start| start <= end) {
            let fitting = (end - start).checked_add(1).map_or(128, u128::ilog2);
            let free_bits = start.trailing_zeros().min(fitting);
            let address = match first {
                IpAddr::V4(_) => Ipv4Addr::from_bits(start as u32).into(),
                IpAddr::V6(_) => Ipv6Addr::from_bits(start).into(),
            };
            self.prefixes.extend(Prefix::new(address, bits - free_bits as u8));
            next = 1_u128.checked_shl(free_bits).and_then(|size| start.checked_add(size));
        }
        Ok(())
    }
}

fn is_member_option(word: &str) -> bool {
    matches!(
        word,
        "timeout" | "packets" | "comment" | "nomatch" | "skbmark" | "skbprio" | "skbqueue"
    )
}

fn check_type(kind: &str) -> Result<()> {
    if matches!(kind, "hash:ip" | "hash:net" | "bitmap:ip") {
        return Ok(());
    }
    let cause = format!("an ipset of type `{}` holds more than addresses", excerpt(kind));
    Err(ConfigError::new(cause).suggest("use one of type hash:ip, hash:net or bitmap:ip"))
}

/// Refuses the options with which a member stands for other addresses than it says.
fn check_options(options: &[&str]) -> Result<()> {
    let mut options = options.iter().take_while(|word| !word.starts_with('"'));
    match options.find(|word| matches!(**word, "nomatch" | "netmask" | "bitmask")) {
        Some(option) => Err(ConfigError::new(format!("an address set has no `{option}`"))
            .suggest("list the prefixes that the ipset matches")),
        None => Ok(()),
    }
}
