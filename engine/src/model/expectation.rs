use std::fmt;
use std::net::IpAddr;

use super::{Protocol, Verdict};
use crate::Name;

/// One end of an expected connection.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Endpoint {
    /// A port on a network.
    Port(Name),
    /// An address.
    Address(IpAddr),
}

/// Text that reads as an address is one; any other names a port.
impl From<&str> for Endpoint {
    fn from(text: &str) -> Self {
        text.parse().map_or_else(|_| Self::Port(text.into()), Self::Address)
    }
}

impl From<IpAddr> for Endpoint {
    fn from(address: IpAddr) -> Self {
        Self::Address(address)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(port) => port.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// A claim about what the configuration does with a connection.
///
/// ```
/// # use flowsnap_engine as flowsnap;
/// use flowsnap::{Expectation, Protocol, Verdict};
///
/// let no_ssh = Expectation::new(Verdict::Deny, "203.0.113.9", "vm1", Protocol::TCP).with_port(22);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Expectation {
    pub(crate) from: Endpoint,
    pub(crate) to: Endpoint,
    pub(crate) protocol: Protocol,
    pub(crate) port: Option<u16>,
    pub(crate) verdict: Verdict,
}

impl Expectation {
    /// Claims that a connection of `protocol` from `from` to `to` gets `verdict`.
    pub fn new(
        verdict: Verdict,
        from: impl Into<Endpoint>,
        to: impl Into<Endpoint>,
        protocol: Protocol,
    ) -> Self {
        Self { from: from.into(), to: to.into(), protocol, port: None, verdict }
    }

    /// Sets the destination port.
    #[must_use]
    pub fn with_port(self, port: u16) -> Self {
        Self { port: Some(port), ..self }
    }

    /// The end that opens the connection.
    pub fn from(&self) -> &Endpoint {
        &self.from
    }

    /// The end that receives it.
    pub fn to(&self) -> &Endpoint {
        &self.to
    }

    /// Its protocol.
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// Its destination port.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The verdict claimed.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }
}
