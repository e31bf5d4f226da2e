//! The places where frames enter and leave a host.

use std::net::Ipv4Addr;

use flowsnap_testkit::world::UPLINK;

const VLAN: [u8; 2] = [0x81, 0];

/// In text: `vm1`, `uplink`, `uplink.200`, `192.0.2.10#7`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum End {
    Port(String),
    /// The provider bridge's way out, untagged or on a VLAN.
    Uplink(Option<u16>),
    /// A tunnel endpoint, and a VNI.
    Host(Ipv4Addr, u32),
}

impl End {
    /// The interface of an end that is no tunnel, and `frame` as it looks there.
    pub(super) fn on_interface(&self, frame: &[u8]) -> (&str, Vec<u8>) {
        match self {
            Self::Port(name) => (name, frame.to_vec()),
            Self::Uplink(None) => (UPLINK, frame.to_vec()),
            Self::Uplink(Some(vlan)) => {
                (UPLINK, [&frame[..12], &VLAN, &vlan.to_be_bytes(), &frame[12..]].concat())
            }
            Self::Host(..) => panic!("a tunnel has no interface of its own"),
        }
    }

    /// The other way round. `None` for a bridge's own interface, which gets what the bridge floods.
    pub(super) fn of_interface(interface: &str, frame: &[u8]) -> Option<(Self, Vec<u8>)> {
        match interface {
            "br-ex" => None,
            UPLINK if frame[12..14] == VLAN => {
                let vlan = u16::from_be_bytes([frame[14], frame[15]]);
                Some((Self::Uplink(Some(vlan)), [&frame[..12], &frame[16..]].concat()))
            }
            _ => Some((interface.into(), frame.to_vec())),
        }
    }
}

impl From<&str> for End {
    fn from(text: &str) -> Self {
        match (text.split_once('#'), text.strip_prefix(UPLINK)) {
            (Some((vtep, vni)), _) => Self::Host(vtep.parse().unwrap(), vni.parse().unwrap()),
            (_, Some(vlan)) => Self::Uplink(vlan.strip_prefix('.').map(|id| id.parse().unwrap())),
            _ => Self::Port(text.to_owned()),
        }
    }
}

impl From<&End> for End {
    fn from(end: &End) -> Self {
        end.clone()
    }
}

impl PartialEq<&str> for End {
    fn eq(&self, text: &&str) -> bool {
        let other = Self::from(*text);
        *self == other
    }
}
