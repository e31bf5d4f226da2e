use super::insert_sorted;
use crate::Name;

/// Which of a port's frames a mirror copies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MirrorDirection {
    /// Those that come from the port, even if the switch then drops them.
    From,
    /// Those that the switch sends to the port.
    To,
    /// Both.
    #[default]
    Both,
}

impl MirrorDirection {
    /// Whether frames that come from a port are copied.
    #[doc(hidden)]
    pub fn copies_from(self) -> bool {
        self != Self::To
    }

    /// Whether frames that go to a port are copied.
    #[doc(hidden)]
    pub fn copies_to(self) -> bool {
        self != Self::From
    }
}

/// Copies the frames of some ports to a plain port of the same bridge.
///
/// ```
/// # use flowsnap_engine as flowsnap;
/// use flowsnap::{Mirror, MirrorDirection};
///
/// let sent_by_guests = Mirror::to("ids").port("vm1").port("vm2").with_direction(MirrorDirection::From);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mirror {
    pub(crate) ports: Vec<Name>,
    pub(crate) direction: MirrorDirection,
    pub(crate) output: Name,
}

impl Mirror {
    /// A mirror whose copies leave by `output`. It needs at least one [`port`](Self::port).
    pub fn to(output: impl Into<Name>) -> Self {
        Self { ports: Vec::new(), direction: MirrorDirection::default(), output: output.into() }
    }

    /// Adds a port to watch.
    #[must_use]
    pub fn port(mut self, port: impl Into<Name>) -> Self {
        insert_sorted(&mut self.ports, port.into());
        self
    }

    /// Sets which frames are copied.
    #[must_use]
    pub fn with_direction(self, direction: MirrorDirection) -> Self {
        Self { direction, ..self }
    }

    /// The ports that it watches, sorted. Some may have been deleted since.
    pub fn ports(&self) -> &[Name] {
        &self.ports
    }

    /// Which frames are copied.
    pub fn direction(&self) -> MirrorDirection {
        self.direction
    }

    /// The port that the copies leave by.
    pub fn output(&self) -> &Name {
        &self.output
    }
}
