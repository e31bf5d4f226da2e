use crate::{Prefix, Set};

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

    /// Its contents. Successive versions of one set share structure, so their `diff` is cheap.
    pub fn addresses(&self) -> &Set<Prefix> {
        &self.addresses
    }
}

impl<P: Into<Prefix>> FromIterator<P> for AddressSet {
    fn from_iter<I: IntoIterator<Item = P>>(addresses: I) -> Self {
        Self { addresses: addresses.into_iter().map(Into::into).collect() }
    }
}
