//! Taking over a switch from release 0.1.0, whose zones were the ports' OpenFlow numbers.

use crate::host::{Host, OUR_ZONES, PAIR};

fn install_as_the_first_release(host: &Host) {
    for call in include_str!("release-1/rows.txt").lines().filter(|line| !line.starts_with('#')) {
        host.switch.vsctl(call);
    }
    assert_eq!(["vm1", "vm2"].map(|port| host.switch.ofport(port)), [2, 1], "as in the flows");
    host.switch.add_flows("br-int", include_str!("release-1/flows.txt"));
}

#[test]
fn a_port_keeps_its_connections_and_its_zone_until_it_is_next_new() {
    let host = Host::start();
    let pair = host.boot_pair();
    install_as_the_first_release(&host);
    let old = pair.connect();
    assert_eq!(old.zones(&host), [1, 2].into());

    // The later runs find none of the first release's flows to learn the zones from.
    for restart in [false, false, true] {
        if restart {
            host.switch.restart_vswitchd();
        }
        host.apply(PAIR);
        host.switch.appctl("revalidator/purge");
        old.assert_alive();
        assert_eq!(pair.connect().zones(&host), [1, 2].into());
    }

    let (without_vm2, _) = PAIR.split_once("[ports.vm2]").unwrap();
    host.apply(without_vm2);
    host.apply(PAIR);
    host.switch.appctl("revalidator/purge");
    let zones = Vec::from_iter(pair.connect().zones(&host));
    assert!(matches!(zones[..], [2, new] if OUR_ZONES.contains(&new)), "{zones:?}");
}
