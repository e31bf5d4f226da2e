//! Networks that span hosts.

use crate::guests::*;

const H1: &str = "192.0.2.10#7";
const H2: &str = "192.0.2.11#7";

const HOSTS: &str = "[hosts.h1]\nvtep = '192.0.2.10'\n[hosts.h2]\nvtep = '192.0.2.11'\n\
                     [hosts.h3]\nvtep = '192.0.2.12'\n";

/// `vm1` and `vm2` are here, on an overlay. The further guests are on the given hosts.
fn fleet(remote: &[(u16, &str)]) -> String {
    let basics = BASICS.replace("[networks.net]", "[networks.net]\nvni = 7");
    let local = guest(1, "groups = ['all']\naddress_pairs = [{ ip = '10.0.0.3' }]")
        + &guest(2, "groups = ['out']");
    let remote: String =
        remote.iter().map(|(n, host)| guest(*n, &format!("host = '{host}'"))).collect();
    format!("{HOSTS}{basics}{local}{remote}")
}

on_both_switches! {
    fn unicast_goes_to_its_host_alone_and_follows_a_port_that_moves(lab) {
        lab.apply(&fleet(&[(3, "h1"), (4, "h2")]));
        assert_eq!(lab.send("vm1", syn(&v4(1, 3), 80)), [H1]);
        assert_eq!(lab.send("vm1", syn(&v4(1, 9), 80)), NOBODY);
        lab.apply(&fleet(&[(3, "h2"), (4, "h2")]));
        assert_eq!(lab.send("vm1", syn(&v4(1, 3), 80)), [H2]);
        assert_eq!(lab.send("vm1", broadcast(1).arp_request(ipv4(1), ipv4(3))), [H2]);
        lab.apply(&(fleet(&[(4, "h2")]) + &guest(3, "groups = ['all']")));
        assert_eq!(lab.send("vm1", syn(&v4(1, 3), 80)), ["vm3"]);
    }

    fn a_broadcast_reaches_each_host_once_whatever_arrived_first(lab) {
        let whole = fleet(&[(3, "h1"), (4, "h2"), (5, "h2")]);
        let beginnings = [
            HOSTS.to_owned(),
            fleet(&[]).replace(HOSTS, ""),
            whole.replace("vni = 7", ""),
            whole.replace("groups = ['", "host = 'h3'\ngroups = ['"),
            fleet(&[(5, "h3")]),
        ];
        for beginning in beginnings {
            lab.apply(&beginning);
            lab.apply(&whole);
            assert_eq!(lab.send("vm1", broadcast(1).arp_request(ipv4(1), ipv4(9))), ["vm2", H1, H2]);
        }
    }

    fn what_came_from_a_tunnel_never_goes_into_one(lab) {
        lab.apply(&fleet(&[(3, "h1"), (4, "h2")]));
        assert_eq!(lab.send(H1, broadcast(3).arp_request(ipv4(3), ipv4(4))), ["vm1", "vm2"]);
        assert_eq!(lab.send(H1, syn(&v4(3, 4), 80)), NOBODY);
    }

    fn only_known_hosts_are_heard_and_only_on_networks_that_are_here(lab) {
        let elsewhere = guest_on("far", 1, "host = 'h1'").replace("vm1", "twin");
        lab.apply(&format!("{}[networks.far]\nvni = 8\n{elsewhere}", fleet(&[(3, "h1")])));
        assert_eq!(lab.send(H1, syn(&v4(3, 1), 80)), ["vm1"]);
        assert_eq!(lab.send(H1, syn(&v4(3, 2), 80)), NOBODY, "ingress rules hold");
        for stranger in ["192.0.2.13#7", "192.0.2.10#8", "192.0.2.10#9"] {
            assert_eq!(lab.send(stranger, syn(&v4(3, 1), 80)), NOBODY, "{stranger}");
        }
    }

    fn a_request_for_a_remote_address_goes_to_its_host_and_an_announcement_to_all(lab) {
        lab.apply(&fleet(&[(3, "h1"), (4, "h2")]));
        assert_eq!(lab.send("vm1", broadcast(1).arp_request(ipv4(1), ipv4(3))), [H1]);
        assert_eq!(lab.send("vm1", broadcast(1).arp_request(ipv4(3), ipv4(4))), [H2]);
        assert_eq!(lab.send("vm1", broadcast(1).arp_request(ipv4(3), ipv4(3))), ["vm2", H1, H2]);
    }

    fn a_broadcast_reaches_six_hundred_hosts(lab) {
        let vtep = |n: u16| std::net::Ipv4Addr::new(192, 0, 3 + (n / 250) as u8, 1 + (n % 250) as u8);
        let host = |n| format!("[hosts.far{n}]\nvtep = '{}'\n", vtep(n)) + &guest(n, &format!("host = 'far{n}'"));
        lab.apply(&(fleet(&[]) + &(3..603).map(host).collect::<String>()));
        lab.introduce((3..603).map(vtep));
        assert_eq!(lab.send("vm1", broadcast(1).rarp()).len(), 600);
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn an_internal_port_leaves_room_for_the_tunnel_while_its_network_is_an_overlay() {
    let mut lab = crate::lab::Lab::real();
    let ports = guest(1, "type = 'internal'") + &guest(2, "type = 'internal'\nmtu = 8950");
    for (network, mtu) in [("", "[]"), ("vni = 7", "1450"), ("", "[]")] {
        lab.apply(&format!("[networks.net]\n{network}\n{ports}"));
        let asked =
            lab.switch().vsctl("get interface vm1 mtu_request -- get interface vm2 mtu_request");
        assert_eq!(asked, format!("{mtu}\n8950\n"));
    }
}
