//! Address sets.

use serde_json::Value;

use crate::address_list::AddressList;
use crate::document::forms::{list, prefix, text};
use crate::document::keys::{custom, keys};
use crate::document::{Node, Reader, values};
use crate::draft::Candidate;
use crate::error::Result;
use crate::spec::{Hosts, Reference, Spec, Unique};
use crate::{ConfigError, Name, Prefix, Set, Settings, Snapshot};

const MAX_LISTED_ADDRESSES: usize = 5_000_000;

/// Addresses and prefixes that rules can name as their remote.
///
/// ```
/// # use flowsnap_engine as flowsnap;
/// use flowsnap::{AddressSet, Prefix};
///
/// let office: Prefix = "192.0.2.0/24".parse()?;
/// let admins = AddressSet::new().address(office).address(std::net::Ipv6Addr::LOCALHOST);
/// assert!(admins.addresses().contains(&office));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AddressSet {
    pub(crate) addresses: Set<Prefix>,
    pub(crate) labels: Settings,
}

impl AddressSet {
    /// A set that matches nobody.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an address or prefix.
    #[must_use]
    pub fn address(mut self, address: impl Into<Prefix>) -> Self {
        self.addresses.insert(address.into());
        self
    }

    /// Replaces its contents.
    #[must_use]
    pub fn with_addresses(self, addresses: impl IntoIterator<Item = impl Into<Prefix>>) -> Self {
        Self { addresses: addresses.into_iter().map(Into::into).collect(), ..self }
    }

    /// Its contents. Successive versions of one set share structure, so their `diff` is cheap.
    pub fn addresses(&self) -> &Set<Prefix> {
        &self.addresses
    }
}

impl<P: Into<Prefix>> FromIterator<P> for AddressSet {
    fn from_iter<I: IntoIterator<Item = P>>(addresses: I) -> Self {
        Self::new().with_addresses(addresses)
    }
}

keys! {
    AddressSet with labels = AddressSet::new() => {
        addresses: "addresses" since 1, custom(list(prefix()), read_addresses, write_addresses),
            "Addresses and prefixes of either family."
        | "file" since 1, custom(text(), read_file, |_, _| None),
            "A file with more, one a line, relative to this document.";
    }
}

fn read_addresses(set: &mut AddressSet, node: &Node, _: &mut Reader) -> Result<()> {
    values::list(node, values::prefix).map(|addresses| set.addresses = Set::from_iter(addresses))
}

fn write_addresses(set: &AddressSet, _: &str) -> Option<Value> {
    Some(set.addresses.iter().map(ToString::to_string).collect())
}

fn read_file(set: &mut AddressSet, node: &Node, reader: &mut Reader) -> Result<()> {
    let mut file = reader.file(node)?;
    let mut list = AddressList::default();
    for (span, line) in file.lines() {
        list.add(line).map_err(|error| file.blame(span.clone(), error))?;
        if list.prefixes.len() > MAX_LISTED_ADDRESSES {
            let error = ConfigError::new("the list passes the limit of 5,000,000 addresses");
            return Err(file.blame(span, error.suggest("join neighbours into prefixes")));
        }
    }
    // No later error points into a list of addresses, so only an empty one is kept, for its warning.
    if list.prefixes.is_empty() {
        file.text.clear();
        reader.keep(file);
    }
    list.prefixes.into_iter().for_each(|address| _ = set.addresses.insert(address));
    Ok(())
}

impl Spec for AddressSet {
    const KEY: &str = "address_sets";
    const NOUN: &str = "address set";
    const ABOUT: &str = "Lists of addresses that rules can name.";
    const SINCE: u32 = 1;
    const HOSTS: Hosts = Hosts::OfReferrers;

    fn check(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn references(&self) -> Vec<Reference<'_>> {
        Vec::new()
    }

    fn uniques(&self, _: &Name, _: &Snapshot) -> Vec<Unique> {
        Vec::new()
    }

    fn check_fit(&self, _: &Name, _: &Candidate) -> Result<()> {
        Ok(())
    }

    fn may_break_referrers(&self, _: &Self) -> bool {
        false
    }
}
