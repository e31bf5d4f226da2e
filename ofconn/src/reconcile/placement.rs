//! Where a wanted bridge or device stands on the switch. These only look.

use flowsnap_engine::{
    BfdState, BfdStatus, Binding, Bridge, Device, Link, LinkState, Name, PortCause,
};
use flowsnap_flow::OfPort;

use super::marks::{Role, Wanted};
use super::reopening::{CLOSED, has_vanished, is_orphaned};
use crate::ovsdb::{Column, Datum, Plug, Replica, Table, Uuid};
use crate::{CutOff, Error};

/// What may be done with a wanted bridge.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Standing {
    Missing,
    Ours { uuid: Uuid, role: Role },
    External,
    Blocked(Error),
}

impl Standing {
    /// `before` is remembered, so a bridge stays ours when someone wipes its mark.
    pub(super) fn of(
        (name, bridge): (&Name, &Bridge),
        replica: &Replica,
        may_adopt: bool,
        before: Option<&Self>,
    ) -> Self {
        let Some(record) = replica.named(Table::Bridge, name) else {
            return match replica.plug(name) {
                _ if bridge.is_external() => {
                    Self::Blocked(Error::MissingBridge { bridge: name.to_string() })
                }
                Some(plug) if !is_made(plug) => Self::Blocked(name_taken(name, plug)),
                _ => Self::Missing,
            };
        };
        let uuid = record.uuid;
        match (Role::of(&record), before) {
            _ if bridge.is_external() => Self::External,
            (Err(error), _) => Self::Blocked(error),
            (Ok(Some(role)), _) => Self::Ours { uuid, role },
            (_, Some(&Self::Ours { uuid: known, role })) if known == uuid => {
                Self::Ours { uuid, role }
            }
            _ if may_adopt => Self::Ours { uuid, role: Role::Adopted },
            _ => Self::Blocked(Error::NotOurs {
                bridge: name.to_string(),
                cut_off: CutOff::default(),
            }),
        }
    }
}

/// What a wanted device has on the switch.
#[derive(Debug)]
pub(super) enum Placement<'a> {
    /// Nothing can be done until someone else acts.
    Waiting(PortCause, String),
    Blocked(Error),
    /// It is to be made, in place of an interface of ours that is on another bridge or of another kind.
    Missing {
        name: &'a Name,
        misplaced: Option<Plug<'a>>,
    },
    /// Its kernel device was deleted, so it is to be [closed](super::reopening).
    Orphaned(Plug<'a>),
    /// It is to be opened again.
    Closed(Plug<'a>),
    Found(Plug<'a>, Role),
}

impl<'a> Placement<'a> {
    /// `may_borrow` lets it use someone else's interface of its name. `is_named` says whether an
    /// interface is another device's by name.
    pub(super) fn of(
        device: &'a Device,
        replica: &'a Replica,
        may_borrow: bool,
        is_named: impl Fn(&str) -> bool,
    ) -> Self {
        let name = match &device.binding {
            Binding::Interface(name) => name,
            Binding::IfaceId(id) => {
                let free = candidates(device, replica, is_named);
                // While a guest is plugged anew both may be there, and numbers count upward.
                return match free.max_by_key(|plug| (!has_vanished(*plug), number_of(*plug))) {
                    Some(plug) => Self::Found(plug, Role::Borrowed),
                    None => Self::Waiting(
                        PortCause::NoDevice,
                        format!(
                            "no interface on bridge `{}` has the iface-id `{id}`",
                            device.bridge
                        ),
                    ),
                };
            }
        };
        let Some(plug) = replica.plug(name) else { return Self::Missing { name, misplaced: None } };
        let borrowable =
            name == plug.interface.name() && (may_borrow || Role::Borrowed.is_on(&plug.interface));
        match (Role::of(&plug.interface), is_made(plug), device.bridge == plug.bridge.name()) {
            (Err(error), ..) => Self::Blocked(error),
            (_, true, false) => Self::Missing { name, misplaced: Some(plug) },
            (_, true, true) if plug.interface.text(Column::Type) == CLOSED => Self::Closed(plug),
            (_, true, true) if is_another_kind(device, plug) => {
                Self::Missing { name, misplaced: Some(plug) }
            }
            (_, true, true) if is_orphaned(plug, replica) => Self::Orphaned(plug),
            (_, true, true) => Self::Found(plug, Role::Made),
            (_, false, true) if borrowable => Self::Found(plug, Role::Borrowed),
            (_, false, _) => Self::Blocked(name_taken(name, plug)),
        }
    }

    /// What to tell the engine. A device that is about to lose its number has none.
    pub(super) fn link(&self, device: &Device, is_squatter: impl Fn(&str) -> bool) -> Link {
        let link = |state, cause, bfd| {
            let mut link = Link::new(state, bfd);
            link.cause = cause;
            link
        };
        let waiting =
            |cause, reason: &str| link(LinkState::Waiting(reason.into()), Some(cause), None);
        let failed = |reason: &str, bfd| {
            link(LinkState::Failed(reason.into()), Some(PortCause::Refused), bfd)
        };
        let (plug, role) = match self {
            Self::Waiting(cause, reason) => return waiting(*cause, reason),
            Self::Blocked(error) => return failed(&reason_of(error), None),
            Self::Missing { .. } | Self::Orphaned(_) | Self::Closed(_) => {
                return waiting(PortCause::Installing, "its interface is being made");
            }
            Self::Found(plug, role) => (*plug, *role),
        };
        if is_renumbered(device, plug) || is_squatter(plug.interface.name()) {
            return waiting(PortCause::Installing, "it is getting another port number");
        }
        match (number_of(plug), plug.interface.text(Column::Error)) {
            (Some(number), _) => {
                let mut link = link(LinkState::Attached(number), None, bfd_status(plug));
                let state = plug.interface.text(Column::LinkState);
                link.is_up = (!state.is_empty()).then_some(state == "up");
                link
            }
            (None, "") => {
                waiting(PortCause::Installing, "the switch has not set its interface up yet")
            }
            (None, error) if !is_refused(plug) => waiting(PortCause::NoDevice, error),
            (None, error) if role == Role::Borrowed => waiting(PortCause::Refused, error),
            (None, error) => failed(error, bfd_status(plug)),
        }
    }

    /// Why the interface cannot be relied on, though it has a number.
    pub(super) fn hindrance(
        &self,
        device: &Device,
        replica: &Replica,
        is_named: impl Fn(&str) -> bool,
    ) -> Option<(PortCause, String)> {
        let &Self::Found(plug, _) = self else { return None };
        let name = number_of(plug).map(|_| plug.interface.name())?;
        if has_vanished(plug) {
            return Some((PortCause::NoDevice, format!("the device `{name}` has been deleted")));
        }
        if is_orphaned(plug, replica) {
            let reason = format!(
                "the switch still holds an earlier device `{name}`; remove the interface and add it again"
            );
            return Some((PortCause::StaleDevice, reason));
        }
        let is_alive = |plug: &Plug<'_>| number_of(*plug).is_some() && !has_vanished(*plug);
        let rivals = candidates(device, replica, is_named).filter(is_alive);
        let mut rivals = Vec::from_iter(rivals.map(|plug| plug.interface.name()));
        rivals.sort_unstable();
        if rivals.len() > 1 {
            let reason = format!(
                "the interfaces `{}` have the same iface-id, and only `{name}` has its flows; \
                 remove all but the guest's",
                rivals.join("`, `")
            );
            return Some((PortCause::DuplicateDevice, reason));
        }
        // The switch makes these down, and cannot see them once they move to another namespace.
        let is_own_device = matches!(plug.interface.text(Column::Type), "internal" | "tap");
        (plug.interface.text(Column::AdminState) == "down" && !is_own_device)
            .then(|| (PortCause::Stopped, format!("the device `{name}` has been set down")))
    }
}

/// The interfaces that someone else has plugged for `device`.
fn candidates<'a>(
    device: &'a Device,
    replica: &'a Replica,
    is_named: impl Fn(&str) -> bool,
) -> impl Iterator<Item = Plug<'a>> {
    let id = if let Binding::IfaceId(id) = &device.binding { Some(id) } else { None };
    id.into_iter().flat_map(|id| replica.plugs_with_iface_id(id)).filter(move |plug| {
        device.bridge == plug.bridge.name() && !is_named(plug.interface.name()) && !is_made(*plug)
    })
}

/// Whether the switch would have to close the interface and open another. Done by removing and adding
/// it, that hands on its datapath number as carefully as any other.
fn is_another_kind(device: &Device, plug: Plug<'_>) -> bool {
    const UDP_PORT: &str = "dst_port";
    plug.interface.text(Column::Type) != device.device_type
        || plug.interface.value(Column::Options, UDP_PORT)
            != device.options.get(UDP_PORT).map(String::as_str)
}

fn reason_of(error: &Error) -> String {
    match error {
        Error::Refused { reason, .. } => reason.clone(),
        _ => error.to_string(),
    }
}

fn name_taken(name: &Name, holder: Plug<'_>) -> Error {
    Error::NameTaken { interface: name.to_string(), bridge: holder.bridge.name().into() }
}

/// Either mark will do. An interface that someone has moved into a bond is no longer ours.
pub(super) fn is_made(plug: Plug<'_>) -> bool {
    plug.port.name() == plug.interface.name()
        && (Role::Made.is_on(&plug.port) || Role::Made.is_on(&plug.interface))
}

/// Whether the switch has ever set the bridge up, as far as its `LOCAL` port shows.
pub(super) fn has_come_up(bridge: &str, replica: &Replica) -> bool {
    replica.plug(bridge).is_none_or(|local| number_of(local).is_some())
}

/// Whether the interface has an error other than that its device is not there yet.
pub(super) fn is_refused(plug: Plug<'_>) -> bool {
    let error = plug.interface.text(Column::Error);
    !error.is_empty()
        && !error.contains("No such device")
        && plug.interface.text(Column::Type) != CLOSED
}

pub(super) fn has_rate_limits(plug: Plug<'_>) -> bool {
    *plug.port.get(Column::Qos) != Datum::Empty
        || plug.interface.integer(Column::PolicingRate) > Some(0)
}

pub(super) fn is_storable(device: &Device) -> bool {
    Wanted::interface(device, Role::Made).is_storable()
}

pub(super) fn number_of(plug: Plug<'_>) -> Option<OfPort> {
    let number = plug.interface.integer(Column::Ofport)?.try_into().ok();
    number.filter(|&number| number > 0).map(OfPort::new)
}

/// Whether writing the device's request will move it to another number.
pub(super) fn is_renumbered(device: &Device, plug: Plug<'_>) -> bool {
    let differs = |column| plug.interface.integer(column) != device.ofport_request.map(i64::from);
    device.ofport_request.is_some() && differs(Column::OfportRequest) && differs(Column::Ofport)
}

fn bfd_status(plug: Plug<'_>) -> Option<BfdStatus> {
    let value = |key| plug.interface.row.value(Column::BfdStatus, key);
    let state = match value("state")? {
        "admin_down" => BfdState::AdminDown,
        "init" => BfdState::Init,
        "up" => BfdState::Up,
        _ => BfdState::Down,
    };
    let forwarding = value("forwarding") == Some("true");
    Some(BfdStatus::new(state, forwarding, value("diagnostic").unwrap_or_default()))
}
