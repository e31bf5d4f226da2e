//! `log`, `log_denied` and `audit`.

use flowsnap::watch::LogEntry;
use flowsnap_testkit::tcp;

use super::site;
use crate::guests::{NOBODY, guest, ipv4, ipv6, v4, v6};
use crate::lab::Lab;

/// The last rule of each site. Its report shows that no other is on its way.
const END: &str = "name = 'end', direction = 'ingress', protocol = 'udp', ports = 9, log = true, action = 'deny', priority = 999";

impl Lab {
    /// The reports so far, each as `port direction verdict rule to_port`.
    fn reports(&mut self) -> Vec<String> {
        assert_eq!(self.send("vm3", v4(3, 2).udp(9, 9)), NOBODY);
        let line = |entry| {
            let LogEntry::Packet(it) = entry else { panic!("{entry:?}") };
            let rule =
                it.rule.as_deref().map(String::from).or(it.rule_index.map(|it| it.to_string()));
            let (rule, audit) =
                (rule.unwrap_or("-".into()), if it.is_audit { "would " } else { "" });
            format!(
                "{} {} {audit}{} {rule} {}",
                it.port,
                it.direction,
                it.verdict,
                it.to_port.unwrap_or(0)
            )
        };
        let lines = std::iter::repeat_with(|| line(self.next_entry()));
        lines.take_while(|line| !line.ends_with("end 9")).collect()
    }

    /// Opens a TCP connection from `vm1` to `vm2`, and uses it.
    #[track_caller]
    fn converses(&mut self, port: u16) {
        (0..2).for_each(|_| {
            assert_eq!(self.send("vm1", v4(1, 2).tcp(4000, port, tcp::SYN)), ["vm2"]);
        });
        assert_eq!(self.send("vm2", v4(2, 1).tcp(port, 4000, tcp::SYN | tcp::ACK)), ["vm1"]);
        self.goes_on(port);
    }

    #[track_caller]
    fn goes_on(&mut self, port: u16) {
        for _ in 0..2 {
            assert_eq!(self.send("vm1", v4(1, 2).tcp(4000, port, tcp::ACK)), ["vm2"]);
            assert_eq!(self.send("vm2", v4(2, 1).tcp(port, 4000, tcp::ACK)), ["vm1"]);
        }
    }
}

fn ingress(keys: &str) -> String {
    format!("direction = 'ingress', protocol = 'tcp', {keys}")
}

on_both_switches! {
    fn a_connection_is_logged_once_and_each_refusal_with_its_rule(lab) {
        let rules = [
            &*ingress("ports = '20-90'"),
            &ingress("name = 'web', ports = 80, log = true"),
            &ingress("ports = 22, log = true, remote_group = 'all'"),
            &ingress("name = 'telnet', ports = 23, log = true, action = 'deny'"),
            &ingress("ports = 24, action = 'deny'"),
            END,
        ];
        lab.apply(&site(&rules, "log_denied = true"));
        lab.listen();
        [80, 22, 25].into_iter().for_each(|port| lab.converses(port));
        assert!(!lab.connects(1, 2, 23) && !lab.connects(1, 2, 24) && !lab.connects(1, 2, 99));
        assert_eq!(lab.send("vm2", v4(2, 1).echo_request(1)), NOBODY);
        assert_eq!(lab.reports(), [
            "vm2 ingress allow web 80",
            "vm2 ingress allow 2 22",
            "vm2 ingress deny telnet 23",
            "vm2 ingress deny telnet 23",
            "vm2 ingress deny - 99",
            "vm2 ingress deny - 99",
            "vm2 egress deny - 0",
        ]);

        assert_eq!(lab.send("vm1", v6(1, 2).tcp(4321, 80, tcp::SYN)), ["vm2"]);
        let LogEntry::Packet(report) = lab.next_entry() else { panic!("no report") };
        assert_eq!((report.group.as_deref(), report.protocol), (Some("own"), flowsnap::Protocol::TCP));
        assert_eq!((report.from, report.from_port, report.to), (ipv6(1).into(), Some(4321), ipv6(2).into()));
    }

    fn an_audit_rule_decides_nothing_and_reports_what_it_would_have_changed(lab) {
        let binding = [ingress("name = 'open', ports = '20-90'"), ingress("ports = 25, priority = 9")];
        lab.apply(&site(&[&binding[0], &binding[1], END], ""));
        lab.listen();
        lab.converses(23);
        let audited = [
            ingress("name = 'tighter', ports = '22-25', action = 'deny', audit = true, priority = 1, remote_group = 'all'"),
            ingress("name = 'wider', ports = '80-100', audit = true"),
            ingress("name = 'idle', ports = 7, action = 'deny', audit = true"),
        ];
        lab.apply(&site(&[&binding[0], &binding[1], &audited[0], &audited[1], &audited[2], END], ""));
        lab.goes_on(23);
        [22, 25, 80].into_iter().for_each(|port| lab.converses(port));
        assert!(!lab.connects(1, 2, 99) && !lab.connects(1, 2, 7));
        assert_eq!(lab.reports(), [
            "vm2 ingress would deny tighter 23",
            "vm2 ingress would deny tighter 22",
            "vm2 ingress would allow wider 99",
            "vm2 ingress would allow wider 99",
        ]);
        // Each packet of an opener is one hit of the rule that binds.
        lab.counts(|it| it.hits("own")[0].packets, 4 + 2 + 4 + 4);
    }

    fn noise_costs_no_other_rule_or_port_its_report_and_all_is_accounted_for(lab) {
        const NOISE: u64 = 300;
        let noisy = "name = 'noisy', direction = 'ingress', protocol = 'udp', log = true";
        let quiet = ingress("name = 'quiet', log = true, action = 'deny'");
        lab.apply(&(site(&[noisy, &quiet], "") + &guest(4, "groups = ['own']")));
        lab.listen();
        let mut frames = Vec::<Vec<u8>>::from_iter((0..NOISE as u16).map(|port| v4(1, 2).udp(1000 + port, 53).into()));
        frames.extend([v4(1, 2).tcp(4000, 22, tcp::SYN), v4(1, 4).udp(4000, 53)].map(Vec::from));
        let sent = lab.exchange(&"vm1".into(), &frames);
        assert_eq!(sent.len() as u64, NOISE + 1, "logging has changed the traffic");

        let (mut heard, mut left_out, mut others) = (0, 0, Vec::new());
        while heard + left_out < NOISE || others.len() < 2 {
            match lab.next_entry() {
                LogEntry::Packet(it) if it.to == ipv4(2) && it.to_port == Some(53) => heard += 1,
                LogEntry::Packet(it) => others.push(format!("{} {} {}", it.port, it.rule.unwrap(), it.verdict)),
                LogEntry::LeftOut { port, reports, .. } if port.as_deref() == Some("vm2") => left_out += reports,
                other => panic!("{other:?}"),
            }
        }
        assert_eq!(others, ["vm2 quiet deny", "vm4 noisy allow"]);
        assert!(heard >= 50 && left_out > 0, "{heard} were heard");
        assert_eq!(heard + left_out, NOISE);
    }
}
