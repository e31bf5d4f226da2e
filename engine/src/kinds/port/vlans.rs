//! How a learning bridge treats the VLANs of a port.

use std::ops::RangeInclusive;

use crate::ConfigError;
use crate::document::forms::{Form, number, sorted};
use crate::document::values::keywords;
use crate::error::{Result, refuse};
use crate::spec::check::in_range;

pub(crate) const VLANS: RangeInclusive<u16> = 0..=4095;

/// Which of a port's `tag` and `trunks` count.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum VlanMode {
    /// It carries its `tag`, untagged.
    Access,
    /// It carries its `trunks`, tagged.
    Trunk,
    /// A trunk whose untagged frames are in the VLAN of its `tag`, which leaves tagged.
    NativeTagged,
    /// The same, but that VLAN leaves untagged.
    NativeUntagged,
    /// `Access` if it has a `tag`, and else `Trunk`. So is a port with no mode, but that may not have both.
    Auto,
}

keywords!(VlanMode {
    Access = "access",
    Trunk = "trunk",
    NativeTagged = "native-tagged",
    NativeUntagged = "native-untagged",
    Auto = "auto"
});

pub(crate) fn trunks() -> Form<Vec<u16>> {
    sorted(number(VLANS)).with_schema("minItems", 1).refined(|trunks| {
        if trunks.is_empty() {
            return Err(ConfigError::new(
                "`trunks` is empty, which the switch takes for every VLAN",
            )
            .suggest("list the VLANs, or leave the key out"));
        }
        Ok(trunks)
    })
}

pub(crate) fn check(mode: Option<VlanMode>, tag: Option<u16>, trunks: &[u16]) -> Result<()> {
    if mode.is_none() && tag.is_some() && !trunks.is_empty() {
        return refuse(
            "trunks",
            "the switch ignores `trunks` on a port with a `tag`",
            "remove one, or add a `vlan_mode` such as `native-untagged`",
        );
    }
    in_range("tag", tag, VLANS)?;
    in_range("trunks", trunks.last().copied(), VLANS)
}
