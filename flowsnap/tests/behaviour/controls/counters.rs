//! Ports' counters, and the hits of named rules.

use flowsnap::watch::Usage;

use super::site;
use crate::guests::{NOBODY, broadcast, ipv4, link, syn, v4, v6};

fn drops(usage: &Usage, port: &str) -> [u64; 3] {
    let dropped = usage.port(port).unwrap().dropped;
    [dropped.spoofed, dropped.egress_rules, dropped.ingress_rules]
}

fn hits(usage: &Usage) -> Vec<(String, u64)> {
    usage.hits("own").iter().map(|rule| (rule.name.to_string(), rule.packets)).collect()
}

fn named<const N: usize>(hits: [(&str, u64); N]) -> Vec<(String, u64)> {
    hits.map(|(name, packets)| (name.to_owned(), packets)).into()
}

const WEB: &str = "direction = 'ingress', protocol = 'tcp', ports = 80";

on_both_switches! {
    fn a_port_counts_its_traffic_and_its_drops_by_cause(lab) {
        lab.apply(&site(&[WEB], ""));
        let opening = syn(&v4(1, 2), 80);
        assert_eq!(lab.send("vm1", &opening), ["vm2"]);
        assert!(!lab.connects(1, 2, 81));
        (0..3).for_each(|_| assert_eq!(lab.send("vm2", syn(&v4(2, 1), 80)), NOBODY));
        assert_eq!(lab.send("vm2", syn(&link(2, 1).ip(ipv4(3), ipv4(1)), 80)), NOBODY);
        assert_eq!(lab.send("vm2", syn(&v4(3, 1), 80)), NOBODY);
        assert_eq!(lab.send("vm2", broadcast(2).ethertype(0x88cc, &[0; 46])), NOBODY);
        assert_eq!(lab.send("vm2", broadcast(2).ip(ipv4(2), "10.0.255.255").udp(1, 2)), NOBODY);

        lab.counts(|it| ["vm1", "vm2", "vm3"].map(|port| drops(it, port)), [[0; 3], [3, 4, 2], [0; 3]]);
        let traffic = |it: &Usage| {
            let (one, two) = (it.port("vm1").unwrap(), it.port("vm2").unwrap());
            [one.sent_packets, one.received_packets, two.sent_packets, two.received_packets, two.received_bytes]
        };
        lab.counts(traffic, [3, 0, 7, 1, opening.len() as u64]);
    }

    fn counts_outlast_changes_of_rules_and_ports_and_a_restart(lab) {
        let rule = |keys: &str| format!("name = 'web', {WEB}, {keys}");
        lab.apply(&site(&[&rule("priority = 1")], ""));
        assert!(lab.connects(1, 2, 80) && !lab.connects(1, 2, 81));
        let read = |it: &Usage| (drops(it, "vm2")[2], hits(it), it.port("vm2").unwrap().received_packets);
        lab.counts(read, (2, named([("web", 2)]), 2));

        let without_security = site(&[&rule("priority = 2")], "").replace("groups = ['own']", "port_security = false");
        lab.apply(&without_security);
        let last = site(&["direction = 'egress'", &rule("remote_group = 'all'")], "address_pairs = [{ ip = '10.7.0.1' }]");
        lab.apply(&last);
        if lab.is_real() {
            lab.stop();
            lab.apply(&last);
        }
        lab.counts(read, (2, named([("web", 2)]), 2));
        assert!(lab.connects(1, 2, 80) && !lab.connects(1, 2, 81));
        lab.counts(read, (4, named([("web", 4)]), 4));
    }

    fn a_new_port_or_rule_starts_with_no_drops_or_hits(lab) {
        let counted = site(&[&format!("name = 'web', {WEB}")], "");
        lab.apply(&counted);
        assert!(lab.connects(1, 2, 80) && !lab.connects(1, 2, 81));
        lab.counts(|it| (drops(it, "vm2"), hits(it)), ([0, 0, 2], named([("web", 2)])));
        lab.apply(&site(&[], "").replace("vm2", "vm9").replace("groups = ['own']", "host = 'far'").replace("[networks.net]", "hosts.far = {}\n[networks.net]"));
        assert!(lab.usage().port("vm9").is_none());
        lab.apply(&counted);
        lab.counts(|it| (drops(it, "vm2"), hits(it)), ([0; 3], named([("web", 0)])));
    }

    fn rules_that_share_a_remote_have_hits_of_their_own(lab) {
        let rule = |name, port| format!("name = '{name}', direction = 'ingress', protocol = 'tcp', ports = {port}, remote_group = 'all'");
        let unnamed = "direction = 'ingress', protocol = 'tcp', ports = '20-90', remote_group = 'all'";
        let banned = "name = 'banned', direction = 'ingress', protocol = 'tcp', ports = 23, action = 'deny'";
        let floods = "name = 'floods', direction = 'ingress', protocol = 'udp'";
        lab.apply(&site(&[unnamed, &rule("ssh", 22), &rule("web", 80), banned, floods], ""));
        assert!(lab.connects(1, 2, 22) && lab.connects(3, 2, 22) && lab.connects(1, 2, 25) && !lab.connects(1, 2, 23));
        let opening = syn(&v6(1, 2), 80);
        assert_eq!(lab.send("vm1", &opening), ["vm2"]);
        assert_eq!(lab.send("vm1", broadcast(1).ip(ipv4(1), "10.0.255.255").udp(1, 2)), ["vm2", "vm3"]);
        lab.counts(hits, named([("ssh", 4), ("web", 1), ("banned", 2), ("floods", 1)]));
        lab.counts(|it| it.hits("own")[1].bytes, opening.len() as u64);
    }
}
