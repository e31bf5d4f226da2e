//! The rules of a group.

use std::fmt;

use crate::document::values::keywords;
use crate::{Family, Name, PortRange, Prefix, Protocol};

/// Which way a packet crosses a port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    /// Into the guest.
    Ingress,
    /// Out of the guest.
    Egress,
}

/// What happens to a packet. At equal priority the greater wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// It passes.
    Allow,
    /// It is dropped.
    Deny,
    /// It is dropped, and its sender is told so: by a reset for TCP, and else by an ICMP error.
    Reject,
}

/// A protocol whose connections announce further ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Helper {
    /// FTP, active or passive.
    Ftp,
    /// TFTP.
    Tftp,
}

impl Helper {
    /// The protocol and destination port of the connections that it reads.
    pub fn service(self) -> (Protocol, u16) {
        match self {
            Self::Ftp => (Protocol::TCP, 21),
            Self::Tftp => (Protocol::UDP, 69),
        }
    }
}

keywords!(Direction { Ingress = "ingress", Egress = "egress" });
keywords!(Family { Ipv4 = "ipv4", Ipv6 = "ipv6" });
keywords!(Verdict { Allow = "allow", Deny = "deny", Reject = "reject" });
keywords!(Helper { Ftp = "ftp", Tftp = "tftp" });

/// The other end that a rule is about: the source for ingress, the destination for egress.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Remote {
    /// Anyone.
    Any,
    /// The addresses of a prefix.
    Prefix(Prefix),
    /// The addresses of a group's members.
    Group(Name),
    /// The addresses of an address set.
    Set(Name),
}

/// One rule of a group.
///
/// Inside a group it is normalised: a remote prefix or ICMPv6 has fixed the family, a prefix of
/// length zero has become [`Remote::Any`], and ICMP on IPv6 has become ICMPv6.
///
/// ```
/// # use flowsnap_engine as flowsnap;
/// use flowsnap::{Prefix, Protocol, Rule};
///
/// let office: Prefix = "192.0.2.0/24".parse()?;
/// let ssh = Rule::ingress().with_protocol(Protocol::TCP).port(22).with_remote(office);
/// let blocklist = Rule::ingress().with_remote_set("banned").deny().with_priority(100);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rule {
    pub(crate) direction: Direction,
    pub(crate) family: Option<Family>,
    pub(crate) protocol: Option<Protocol>,
    pub(crate) ports: Vec<PortRange>,
    pub(crate) icmp_type: Option<u8>,
    pub(crate) icmp_code: Option<u8>,
    pub(crate) remote: Remote,
    pub(crate) action: Verdict,
    pub(crate) priority: u16,
    pub(crate) name: Option<Name>,
    pub(crate) log: bool,
    pub(crate) audit: bool,
    pub(crate) stateless: bool,
    pub(crate) helper: Option<Helper>,
}

/// `rule` with no name, so that it can stand beside itself in a group.
pub fn without_name(rule: Rule) -> Rule {
    Rule { name: None, ..rule }
}

impl Rule {
    /// The highest priority.
    pub(crate) const MAX_PRIORITY: u16 = 1000;

    /// Allows all IP traffic in `direction`, at priority 0.
    pub fn new(direction: Direction) -> Self {
        Self {
            direction,
            family: None,
            protocol: None,
            ports: Vec::new(),
            icmp_type: None,
            icmp_code: None,
            remote: Remote::Any,
            action: Verdict::Allow,
            priority: 0,
            name: None,
            log: false,
            audit: false,
            stateless: false,
            helper: None,
        }
    }

    /// Allows all IP traffic into the guest.
    pub fn ingress() -> Self {
        Self::new(Direction::Ingress)
    }

    /// Allows all IP traffic out of the guest.
    pub fn egress() -> Self {
        Self::new(Direction::Egress)
    }

    /// Narrows it to one IP version.
    #[must_use]
    pub fn with_family(self, family: Family) -> Self {
        Self { family: Some(family), ..self }
    }

    /// Narrows it to one protocol.
    #[must_use]
    pub fn with_protocol(self, protocol: impl Into<Protocol>) -> Self {
        Self { protocol: Some(protocol.into()), ..self }
    }

    /// Adds a destination port, or a range of them such as `8000..=8100`.
    #[must_use]
    pub fn port(mut self, ports: impl Into<PortRange>) -> Self {
        self.ports.push(ports.into());
        self
    }

    /// Narrows it to one ICMP type, and to one code if given.
    #[must_use]
    pub fn with_icmp(self, icmp_type: u8, icmp_code: Option<u8>) -> Self {
        Self { icmp_type: Some(icmp_type), icmp_code, ..self }
    }

    /// Narrows it to the addresses of a prefix.
    #[must_use]
    pub fn with_remote(self, prefix: impl Into<Prefix>) -> Self {
        Self { remote: Remote::Prefix(prefix.into()), ..self }
    }

    /// Narrows it to the members of a group.
    #[must_use]
    pub fn with_remote_group(self, group: impl Into<Name>) -> Self {
        Self { remote: Remote::Group(group.into()), ..self }
    }

    /// Narrows it to the addresses of a set.
    #[must_use]
    pub fn with_remote_set(self, set: impl Into<Name>) -> Self {
        Self { remote: Remote::Set(set.into()), ..self }
    }

    /// Makes it drop what it matches.
    #[must_use]
    pub fn deny(self) -> Self {
        Self { action: Verdict::Deny, ..self }
    }

    /// Makes it drop what it matches, and tell the sender.
    #[must_use]
    pub fn reject(self) -> Self {
        Self { action: Verdict::Reject, ..self }
    }

    /// Names it within its group, which has its hits counted.
    #[must_use]
    pub fn with_name(self, name: impl Into<Name>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Has the packets reported that open a connection by it, or are refused one.
    #[must_use]
    pub fn with_log(self, log: bool) -> Self {
        Self { log, ..self }
    }

    /// Has it decide nothing, and report the connections whose verdict it would have changed.
    #[must_use]
    pub fn with_audit(self, audit: bool) -> Self {
        Self { audit, ..self }
    }

    /// Has it allow packets without tracking them, so that the other direction needs its own rule.
    #[must_use]
    pub fn with_stateless(self, stateless: bool) -> Self {
        Self { stateless, ..self }
    }

    /// Has it admit the connections that its own announce.
    #[must_use]
    pub fn with_helper(self, helper: Helper) -> Self {
        Self { helper: Some(helper), ..self }
    }

    /// Sets the priority, 0 to 1000. The highest decides.
    #[must_use]
    pub fn with_priority(self, priority: u16) -> Self {
        Self { priority, ..self }
    }

    /// Into or out of the guest.
    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// Its IP version; `None` is both.
    pub fn family(&self) -> Option<Family> {
        self.family
    }

    /// The IP versions that it applies to.
    pub fn families(&self) -> &'static [Family] {
        match self.family {
            None => &[Family::Ipv4, Family::Ipv6],
            Some(Family::Ipv4) => &[Family::Ipv4],
            Some(Family::Ipv6) => &[Family::Ipv6],
        }
    }

    /// Its protocol; `None` is any.
    pub fn protocol(&self) -> Option<Protocol> {
        self.protocol
    }

    /// Its protocol in packets of `family`, where ICMP on IPv6 is ICMPv6; `None` is any.
    pub fn protocol_on(&self, family: Family) -> Option<Protocol> {
        match (self.protocol, family) {
            (Some(Protocol::ICMP), Family::Ipv6) => Some(Protocol::ICMPV6),
            (protocol, _) => protocol,
        }
    }

    /// Its destination ports, sorted and apart from each other; empty is any.
    pub fn ports(&self) -> &[PortRange] {
        &self.ports
    }

    /// Its ICMP type.
    pub fn icmp_type(&self) -> Option<u8> {
        self.icmp_type
    }

    /// Its ICMP code.
    pub fn icmp_code(&self) -> Option<u8> {
        self.icmp_code
    }

    /// The other end.
    pub fn remote(&self) -> &Remote {
        &self.remote
    }

    /// Allow, deny or reject.
    pub fn action(&self) -> Verdict {
        self.action
    }

    /// Its priority.
    pub fn priority(&self) -> u16 {
        self.priority
    }

    /// Its name within its group.
    pub fn name(&self) -> Option<&Name> {
        self.name.as_ref()
    }

    /// Whether what it decides is reported.
    pub fn log(&self) -> bool {
        self.log
    }

    /// Whether it only reports what it would have changed.
    pub fn audit(&self) -> bool {
        self.audit
    }

    /// Whether it allows packets without tracking them.
    pub fn stateless(&self) -> bool {
        self.stateless
    }

    /// The protocol whose further connections it admits.
    pub fn helper(&self) -> Option<Helper> {
        self.helper
    }

    /// Unifies spellings. Contradictions stay as they are, to be refused.
    pub(super) fn normalised(mut self) -> Self {
        PortRange::merge(&mut self.ports);
        if let Remote::Prefix(prefix) = self.remote
            && *self.family.get_or_insert(prefix.family()) == prefix.family()
            && prefix.length() == 0
        {
            self.remote = Remote::Any;
        }
        if self.protocol == Some(Protocol::ICMPV6) {
            self.family.get_or_insert(Family::Ipv6);
        }
        if let Some(family) = self.family {
            self.protocol = self.protocol_on(family);
        }
        self
    }
}

/// Reads as a sentence: `allow ingress tcp 80,443 from group web`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.name {
            write!(f, "{name}: ")?;
        }
        write!(f, "{} {}", self.action, self.direction)?;
        if let (Some(family), false) = (self.family, matches!(self.remote, Remote::Prefix(_))) {
            write!(f, " {family}")?;
        }
        if let Some(protocol) = self.protocol {
            write!(f, " {protocol}")?;
        }
        for (index, range) in self.ports.iter().enumerate() {
            write!(f, "{}{range}", if index == 0 { ' ' } else { ',' })?;
        }
        if let Some(icmp_type) = self.icmp_type {
            write!(f, " type {icmp_type}")?;
        }
        if let Some(icmp_code) = self.icmp_code {
            write!(f, " code {icmp_code}")?;
        }
        let side = if self.direction == Direction::Ingress { "from" } else { "to" };
        match &self.remote {
            Remote::Any => {}
            Remote::Prefix(prefix) => write!(f, " {side} {prefix}")?,
            Remote::Group(group) => write!(f, " {side} group {group}")?,
            Remote::Set(set) => write!(f, " {side} set {set}")?,
        }
        if self.priority != 0 {
            write!(f, " at priority {}", self.priority)?;
        }
        if let Some(helper) = self.helper {
            write!(f, ", with the {helper} helper")?;
        }
        let flags =
            [(self.stateless, "stateless"), (self.log, "logged"), (self.audit, "audit only")];
        flags.iter().filter(|(is_set, _)| *is_set).try_for_each(|(_, word)| write!(f, ", {word}"))
    }
}
