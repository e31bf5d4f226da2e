//! The limit on how many ports of one network, on one host, may share a MAC.
//!
//! Each port that gets a frame costs a recirculation, and the kernel's datapath defers at most nine
//! for one packet. It drops the other copies, and tells nobody.
//!
//! Release 0.1.0 stored configurations past the limit, and they must still run. So the limit is no
//! part of being valid: a snapshot lists the MACs that are past it, and only a change that gives
//! one of those more ports is refused.

use std::collections::{BTreeSet, HashMap};

use flowsnap_flow::MacAddr;

use crate::error::{Result, gather_faults};
use crate::{AddressPair, Config, ConfigError, Kind, Name, Port, Snapshot};

pub(crate) const MOST_SHARERS: usize = 8;

/// How many of a MAC's ports the compiler delivers to, so that their flow fits in a message.
pub const MOST_RECEIVERS: usize = 512;

const MEND: &str = "take the MAC out of some ports' `address_pairs`, or move those to other hosts";

/// A MAC on one network of one host.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Station {
    /// `None` is this host.
    host: Option<Name>,
    pub(crate) network: Name,
    pub(crate) mac: MacAddr,
}

/// The MACs that only a port's address pairs give it, each once.
pub(crate) fn borrowed_macs(port: &Port) -> BTreeSet<MacAddr> {
    let macs = port.address_pairs().iter().map(AddressPair::mac);
    macs.filter(|mac| Some(*mac) != port.mac).collect()
}

impl Station {
    /// Where `port` would have `mac`, as the host `here` sees it.
    pub(crate) fn of(port: &Port, mac: MacAddr, here: Option<&Name>) -> Option<Self> {
        let host = port.host().filter(|host| Some(*host) != here).cloned();
        Some(Self { host, network: port.network()?.clone(), mac })
    }

    pub(crate) fn has(&self, port: &Port, here: Option<&Name>) -> bool {
        let in_pairs = || port.address_pairs().iter().any(|pair| pair.mac() == self.mac);
        (port.mac == Some(self.mac) || in_pairs())
            && Self::of(port, self.mac, here).as_ref() == Some(self)
    }

    fn describe(&self, sharers: usize) -> String {
        let Self { host, network, mac } = self;
        let host = host.as_ref().map_or("this host".into(), |host| format!("host `{host}`"));
        format!(
            "{sharers} ports of network `{network}` on {host} share the MAC {mac}, \
             and the limit is {MOST_SHARERS}"
        )
    }

    /// The refusal of the port that joins as one of too many `sharers`.
    pub(crate) fn refuse(&self, name: &Name, port: &Port, sharers: usize) -> ConfigError {
        let key = if port.mac == Some(self.mac) { "mac" } else { "address_pairs" };
        ConfigError::new(format!("with port `{name}`, {}", self.describe(sharers)))
            .suggest(MEND)
            .in_key(key)
            .in_object(Kind::Port, name)
    }
}

/// Refuses a whole configuration, read for `host`, that takes a MAC past the limit, or further past
/// it than it is in what is `stored`. That is asked for only if a MAC is past the limit.
pub(crate) fn check_sharing(
    config: &Config,
    host: Option<&str>,
    stored: impl FnOnce() -> Config,
) -> Result<()> {
    let here = host.map(Name::from);
    let here = here.as_ref();
    let mut crowds = Vec::from_iter(sharers(config, here));
    crowds.retain(|(_, ports)| ports.len() > MOST_SHARERS);
    if crowds.is_empty() {
        return Ok(());
    }
    crowds.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let stored = stored();
    let before = sharers(&stored, here);
    let checks = crowds.iter().map(|(station, ports)| {
        let is_new =
            |name: &Name| !stored.ports().get(name).is_some_and(|it| station.has(it, here));
        let has_grown = ports.len() > before.get(station).map_or(0, Vec::len);
        match ports.iter().rfind(|(name, _)| has_grown && is_new(name)) {
            Some((name, port)) => Err(station.refuse(name, port, ports.len())),
            None => Ok(()),
        }
    });
    gather_faults(checks).map_err(|error| config.locate(error))
}

/// The ports of each MAC that one of them borrows, its owner first.
fn sharers<'a>(
    config: &'a Config,
    here: Option<&Name>,
) -> HashMap<Station, Vec<(&'a Name, &'a Port)>> {
    let mut sharers = HashMap::<_, Vec<(_, &Port)>>::new();
    for (name, port) in config.ports().iter() {
        for station in borrowed_macs(port).into_iter().filter_map(|it| Station::of(port, it, here))
        {
            sharers.entry(station).or_default().push((name, port));
        }
    }
    if sharers.is_empty() {
        return sharers;
    }
    for (name, port) in config.ports().iter() {
        let own = port.mac.and_then(|mac| Station::of(port, mac, here));
        if let Some(ports) = own.and_then(|own| sharers.get_mut(&own)) {
            ports.insert(0, (name, port));
        }
    }
    sharers
}

/// Each MAC of a snapshot's own host that is past the limit, with its harm and its mend.
pub(crate) fn excesses(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    let local = snapshot.crowded_macs.iter().take_while(|(station, _)| station.host.is_none());
    local.map(|(station, &sharers)| {
        let mut harm = "on the kernel's datapath some may not get its frames".to_owned();
        if sharers > MOST_RECEIVERS {
            harm += &format!(", and on any datapath at most {MOST_RECEIVERS} of them do");
        }
        format!("{}: {harm}; {MEND}", station.describe(sharers))
    })
}
