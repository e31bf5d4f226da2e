//! Text as people have it.

use flowsnap_flow::{Action, Field, Flow, OfPort, Parser, Printer};
use proptest::prelude::*;

use crate::SAMPLES;

#[test]
fn what_is_printed_reads_back_equal() {
    for flow in Parser::strict().flows(SAMPLES).unwrap() {
        assert_eq!(flow.to_string().parse::<Flow>().unwrap(), flow, "{flow}");
    }
}

#[test]
fn a_file_saved_on_windows_and_edited_by_hand_reads_the_same() {
    let messy = "\u{feff}# web\r\n\r\n  PRIORITY = 10 , TCP , NW_DST = 10.0.0.0 / 8  \
                 Actions = LOAD : 0X1 -> nxm_nx_reg0[] , CT ( COMMIT , Zone = 2 ) , Output:1, # ok\r\n";
    let tidy =
        "priority=10,tcp,nw_dst=10.0.0.0/8 actions=load:1->reg0[],ct(commit,zone=2),output:1";
    assert_eq!(Parser::strict().flows(messy).unwrap(), [tidy.parse().unwrap()]);
}

#[test]
fn a_dump_loses_its_headers_and_statistics() {
    let dump = "OFPST_FLOW reply (OF1.3) (xid=0x2): flags=[more]\n \
        cookie=0x5, duration=9.1s, table=3, n_packets=2, n_bytes=84, idle_age=4, priority=7,arp actions=NORMAL\n\
        NXST_FLOW reply (xid=0x4):\n";
    let flows = Parser::lenient().flows(dump).unwrap();
    assert_eq!(flows, ["cookie=5,table=3,priority=7,arp,actions=normal".parse().unwrap()]);
}

#[test]
fn a_dump_keeps_actions_that_are_not_modelled() {
    let text = "table=0,priority=1,ip actions=multipath(eth_src,50,modulo_n,4,0,NXM_NX_REG0[0..3]),\
                set_field:5->nsh_spi,check_pkt_larger(1500)->NXM_NX_REG9[1],output:1";
    let flow = Parser::lenient().flow(text).unwrap();
    let names = flow.actions.iter().filter_map(|action| match action {
        Action::Unmodelled(action) => Some(action.name.as_str()),
        _ => None,
    });
    assert_eq!(names.collect::<Vec<_>>(), ["set_field"]);
    assert_eq!(flow.to_string(), text);
}

#[test]
fn ports_go_by_name_in_both_directions() {
    let ports = ["vm1", "tap \"2\", #x"];
    let number = |name: &str| ports.iter().position(|&p| p == name).map(|n| OfPort::new(n as u16));
    let name = |port: OfPort| ports.get(usize::from(port.get())).map(|&name| name.to_owned());
    let text = r#"table=0,priority=1,in_port=vm1 actions=output:"tap \"2\", #x",output:9"#;
    let flow = Parser::strict().ports(&number).flow(text).unwrap();
    assert_eq!(flow.to_string(), "table=0,priority=1,in_port=0 actions=output:1,output:9");
    assert_eq!(Printer::with_port_names(&name).flow(&flow).to_string(), text);
}

#[test]
fn a_packet_is_zero_where_nothing_is_said() {
    let packet = Parser::lenient().packet("udp,udp_dst=53,dl_vlan=7").unwrap();
    assert_eq!(packet.get(Field::UdpDst), 53);
    assert_eq!(packet.get(Field::VlanTci), 0x1007);
    assert_eq!(packet.get(Field::IpTtl), 0);
    assert_eq!(packet.get(Field::InPort), OfPort::NONE.get().into());
    assert!(Parser::lenient().packet("ip,nw_src=10.0.0.0/8").is_err());
}

#[test]
fn the_flow_line_of_a_trace_can_be_pasted_as_a_packet() {
    let line = "icmp6,tun_id=0x5,tun_src=192.0.2.2,tun_dst=192.0.2.1,tun_ipv6_src=::,tun_gbp_id=0,\
        tun_tos=0,tun_ttl=0,tun_erspan_ver=0,gtpu_flags=0,gtpu_msgtype=0,tun_flags=df|key,in_port=1,\
        vlan_tci=0x0000,ipv6_label=0x00000,nw_tos=0,nw_ecn=0,nw_frag=no,icmp_type=136,icmp_code=0,\
        nd_target=::1,nd_sll=00:00:00:00:00:00,nd_tll=02:00:00:00:00:01";
    assert_eq!(Parser::lenient().packet(line).unwrap().get(Field::NdTll), 0x0200_0000_0001);
}

#[test]
fn impossible_connection_states_are_refused() {
    assert_eq!(Parser::lenient().ct_state("trk,est|rpl"), Ok(0x2a));
    for state in ["new", "trk,new,est", "trk,inv,rel", "trk,old"] {
        assert!(Parser::lenient().ct_state(state).is_err(), "{state}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn damaged_text_never_panics(
        line in prop::sample::select(SAMPLES.lines().collect::<Vec<_>>()),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4usize, "[-=:(),/\\[\\]\"\\\\>0-9 .é#]{0,2}"), 1..4),
    ) {
        let mut chars: Vec<char> = line.chars().collect();
        for (place, removed, added) in edits {
            let start = place.index(chars.len());
            chars.splice(start..(start + removed).min(chars.len()), added.chars());
        }
        let text: String = chars.into_iter().collect();
        for parser in [Parser::strict(), Parser::lenient()] {
            match parser.flow(&text) {
                Ok(flow) => prop_assert!(!flow.to_string().is_empty()),
                Err(error) => prop_assert_eq!(&text[error.span()], error.token()),
            }
            let group = format!("group_id=1,type=all,bucket={text},bucket=");
            if let Err(error) = parser.groups(&group) {
                prop_assert_eq!(&group[error.span()], error.token());
            }
        }
    }
}

#[test]
fn a_packet_reads_alike_in_the_datapath_s_syntax() {
    for (datapath, openflow) in [
        (
            "recirc_id(0),in_port(3),skb_mark(0x7),packet_type(ns=0,id=0),eth(src=02:00:00:00:00:01),\
             eth_type(0x0800),ipv4(dst=10.0.0.2/255.0.0.0,proto=6,tos=0x13,ttl=9,frag=no),\
             tcp(src=5,dst=80),tcp_flags(syn|ack)",
            "in_port=3,pkt_mark=7,dl_src=02:00:00:00:00:01,tcp,nw_dst=10.0.0.2,nw_tos=16,nw_ecn=3,\
             nw_ttl=9,tp_src=5,tp_dst=80,tcp_flags=syn|ack",
        ),
        (
            "eth(),eth_type(0x8100),vlan(vid=5/0xfff,pcp=2),encap(eth_type(0x0806),arp(tip=10.0.0.2,op=1))",
            "vlan_tci=0x5005,arp,arp_tpa=10.0.0.2,arp_op=1",
        ),
        (
            "eth_type(0x86dd),ipv6(src=fd00::1,proto=58,hlimit=255),icmpv6(type=135,code=0),\
             nd(target=fd00::2,sll=02:00:00:00:00:01,tll=00:00:00:00:00:00)",
            "icmp6,ipv6_src=fd00::1,nw_ttl=255,icmp_type=135,nd_target=fd00::2,nd_sll=02:00:00:00:00:01",
        ),
        (
            "tunnel(tun_id=0x5,src=192.0.2.1,ttl=64,tp_dst=4789,flags(-df+key)),ct_state(0x21/0x3f)",
            "tun_id=5,tun_src=192.0.2.1,tun_ttl=64,tun_flags=key,ct_state=trk|new",
        ),
    ] {
        let read = |text| Parser::lenient().packet(text).unwrap();
        assert_eq!(read(datapath), read(openflow), "{datapath}");
    }
}

#[test]
fn a_bad_packet_in_the_datapath_s_syntax_names_its_token() {
    for (text, token) in [
        ("recirc_id(0x5),in_port(1)", "recirc_id(0x5)"),
        ("eth_type(0x0800),ipv4(ttl=64),tcp(dst=80)", "dst=80"),
        ("eth_type(0x0800),ipv4(dest=10.0.0.1)", "dest"),
        ("ip4(dst=10.0.0.1)", "ip4"),
        ("vlan(vid=4096)", "4096"),
        ("vlan(vid=1),encap(vlan(vid=1))", "vlan(vid=1)"),
    ] {
        assert_eq!(Parser::lenient().packet(text).unwrap_err().token(), token, "{text}");
    }
}
