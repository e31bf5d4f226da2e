//! Which releases of Open vSwitch can do what.

use flowsnap_flow::{Action, Flow};

use crate::{Error, RejectedFlow};

/// A major and a minor version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Release(u32, u32);

impl Release {
    /// The first with the flow monitor of OpenFlow 1.5. Earlier ones misread the request for it.
    pub(crate) const WITH_MONITOR: Self = Self(3, 0);
    /// Earlier ones take a gateway's flows, but leave fragments untranslated or write 0.0.0.0.
    const WITH_GATEWAYS: Self = Self(3, 1);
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

    /// The first of these flows of the networks' bridge that this release would get wrong.
    pub(crate) fn refuse<'a>(self, flows: impl Iterator<Item = &'a Flow>) -> Option<RejectedFlow> {
        let translates = |action: &Action| matches!(action, Action::Ct(ct) if ct.nat.is_some());
        let mut flows = (self < Self::WITH_GATEWAYS).then_some(flows)?;
        let flow = flows.find(|flow| flow.actions.iter().any(translates))?;
        let Self(major, minor) = self;
        Some(RejectedFlow {
            flow: flow.to_string(),
            origin: "the routers, balancers and services".into(),
            reason: format!(
                "they need Open vSwitch 3.1 or later, and this is {major}.{minor}: upgrade it, or \
                 remove them"
            ),
        })
    }
}
