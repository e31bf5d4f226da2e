//! Rules with a helper.

use flowsnap_testkit::{Ip, tcp};

use super::{balancer, site};
use crate::guests::{NOBODY, ipv4, ipv6, v4, v6};
use crate::lab::Lab;

const FTP: &str = "direction = 'ingress', protocol = 'tcp', ports = '21,443'";

type Version = fn(u16, u16) -> Ip;

impl Lab {
    /// Has `vm1` open a connection to `port` of `vm2`, say `command`, and get `reply`.
    #[track_caller]
    fn talks(&mut self, ip: Version, (client, port): (u16, u16), command: &str, reply: &str) {
        let mut next = [100, 500];
        let turns = [
            (0, tcp::SYN, ""),
            (1, tcp::SYN, ""),
            (0, 0, ""),
            (1, 0, "220 ready\r\n"),
            // The kernel's helper reads only what follows a line.
            (0, 0, "USER kim\r\n"),
            (0, 0, command),
            (1, 0, reply),
        ];
        for (turn, (side, flags, text)) in turns.into_iter().enumerate() {
            let (guests, ports, other) = ([1, 2], [client, port], 1 - side);
            let flags = if turn == 0 { flags } else { flags | tcp::ACK };
            let numbers = (next[side], if turn == 0 { 0 } else { next[other] });
            let packet = ip(guests[side], guests[other]).payload(text);
            let frame = packet.tcp_numbered(ports[side], ports[other], flags, numbers);
            assert_eq!(
                self.send(&format!("vm{}", guests[side]), frame),
                [&*format!("vm{}", guests[other])]
            );
            next[side] += text.len() as u32 + u32::from(flags & tcp::SYN != 0);
        }
    }

    /// Whether a whole handshake from one guest to `port` of another passes.
    #[track_caller]
    fn shakes_hands(&mut self, ip: Version, (from, to): (u16, u16), port: u16) -> bool {
        let (opener, other) = (format!("vm{from}"), format!("vm{to}"));
        if self.send(&opener, ip(from, to).tcp(20, port, tcp::SYN)).is_empty() {
            return false;
        }
        assert_eq!(self.send(&other, ip(to, from).tcp(port, 20, tcp::SYN | tcp::ACK)), [&*opener]);
        assert_eq!(self.send(&opener, ip(from, to).tcp(20, port, tcp::ACK)), [&*other]);
        true
    }
}

fn listing(index: u16, port: u16) -> String {
    format!("{},{},{}", ipv4(index).to_string().replace('.', ","), port >> 8, port & 255)
}

fn passive(index: u16, port: u16) -> String {
    format!("227 Entering Passive Mode ({})\r\n", listing(index, port))
}

on_both_switches! {
    fn ftp_needs_no_open_range(lab) {
        lab.apply(&site(&[FTP], ""));
        lab.talks(v4, (4000, 21), "PASV\r\n", &passive(2, 50_000));
        assert!(!lab.shakes_hands(v4, (1, 2), 50_000));

        let helped = site(&[FTP, &format!("{FTP}, helper = 'ftp'")], "");
        for (site, first) in [(helped.clone(), 50_010), (helped + &balancer("tcp", 21), 50_020)] {
            lab.apply(&site);
            lab.talks(v4, (first, 21), "PASV\r\n", &passive(2, first));
            assert!(!lab.shakes_hands(v4, (3, 2), first) && !lab.shakes_hands(v4, (1, 2), first + 1));
            assert!(lab.shakes_hands(v4, (1, 2), first));

            let port = first + 2;
            lab.talks(v6, (port, 21), "EPSV\r\n", &format!("229 Entering Extended Passive Mode (|||{port}|)\r\n"));
            assert!(lab.shakes_hands(v6, (1, 2), port));
            let port = first + 3;
            lab.talks(v4, (port, 21), &format!("PORT {}\r\n", listing(1, port)), "200 ok\r\n");
            assert!(lab.shakes_hands(v4, (2, 1), port));
            let port = first + 4;
            lab.talks(v6, (port, 21), &format!("EPRT |2|{}|{port}|\r\n", ipv6(1)), "200 ok\r\n");
            assert!(lab.shakes_hands(v6, (2, 1), port));

            let port = first + 5;
            lab.talks(v4, (port, 443), "PASV\r\n", &passive(2, port));
            assert!(!lab.shakes_hands(v4, (1, 2), port));
        }
    }

    fn ftp_cannot_announce_a_third_machine(lab) {
        lab.apply(&site(&[&format!("{FTP}, helper = 'ftp'")], ""));
        lab.talks(v4, (4000, 21), "NOOP\r\n", "200 ok\r\n");
        let command = v4(1, 2).payload(format!("PORT {}\r\n", listing(3, 22)));
        lab.send("vm1", command.tcp_numbered(4000, 21, tcp::ACK, (107, 520)));
        assert!(!lab.shakes_hands(v4, (2, 3), 22));
    }

    fn a_tftp_server_may_answer_from_another_port(lab) {
        let rule = "direction = 'ingress', protocol = 'udp', ports = 69";
        let request = |port| v4(1, 2).payload(b"\0\x01boot\0octet\0").udp(port, 69);
        lab.apply(&site(&[rule], ""));
        assert_eq!(lab.send("vm1", request(4000)), ["vm2"]);
        assert_eq!(lab.send("vm2", v4(2, 1).udp(5000, 4000)), NOBODY);

        lab.apply(&site(&[&format!("{rule}, helper = 'tftp'")], ""));
        assert_eq!(lab.send("vm1", request(4001)), ["vm2"]);
        assert_eq!(lab.send("vm2", v4(2, 1).udp(5001, 4002)), NOBODY);
        for _ in 0..2 {
            assert_eq!(lab.send("vm2", v4(2, 1).udp(5001, 4001)), ["vm1"]);
            assert_eq!(lab.send("vm1", v4(1, 2).udp(4001, 5001)), ["vm2"]);
        }
    }
}
