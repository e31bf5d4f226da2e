//! Which rule decides.

use flowsnap_testkit::Frame;

use crate::guests::*;

const WEB: &str = "protocol = 'tcp', ports = 80";

/// `vm1` in group `g1`, `vm2` in `g2` and `vm3` in neither send to `vm9`, which has these rules.
fn server(rules: &[&str]) -> String {
    let senders = [(1, "'g1'"), (2, "'g2'"), (3, "")]
        .map(|(n, g)| guest(n, &format!("groups = ['out', {g}]")));
    let server = guest(9, "groups = ['server']") + &ingress("server", rules);
    format!("{BASICS}[groups.g1]\n[groups.g2]\n{}{server}", senders.concat())
}

fn set(name: &str, guests: &[u16]) -> String {
    let addresses: Vec<_> =
        guests.iter().map(|&n| format!("'{}', '{}'", ipv4(n), ipv6(n))).collect();
    format!("[address_sets.{name}]\naddresses = [{}]\n", addresses.join(", "))
}

fn who_connects(lab: &mut crate::lab::Lab, port: u16) -> Vec<u16> {
    (1..=3).filter(|&from| lab.connects(from, 9, port)).collect()
}

on_both_switches! {
    fn two_rules_share_a_flow_and_one_goes(lab) {
        let [g1, g2] = ["g1", "g2"].map(|group| format!("{WEB}, remote_group = '{group}'"));
        for (first, second, left) in [(&g1, &g2, 2), (&g2, &g1, 1)] {
            lab.apply(&server(&[first]));
            lab.apply(&server(&[first, second]));
            assert_eq!(who_connects(lab, 80), [1, 2]);
            lab.apply(&server(&[second]));
            assert_eq!(who_connects(lab, 80), [left]);
        }
    }

    fn a_rule_for_anyone_holds_beside_the_same_rule_for_a_set(lab) {
        let (few, sets) = (&format!("{WEB}, remote_set = 'few'"), set("few", &[1]));
        for first in [few, WEB] {
            lab.apply(&(server(&[first]) + &sets));
            lab.apply(&(server(&[few, WEB]) + &sets));
            assert_eq!(who_connects(lab, 80), [1, 2, 3]);
        }
        lab.stop();
        lab.apply(&(server(&[WEB, few]) + &sets));
        assert_eq!(who_connects(lab, 80), [1, 2, 3]);
    }

    fn priority_decides_between_an_allowed_and_a_denied_set(lab) {
        let sets = set("good", &[1, 2]) + &set("bad", &[2, 3]);
        for (allow, deny, admitted) in [(1, 0, &[1, 2][..]), (0, 1, &[1]), (7, 7, &[1])] {
            let good = format!("remote_set = 'good', priority = {allow}");
            let bad = format!("remote_set = 'bad', action = 'deny', priority = {deny}");
            lab.apply(&(server(&[&good, &bad]) + &sets));
            assert_eq!(who_connects(lab, 80), admitted);
        }
    }

    fn a_denied_set_beats_a_plain_allow_of_its_priority_and_the_other_way_round(lab) {
        let sets = set("few", &[2]);
        lab.apply(&(server(&[WEB, "remote_set = 'few', action = 'deny'"]) + &sets));
        assert_eq!(who_connects(lab, 80), [1, 3]);
        lab.apply(&(server(&["remote_set = 'few'", &format!("{WEB}, action = 'deny'")]) + &sets));
        assert_eq!((who_connects(lab, 80), who_connects(lab, 81)), (vec![], vec![2]));
    }

    fn the_highest_priority_of_any_group_decides_however_many_a_port_has(lab) {
        // Group n decides the ports from n up, unless a later one does.
        let group = |n: u16| {
            let action = if n.is_multiple_of(2) { "deny" } else { "allow" };
            let remote = if n.is_multiple_of(3) { ", remote_group = 'out'" } else { "" };
            let rule = format!("protocol = 'tcp', ports = '{n}-9', action = '{action}', priority = {n}{remote}");
            ingress(&format!("g{n}"), &[&rule])
        };
        let rest = BASICS.to_owned() + &guest(1, "groups = ['out']") + &(1..=7).map(group).collect::<String>();
        let first = [1, 2, 3, 4, 5, 6, 7].as_slice();
        for second in [&[2][..], &[2, 3, 4, 5, 7], &[1, 2, 3, 4, 5, 6], &[3, 6], &[]] {
            let ports = [(2, first), (3, second)];
            let tables = ports.map(|(n, groups)| {
                guest(n, &format!("groups = {:?}", Vec::from_iter(groups.iter().map(|n| format!("g{n}")))))
            });
            lab.apply(&(rest.clone() + &tables.concat()));
            for port in 1..=7 {
                let admits = |groups: &[u16]| groups.iter().rfind(|&&n| n <= port).is_some_and(|n| n % 2 == 1);
                let wanted = Vec::from_iter(ports.iter().filter(|it| admits(it.1)).map(|it| name(it.0)));
                let reached = Vec::from_iter([2, 3].into_iter().filter(|&to| lab.connects(1, to, port)).map(name));
                assert_eq!(reached, wanted, "port {port} beside {second:?}");
                let flood = syn(&broadcast(1).ip(ipv4(1), "10.0.0.255"), port);
                assert_eq!(lab.send("vm1", flood), wanted.iter().map(String::as_str).collect::<Vec<_>>());
            }
        }
    }

    fn two_spellings_of_one_address_are_one_flow_with_two_owners(lab) {
        let rules = server(&["remote_set = 'a'", "remote_set = 'b'"]);
        let b = "[address_sets.b]\naddresses = ['10.0.0.1/32', 'fd00:0::1/128']\n";
        lab.apply(&format!("{rules}{b}{}", set("a", &[1])));
        lab.apply(&format!("{rules}{b}{}", set("a", &[])));
        assert_eq!(who_connects(lab, 80), [1]);
    }

    fn a_wide_address_pair_makes_nobody_a_member_and_a_single_one_does(lab) {
        let cases = [
            (["0.0.0.0/0", "::/0"].as_slice(), [1].as_slice()),
            (&["0.0.0.0/1", "128.0.0.0/1", "::/1", "8000::/1"], &[1]),
            (&["10.0.0.3", "fd00::3"], &[1, 3]),
        ];
        for (pairs, admitted) in cases {
            let pairs: Vec<_> = pairs.iter().map(|ip| format!("{{ ip = '{ip}' }}")).collect();
            let member = guest(4, &format!("groups = ['g1']\naddress_pairs = [{}]", pairs.join(", ")));
            lab.apply(&(server(&["remote_group = 'g1'"]) + &member));
            assert_eq!(who_connects(lab, 80), admitted);
        }
    }

    fn a_range_admits_its_ports_alone_beside_a_wider_one_and_after_it(lab) {
        let [wide, narrow] = ["1-65535", "80-90"].map(|ports| format!("protocol = 'tcp', ports = '{ports}'"));
        let open = |lab: &mut crate::lab::Lab| -> Vec<u16> {
            [1, 79, 80, 87, 88, 90, 91, 65535].into_iter().filter(|&port| lab.connects(1, 9, port)).collect()
        };
        lab.apply(&server(&[&wide, &narrow]));
        assert_eq!(open(lab), [1, 79, 80, 87, 88, 90, 91, 65535]);
        lab.apply(&server(&[&narrow]));
        assert_eq!(open(lab), [80, 87, 88, 90]);
    }

    fn a_protocol_given_by_number_keeps_its_ports(lab) {
        lab.apply(&server(&["protocol = 6, ports = 22", "protocol = 132, ports = '80-90'", "protocol = 112"]));
        assert!(lab.connects(1, 9, 22) && !lab.connects(1, 9, 23));
        // The kernel follows SCTP's handshake, and finds a packet without chunks invalid.
        let init = [1, 0, 0, 20, 0, 0, 0, 7, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1];
        for ip in [v4(1, 9), v6(1, 9)] {
            assert_eq!(lab.send("vm1", ip.payload(init).sctp(5000, 91)), NOBODY);
            assert_eq!(lab.send("vm1", ip.payload(init).sctp(5000, 85)), ["vm9"]);
            assert_eq!(lab.send("vm1", ip.payload([0; 8]).protocol(112)), ["vm9"]);
            assert_eq!(lab.send("vm1", ip.payload([0; 8]).protocol(113)), NOBODY);
        }
    }

    fn zero_is_a_real_icmp_type_and_code(lab) {
        lab.apply(&server(&["family = 'ipv4', protocol = 'icmp', icmp_type = 0, icmp_code = 0"]));
        let ip = broadcast(1).ip(ipv4(1), "10.0.0.255");
        assert_eq!(lab.send("vm1", ip.icmp(0, 0)), ["vm9"]);
        assert_eq!(lab.send("vm1", ip.icmp(0, 1)), NOBODY);
        assert_eq!(lab.send("vm1", ip.icmp(8, 0)), NOBODY);
    }

    fn remote_members_stay_allowed_when_the_last_local_one_leaves(lab) {
        let basics = BASICS.replace("[networks.net]", "[hosts.far]\nvtep = '192.0.2.10'\n[networks.net]\nvni = 7");
        let stays = guest(9, "groups = ['server']") + &guest(2, "host = 'far'\ngroups = ['g']");
        let stays = format!("{basics}[groups.g]\n{stays}{}", ingress("server", &["remote_group = 'g'"]));
        lab.apply(&(stays.clone() + &guest(1, "groups = ['g']")));
        lab.apply(&stays);
        assert_eq!(lab.send("192.0.2.10#7", syn(&v4(2, 9), 80)), ["vm9"]);
        assert_eq!(lab.send("192.0.2.10#7", syn(&v4(1, 9), 80)), NOBODY);
    }

    fn the_members_of_a_deleted_group_gain_nothing_from_its_successor(lab) {
        lab.apply(&server(&["remote_group = 'g1'"]));
        assert_eq!(who_connects(lab, 80), [1]);
        let successor = server(&["remote_group = 'g1'"]).replace("'out', 'g1'", "'out'").replace("g1", "h");
        lab.apply(&successor);
        assert!(who_connects(lab, 80).is_empty());
    }

    fn multicast_meets_each_receivers_rules(lab) {
        let ports = guest(1, "port_security = false") + &guest(2, "groups = ['vrrp']") + &guest(3, "groups = ['out']");
        lab.apply(&format!("{BASICS}{ports}{}", ingress("vrrp", &["protocol = 112"])));
        let hello = Frame::between(mac(1), "01:00:5e:00:00:12").ip(ipv4(1), "224.0.0.18").payload([0; 8]);
        assert_eq!(lab.send("vm1", hello.protocol(112)), ["vm2"]);
        assert_eq!(lab.send("vm1", hello.udp(5353, 5353)), NOBODY);
    }

    fn an_address_in_five_thousand_sets_is_admitted_by_any_of_them(lab) {
        let rule = |n| format!("protocol = 'tcp', family = 'ipv4', ports = {n}, remote_set = 's{n}'");
        let rules: Vec<_> = (1..=5000).map(rule).collect();
        let sets: String = (1..=5000).map(|n| set(&format!("s{n}"), &[1])).collect();
        lab.apply(&(server(&rules.iter().map(String::as_str).collect::<Vec<_>>()) + &sets));
        for port in (1..=5000).step_by(250) {
            assert_eq!(lab.send("vm1", syn(&v4(1, 9), port)), ["vm9"], "port {port}");
        }
        assert_eq!(lab.send("vm1", syn(&v4(1, 9), 5001)), NOBODY);
        assert_eq!(lab.send("vm2", syn(&v4(2, 9), 1)), NOBODY);
    }

    fn names_whose_hashes_collide_keep_their_own_verdicts(lab) {
        let [first, second] = COLLIDING;
        let open = |n, group, port| guest(n, &format!("groups = ['{group}']"))
            + &ingress(group, &[&format!("protocol = 'tcp', ports = {port}")]);
        let (sender, a, b) = (BASICS.to_owned() + &guest(1, "groups = ['out']"), open(2, first, 22), open(3, second, 80));
        for present in [b.clone(), b.clone() + &a, a.clone(), a + &b, b] {
            lab.apply(&(sender.clone() + &present));
            for (to, own, other) in [(2, 22, 80), (3, 80, 22)] {
                assert_eq!(lab.connects(1, to, own), present.contains(&name(to)));
                assert!(!lab.connects(1, to, other));
            }
        }
    }
}

/// Two group names whose profiles and slots want the same id, as a test of the compiler's ids confirms.
const COLLIDING: [&str; 2] = ["group-6853", "group-30978"];
