//! Which releases of Open vSwitch can do what.

use flowsnap_compile::limited_by;
use flowsnap_flow::{Action, Flow};

use crate::{Error, RejectedFlow};

/// A major and a minor version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Release(u32, u32);

impl Release {
    /// The first with the flow monitor of OpenFlow 1.5. Earlier ones misread the request for it.
    pub(crate) const WITH_MONITOR: Self = Self(3, 0);
    /// Earlier ones take a gateway's flows, but leave fragments untranslated or write 0.0.0.0. Their
    /// meters start empty, so a new limit or log would lose its first packets.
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
        let needs_it = |action: &Action| match action {
            Action::Ct(ct) if ct.nat.is_some() => Some("the routers, balancers and services"),
            &Action::Meter(id) if limited_by(id).is_some() => Some("the ports' limits on rates"),
            Action::Controller(it) if it.meter.is_some() => Some("the rules that log or reject"),
            _ => None,
        };
        let mut flows = (self < Self::WITH_GATEWAYS).then_some(flows)?;
        let (flow, origin) = flows.find_map(|flow| {
            let mut actions = flow.actions.iter().flat_map(|it| it.nested().iter().chain([it]));
            Some((flow, actions.find_map(needs_it)?))
        })?;
        let Self(major, minor) = self;
        Some(RejectedFlow {
            flow: flow.to_string(),
            origin: origin.into(),
            reason: format!(
                "they need Open vSwitch 3.1 or later, and this is {major}.{minor}: upgrade it, or \
                 remove them"
            ),
        })
    }
}
