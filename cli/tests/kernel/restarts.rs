//! A restart of ovs-vswitchd loses its flows. The kernel keeps the connections, and so must we.

use flowsnap_testkit::{Service, wait_until};

use crate::host::{Host, PAIR};

const PORTS: [&str; 2] = ["vm1", "vm2"];

fn are_pending(service: &Service) -> bool {
    let status = service.status();
    PORTS.iter().all(|port| status["ports"][port]["state"] == "pending")
}

/// Waits until flowsnap has noticed, so that a later `active` is about the new switch.
fn kill_switch(host: &Host, service: &Service) {
    host.switch.vswitchd().kill();
    wait_until("the ports to be pending", || are_pending(service));
}

fn await_active(service: &Service) {
    for port in PORTS {
        service.get(&format!("/v1/ports/{port}?wait=active"));
    }
}

#[test]
fn a_connection_survives_a_plain_restart() {
    let host = Host::start();
    let (pair, service) = (host.boot_pair(), host.serve(PAIR));
    let connection = pair.connect();

    kill_switch(&host, &service);
    host.switch.restart_vswitchd();
    await_active(&service);
    connection.assert_alive();
}

/// The steps of `ovs-ctl restart`.
#[test]
fn a_connection_survives_a_restart_that_restores_flows_and_ports_are_pending_meanwhile() {
    let host = Host::start();
    let (pair, service) = (host.boot_pair(), host.serve(PAIR));
    let connection = pair.connect();
    let saved = host.switch.dump_flows("br-int");

    kill_switch(&host, &service);
    host.switch.vsctl("--no-wait set open . other_config:flow-restore-wait=true");
    host.switch.restart_vswitchd();
    service.request("GET /v1/ports/vm1?wait=active&timeout=3", "").with_code(504);
    assert!(are_pending(&service), "{}", service.status());

    host.switch.try_ofctl("--bundle replace-flows br-int -", &saved.join("\n")).unwrap();
    host.switch.vsctl("remove open . other_config flow-restore-wait");
    await_active(&service);
    connection.assert_alive();
    assert_eq!(host.switch.dump_flows("br-int"), saved);
}

#[test]
fn a_connection_survives_a_restart_while_flowsnap_is_stopped() {
    let host = Host::start();
    let (pair, service) = (host.boot_pair(), host.serve(PAIR));
    let connection = pair.connect();

    service.process().kill();
    host.switch.restart_vswitchd();
    assert_eq!(host.switch.flow_count("br-int"), 0);
    service.restart();
    await_active(&service);
    connection.assert_alive();
}
