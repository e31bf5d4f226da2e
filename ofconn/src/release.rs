//! Which releases of Open vSwitch can do what.

use crate::Error;

/// A major and a minor version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Release(u32, u32);

impl Release {
    /// The first with the flow monitor of OpenFlow 1.5. Earlier ones misread the request for it.
    pub(crate) const WITH_MONITOR: Self = Self(3, 0);
    const OLDEST_SUPPORTED: Self = Self(2, 15);

    /// The release that `version` names, if any. One that is too old is an error.
    pub(crate) fn supported(version: &str) -> Result<Option<Self>, Error> {
        let mut numbers = version.split('.').map_while(|number| number.parse().ok());
        match numbers.next().zip(numbers.next()).map(|(major, minor)| Self(major, minor)) {
            Some(old) if old < Self::OLDEST_SUPPORTED => {
                Err(Error::TooOld { version: version.into() })
            }
            release => Ok(release),
        }
    }
}
