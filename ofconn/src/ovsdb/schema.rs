//! The part of the switch's schema that flowsnap watches.
//!
//! Columns that change all the time, such as `statistics`, are left out, so an idle switch sends
//! nothing.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Table {
    Root,
    Bridge,
    Port,
    Interface,
    Mirror,
}

impl Table {
    pub(super) const ALL: [Self; 5] =
        [Self::Root, Self::Bridge, Self::Port, Self::Interface, Self::Mirror];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Root => "Open_vSwitch",
            Self::Bridge => "Bridge",
            Self::Port => "Port",
            Self::Interface => "Interface",
            Self::Mirror => "Mirror",
        }
    }

    pub(crate) fn columns(self) -> &'static [Column] {
        use Column::*;
        match self {
            Self::Root => &[NextCfg, CurCfg, ExternalIds, OtherConfig, OvsVersion],
            Self::Bridge => &[
                Name,
                ExternalIds,
                Ports,
                DatapathType,
                FailMode,
                Protocols,
                OtherConfig,
                Controller,
                Mirrors,
            ],
            Self::Port => &[Name, ExternalIds, Interfaces, Tag, Trunks, VlanMode, Qos],
            Self::Interface => &[
                Name,
                ExternalIds,
                Type,
                Options,
                Ofport,
                OfportRequest,
                Error,
                MtuRequest,
                Mac,
                Bfd,
                BfdStatus,
                Ifindex,
                Mtu,
                AdminState,
                LinkState,
                PolicingRate,
                PolicingBurst,
            ],
            Self::Mirror => &[Name, ExternalIds, SelectSrcPort, SelectDstPort, OutputPort],
        }
    }
}

/// How a column's value is written, and how a change to it is reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// Always a string, where the empty one means "not set".
    Text,
    /// At most one value. A change carries the new one.
    Optional,
    /// A change carries the members that came or went.
    Set,
    /// From strings to strings. A change carries the pairs that came, went or got a new value.
    Map,
}

macro_rules! columns {
    ($($column:ident $name:literal $shape:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Column {
            $($column,)*
        }

        impl Column {
            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$column => $name,)*
                }
            }

            pub(crate) fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$column),)*
                    _ => None,
                }
            }

            pub(super) fn shape(self) -> Shape {
                match self {
                    $(Self::$column => Shape::$shape,)*
                }
            }
        }
    };
}

columns! {
    AdminState "admin_state" Optional,
    Bfd "bfd" Map,
    BfdStatus "bfd_status" Map,
    Bridges "bridges" Set,
    Controller "controller" Set,
    CurCfg "cur_cfg" Optional,
    DatapathType "datapath_type" Text,
    Error "error" Optional,
    ExternalIds "external_ids" Map,
    FailMode "fail_mode" Optional,
    Ifindex "ifindex" Optional,
    Interfaces "interfaces" Set,
    LinkState "link_state" Optional,
    Mac "mac" Optional,
    Mirrors "mirrors" Set,
    Mtu "mtu" Optional,
    MtuRequest "mtu_request" Optional,
    Name "name" Text,
    NextCfg "next_cfg" Optional,
    Ofport "ofport" Optional,
    OfportRequest "ofport_request" Optional,
    Options "options" Map,
    OtherConfig "other_config" Map,
    OutputPort "output_port" Optional,
    OvsVersion "ovs_version" Optional,
    PolicingBurst "ingress_policing_burst" Optional,
    PolicingRate "ingress_policing_rate" Optional,
    Ports "ports" Set,
    Protocols "protocols" Set,
    Qos "qos" Optional,
    SelectDstPort "select_dst_port" Set,
    SelectSrcPort "select_src_port" Set,
    Tag "tag" Optional,
    Trunks "trunks" Set,
    Type "type" Text,
    VlanMode "vlan_mode" Optional,
}
