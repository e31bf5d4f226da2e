//! Replies, errors, fragments, and connections that outlive their rule or their port.

use flowsnap_testkit::tcp::{ACK, SYN};

use crate::guests::*;

/// `vm1` may send anything and get nothing. `vm2` may send anything, and has these ingress rules.
fn pair(rules: &[&str]) -> String {
    let ports = guest(1, "groups = ['out']") + &guest(2, "groups = ['out', 'server']");
    format!("{BASICS}{ports}{}", ingress("server", rules))
}

const SSH: &str = "protocol = 'tcp', ports = 22";
const DNS: &str = "protocol = 'udp', ports = 53";

on_both_switches! {
    fn replies_and_related_errors_need_no_rule_and_strangers_do(lab) {
        lab.apply(&pair(&[SSH, DNS]));
        for ip in [v4, v6] {
            assert_eq!(lab.send("vm2", ip(2, 1).tcp(22, 5000, SYN | ACK)), NOBODY);
            assert_eq!(lab.send("vm1", ip(1, 2).tcp(5000, 22, SYN)), ["vm2"]);
            assert_eq!(lab.send("vm2", ip(2, 1).tcp(22, 5000, SYN | ACK)), ["vm1"]);
            assert_eq!(lab.send("vm1", ip(1, 2).tcp(5000, 22, ACK)), ["vm2"]);
            assert_eq!(lab.send("vm2", ip(2, 1).tcp(22, 5001, ACK)), NOBODY);
            assert_eq!(lab.send("vm1", ip(1, 2).tcp(5002, 22, 0)), NOBODY, "invalid");

            let question = ip(1, 2).udp(5000, 53);
            assert_eq!(lab.send("vm2", ip(2, 1).port_unreachable(&question)), NOBODY);
            assert_eq!(lab.send("vm1", &question), ["vm2"]);
            assert_eq!(lab.send("vm2", ip(2, 1).port_unreachable(&question)), ["vm1"]);
        }
    }

    fn a_connection_ends_with_its_rule_and_resumes_with_it(lab) {
        let both = pair(&[SSH, DNS]);
        let egress_gone = both.replace("groups = ['out']", "groups = ['ssh-only']")
            + &ingress("ssh-only", &[SSH]).replace("ingress", "egress");
        for (client, without) in [(5000, pair(&[SSH])), (6000, egress_gone)] {
            let (question, answer) = (v4(1, 2).udp(client, 53), v4(2, 1).udp(53, client));
            lab.apply(&both);
            assert_eq!(lab.send("vm1", &question), ["vm2"]);
            assert_eq!(lab.send("vm1", v4(1, 2).tcp(client, 22, SYN)), ["vm2"]);

            lab.apply(&without);
            assert_eq!(lab.send("vm1", &question), NOBODY);
            assert_eq!(lab.send("vm2", &answer), NOBODY);
            assert_eq!(lab.send("vm2", v4(2, 1).port_unreachable(&question)), NOBODY);
            assert_eq!(lab.send("vm2", v4(2, 1).tcp(22, client, SYN | ACK)), ["vm1"], "others go on");

            lab.apply(&both);
            assert_eq!(lab.send("vm1", &question), ["vm2"]);
            assert_eq!(lab.send("vm2", &answer), ["vm1"]);
        }
    }

    fn fragments_get_the_verdict_of_their_datagram_in_any_order(lab) {
        lab.apply(&pair(&[DNS]));
        for ip in [v4, v6] {
            let pieces = |from, to, source, destination| {
                ip(from, to).payload([7; 4000]).udp(source, destination).fragments(1400)
            };
            assert_eq!(lab.send_all("vm1", &pieces(1, 2, 5000, 54)), NOBODY);
            assert_eq!(lab.send_all("vm2", &pieces(2, 1, 53, 5000)), NOBODY);
            assert_eq!(lab.send_all("vm1", &pieces(1, 2, 5000, 53)), ["vm2"]);
            assert_eq!(lab.send_all("vm2", &pieces(2, 1, 53, 5000)), ["vm1"]);
            let backwards: Vec<_> = pieces(1, 2, 5000, 53).into_iter().rev().collect();
            assert_eq!(lab.send_all("vm1", &backwards), ["vm2"]);
        }
    }

    fn a_deny_rule_on_a_port_holds_for_fragments(lab) {
        lab.apply(&pair(&["protocol = 'udp'", &format!("{DNS}, action = 'deny'")]));
        let pieces = |port| v4(1, 2).payload([7; 2000]).udp(5000, port).fragments(1400);
        assert_eq!(lab.send_all("vm1", &pieces(53)), NOBODY);
        assert_eq!(lab.send_all("vm1", &pieces(54)), ["vm2"]);
    }

    fn a_new_port_on_an_old_number_has_its_own_policy_and_no_connections(lab) {
        let others = format!("{BASICS}{}{}", guest(2, "port_security = false"), guest(3, "groups = ['out']"));
        let old = guest(1, "ofport = 40000\ngroups = ['out', 'ssh']") + &ingress("ssh", &[SSH]);
        let new = guest(1, "ofport = 40000\ngroups = ['out']").replace("vm1", "heir");
        for (client, while_down) in [(5000, false), (6000, true)] {
            lab.apply(&(others.clone() + &old));
            for from in [1, 3] {
                assert_eq!(lab.send(&name(from), v4(from, 2).udp(client, 53)), ["vm2"]);
            }
            if while_down {
                lab.stop();
            }
            lab.apply(&(others.clone() + &new));
            lab.revalidate();
            assert_eq!(lab.send("vm2", v4(2, 1).udp(53, client)), NOBODY);
            assert_eq!(lab.send("vm2", syn(&v4(2, 1), 22)), NOBODY);
            assert_eq!(lab.send("heir", v4(1, 2).udp(client + 1, 53)), ["vm2"]);
            // The embedded switch's connections end with the process.
            if lab.is_real() || !while_down {
                assert_eq!(lab.send("vm2", v4(2, 3).udp(53, client)), ["vm3"], "other zones keep theirs");
            }
        }
    }

    fn a_port_that_moves_to_another_network_leaves_its_connections_behind(lab) {
        let open = |network, index| guest_on(network, index, "port_security = false");
        let twin = open("other", 2).replace("vm2", "twin");
        let fixed = format!("{BASICS}[networks.other]\n{}{twin}", open("net", 2));
        lab.apply(&(fixed.clone() + &guest(1, "groups = ['out']")));
        assert_eq!(lab.send("vm1", v4(1, 2).udp(5000, 53)), ["vm2"]);
        assert_eq!(lab.send("twin", v4(2, 1).udp(53, 5000)), NOBODY);
        lab.apply(&(fixed + &guest_on("other", 1, "groups = ['out']")));
        assert_eq!(lab.send("twin", v4(2, 1).udp(53, 5000)), NOBODY);
    }

    fn a_guest_that_may_use_any_address_cannot_answer_its_own_packets(lab) {
        let router = guest(1, "groups = ['dns']\naddress_pairs = [{ ip = '0.0.0.0/0' }]");
        let egress = ingress("dns", &[DNS]).replace("ingress", "egress");
        lab.apply(&format!("{BASICS}{router}{egress}{}", guest(2, "port_security = false")));
        assert_eq!(lab.send("vm1", link(1, 2).ip(ipv4(2), ipv4(1)).udp(123, 53)), ["vm2"]);
        assert_eq!(lab.send("vm1", v4(1, 2).udp(53, 123)), NOBODY);
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn only_the_kernel_reassembles_small_fragments_and_lets_denied_ones_end_a_connection() {
    let mut lab = crate::lab::Lab::real();
    let pieces = |client, size| v4(1, 2).payload([7; 2000]).udp(client, 53).fragments(size);
    lab.apply(&pair(&[DNS]));
    assert_eq!(lab.send_all("vm1", &pieces(5000, 400)) == ["vm2"], lab.is_kernel());

    assert_eq!(lab.send("vm1", v4(1, 2).udp(6000, 53)), ["vm2"]);
    lab.apply(&pair(&[SSH]));
    assert_eq!(lab.send_all("vm1", &pieces(6000, 1400)), NOBODY);
    assert_eq!(lab.send("vm2", v4(2, 1).udp(53, 6000)) == NOBODY, lab.is_kernel());
}

/// The userspace datapath hands fragments that it has given up on to whichever `ct` action runs next.
#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn in_userspace_stray_fragments_do_not_ride_along_with_later_packets() {
    let mut lab = crate::lab::Lab::real();
    let strangers =
        guest_on("other", 3, "groups = ['all']") + &guest_on("other", 4, "groups = ['all']");
    lab.apply(&format!("{}[networks.other]\n{strangers}", pair(&[DNS])));
    let pieces = |port| v4(1, 2).payload([7; 4000]).udp(5000, port).fragments(1400);
    assert_eq!(lab.send_all("vm1", &pieces(54)), NOBODY);
    assert_eq!(lab.send_all("vm1", &pieces(53)[..2]), NOBODY);
    assert_eq!(lab.send_all("vm1", &pieces(53)[1..]), NOBODY);

    let waiting = |lab: &crate::lab::Lab| {
        !lab.switch().appctl("dpctl/ipf-get-status").contains("num frag: 0")
    };
    assert!(waiting(&lab));
    lab.switch().appctl("time/warp 16000");
    for _ in 0..3 {
        assert!(lab.connects(3, 4, 80));
    }
    assert!(!waiting(&lab));
}
