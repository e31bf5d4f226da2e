//! The switch inside this process: flows, a megaflow cache, connection tracking and MAC learning,
//! for real frames with no Open vSwitch and no privileges.
//!
//! ```
//! use flowsnap::{Config, Flowsnap};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let config = Config::from_toml(
//!     "bridges.br0 = {}
//!      ports = { a.bridge = 'br0', b.bridge = 'br0' }",
//! )?;
//! let switch = Flowsnap::builder(config).embedded().start().await?;
//!
//! let broadcast = [[0xff; 6], [2, 0, 0, 0, 0, 1], [0x88, 0xb5, 0, 0, 0, 0]].concat();
//! let outcome = switch.embedded().unwrap().inject("a", broadcast);
//! assert_eq!(outcome.ports(), ["b", "br0"]);
//! # Ok(())
//! # }
//! ```

use flowsnap_flow::protocol::ip_proto;
use flowsnap_flow::{Field, Key, Match};
pub use flowsnap_switch::{
    Damage, Delivery, EmbeddedSwitch, Entrance, Handler, Handlers, Loss, Outcome, Outer,
    Revalidation, SwitchStats,
};

/// A frame's headers and length, and what is wrong with it. Fields beyond the damage are zero, as the
/// switch has them.
pub fn read_frame(frame: &[u8]) -> (Key, Option<Damage>) {
    let mut key = Key::ZERO;
    let damage = flowsnap_switch::extract(frame, &mut key).err();
    (key.with(Field::PktLen, u16::try_from(frame.len()).unwrap_or(u16::MAX)), damage)
}

/// The headers that a firewall looks at, as [`Tracer::packet`](crate::trace::Tracer::packet) takes
/// them.
pub fn describe_frame(frame: &[u8]) -> String {
    use Field::*;
    let link = [EthType, EthSrc, EthDst, VlanTci, ArpOp, ArpSpa, ArpTpa, ArpSha];
    let network = [Ipv4Src, Ipv4Dst, Ipv6Src, Ipv6Dst, IpProto, IpFrag];
    let (key, _) = read_frame(frame);
    // A key keeps ICMP's type and code where it keeps the ports.
    let transport: &[Field] = match key.get(IpProto).try_into() {
        Ok(ip_proto::ICMP | ip_proto::ICMPV6) => &[IcmpType, IcmpCode, NdTarget, NdSll, NdTll],
        _ => &[TcpSrc, TcpDst],
    };
    let mut present = [&link[..], &network, transport].concat();
    present.retain(|&field| key.get(field) != 0);
    Match::from_key(&key, &Key::mask_of(&present)).to_string()
}
