//! What a member must know of its host's switch, whichever kind that is.

use flowsnap_engine::{Name, Version};

use crate::fleet::Id;

/// The switch that a host reports on.
pub trait Switch: Send + Sync + 'static {
    /// The newest version that it has confirmed.
    fn installed_version(&self) -> Option<Version>;

    /// How it and these ports fare now.
    fn health<'a>(&self, ports: impl Iterator<Item = &'a Name>) -> Health;

    /// Gives what waits for the next change of its health, and says `false` once flowsnap has
    /// stopped.
    fn changes(&self) -> impl AsyncFnMut() -> bool;
}

/// The state of a switch at one moment.
#[derive(Debug)]
pub struct Health {
    /// The newest version that it has confirmed.
    pub installed_version: Option<Version>,
    /// How many flows it has confirmed.
    pub flows: usize,
    /// How many of the ports wait for their devices.
    pub pending_ports: usize,
    /// Why it is not connected.
    pub outage: Option<String>,
    /// The version that the `refusals` are of.
    pub settled_version: Option<Version>,
    /// What it refuses, each with the objects that it is known to be about.
    pub refusals: Vec<(String, Vec<Id>)>,
    /// The problems that keep no version from being installed, such as a limit that is passed.
    pub notices: Vec<String>,
}
