//! Limits, logs and special rules in `trace`, `replay`, claims and `apply`.

use flowsnap_testkit::{Frame, Switch, pcap, tcp};
use serde_json::Value;

use crate::run::{Scratch, apply_with};

const CLIENT: &str = "02:00:00:00:00:01";
const SERVER: &str = "02:00:00:00:00:02";
const GATEWAY: &str = "02:00:00:00:00:03";

/// `server` has these `rules` and `keys`.
fn site(rules: &str, keys: &str) -> String {
    format!(
        "networks.lan = {{}}
         groups.out.rules = [{{ direction = 'egress' }}]
         groups.own.rules = [{rules}]
         ports.client = {{ network = 'lan', mac = '{CLIENT}', ips = ['10.0.0.1'], groups = ['out'] }}
         ports.gateway = {{ network = 'lan', mac = '{GATEWAY}', port_security = false }}
         [ports.server]
         network = 'lan'
         mac = '{SERVER}'
         ips = ['10.0.0.2']
         groups = ['own']
         {keys}"
    )
}

fn replay(config: &str, frames: &[flowsnap_testkit::Datagram]) -> Value {
    let scratch = Scratch::with("host.toml", config);
    scratch.write("capture", pcap(frames));
    scratch.run("replay host.toml capture --json").json()
}

#[test]
fn a_stateless_rule_admits_a_capture_of_one_direction() {
    let ip = Frame::between(SERVER, GATEWAY).ip("10.0.0.2", "198.51.100.7");
    let frames = [
        ip.tcp(443, 41000, tcp::SYN | tcp::ACK),
        ip.payload("data").tcp(443, 41000, tcp::PSH | tcp::ACK),
    ];
    let delivered = |rules| replay(&site(rules, ""), &frames)["delivered"].clone();
    assert_eq!(delivered("{ direction = 'egress' }"), 1);
    assert_eq!(
        delivered(
            "{ direction = 'egress' }, { direction = 'egress', protocol = 'tcp', stateless = true }"
        ),
        2
    );
}

#[test]
fn a_helper_admits_the_data_connection_of_a_capture_of_passive_ftp() {
    let there = Frame::between(CLIENT, SERVER).ip("10.0.0.1", "10.0.0.2");
    let back = Frame::between(SERVER, CLIENT).ip("10.0.0.2", "10.0.0.1");
    let frames = [
        there.tcp_numbered(41000, 21, tcp::SYN, (10, 0)),
        back.tcp_numbered(21, 41000, tcp::SYN | tcp::ACK, (70, 11)),
        there.payload("PASV\r\n").tcp_numbered(41000, 21, tcp::ACK, (11, 71)),
        back.payload("227 Passive (10,0,0,2,200,1)\r\n").tcp_numbered(
            21,
            41000,
            tcp::ACK,
            (71, 17),
        ),
        there.tcp(41001, 51201, tcp::SYN),
    ];
    let delivered = |keys| {
        let rule =
            format!("{{ direction = 'ingress', protocol = 'tcp', ports = '21,443' {keys} }}");
        replay(&site(&rule, ""), &frames)["delivered"].clone()
    };
    assert_eq!(["", ", helper = 'ftp'"].map(delivered), [4, 5]);
}

#[test]
fn a_replay_counts_what_is_rejected_or_logged_by_its_verdict() {
    let ip = Frame::between(CLIENT, SERVER).ip("10.0.0.1", "10.0.0.2");
    let rules = "{ direction = 'ingress', protocol = 'tcp', action = 'reject' },
                 { direction = 'ingress', protocol = 'udp', log = true }";
    let frames = [ip.tcp(1, 2, tcp::SYN), ip.udp(1, 2), ip.echo_request(1)];
    let summary = replay(&site(rules, "log_denied = true"), &frames);
    assert_eq!([&summary["delivered"], &summary["dropped"]], [1, 2]);
    assert!(
        summary.to_string().contains("denied by ingress rules")
            && !summary.to_string().contains("controller")
    );
}

#[test]
fn a_trace_shows_each_control() {
    let rules = "{ name = 'ssh', direction = 'ingress', protocol = 'tcp', ports = 22, log = true, remote_group = 'out' },
                 { name = 'tighter', direction = 'ingress', protocol = 'tcp', ports = 22, action = 'deny', audit = true },
                 { direction = 'ingress', protocol = 'tcp', ports = 23, action = 'reject' },
                 { direction = 'ingress', protocol = 'tcp', ports = 21, helper = 'ftp' },
                 { direction = 'egress', stateless = true }";
    let keys =
        "log_denied = true\nlimits = { ingress_kbps = 500, egress_pps = 70, connections = 9 }";
    let scratch = Scratch::with("host.toml", site(rules, keys));
    let trace = |packet: String| scratch.run(format!("trace host.toml {packet}"));
    let to_server = |port| {
        trace(format!(
            "in_port=client,tcp,dl_src={CLIENT},dl_dst={SERVER},nw_src=10.0.0.1,nw_dst=10.0.0.2,tp_src=9,tp_dst={port}"
        ))
    };
    to_server(22).says(&[
        "allowed by rule 1 of group own (ssh: allow ingress tcp 22 from group out, logged)",
        "would have denied it (tighter: deny ingress tcp 22, audit only)",
        "the verdict of a rule of group own",
        "ingress limit: port server, at most 500 kbit/s",
        "of at most 9 connections",
        "Delivered to server\n",
    ]);
    to_server(23)
        .says(&["Dropped: ingress to server: rejected by rule 3", "refuses it with a reset"]);
    to_server(24).says(&[
        "Dropped: ingress to server: denied, as no rule matches",
        "reports, for ingress at server, that no rule",
    ]);
    to_server(21).says(&["with the ftp helper", "helper=ftp"]);
    let answer = format!(
        "in_port=server,tcp,dl_src={SERVER},dl_dst={GATEWAY},nw_src=10.0.0.2,nw_dst=192.0.2.9,tp_src=9,tp_dst=9"
    );
    trace(answer + " --ct-next trk,inv").says(&[
        "egress packet limit: port server, at most 70 packets/s",
        "stateless",
        "Delivered to gateway",
    ]);
}

#[test]
fn claims_see_what_changes_a_verdict() {
    let holds = |rules: &str, protocol: &str, verdict: &str| {
        let claim = format!(
            "[expect.it]\nfrom = 'client'\nto = 'server'\nprotocol = '{protocol}'\nport = 80\nverdict = '{verdict}'"
        );
        let status = Scratch::with("host.toml", site(rules, &claim)).run("apply host.toml").status;
        assert!(matches!(status, Some(0 | 1)), "the claim was not judged");
        status == Some(0)
    };
    let (allow, stateless) =
        ("{ direction = 'ingress' }", "{ direction = 'ingress', stateless = true }");
    let with = |one, other| format!("{one}, {other}");
    let rejected = with(allow, "{ direction = 'ingress', action = 'reject', log = true }");
    assert!(holds(&rejected, "tcp", "deny") && !holds(&rejected, "tcp", "allow"));
    assert!(holds(
        &with(allow, "{ direction = 'ingress', action = 'deny', audit = true }"),
        "tcp",
        "allow"
    ));
    assert!(holds("{ direction = 'ingress', audit = true }", "tcp", "deny"));
    assert!(!holds(stateless, "udp", "allow"));
    assert!(holds(&with(stateless, "{ direction = 'egress', stateless = true }"), "tcp", "allow"));
    // An answer opens a UDP connection of its own, but a lone SYN-ACK is invalid.
    let half = with(stateless, "{ direction = 'egress' }");
    assert!(holds(&half, "udp", "allow") && !holds(&half, "tcp", "allow"));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn apply_alone_installs_limits_and_warns_that_nobody_hears_the_log() {
    let (switch, config) = (Switch::start(), site("", "log_denied = true\nlimits.connections = 9"));
    let outcome = apply_with(&switch, &config, "");
    outcome.exits(0, &["need a flowsnap that keeps running"]);
    assert!(switch.appctl("dpctl/ct-get-limits").contains("limit=9,"));
    apply_with(&switch, &site("", ""), "").text();
    assert!(!switch.appctl("dpctl/ct-get-limits").contains("zone="));
}
