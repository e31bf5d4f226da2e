//! Claims under `expect`, as `apply` checks them.

use flowsnap_testkit::{Service, Switch};

use crate::daemon::flowsnap;
use crate::run::{Outcome, PAIR, SHOP, Scratch, apply, apply_with, state_of};

pub(crate) fn claim(name: &str, from: &str, to: &str, service: &str, verdict: &str) -> String {
    let (protocol, port) = service.split_once(' ').unwrap_or((service, ""));
    let port = if port.is_empty() { String::new() } else { format!("port = {port}\n") };
    format!(
        "\n[expect.{name}]\nfrom = '{from}'\nto = '{to}'\nprotocol = '{protocol}'\n{port}\
         verdict = '{verdict}'\n"
    )
}

pub(crate) fn check(config: &str) -> Outcome {
    Scratch::with("host.toml", config).run("apply host.toml")
}

/// Asserts that `verdict` holds, and that the opposite claim is broken for these reasons.
#[track_caller]
pub(crate) fn assert_verdict(
    config: &str,
    [from, to, service]: [&str; 3],
    verdict: &str,
    reasons: &[&str],
) {
    let opposite = if verdict == "allow" { "deny" } else { "allow" };
    check(&format!("{config}{}", claim("c", from, to, service, verdict))).says(&["claim"]);
    check(&format!("{config}{}", claim("c", from, to, service, opposite))).exits(1, reasons);
}

#[test]
fn the_example_shows_its_claims_being_checked() {
    check(SHOP).says(&["4 claims hold", "apps-reach-orders", "rule 1 of group database"]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_file_that_breaks_its_own_claims_names_them_and_leaves_the_switch_alone() {
    let switch = Switch::start();
    let claims = claim("sql", "web", "db", "tcp 5432", "allow")
        + &claim("ssh", "web", "db", "tcp 22", "deny");
    let broken = PAIR.replace("ports = 5432", "ports = 22") + &claims;
    for is_first in [true, false] {
        let before = state_of(&switch);
        for flags in ["", "--dry-run"] {
            let phrases = ["claim `sql`", "claim `ssh`", "host.toml:", "rule 1 of group server"];
            apply_with(&switch, &broken, flags).exits(1, &phrases);
        }
        assert_eq!(state_of(&switch), before);
        if is_first {
            assert_eq!(apply(&switch, &format!("{PAIR}{claims}"))["claims"], 2);
        }
    }
}

#[test]
fn the_daemon_checks_a_whole_document_and_no_later_change() {
    let service = Service::start(flowsnap(), "--embedded");
    let sound = format!("{PAIR}{}", claim("sql", "web", "db", "tcp 5432", "allow"));
    let version = service.request("PUT /v1/config", &sound).version();

    let broken = sound.replace("ports = 5432", "ports = 22");
    assert_eq!(service.request("PUT /v1/config", &broken).with_code(422)["path"], "expect.sql");
    let handover = format!("apply host.toml --socket {}", service.socket().display());
    Scratch::with("host.toml", broken).run(handover).exits(1, &["claim `sql`", "host.toml:"]);
    assert_eq!(service.status()["version"], version);

    service.request("DELETE /v1/ports/db", "").version();
    service.restart();
    assert_eq!(service.status()["version"], version + 1);
}

#[test]
fn the_verdict_is_the_same_whichever_hosts_the_ends_are_on() {
    let hosts = "[hosts.a]\nvtep = '192.0.2.1'\n[hosts.b]\nvtep = '192.0.2.2'\n";
    let networks = [
        "[networks.blue]\nvni = 7",
        "[bridges.br-ex]\n[networks.blue]\nprovider = { bridge = 'br-ex', vlan = 7 }",
        "[bridges.br-ex]\nexternal = true\n[networks.blue]\nprovider = { bridge = 'br-ex' }",
        "[bridges.br-ex]\n[ports.up]\nbridge = 'br-ex'\n[networks.blue]\nprovider = { bridge = 'br-ex', vlan = 7 }",
    ];
    for network in networks {
        for [web, db] in [["", "host = 'a'"], ["host = 'a'", ""], ["host = 'a'", "host = 'b'"]] {
            let config = (PAIR.replace("[networks.blue]", network))
                .replace("[ports.web]", &format!("[ports.web]\n{web}"))
                .replace("[ports.db]", &format!("[ports.db]\n{db}"))
                + hosts;
            assert_verdict(
                &config,
                ["web", "db", "tcp 5432"],
                "allow",
                &["rule 1 of group server"],
            );
            assert_verdict(&config, ["web", "db", "tcp 22"], "deny", &["ingress to db: denied"]);
            assert_verdict(&config, ["db", "web", "icmp"], "deny", &["egress from db: denied"]);
        }
    }
}

#[test]
fn a_local_network_does_not_reach_another_host_nor_another_network() {
    let apart = PAIR.replace("[ports.db]", "[hosts.a]\n[ports.db]\nhost = 'a'");
    assert_verdict(&apart, ["web", "db", "tcp 5432"], "deny", &["is denied"]);
    let apart = PAIR.replacen("network = \"blue\"", "network = \"red\"", 1) + "[networks.red]";
    assert_verdict(&apart, ["web", "db", "tcp 5432"], "deny", &["red and blue are separate"]);
}

#[test]
fn an_address_is_a_port_or_comes_from_the_provider_or_a_router() {
    let cases = [
        (["10.41.0.12", "10.41.0.21", "tcp 3306"], "allow", "egress from app2"),
        (["10.41.0.10", "orders-db", "tcp 3306"], "allow", "group database"),
        (["203.0.113.5", "edge", "tcp 22"], "allow", "rule 3 of group managed"),
        (["203.0.113.50", "edge", "tcp 22"], "deny", "rule 4 of group managed"),
        (["2001:db8:ad::1", "app2", "tcp 22"], "allow", "ingress to app2"),
        (["192.0.2.99", "10.41.0.21", "tcp 3306"], "deny", "ingress to orders-db"),
        (["edge", "192.0.2.99", "udp 53"], "allow", "egress from edge"),
        (["app2", "2001:db8::1", "icmp"], "allow", "egress from app2"),
    ];
    for (traffic, verdict, reason) in cases {
        assert_verdict(SHOP, traffic, verdict, &[reason]);
    }
}

#[test]
fn a_deny_is_broken_by_a_hole_in_one_ip_version() {
    let config = (PAIR.replace("\"10.0.0.1\"", "'10.0.0.1', 'fd00::1'"))
        .replace("\"10.0.0.2\"", "'10.0.0.2', 'fd00::2'")
        .replace("remote_group = \"client\"", "family = 'ipv6'");
    assert_verdict(&config, ["web", "db", "tcp 5432"], "allow", &["group server"]);
    assert_verdict(&config, ["10.0.0.1", "db", "tcp 5432"], "deny", &["ingress to db"]);
}

#[test]
fn a_connection_whose_reply_is_lost_is_neither_allowed_nor_denied() {
    let config = PAIR
        .replace("[networks.blue]", "[networks.blue]\nprovider = { bridge = 'br-ex' }")
        + "[bridges.br-ex]\nmode = 'flows'\n[ports.up]\nbridge = 'br-ex'\nofport = 1\n\
           [flow_sets.one-way]\nbridge = 'br-ex'\nflows = ['actions=output:1']";
    for verdict in ["allow", "deny"] {
        let claim = claim("c", "web", "192.0.2.9", "udp 53", verdict);
        check(&format!("{config}{claim}")).exits(1, &["the reply does not get back"]);
    }
}

#[test]
fn a_claim_that_cannot_be_tried_is_bad_input() {
    for (from, to, phrase) in
        [("192.0.2.1", "192.0.2.2", "neither end"), ("fd00::9", "db", "IP version")]
    {
        let config = format!("{PAIR}{}", claim("c", from, to, "tcp 22", "deny"));
        check(&config).exits(2, &["expect.c", phrase]);
    }
}
