//! Equal meaning is equal value.

use flowsnap_flow::{Action, Field, Flow, MacAddr, Match, OfPort, Subfield};
use proptest::prelude::*;

fn flow(text: &str) -> Flow {
    text.parse().unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn spellings_of_one_match_are_equal() {
    for (one, other) in [
        ("reg0=1,reg1=2", "xreg0=0x100000002"),
        ("reg7=5", "xxreg1=5/0xffffffff"),
        ("tcp,tp_dst=80", "tcp_dst=0x50/0xffff,ip_proto=6,eth_type=0x800"),
        ("ip,nw_src=10.0.0.9/24", "ip,ip_src=10.0.0.0/255.255.255.0"),
        ("ip,nw_src=0.0.0.0/0", "ip"),
        ("dl_vlan=5", "vlan_tci=0x1005/0x1fff"),
        ("ip,nw_tos=8", "ip,ip_dscp=2"),
        ("icmp,icmp_type=3", "icmp,tp_src=3"),
        ("ct_state=trk|new", "ct_state=0x21"),
        ("packet_type=(0,0)", ""),
    ] {
        assert_eq!(one.parse::<Match>().unwrap(), other.parse().unwrap(), "{one}");
    }
}

#[test]
fn spellings_of_one_action_are_equal() {
    for (one, other) in [
        ("load:5->NXM_NX_REG0[0..7]", "set_field:5/0xff->reg0"),
        ("load:5->NXM_NX_XXREG0[96..127]", "set_field:5->reg0"),
        ("set_field:0x500000000/0xffffffff00000000->xreg1", "set_field:5->reg2"),
        ("move:NXM_NX_XXREG0[0..63]->metadata", "copy_field:xreg1[]->OXM_OF_METADATA[0..63]"),
        ("mod_nw_tos:8", "set_field:2->ip_dscp"),
        ("set_tunnel:7", "load:7->NXM_NX_TUN_ID[]"),
        ("mod_vlan_vid:5", "set_field:0x1005/0x1fff->vlan_tci"),
        ("output:CONTROLLER", "controller(max_len=65535)"),
    ] {
        assert_eq!(flow(&format!("ip actions={one}")), flow(&format!("ip actions={other}")));
    }
}

#[test]
fn fields_come_after_their_prerequisites() {
    let matches: Match = "nd_target=::1,icmp_type=135,icmp6,xreg0=1".parse().unwrap();
    let fields: Vec<_> = matches.fields().map(|found| found.field).collect();
    use Field::{EthType, Icmpv6Type, IpProto, NdTarget, Reg0, Reg1};
    assert_eq!(fields, [Reg0, Reg1, EthType, IpProto, Icmpv6Type, NdTarget]);
}

#[test]
fn bits_without_their_prerequisite_are_never_lost() {
    let matches = Match::new().with(Field::UdpDst, 53u16);
    assert_eq!(matches.fields().count(), 1);
    assert!(matches.missing_prerequisite().is_some());
}

#[test]
fn headers_and_names_each_lead_to_one_field() {
    let mut taken = std::collections::BTreeSet::new();
    for &field in Field::ALL {
        for name in field.names() {
            assert_eq!(Field::from_name(name), Some(field));
        }
        for header in field.headers() {
            assert!(taken.insert((header.class, header.number)), "{} is shared", header.name);
            assert_eq!(Field::from_name(header.name), Some(field));
        }
    }
}

#[test]
fn special_ports_keep_their_meaning_on_the_wire() {
    assert_eq!(OfPort::LOCAL.to_wire(), 0xffff_fffe);
    assert_eq!(OfPort::from_wire(0xffff_fffe), Some(OfPort::LOCAL));
    assert_eq!(OfPort::from_wire(0xfffe), None);
    assert_eq!(OfPort::from_wire(70_000), None);
}

#[test]
fn a_mac_address_gives_its_link_local_address() {
    let mac: MacAddr = "FA:16:3e:0:0:1".parse().unwrap();
    assert_eq!(mac.to_string(), "fa:16:3e:00:00:01");
    assert_eq!(mac.link_local().to_string(), "fe80::f816:3eff:fe00:1");
    for bad in ["fa:16:3e:00:00", "fa:16:3e:00:00:01:02", "fa:16:3e:00:00:+1", "fa:16:3e:00:00:001"]
    {
        assert!(bad.parse::<MacAddr>().is_err(), "{bad}");
    }
}

#[test]
fn subfields_stay_within_their_field() {
    assert_eq!(Subfield::checked(Field::Reg0, 24, 9), None);
    assert_eq!(Subfield::checked(Field::Reg0, 0, 0), None);
    assert_eq!(Subfield::new(Field::Xxreg0, 64, 16), Subfield::new(Field::Reg1, 0, 16));
}

#[test]
fn a_flood_list_is_small() {
    assert!(size_of::<Action>() <= 24);
    assert!(size_of::<Match>() <= 80);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_match_agrees_with_its_key_and_its_fields(
        parts in prop::collection::vec((0..Field::ALL.len(), 1..u128::MAX, any::<u128>()), 0..6),
    ) {
        let mut matches = Match::new();
        for (index, value, mask) in parts {
            matches.set(Field::ALL[index], value, mask);
        }
        let (value, mask) = matches.to_keys();
        prop_assume!(value.get(Field::PacketType) != 0 || mask.get(Field::PacketType) == 0);
        prop_assert!(matches.matches(&value));
        prop_assert_eq!(&Match::from_key(&value, &mask), &matches);
        let rebuilt = matches.fields().fold(Match::new(), |m, f| m.masked(f.field, f.value, f.mask));
        prop_assert_eq!(rebuilt, matches);
    }
}
