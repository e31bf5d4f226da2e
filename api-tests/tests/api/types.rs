//! Every public type by its path, with the traits that programs rely on. Compiling is the check.

use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::str::FromStr;

use flowsnap::*;

macro_rules! all {
    ([$($bound:tt)+] $($type:ty),+ $(,)?) => {
        const _: () = {
            const fn holds<T: $($bound)+ + Debug + Send>() {}
            $(holds::<$type>();)+
        };
    };
}

all! { [Sized] Builder }

all! { [Sync]
    Flowsnap, Translator, embedded::Handler, embedded::Handlers, preview::Impact,
    Change<Name, Port>, SetChange<Name>,
}

all! { [Sync + Future<Output = Result<Version, CommitError>>] Answer }

all! { [Sync + Clone]
    Program, Status, Subscription, Transaction, Translated, embedded::EmbeddedSwitch,
    preview::Traffic, trace::Explanation, trace::Pass, trace::Tracer, translate::Datapath,
    translate::Start,
}

all! { [Sync + Clone + Eq]
    AddressSet, BfdStatus, Bridge, Config, Endpoint, Expectation, FlowSet, Group, Host, Link,
    LinkState, Location, Map<Name, Port>, Mirror, Network, Object, ObjectChange, Packet, Port,
    PortState, Provider, Remote, Rule, Set<Name>, Settings, Snapshot,
    embedded::Delivery, embedded::Entrance, embedded::Outcome, flow::FlowTable,
    ovs::CutOff, ovs::FlowChanges, ovs::Plan, ovs::RejectedFlow, ovs::RowChange,
    preview::Connection, preview::Effect, preview::Upheld, trace::Decision, trace::Step,
    translate::Translation,
}

all! { [Sync + Copy + Eq]
    AddressPair, BfdState, BridgeMode, ConfigErrorKind, EngineStats, MirrorDirection, Stats,
    embedded::Damage, embedded::Loss, embedded::Outer, embedded::Revalidation,
    embedded::SwitchStats, flow::FlowChange, ovs::Counters, ovs::Mode, ovs::Verb, trace::CtState,
    translate::FragmentMode,
}

// What programs keep in maps.
all! { [Sync + Clone + Eq + Hash]
    Direction, Family, Kind, MacAddr, Name, PortRange, Prefix, Protocol, Verdict, Version,
    flow::Field, flow::Flow, flow::FlowKey, flow::GroupId, flow::Key, flow::OfPort, flow::TableId,
    translate::BridgeId, translate::Continuation, translate::ControllerAction, translate::CtAction,
    translate::DatapathAction, translate::DropReason, translate::Nat, translate::NatKind,
    translate::PortId, translate::Sighting, translate::TunnelHeader, translate::Verdict,
}

all! { [Sync + Ord + Display] MacAddr, Name, Prefix, Version, flow::OfPort, flow::Origin }

all! { [Sync + FromStr + Display] MacAddr, Prefix, flow::Flow, ovs::Endpoint, ovs::Target }

all! { [Sync + Error + 'static]
    CommitError, ConfigError, ParseMacError, PrefixError, StartError, SwitchError, flow::ParseError,
}
