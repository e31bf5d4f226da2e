//! The options of a tunnel port.

use std::net::IpAddr;

/// Where a part of the outer header comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source<T> {
    Fixed(T),
    /// The packet's tunnel fields (`flow`), or its inner header (`inherit`).
    Packet,
}

/// How a tunnel port wraps the packets that it sends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tunnel {
    pub(crate) kind: String,
    pub(crate) remote: Source<Option<IpAddr>>,
    pub(crate) local: Source<Option<IpAddr>>,
    pub(crate) key: Source<Option<u64>>,
    in_key: Source<Option<u64>>,
    pub(crate) tos: Source<u8>,
    pub(crate) ttl: Source<u8>,
    pub(crate) udp_port: u16,
    pub(crate) dont_fragment: bool,
    pub(crate) checksum: bool,
}

/// A tunnel option has a value that the switch would not take.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the tunnel option `{option}` cannot be `{value}`")]
#[non_exhaustive]
pub struct TunnelOptionError {
    /// The option's name.
    pub option: String,
    /// Its value.
    pub value: String,
}

fn number<T: TryFrom<u64>>(text: &str) -> Option<T> {
    let hex = text.strip_prefix("0x");
    u64::from_str_radix(hex.unwrap_or(text), if hex.is_some() { 16 } else { 10 })
        .ok()?
        .try_into()
        .ok()
}

impl Tunnel {
    /// A tunnel of this type, such as `vxlan`, with the `options` of its interface. Options that
    /// have no bearing on the outer header's fields are passed over.
    pub fn new<'a>(
        kind: &str,
        options: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, TunnelOptionError> {
        let mut tunnel = Self::with_defaults(kind);
        for (option, value) in options {
            let error = || TunnelOptionError { option: option.into(), value: value.into() };
            tunnel.set(option, value).ok_or_else(error)?;
        }
        Ok(tunnel)
    }

    fn with_defaults(kind: &str) -> Self {
        Self {
            kind: kind.to_owned(),
            remote: Source::Fixed(None),
            local: Source::Fixed(None),
            key: Source::Fixed(None),
            in_key: Source::Fixed(None),
            tos: Source::Fixed(0),
            ttl: Source::Fixed(64),
            udp_port: match kind {
                "vxlan" => 4789,
                "geneve" => 6081,
                "stt" => 7471,
                _ => 0,
            },
            dont_fragment: true,
            checksum: false,
        }
    }

    fn set(&mut self, option: &str, value: &str) -> Option<()> {
        match (option, value) {
            ("remote_ip", "flow") => self.remote = Source::Packet,
            ("remote_ip", _) => self.remote = Source::Fixed(Some(value.parse().ok()?)),
            ("local_ip", "flow") => self.local = Source::Packet,
            ("local_ip", _) => self.local = Source::Fixed(Some(value.parse().ok()?)),
            ("key", _) => self.set("in_key", value).and(self.set("out_key", value))?,
            ("in_key", "flow") => self.in_key = Source::Packet,
            ("in_key", _) => self.in_key = Source::Fixed(Some(number(value)?)),
            ("out_key", "flow") => self.key = Source::Packet,
            ("out_key", _) => self.key = Source::Fixed(Some(number(value)?)),
            ("tos", "inherit") => self.tos = Source::Packet,
            ("tos", _) => self.tos = Source::Fixed(number(value)?),
            ("ttl", "inherit") => self.ttl = Source::Packet,
            ("ttl", _) => self.ttl = Source::Fixed(number(value)?),
            ("dst_port", _) => self.udp_port = number(value)?,
            ("df_default", _) => self.dont_fragment = value != "false",
            ("csum", _) => self.checksum = value == "true",
            _ => {}
        }
        Some(())
    }

    /// How closely it fits a packet from `remote` with this id, if it takes the packet at all.
    pub(crate) fn fit(&self, remote: IpAddr, id: u64) -> Option<(bool, bool)> {
        let keyed = match self.in_key {
            Source::Fixed(key) => (key.unwrap_or(0) == id).then_some(true)?,
            Source::Packet => false,
        };
        let addressed = match self.remote {
            Source::Fixed(address) => (address == Some(remote)).then_some(true)?,
            Source::Packet => false,
        };
        Some((keyed, addressed))
    }

    /// The name of the datapath's port, which all tunnels of one type and UDP port share.
    pub(crate) fn device_name(&self) -> String {
        let prefix = if self.kind == "geneve" { "genev" } else { &self.kind };
        match self.udp_port {
            0 => format!("{prefix}_sys"),
            port => format!("{prefix}_sys_{port}"),
        }
    }
}
