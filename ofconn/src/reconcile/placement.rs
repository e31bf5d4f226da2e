//! Where a wanted bridge or device stands on the switch. These only look.

use flowsnap_engine::{BfdState, BfdStatus, Binding, Bridge, Device, Link, LinkState, Name};
use flowsnap_flow::OfPort;

use super::marks::{Role, Wanted};
use crate::ovsdb::{Column, Plug, Replica, Table, Uuid};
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
    Waiting(String),
    Blocked(Error),
    /// It is to be made, in place of an interface of ours that is on another bridge or of another kind.
    Missing {
        name: &'a Name,
        misplaced: Option<Plug<'a>>,
    },
    /// Its kernel device was deleted, which the userspace datapath notices only if the port is
    /// removed and added again.
    Orphaned(Plug<'a>),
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
        let on_its_bridge = |plug: &Plug<'_>| device.bridge == plug.bridge.name();
        let name = match &device.binding {
            Binding::Interface(name) => name,
            Binding::IfaceId(id) => {
                let plugs = replica.plugs_with_iface_id(id).filter(on_its_bridge);
                let free = plugs.filter(|plug| !is_named(plug.interface.name()) && !is_made(*plug));
                // While a guest is plugged anew both may be there, and numbers count upward.
                return match free.max_by_key(|plug| number_of(*plug)) {
                    Some(plug) => Self::Found(plug, Role::Borrowed),
                    None => Self::Waiting(format!(
                        "no interface on bridge `{}` has the iface-id `{id}`",
                        device.bridge
                    )),
                };
            }
        };
        let Some(plug) = replica.plug(name) else { return Self::Missing { name, misplaced: None } };
        let userspace = plug.bridge.text(Column::DatapathType) == "netdev";
        let orphaned =
            userspace && device.device_type.is_empty() && replica.is_orphaned(plug.interface.uuid);
        let borrowable =
            name == plug.interface.name() && (may_borrow || Role::Borrowed.is_on(&plug.interface));
        match (Role::of(&plug.interface), is_made(plug), on_its_bridge(&plug)) {
            (Err(error), ..) => Self::Blocked(error),
            (_, true, false) => Self::Missing { name, misplaced: Some(plug) },
            (_, true, true) if is_another_kind(device, plug) => {
                Self::Missing { name, misplaced: Some(plug) }
            }
            (_, true, true) if orphaned => Self::Orphaned(plug),
            (_, true, true) => Self::Found(plug, Role::Made),
            (_, false, true) if borrowable => Self::Found(plug, Role::Borrowed),
            (_, false, _) => Self::Blocked(name_taken(name, plug)),
        }
    }

    /// What to tell the engine. A device that is about to lose its number has none.
    pub(super) fn link(&self, device: &Device, is_squatter: impl Fn(&str) -> bool) -> Link {
        let waiting = |reason: &str| Link::new(LinkState::Waiting(reason.into()), None);
        let (plug, role) = match self {
            Self::Waiting(reason) => return waiting(reason),
            Self::Blocked(error) => {
                return Link::new(LinkState::Failed(reason_of(error).into()), None);
            }
            Self::Missing { .. } | Self::Orphaned(_) => {
                return waiting("its interface is being made");
            }
            Self::Found(plug, role) => (*plug, *role),
        };
        if is_renumbered(device, plug) || is_squatter(plug.interface.name()) {
            return waiting("it is getting another port number");
        }
        let state = match (number_of(plug), plug.interface.text(Column::Error)) {
            (Some(number), _) => LinkState::Attached(number),
            (None, "") => return waiting("the switch has not set its interface up yet"),
            (None, error) if role == Role::Borrowed || !is_refused(plug) => {
                return waiting(error);
            }
            (None, error) => LinkState::Failed(error.into()),
        };
        Link::new(state, bfd_status(plug))
    }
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
    !error.is_empty() && !error.contains("No such device")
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
