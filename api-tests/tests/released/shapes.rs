//! Each variant, public field, constant and trait of the release.

use flowsnap::*;

shapes! { BfdState;
    BfdState::AdminDown {} BfdState::Down {} BfdState::Init {} BfdState::Up {}
}
shapes! { BfdStatus; BfdStatus { state: BfdState, forwarding: bool, diagnostic: std::sync::Arc<str> } }
shapes! { BridgeMode;
    BridgeMode::Networks {} BridgeMode::Flows {} BridgeMode::Learning {}
}
shapes! { Change<'_, Name, Port>; Change { key: &Name, old: Option<&Port>, new: Option<&Port> } }
shapes! { CommitError;
    CommitError::Refused { 0: ConfigError }
    CommitError::NotStored { 0: std::sync::Arc<dyn std::error::Error + Send + Sync> }
    CommitError::Stopped {} CommitError::WriterPanicked {}
}
shapes! { ConfigErrorKind;
    ConfigErrorKind::Invalid {} ConfigErrorKind::NotFound {} ConfigErrorKind::VersionMismatch {}
    ConfigErrorKind::Unreadable {} ConfigErrorKind::BrokenClaim {}
}
shapes! { Direction;
    Direction::Ingress {} Direction::Egress {}
}
shapes! { Endpoint;
    Endpoint::Port { 0: Name } Endpoint::Address { 0: std::net::IpAddr }
}
shapes! { EngineStats; EngineStats { transactions: u64, refused: u64, snapshots: u64 } }
shapes! { Family;
    Family::Ipv4 {} Family::Ipv6 {}
}
shapes! { Kind;
    Kind::Bridge {} Kind::Host {} Kind::Network {} Kind::AddressSet {} Kind::Group {}
    Kind::Port {} Kind::FlowSet {} Kind::Mirror {} Kind::Expectation {}
}
value! { Kind::ALL => &[Kind] }
shapes! { Link; Link { state: LinkState, bfd: Option<BfdStatus> } }
shapes! { LinkState;
    LinkState::Attached { 0: flow::OfPort } LinkState::Waiting { 0: std::sync::Arc<str> }
    LinkState::Failed { 0: std::sync::Arc<str> }
}
shapes! { Location; Location { file: Option<std::path::PathBuf>, line: usize, column: usize, text: String, span: std::ops::Range<usize> } }
value! { MacAddr::BROADCAST => MacAddr }
value! { MacAddr::ZERO => MacAddr }
shapes! { MirrorDirection;
    MirrorDirection::From {} MirrorDirection::To {} MirrorDirection::Both {}
}
shapes! { Object;
    Object::Bridge { 0: std::sync::Arc<Bridge> } Object::Host { 0: std::sync::Arc<Host> }
    Object::Network { 0: std::sync::Arc<Network> }
    Object::AddressSet { 0: std::sync::Arc<AddressSet> }
    Object::Group { 0: std::sync::Arc<Group> } Object::Port { 0: std::sync::Arc<Port> }
    Object::FlowSet { 0: std::sync::Arc<FlowSet> } Object::Mirror { 0: std::sync::Arc<Mirror> }
    Object::Expectation { 0: std::sync::Arc<Expectation> }
}
shapes! { ObjectChange; ObjectChange { kind: Kind, name: Name, old: Option<Object>, new: Option<Object> } }
shapes! { PortState;
    PortState::Active {} PortState::Pending { 0: std::sync::Arc<str> }
    PortState::Failed { 0: std::sync::Arc<str> } PortState::Remote {}
}
shapes! { PrefixError;
    PrefixError::Address {} PrefixError::LeadingZero {} PrefixError::Length { 0: u8 }
}
value! { Protocol::ICMP => Protocol }
value! { Protocol::TCP => Protocol }
value! { Protocol::UDP => Protocol }
value! { Protocol::ICMPV6 => Protocol }
value! { Protocol::SCTP => Protocol }
shapes! { Remote;
    Remote::Any {} Remote::Prefix { 0: Prefix } Remote::Group { 0: Name } Remote::Set { 0: Name }
}
shapes! { SetChange<'_, Name>;
    SetChange::Added { 0: &Name } SetChange::Removed { 0: &Name }
}
shapes! { StartError;
    StartError::Config { 0: ConfigError } StartError::Switch { 0: SwitchError }
    StartError::NoSwitch {} StartError::Thread { 0: std::io::Error }
}
shapes! { Stats; Stats { engine: EngineStats, ovs: ovs::Counters } }
shapes! { SwitchError;
    SwitchError::BadEndpoint { text: String } SwitchError::NoEndpoint { bridge: String }
    SwitchError::Unreachable { endpoint: String, reason: String }
    SwitchError::Locked { endpoint: String }
    SwitchError::NotOurs { bridge: String, cut_off: ovs::CutOff }
    SwitchError::MissingBridge { bridge: String }
    SwitchError::NameTaken { interface: String, bridge: String }
    SwitchError::NewerMark { name: String, mark: String }
    SwitchError::EmptyConfiguration { removals: Vec<String> }
    SwitchError::OtherHost { bridge: String, host: String }
    SwitchError::Refused { what: String, reason: String }
    SwitchError::Rejected { bridge: String, flows: Vec<ovs::RejectedFlow> }
    SwitchError::NoSuchPort { port: String } SwitchError::Stopped {}
}
shapes! { Verdict;
    Verdict::Allow {} Verdict::Deny {}
}
value! { Version::FIRST => Version }
shapes! { embedded::Damage;
    embedded::Damage::Ethernet {} embedded::Damage::Network {} embedded::Damage::Transport {}
}
shapes! { embedded::Delivery; embedded::Delivery { port: translate::PortId, name: String, frame: Vec<u8>, tunnel: Option<translate::TunnelHeader>, is_copy: bool, serial: u64 } }
shapes! { embedded::Entrance;
    embedded::Entrance::Port { 0: translate::PortId } embedded::Entrance::Named { 0: Name }
    embedded::Entrance::Tunnel { 0: embedded::Outer }
}
shapes! { embedded::Loss;
    embedded::Loss::Dropped { 0: translate::DropReason } embedded::Loss::Held {}
    embedded::Loss::Controller {} embedded::Loss::Unmodelled {} embedded::Loss::TooManyPasses {}
    embedded::Loss::Runt {} embedded::Loss::NoIngress {}
}
shapes! { embedded::Revalidation; embedded::Revalidation { current: usize, confirmed: usize, changed: usize, idle: usize } }
shapes! { embedded::SwitchStats; embedded::SwitchStats { frames: u64, delivered: u64, damaged: u64, hits: u64, translations: u64, installs: u64, megaflows: usize, connections: usize } }
shapes! { flow::Field;
    flow::Field::PacketType {} flow::Field::RecircId {} flow::Field::DpHash {}
    flow::Field::ConjId {} flow::Field::PktMark {} flow::Field::SkbPriority {}
    flow::Field::CtState {} flow::Field::CtZone {} flow::Field::CtMark {} flow::Field::CtLabel {}
    flow::Field::Reg0 {} flow::Field::Reg1 {} flow::Field::Reg2 {} flow::Field::Reg3 {}
    flow::Field::Reg4 {} flow::Field::Reg5 {} flow::Field::Reg6 {} flow::Field::Reg7 {}
    flow::Field::Reg8 {} flow::Field::Reg9 {} flow::Field::Reg10 {} flow::Field::Reg11 {}
    flow::Field::Reg12 {} flow::Field::Reg13 {} flow::Field::Reg14 {} flow::Field::Reg15 {}
    flow::Field::Xreg0 {} flow::Field::Xreg1 {} flow::Field::Xreg2 {} flow::Field::Xreg3 {}
    flow::Field::Xreg4 {} flow::Field::Xreg5 {} flow::Field::Xreg6 {} flow::Field::Xreg7 {}
    flow::Field::Xxreg0 {} flow::Field::Xxreg1 {} flow::Field::Xxreg2 {} flow::Field::Xxreg3 {}
    flow::Field::TunId {} flow::Field::TunSrc {} flow::Field::TunDst {} flow::Field::TunIpv6Src {}
    flow::Field::TunIpv6Dst {} flow::Field::TunGbpId {} flow::Field::TunGbpFlags {}
    flow::Field::TunTos {} flow::Field::TunTtl {} flow::Field::TunFlags {}
    flow::Field::TunMetadata0 {} flow::Field::Metadata {} flow::Field::InPort {}
    flow::Field::ActsetOutput {} flow::Field::VlanTci {} flow::Field::VlanVid {}
    flow::Field::VlanPcp {} flow::Field::VlanTpid {} flow::Field::InnerVlanTci {}
    flow::Field::InnerVlanTpid {} flow::Field::EthSrc {} flow::Field::EthDst {}
    flow::Field::EthType {} flow::Field::MplsLabel {} flow::Field::MplsTc {}
    flow::Field::MplsBos {} flow::Field::MplsTtl {} flow::Field::Ipv4Src {}
    flow::Field::Ipv4Dst {} flow::Field::Ipv6Src {} flow::Field::Ipv6Dst {}
    flow::Field::Ipv6Label {} flow::Field::IpProto {} flow::Field::IpDscp {} flow::Field::IpTos {}
    flow::Field::IpEcn {} flow::Field::IpTtl {} flow::Field::IpFrag {} flow::Field::ArpSpa {}
    flow::Field::ArpTpa {} flow::Field::ArpOp {} flow::Field::ArpSha {} flow::Field::ArpTha {}
    flow::Field::TcpSrc {} flow::Field::TcpDst {} flow::Field::TcpFlags {} flow::Field::UdpSrc {}
    flow::Field::UdpDst {} flow::Field::SctpSrc {} flow::Field::SctpDst {}
    flow::Field::IcmpType {} flow::Field::IcmpCode {} flow::Field::Icmpv6Type {}
    flow::Field::Icmpv6Code {} flow::Field::NdTarget {} flow::Field::NdSll {}
    flow::Field::NdTll {} flow::Field::CtIpv4Src {} flow::Field::CtIpv4Dst {}
    flow::Field::CtIpv6Src {} flow::Field::CtIpv6Dst {} flow::Field::CtIpProto {}
    flow::Field::CtTpSrc {} flow::Field::CtTpDst {}
}
value! { flow::Field::ALL => &[flow::Field] }
shapes! { flow::Flow; flow::Flow { key: flow::FlowKey, cookie: u64 } }
shapes! { flow::FlowChange<'_>;
    flow::FlowChange::Put { 0: &std::sync::Arc<flow::Flow> }
    flow::FlowChange::Remove { 0: &std::sync::Arc<flow::Flow> }
}
shapes! { flow::FlowKey; flow::FlowKey { table: flow::TableId, priority: u16 } }
value! { flow::Key::ZERO => flow::Key }
value! { flow::OfPort::MAX => flow::OfPort }
value! { flow::OfPort::CONTROLLER => flow::OfPort }
value! { flow::OfPort::LOCAL => flow::OfPort }
value! { flow::OfPort::NONE => flow::OfPort }
shapes! { flow::Origin;
    flow::Origin::Pipeline { 0: &'static str } flow::Origin::Port { 0: Name }
    flow::Origin::Network { 0: Name } flow::Origin::Station { network: Name, mac: MacAddr }
    flow::Origin::Host { 0: Name } flow::Origin::Rule { group: Name, index: usize }
    flow::Origin::Member { group: Name, port: Name } flow::Origin::RemoteGroup { 0: Name }
    flow::Origin::AddressSet { 0: Name } flow::Origin::FlowSet { 0: Name }
}
value! { flow::TableId::FIRST => flow::TableId }
value! { flow::ct_state::DNAT => u8 }
value! { flow::ct_state::ESTABLISHED => u8 }
value! { flow::ct_state::INVALID => u8 }
value! { flow::ct_state::NEW => u8 }
value! { flow::ct_state::RELATED => u8 }
value! { flow::ct_state::REPLY => u8 }
value! { flow::ct_state::SNAT => u8 }
value! { flow::ct_state::TRACKED => u8 }
value! { flow::frag::ANY => u8 }
value! { flow::frag::LATER => u8 }
value! { flow::tun_flags::CHECKSUM => u8 }
value! { flow::tun_flags::DONT_FRAGMENT => u8 }
value! { flow::tun_flags::KEY => u8 }
value! { flow::tun_flags::OAM => u8 }
value! { flow::vlan::PCP => u16 }
value! { flow::vlan::PRESENT => u16 }
value! { flow::vlan::VID => u16 }
shapes! { ovs::Counters; ovs::Counters { flow_mods: u64, bundles: u64, ovsdb_transactions: u64, dumps: u64, zone_flushes: u64, repairs: u64, disconnections: u64 } }
shapes! { ovs::CutOff; ovs::CutOff { ports: Vec<String>, flows: Option<usize>, controllers: usize } }
shapes! { ovs::Endpoint;
    ovs::Endpoint::Unix { 0: std::path::PathBuf } ovs::Endpoint::Tcp { 0: String }
}
shapes! { ovs::FlowChanges; ovs::FlowChanges { bridge: String, added: Vec<flow::Flow>, changed: Vec<flow::Flow>, removed: Vec<flow::Flow>, removed_unreadable: usize } }
shapes! { ovs::Mode;
    ovs::Mode::Once {} ovs::Mode::Keep {} ovs::Mode::Patient {}
}
shapes! { ovs::Plan; ovs::Plan { bridges: Vec<ovs::RowChange>, ports: Vec<ovs::RowChange>, mirrors: Vec<ovs::RowChange>, flows: Vec<ovs::FlowChanges>, total_flows: usize, pending_ports: Vec<String> } }
shapes! { ovs::RejectedFlow; ovs::RejectedFlow { flow: String, origin: String, reason: String } }
shapes! { ovs::RowChange; ovs::RowChange { name: String, verb: ovs::Verb } }
shapes! { ovs::Verb;
    ovs::Verb::Add {} ovs::Verb::Change {} ovs::Verb::Remove {} ovs::Verb::Release {}
}
shapes! { preview::Effect;
    preview::Effect::None {} preview::Effect::Cut { before: String, after: String }
    preview::Effect::Opened { before: String, after: String }
    preview::Effect::Unknown { 0: String }
}
shapes! { trace::Step; trace::Step { table: Option<flow::TableId>, summary: String, flows: Vec<String> } }
shapes! { translate::ControllerAction; translate::ControllerAction { reason: u8, paused: bool, cookie: u64, id: u16, max_len: u16 } }
shapes! { translate::CtAction; translate::CtAction { zone: u16, commit: bool, force: bool, mark: (u32, u32), label: (u128, u128), alg: u16, nat: Option<translate::Nat> } }
shapes! { translate::DatapathAction;
    translate::DatapathAction::Output { 0: translate::PortId }
    translate::DatapathAction::Set { field: flow::Field, value: u128, mask: u128 }
    translate::DatapathAction::PushVlan { tpid: u16, tci: u16 }
    translate::DatapathAction::PopVlan {}
    translate::DatapathAction::SetTunnel { 0: translate::TunnelHeader }
    translate::DatapathAction::Ct { 0: translate::CtAction } translate::DatapathAction::CtClear {}
    translate::DatapathAction::Hash { symmetric: bool, basis: u32 }
    translate::DatapathAction::Recirculate { 0: usize }
    translate::DatapathAction::Clone { 0: usize } translate::DatapathAction::Meter { 0: u32 }
    translate::DatapathAction::Controller { 0: translate::ControllerAction }
}
shapes! { translate::DropReason;
    translate::DropReason::Flow { 0: translate::BridgeId, 1: flow::TableId }
    translate::DropReason::Miss { 0: translate::BridgeId, 1: flow::TableId }
    translate::DropReason::IngressPort { 0: translate::PortId }
    translate::DropReason::NoSuchPort { 0: translate::PortId }
    translate::DropReason::NoPeer { 0: translate::PortId }
    translate::DropReason::NoTunnelDestination { 0: translate::PortId }
    translate::DropReason::VlanNotAllowed { 0: translate::PortId }
    translate::DropReason::ReservedMulticast {} translate::DropReason::NobodyToFloodTo {}
    translate::DropReason::NoBucket { 0: flow::GroupId } translate::DropReason::Fragment {}
    translate::DropReason::Bfd { 0: translate::PortId }
    translate::DropReason::MirrorOutput { 0: translate::PortId }
    translate::DropReason::Congestion {} translate::DropReason::EarlierExit {}
    translate::DropReason::NoSuchBridge {} translate::DropReason::TooDeep {}
    translate::DropReason::TooManyResubmits {} translate::DropReason::StackTooDeep {}
    translate::DropReason::TooManyActions {}
}
shapes! { translate::FragmentMode;
    translate::FragmentMode::Normal {} translate::FragmentMode::Drop {}
    translate::FragmentMode::NxMatch {}
}
shapes! { translate::Nat; translate::Nat { kind: translate::NatKind, addresses: Option<(std::net::IpAddr, std::net::IpAddr)>, ports: Option<(u16, u16)>, persistent: bool, hash: bool, random: bool } }
shapes! { translate::NatKind;
    translate::NatKind::Existing {} translate::NatKind::Source {}
    translate::NatKind::Destination {}
}
shapes! { translate::PortId; translate::PortId { bridge: translate::BridgeId, number: flow::OfPort } }
shapes! { translate::Sighting; translate::Sighting { port: translate::PortId, vlan: u16, mac: MacAddr } }
shapes! { translate::Start<'_>;
    translate::Start::Bridge { 0: translate::BridgeId }
    translate::Start::Resume { 0: &translate::Continuation }
}
shapes! { translate::TunnelHeader; translate::TunnelHeader { id: u64, src: Option<std::net::IpAddr>, dst: std::net::IpAddr, tos: u8, ttl: u8, udp_port: u16, flags: u8, group_policy: (u16, u8), option: u32 } }
shapes! { translate::Verdict;
    translate::Verdict::Forward {} translate::Verdict::Drop { 0: translate::DropReason }
    translate::Verdict::Unknown {}
}

const _: Settings = std::collections::BTreeMap::<String, String>::new();

fn _is_a_field_value(_: impl flow::FieldValue) {}

struct _Macs;

impl translate::MacTable for _Macs {
    fn port_of(&self, _: translate::BridgeId, _: u16, _: MacAddr) -> Option<flow::OfPort> {
        None
    }
}
