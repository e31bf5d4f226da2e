//! IP prefixes with one spelling each.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

/// An IP version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    /// IPv4.
    Ipv4,
    /// IPv6.
    Ipv6,
}

impl Family {
    /// The family of `address`.
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::Ipv4 } else { Self::Ipv6 }
    }

    /// The length of an address, in bits.
    pub fn bits(self) -> u8 {
        match self {
            Self::Ipv4 => 32,
            Self::Ipv6 => 128,
        }
    }
}

/// An IPv4 or IPv6 prefix, its host bits zero. A single address is a prefix of full length.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Prefix {
    address: IpAddr,
    length: u8,
}

/// Why text is not a prefix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PrefixError {
    /// What stands before the slash is no address.
    #[error("not an IPv4 or IPv6 address")]
    Address,
    /// An IPv4 number starts with a zero, which some programs read as octal.
    #[error("a leading zero is ambiguous, since some programs read it as octal")]
    LeadingZero,
    /// What follows the slash is no length for the address's family.
    #[error("the prefix length must be 0 to {0}")]
    Length(u8),
}

impl Prefix {
    /// The prefix made of the first `length` bits of `address`.
    pub fn new(address: IpAddr, length: u8) -> Result<Self, PrefixError> {
        let bits = Family::of(address).bits();
        let host_bits = u32::from(bits.checked_sub(length).ok_or(PrefixError::Length(bits))?);
        let address = match address {
            IpAddr::V4(v4) => (v4 & Ipv4Addr::from(u32::MAX.unbounded_shl(host_bits))).into(),
            IpAddr::V6(v6) => (v6 & Ipv6Addr::from(u128::MAX.unbounded_shl(host_bits))).into(),
        };
        Ok(Self { address, length })
    }

    /// The first address.
    pub fn address(self) -> IpAddr {
        self.address
    }

    /// The number of fixed bits.
    pub fn length(self) -> u8 {
        self.length
    }

    /// IPv4 or IPv6.
    pub fn family(self) -> Family {
        Family::of(self.address)
    }

    /// Whether it holds exactly one address.
    pub fn is_single(self) -> bool {
        self.length == self.family().bits()
    }

    /// Whether it holds `address`.
    pub fn contains(self, address: IpAddr) -> bool {
        Self::new(address, self.length) == Ok(self)
    }

    /// Whether some address is in both.
    pub fn overlaps(self, other: Self) -> bool {
        self.contains(other.address) || other.contains(self.address)
    }
}

impl From<IpAddr> for Prefix {
    fn from(address: IpAddr) -> Self {
        Self { address, length: Family::of(address).bits() }
    }
}

impl From<Ipv4Addr> for Prefix {
    fn from(address: Ipv4Addr) -> Self {
        IpAddr::from(address).into()
    }
}

impl From<Ipv6Addr> for Prefix {
    fn from(address: Ipv6Addr) -> Self {
        IpAddr::from(address).into()
    }
}

impl FromStr for Prefix {
    type Err = PrefixError;

    fn from_str(text: &str) -> Result<Self, PrefixError> {
        let Some((address, length)) = text.split_once('/') else {
            return parse_address(text).map(Self::from);
        };
        let address = parse_address(address)?;
        let length = length.trim().parse();
        Self::new(address, length.map_err(|_| PrefixError::Length(Family::of(address).bits()))?)
    }
}

fn parse_address(text: &str) -> Result<IpAddr, PrefixError> {
    let text = text.trim();
    text.parse().map_err(|_| {
        let padded = |part: &str| part.len() > 1 && part.starts_with('0');
        let dotted = text.split('.').filter(|part| part.parse::<u8>().is_ok()).count() == 4;
        if dotted && text.split('.').any(padded) {
            PrefixError::LeadingZero
        } else {
            PrefixError::Address
        }
    })
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_single() {
            write!(f, "{}", self.address)
        } else {
            write!(f, "{}/{}", self.address, self.length)
        }
    }
}

impl fmt::Debug for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
