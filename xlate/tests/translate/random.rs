//! Random flow tables for the lab's bridges, and packets that are likely to match them.
//!
//! A word in braces in a template stands for one of its values in [`VALUES`].

use std::sync::Arc;

use flowsnap_flow::{Flow, Parser};
use flowsnap_xlate::{Datapath, DatapathParts, FragmentMode};
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::lab;
use crate::oracle::Probe;

pub(crate) const TABLES: u8 = 5;

const VALUES: &[(&str, &str)] = &[
    ("n", "0 1 2 3"),
    ("port", "1 2 3 4 5 6 7 9 10 10 10 LOCAL"),
    ("number", "1 2 3 5 10 65528 65534 70000"),
    (
        "mac",
        "02:00:00:00:00:01 02:00:00:00:00:02 02:00:00:00:01:01 ff:ff:ff:ff:ff:ff 01:80:c2:00:00:0e",
    ),
    ("ip", "10.0.0.1 10.0.0.2 10.0.0.130 10.0.1.1 10.9.0.1 192.168.0.1"),
    ("length", "8 16 24 25 31 32 32 255.0.255.0"),
    ("ip6", "fd00::1 fd00::2 fd00:0:0:1::1 2001:db8::1"),
    ("length6", "8 64 127 128"),
    ("service", "22 53 80 81 443 3784 40000"),
    ("range", "0xffff 0xffff 0xfff0 0xff00 0x8000"),
    ("vlan", "5 6 7"),
    ("tci", "0 0x1005 0x1006 0x3005 0x1000 0x5000"),
    ("vtep", "192.0.2.1 192.0.2.2 192.0.2.3"),
    ("ttl", "0 1 2 3 64 64 64"),
    ("tos", "0 8 32"),
    ("state", "-trk +trk +trk+new +trk+est +est-rpl +inv -new"),
    ("frag", "no yes first not_later"),
    (
        "word",
        "reg0[0..15] reg1[8..23] xreg1[24..39] xxreg0[56..71] metadata[0..15] eth_src[0..15] \
        eth_dst[4..19] pkt_mark[0..15] tun_id[0..15] ip_src[0..15] ip_dst[8..23] ipv6_dst[0..15] \
        tcp_src[] udp_dst[] arp_spa[0..15]",
    ),
    (
        "source",
        "ct_tp_dst[] in_port[] ct_zone[] ct_mark[0..15] eth_type[] vlan_tci[] reg0[0..15] tcp_dst[]",
    ),
    ("zone", "0 1 7 reg0[0..15] in_port[]"),
    (
        "nat",
        "nat nat(src=10.0.0.2) nat(dst=10.0.1.1:80) nat(src=10.9.0.1-10.9.0.9:53-99,random) \
        nat(dst=fd00::2) nat(src=[fd00::1]:22,persistent) nat(src)",
    ),
    (
        "exec",
        "set_field:1->ct_mark set_field:2/2->ct_mark set_field:1/0xff->ct_label \
        move:reg0[0..7]->ct_mark[8..15] move:eth_src[]->ct_label[32..79] set_field:3->ct_label",
    ),
];

const PROTOCOLS: &str =
    "eth eth eth ip ip ip ip tcp tcp udp icmp arp ipv6 tcp6 icmp6,icmp_type=135";

const CONDITIONS: &str = "in_port={port} dl_src={mac} dl_dst={mac} \
    dl_dst=01:00:00:00:00:00/01:00:00:00:00:00 dl_vlan={vlan} dl_vlan=0xffff vlan_tci=0x1000/0x1000 \
    dl_vlan_pcp=1 nw_src={ip}/{length} nw_dst={ip}/{length} nw_dst={ip}/{length} \
    ipv6_src={ip6}/{length6} ipv6_dst={ip6}/{length6} tp_dst={service}/{range} tp_src={service} \
    tp_dst={service} icmp_type=8 arp_op=1 arp_sha={mac} nd_target={ip6} nw_tos={tos} nw_ttl=2 \
    nw_ecn=0 nw_frag={frag} tcp_flags=+syn-ack reg0={n} reg1={n}/1 xreg1=0 metadata={n} \
    pkt_mark={n}/3 tun_id={n} ct_state={state} ct_state={state} ct_mark=1/1 ct_zone=1 ct_label=0/1 \
    actset_output=2 ct_state=+trk+est,ct_nw_dst={ip} ct_state=+trk-inv";

const CHANGES: &str = "load:{n}->reg0[] set_field:{n}->reg1 load:{number}->reg2[] \
    set_field:{n}->metadata load:{service}->{word} move:{word}->{word} move:{source}->{word} \
    set_field:{mac}->eth_src set_field:{mac}->eth_dst set_field:{ip}->ip_src \
    set_field:{ip}/{length}->ip_dst set_field:{ip6}->ipv6_src set_field:{ip6}/{length6}->ipv6_dst \
    set_field:{n}->ipv6_label mod_tp_dst:{service} mod_tp_src:{service} mod_nw_tos:{tos} \
    mod_nw_ecn:{n} set_field:{ttl}->nw_ttl set_field:0->icmp_type set_field:2->arp_op \
    set_field:{mac}->arp_tha move:arp_spa[]->arp_tpa[] set_field:{ip6}->nd_target \
    set_field:{mac}->nd_sll set_field:{n}->pkt_mark set_field:{n}->tun_id set_field:{vtep}->tun_dst \
    set_field:{vtep}->tun_dst set_field:{vtep}->tun_src dec_ttl pop_vlan push_vlan:0x8100 \
    push_vlan:0x88a8 mod_vlan_vid:{vlan} mod_vlan_pcp:{n} set_field:{tci}->vlan_tci set_queue:{n}";

const OTHERS: &str = "push:{word} push:{source} pop:{word} pop:{word} pop_queue ct_clear note:01 \
    learn(table=9,eth_dst=eth_src,output:in_port[]) fin_timeout(idle_timeout=5) ct(zone={zone}) \
    ct(commit,zone={zone},exec({exec})) ct(commit,force,{nat}) ct(commit,{nat},exec({exec},{exec})) \
    controller controller(reason=no_match,id=2,max_len=64,userdata=01) controller(pause) exit";

/// What could lead back to a patch port, and so is left out of bridges that flood.
const UNTAMED: &str = "output:reg2[] in_port load:{n}->in_port[] output:{port} output:{port} \
    set_field:{vtep}->tun_dst,output:5";

const ADDRESSES: &str = "dl_src={mac},dl_dst={mac}";
const IPV4: &str = "nw_src={ip},nw_dst={ip},nw_ttl={ttl},nw_tos={tos},nw_ecn={n}";
const IPV6: &str = "ipv6_src={ip6},ipv6_dst={ip6},nw_ttl={ttl},nw_tos={tos}";
const PAYLOADS: &str = "tcp,IPV4,tcp_src={service},tcp_dst={service},tcp_flags=2 \
    tcp,IPV4,tcp_src={service},tcp_dst={service},tcp_flags=0x12 \
    udp,IPV4,udp_src={service},udp_dst={service} udp,IPV4,udp_dst={service},nw_frag=first \
    tcp,IPV4,nw_frag=later icmp,IPV4,icmp_type=8 ip,IPV4 ip,IPV4,nw_proto=47 \
    tcp6,IPV6,tcp_src={service},tcp_dst={service} udp6,IPV6,udp_dst={service} \
    icmp6,IPV6,icmpv6_type=135,nd_target={ip6},nd_sll={mac} dl_type=0x1234 \
    arp,arp_op={n},arp_spa={ip},arp_tpa={ip},arp_sha={mac}";

pub(crate) struct Random {
    pub(crate) rng: SmallRng,
}

/// The lab with random flows, and the groups that each of its bridges has.
pub(crate) struct Tables {
    pub(crate) datapath: Datapath,
    pub(crate) groups: String,
}

impl Random {
    pub(crate) fn new(seed: u64) -> Self {
        Self { rng: SmallRng::seed_from_u64(seed) }
    }

    /// One of the words of `templates`, filled in.
    pub(crate) fn pick(&mut self, templates: &str) -> String {
        let words: Vec<&str> = templates.split_whitespace().collect();
        let mut text =
            words.choose(&mut self.rng).unwrap().replace("IPV4", IPV4).replace("IPV6", IPV6);
        while let Some((start, end)) = text.find('{').zip(text.find('}')) {
            let values = VALUES.iter().find(|row| row.0 == &text[start + 1..end]).unwrap().1;
            text.replace_range(start..=end, &self.pick(values));
        }
        text
    }

    /// A match that the switch would take.
    pub(crate) fn matches(&mut self) -> String {
        let mut text = self.pick(PROTOCOLS);
        for _ in 0..self.rng.random_range(0..5) {
            let longer = format!("{text},{}", self.pick(CONDITIONS));
            if Parser::strict().matches(&longer).is_ok() {
                text = longer;
            }
        }
        text
    }

    fn jump(&mut self, table: u8) -> String {
        let to = self.rng.random_range(table + 1..=TABLES);
        self.pick(&format!(
            "resubmit(,{to}) resubmit(,{to}) resubmit(,{to}) resubmit(2,{to}) resubmit(,{to},ct) \
             ct(table={to},zone={{zone}}) ct(table={to},nat) ct(commit,table={to},{{nat}},exec({{exec}}))"
        ))
    }

    fn action(&mut self, table: u8, floods: bool, depth: u8) -> String {
        match self.rng.random_range(0..20) {
            0..=6 => self.pick(CHANGES),
            7..=9 => self.pick(OTHERS),
            10..=12 => self.jump(table),
            13 if depth < 2 => {
                let count = self.rng.random_range(1..5);
                let inner: Vec<_> =
                    (0..count).map(|_| self.action(table, floods, depth + 1)).collect();
                format!("clone({})", inner.join(","))
            }
            14 if table + 1 < TABLES => self.pick("group:1 group:2 group:3 group:4 group:5"),
            _ if floods => self.pick("normal normal normal flood all output:1 output:2"),
            _ => self.pick(UNTAMED),
        }
    }

    fn set(&mut self) -> String {
        let count = self.rng.random_range(0..4);
        let changes =
            (0..count).map(|_| self.pick(CHANGES)).filter(|action| !action.contains("vlan"));
        let changes: Vec<_> = changes.collect();
        let last =
            self.pick("output:1 output:2 output:3 output:10 controller resubmit(,4) set_queue:1");
        format!("{},{last}", changes.join(","))
    }

    pub(crate) fn flow(&mut self, head: &str, table: u8, floods: bool) -> Flow {
        let mut candidates: Vec<_> =
            (0..self.rng.random_range(0..8)).map(|_| self.action(table, floods, 0)).collect();
        let instructions = [
            (5, "clear_actions".to_owned()),
            (10, format!("write_actions({})", self.set())),
            (3, "write_actions(group:1)".to_owned()),
            (10, self.pick("write_metadata:{n}/3")),
            (40, format!("goto_table:{}", table + 1)),
        ];
        let chosen =
            instructions.into_iter().filter(|(percent, _)| self.rng.random_ratio(*percent, 100));
        candidates.extend(
            chosen
                .map(|(_, text)| text)
                .filter(|text| table + 1 < TABLES || !text.contains("actions(")),
        );
        let mut text =
            format!("table={table},cookie={},{head} actions=", self.rng.random_range(0..3));
        for action in candidates {
            let longer = format!("{text},{action}");
            if longer.parse::<Flow>().is_ok() {
                text = longer;
            }
        }
        text.parse().unwrap()
    }

    /// Priorities differ but within a conjunction, so no tie is left to the switch.
    pub(crate) fn table(&mut self, table: u8, floods: bool) -> Vec<Flow> {
        let mut priorities: Vec<u16> = (1..60).collect();
        priorities.shuffle(&mut self.rng);
        let mut flows = Vec::new();
        if self.rng.random_ratio(9, 10) {
            flows.push(self.flow("priority=0", table, floods));
        }
        for priority in priorities.into_iter().take(self.rng.random_range(3..14)) {
            let mut head = format!("priority={priority},{}", self.matches());
            if self.rng.random_ratio(1, 6) {
                let clauses = self.rng.random_range(2..4);
                for clause in (1..=clauses).chain(1..=clauses) {
                    let (matches, action) =
                        (self.matches(), format!("conjunction({priority},{clause}/{clauses})"));
                    let text =
                        format!("table={table},priority={priority},{matches} actions={action}");
                    flows.push(text.parse().unwrap());
                }
                head = format!("priority={},conj_id={priority}", priority + 100);
            }
            flows.push(self.flow(&head, table, floods));
        }
        flows
    }

    pub(crate) fn groups(&mut self) -> String {
        let mut bucket = |options: &str| loop {
            let text =
                format!("bucket={}actions={}", self.pick(options).replace('-', ""), self.set());
            if !text.contains("mod_tp") {
                break text;
            }
        };
        let mut buckets = |options| [(); 3].map(|()| bucket(options)).join(",");
        let weights = "weight:1, weight:2, weight:5,";
        format!(
            "group_id=1,type=all,{}\n\
             group_id=2,type=indirect,bucket=actions=push_vlan:0x8100,group:1\n\
             group_id=3,type=ff,{}\n\
             group_id=4,type=select,selection_method=dp_hash,{}\n\
             group_id=5,type=select,{}\n",
            buckets("-"),
            buckets("watch_port:9, watch_port:1, watch_group:1,"),
            buckets(weights),
            buckets(weights),
        )
    }

    pub(crate) fn tables(&mut self) -> Tables {
        let (mut datapath, groups) = (lab::datapath(), self.groups());
        for (name, floods) in [("main", false), ("side", false), ("leaf", true), ("lan", true)] {
            let bridge = datapath.put_bridge(name);
            use FragmentMode::{Drop, Normal, NxMatch};
            bridge.set_fragment_mode(
                *[Normal, Normal, NxMatch, NxMatch, Drop].choose(&mut self.rng).unwrap(),
            );
            Parser::lenient()
                .groups(&groups)
                .unwrap()
                .into_iter()
                .for_each(|group| bridge.put_group(group));
            for flow in (0..TABLES).flat_map(|table| self.table(table, floods)) {
                bridge.put_flow(Arc::new(flow));
            }
        }
        let groups = Parser::lenient().groups(&groups).unwrap().into_iter();
        Tables { datapath, groups: groups.map(|group| format!("{group}\n")).collect() }
    }

    pub(crate) fn states(&mut self) -> Vec<&'static str> {
        let states = ["trk,new", "trk,est", "trk,est", "trk,est,rpl", "trk,rel", "trk,inv"];
        (0..self.rng.random_range(0..4)).map(|_| *states.choose(&mut self.rng).unwrap()).collect()
    }

    pub(crate) fn probe(&mut self) -> Probe {
        let bridge = *["main", "main", "main", "side", "lan"].choose(&mut self.rng).unwrap();
        let ingress = self.pick(match bridge {
            "main" => {
                "in_port=1 in_port=2 in_port=4 in_port=LOCAL \
                in_port=5,tun_src={vtep},tun_dst={vtep},tun_id={n}"
            }
            "side" => "in_port=1 in_port=2",
            _ => "in_port=1 in_port=2 in_port=3 in_port=4 in_port=5 in_port=6 in_port=LOCAL",
        });
        let extra = self.pick("eth eth eth dl_vlan={vlan} vlan_tci={tci} pkt_mark={n} ct_mark=1");
        let hash = if self.rng.random_ratio(3, 4) { self.rng.random_range(1..256) } else { 0 };
        let packet = format!(
            "{ingress},{},{extra},dp_hash={hash},{}",
            self.pick(ADDRESSES),
            self.pick(PAYLOADS)
        );
        Probe { bridge, packet: packet.replace(",eth,", ","), ct_next: self.states() }
    }
}
