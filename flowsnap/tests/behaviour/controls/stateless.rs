//! Stateless rules.

use flowsnap_testkit::tcp;

use super::{balancer, site};
use crate::guests::{NOBODY, ipv4, link, v4, v6};

const OUT: &str = "direction = 'egress', stateless = true";
const IN: &str = "direction = 'ingress', stateless = true";

/// As [`site`], where `vm1` has no firewall and so tracks nothing.
fn with_open_peer(rules: &[&str]) -> String {
    site(rules, "").replacen("groups = ['all']", "port_security = false", 1)
}

on_both_switches! {
    fn a_stateless_rule_passes_one_half_of_a_connection(lab) {
        let half = |ip: flowsnap_testkit::Ip| [ip.tcp(443, 4000, tcp::SYN | tcp::ACK), ip.payload("hello").tcp(443, 4000, tcp::ACK)];
        lab.apply(&with_open_peer(&["direction = 'egress'"]));
        assert_eq!(lab.send("vm2", &half(v4(2, 1))[0]), NOBODY);

        let blocked = "direction = 'egress', protocol = 'tcp', ports = 4001, action = 'deny'";
        lab.apply(&with_open_peer(&["direction = 'egress'", &format!("{OUT}, protocol = 'tcp'"), blocked]));
        for ip in [v4, v6] {
            half(ip(2, 1)).iter().for_each(|frame| assert_eq!(lab.send("vm2", frame), ["vm1"]));
            assert_eq!(lab.send("vm1", ip(1, 2).tcp(4000, 443, tcp::ACK)), NOBODY);
            assert_eq!(lab.send("vm2", ip(2, 1).tcp(443, 4001, tcp::SYN | tcp::ACK)), NOBODY);
            assert_eq!(lab.send("vm2", ip(2, 1).echo_reply(1)), NOBODY);
        }
        let forged = link(2, 1).ip(ipv4(3), ipv4(1)).tcp(443, 4000, tcp::SYN | tcp::ACK);
        assert_eq!(lab.send("vm2", forged), NOBODY);
        assert_eq!(lab.connections(), 0);
    }

    fn an_answer_that_lacks_its_rule_is_counted(lab) {
        lab.apply(&with_open_peer(&[IN]));
        assert_eq!(lab.send("vm1", v4(1, 2).tcp(4000, 443, tcp::SYN)), ["vm2"]);
        assert_eq!(lab.send("vm2", v4(2, 1).tcp(443, 4000, tcp::SYN | tcp::ACK)), NOBODY);
        lab.counts(|it| it.port("vm2").unwrap().dropped.egress_rules, 1);
    }

    fn a_rule_that_becomes_stateless_stops_admitting_replies(lab) {
        let (query, reply) = (v4(2, 1).payload([0; 3000]).udp(4000, 53), v4(1, 2).payload([0; 3000]).udp(53, 4000));
        let (small_query, small_reply) = (v4(2, 1).udp(4000, 53), v4(1, 2).udp(53, 4000));
        lab.apply(&with_open_peer(&["direction = 'egress'"]));
        assert_eq!(lab.send("vm2", &small_query), ["vm1"]);
        assert_eq!(lab.send("vm1", &small_reply), ["vm2"]);
        lab.apply(&with_open_peer(&[OUT]));
        assert_eq!(lab.send("vm2", &small_query), ["vm1"]);
        assert_eq!(lab.send("vm1", &small_reply), NOBODY);

        lab.apply(&with_open_peer(&[OUT, IN]));
        assert_eq!(lab.send("vm1", &small_reply), ["vm2"]);
        assert_eq!(lab.send_all("vm1", &reply.fragments(1400)), ["vm2"]);
        assert_eq!(lab.send_all("vm2", &query.fragments(1400)), ["vm1"]);
    }

    fn a_balancer_makes_no_stateless_rule_track_and_still_works(lab) {
        let client = site(&[IN, OUT], "").replacen("groups = ['all']", "groups = ['client']", 1);
        lab.apply(&format!("{client}{}[groups.client]\nrules = [{{ {OUT} }}]", balancer("udp", 53)));
        assert_eq!(lab.send("vm1", v4(1, 2).udp(4000, 53)), ["vm2"]);
        assert_eq!(lab.send("vm2", v4(2, 1).udp(53, 4000)), NOBODY);
        assert_eq!(lab.connections(), 0);

        let query = link(1, 2).ip(ipv4(1), "10.0.9.9").udp(4001, 53);
        for _ in 0..2 {
            let sent = lab.exchange(&"vm1".into(), &[query.to_vec()]);
            assert_eq!(sent, [("vm2".into(), v4(1, 2).udp(4001, 53).into())]);
            let sent = lab.exchange(&"vm2".into(), &[v4(2, 1).udp(53, 4001).into()]);
            assert_eq!(sent, [("vm1".into(), link(2, 1).ip("10.0.9.9", ipv4(1)).udp(53, 4001).into())]);
        }
        assert_eq!(lab.connections(), 1);
    }
}
