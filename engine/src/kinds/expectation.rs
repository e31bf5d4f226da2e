//! Claims: the entries of `expect`.

use std::fmt;
use std::net::IpAddr;

use crate::document::forms::{Form, number, optional, protocol};
use crate::document::keys::keys;
use crate::document::{schema, values};
use crate::draft::Candidate;
use crate::error::{Result, refuse};
use crate::spec::check::undefined;
use crate::spec::{Hosts, Reference, Review, Spec, Unique};
use crate::{Config, Kind, Name, Protocol, Settings, Snapshot, Verdict};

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
    labels: Settings,
}

impl Expectation {
    /// Claims that a connection of `protocol` from `from` to `to` gets `verdict`.
    pub fn new(
        verdict: Verdict,
        from: impl Into<Endpoint>,
        to: impl Into<Endpoint>,
        protocol: Protocol,
    ) -> Self {
        Self {
            from: from.into(),
            to: to.into(),
            protocol,
            port: None,
            verdict,
            labels: Settings::new(),
        }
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

keys! {
    Expectation with labels = Expectation::new(Verdict::Allow, "", "", Protocol::TCP) => {
        from: "from" since 1, endpoint(), "A port on a network, or an address.".required();
        to: "to" since 1, endpoint(), "A port on a network, or an address.".required();
        protocol: "protocol" since 1, protocol(), "A name or a number.".required();
        port: "port" since 1, optional(number(0..=u16::MAX)),
            "The destination port, for `tcp`, `udp` and `sctp`.";
        verdict: "verdict" since 1, verdict(), "What must become of the connection.".required();
    }
}

fn verdict() -> Form<Verdict> {
    Form::printed(schema::word(["allow", "deny"].into_iter()), |node| {
        values::keyword(node).map_err(|error| error.suggest("write `allow` or `deny`"))
    })
}

fn endpoint() -> Form<Endpoint> {
    Form::printed(schema::text(), |node| values::text(node).map(Endpoint::from))
}

impl Spec for Expectation {
    const KEY: &str = "expect";
    const NOUN: &str = "expectation";
    const ABOUT: &str = "Claims that `apply` checks.";
    const SINCE: u32 = 1;
    const HOSTS: Hosts = Hosts::None;
    const ON_ARRIVAL: Review<Self, Result<()>> = Some(check_ends);

    fn check(&self, _: &str) -> Result<()> {
        if self.verdict == Verdict::Reject {
            let cause = "a claim says only whether a connection works";
            return refuse("verdict", cause, "write `deny`, which a rejected connection meets too");
        }
        let protocol = self.protocol;
        match (protocol.has_ports(), self.port) {
            (true, None) => refuse("port", format!("{protocol} needs a port"), "add `port = ...`"),
            (false, Some(_)) => refuse("port", format!("{protocol} has no ports"), "remove `port`"),
            _ => Ok(()),
        }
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

/// Checks the ports that a claim names. Later changes may delete them.
fn check_ends(expectation: &Expectation, config: &Config) -> Result<()> {
    for (key, end) in [("from", &expectation.from), ("to", &expectation.to)] {
        let Endpoint::Port(name) = end else { continue };
        match config.ports().get(name) {
            None => return Err(undefined(config, Kind::Port, name).in_key(key)),
            Some(port) if port.bridge.is_some() => {
                let cause = format!("port `{name}` is not on a network");
                return refuse(key, cause, "name a port on a network, or an address");
            }
            Some(_) => {}
        }
    }
    Ok(())
}
