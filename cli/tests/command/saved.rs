//! Files as people and their tools save them give the result of clean ones.

use flowsnap_testkit::Frame;
use serde_json::json;

use crate::run::{PAIR, Scratch};

/// The same text from other systems and editors.
fn resaved(text: &str) -> Vec<String> {
    let commented = format!("# saved by hand\n\n{text}");
    vec![
        format!("\u{feff}{}", commented.replace('\n', "\r\n")),
        commented.replace('\n', "\r"),
        commented.replace('\n', " \t\n\n  "),
        commented.replace(' ', "\u{a0}"),
        text.trim_end().to_owned(),
    ]
}

/// Asserts that `command` prints for each of `others`, as `file`, what it prints for `clean`.
#[track_caller]
fn assert_alike(scratch: &Scratch, command: &str, clean: &str, others: &[impl AsRef<[u8]>]) {
    scratch.write("file", clean);
    let expected = scratch.run(command).text().to_owned();
    for other in others {
        scratch.write("file", other);
        let outcome = scratch.run(command);
        let shown = String::from_utf8_lossy(other.as_ref());
        assert!(outcome.stdout == expected, "{shown:?}: {}", outcome.stderr);
    }
}

#[test]
fn a_configuration_compiles_alike_in_toml_and_json() {
    let json = flowsnap::Config::from_toml(PAIR).unwrap().to_json();
    let mut others = [resaved(PAIR), resaved(&json)].concat();
    others.extend([
        PAIR.replace("tcp", "TCP")
            .replace("5432", "'5432'")
            .replace("02:00:00:00:00:", "02-00-00-00-00-"),
        format!("// web\n/* and\n db */{}", json.replace("\n  }", ", // \"last\"\n  }")),
        json.replace("\"5432\"", "5432.0"),
        json.replacen('{', r#"{"$schema": "https://example.org/schema.json","#, 1),
    ]);
    assert_alike(&Scratch::new(), "compile file", PAIR, &others);
}

#[test]
fn an_address_list_compiles_alike() {
    let config = PAIR.replace("remote_group = \"client\"", "remote_set = 's'");
    let scratch = Scratch::with("host.toml", config + "[address_sets.s]\nfile = 'file'");
    let clean = "192.0.2.0/24\n2001:db8::a\n";
    let mut others = resaved(clean);
    others.extend([
        "; block list\n192.0.2.0/24 ; case 7\n\u{feff}2001:DB8:0::A".to_owned(),
        "\"192.0.2.0/24\",\r\n,\r\n\"2001:db8::a\",\r\n".to_owned(),
    ]);
    assert_alike(&scratch, "compile host.toml", clean, &others);
    scratch.write("file", "# the export failed\n");
    scratch.run("compile host.toml").exits(0, &["warning", "file lists nothing"]);
    let summary = scratch.run("apply host.toml --json").json();
    assert_eq!(summary["warnings"][0]["error"], "file lists nothing");
}

#[test]
fn a_semicolon_between_addresses_loses_neither() {
    let scratch = Scratch::with("host.toml", "address_sets.blocked.file = 'file'");
    for joined in
        ["192.0.2.1; 192.0.2.2", "192.0.2.1;2001:db8::/32;", "\"192.0.2.1\";\"192.0.2.2\""]
    {
        scratch.write("file", format!("192.0.2.9\n{joined}"));
        scratch.run("apply host.toml").exits(2, &["file:2:"]);
    }
    scratch.write("file", "; 192.0.2.1\n192.0.2.2 ; listed 2026, as was 192.0.2.3");
    scratch.run("apply host.toml").text();
}

#[test]
fn an_address_pair_with_host_bits_gets_a_warning() {
    let apply = |ip: &str| {
        let port = "[ports.vm]\nnetwork = 'blue'\nmac = '02:00:00:00:00:01'";
        let config = format!("[networks.blue]\n{port}\naddress_pairs = [{{ ip = '{ip}' }}]");
        Scratch::with("host.toml", config).run("apply host.toml")
    };
    apply("10.0.0.7/24").exits(0, &["warning", "host.toml:5:", "every address in 10.0.0.0/24"]);
    for plain in ["10.0.0.0/24", "10.0.0.7/32", "10.0.0.7"] {
        assert_eq!(apply(plain).stderr, "");
    }
}

#[test]
fn a_dump_and_a_flow_set_read_alike() {
    let clean = "priority=9,in_port=1,tcp,dl_dst=02:00:00:00:00:0a,tp_dst=80 actions=output:2\n\
        priority=0 actions=output:3\n";
    let mut others = resaved(clean);
    others.extend([
        clean.to_uppercase(),
        clean.replace("02:00:00:00:00:0a", "02-00-00-00-00-0A"),
        clean.replace("=9", "=\"9\"").replace("=80", "=\"80\"").replace("=1", "=\"1\""),
    ]);
    let config = "bridges.b.mode = 'flows'\nflow_sets.s = { bridge = 'b', file = 'file' }";
    let scratch = Scratch::with("host.toml", config);
    let trace = "trace --json --flows file in_port=1,tcp,dl_dst=02:00:00:00:00:0a,tp_dst=80";
    assert_alike(&scratch, trace, clean, &others);
    assert_alike(&scratch, "compile host.toml", clean, &others);
}

#[test]
fn a_batch_traces_alike() {
    let clean = "in_port=web,tcp,nw_dst=10.0.0.2,tp_dst=5432\nin_port=db udp\n";
    let mut others = Vec::from_iter(resaved(clean).into_iter().map(String::into_bytes));
    others.push(format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect());
    others.push([b"# caf\xe9\n", clean.as_bytes()].concat());
    let scratch = Scratch::with("host.toml", PAIR);
    assert_alike(&scratch, "trace host.toml --fill --batch file", clean, &others);
}

#[test]
fn a_script_plays_alike_and_says_what_has_no_effect() {
    let clean = "add-br br0\n\
        add-port br-int vm network=blue mac=02:00:00:00:00:0a ips=10.0.0.7 groups=server\n\
        add Group server rules direction=ingress,protocol=udp,ports=53\n";
    let play = |script: &str| {
        let scratch = Scratch::with("host.toml", PAIR);
        scratch.run_on_input("churn host.toml --script - --threads 0 --json", script)
    };
    let result = |script: &str| {
        let report = play(script).json();
        ["transactions", "refused", "ports", "flows"].map(|key| report[key].as_u64().unwrap())
    };
    let expected = result(clean);
    assert_eq!(expected[..3], [3, 0, 3]);
    let chatty = format!("echo start\novs-vsctl set Open_vSwitch . other_config:a=1\n{clean}show")
        .replace("br0", "br0 -- set Bridge br0 stp_enable=false -- del-controller br0");
    let loud = clean.replace("udp", "UDP").replace("02:00:00:00:00:0a", "02-00-00-00-00-0A");
    for other in resaved(clean).iter().chain([&chatty, &loud.replace("53", "'\"53\"'")]) {
        assert_eq!(result(other), expected, "{other:?}");
    }
    play(&chatty).exits(0, &["`Open_vSwitch` has no", "`stp_enable` has no", "`show` has no"]);
}

#[test]
fn a_dump_with_unknown_fields_gives_a_verdict_only_where_they_cannot_matter() {
    let dump = "priority=9,udp,tun_metadata1=0x5 actions=output:7\n\
        priority=9,udp actions=output:2\n\
        priority=8,sctp,field_of_tomorrow=1 actions=conjunction(1,1/2)\n\
        priority=7,icmp,tun_metadata0=0x1122334455 actions=drop\n\
        priority=1 actions=output:3\n";
    let scratch = Scratch::with("dump", dump);
    let trace = |packet: &str| scratch.run(format!("trace --flows dump in_port=1,{packet}"));
    assert_eq!(trace("tcp --json").json()["outputs"], json!(["3"]));
    trace("udp").says(&["No verdict", "tun_metadata1=0x5"]);
    trace("sctp").says(&["No verdict", "field_of_tomorrow=1"]);
    trace("icmp").says(&["No verdict", "tun_metadata0"]);
    scratch.write("dump", "ip,nw_scr=10.0.0.1 actions=drop");
    trace("ip").exits(2, &["`nw_src`"]);
}

#[test]
fn a_pcapng_file_s_options_and_other_blocks_do_not_matter() {
    let block = |kind: u32, fields: &[u32], rest: &[u8]| {
        let mut body = Vec::from_iter(fields.iter().flat_map(|field| field.to_le_bytes()));
        body.extend(rest);
        body.resize(body.len().next_multiple_of(4), 0);
        let length = (body.len() as u32 + 12).to_le_bytes();
        [&kind.to_le_bytes()[..], &length, &body, &length].concat()
    };
    let frame = Frame::between("02:00:00:00:00:01", Frame::BROADCAST);
    let frame = frame.arp_request("10.0.0.1", "10.0.0.2");
    let length = frame.len() as u32;
    // A comment that is not UTF-8, and no end of options after it.
    let comment = b"\x01\x00\x04\x00caf\xe9";
    let section = [
        block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, !0, !0], comment),
        block(1, &[1, 0], comment),
        block(4, &[0x0002_0001], b"??"),
        block(6, &[0, 0, 1, length, length], &frame),
        block(3, &[length], &frame),
    ];
    let scratch = Scratch::with("host.toml", PAIR);
    scratch.write("capture", section.concat().repeat(2));
    let summary = scratch.run("replay host.toml capture --json").json();
    assert_eq!(summary["outputs"], json!({ "db": 4 }));

    const RAW_IP: u32 = 101;
    let raw = [block(1, &[RAW_IP, 0], &[]), block(6, &[1, 0, 1, 20, 20], &[0x45; 20])];
    scratch.write("capture", [&section[..2], &raw, &section[2..]].concat().concat());
    let summary = scratch.run("replay host.toml capture --json").json();
    assert_eq!([&summary["delivered"], &summary["dropped"], &summary["left_out"]], [2, 0, 1]);
    scratch.run("replay host.toml capture --list").says(&["     2  web ->", "     3  web ->"]);
    scratch.run("diff host.toml host.toml --traffic capture").exits(0, &["left out 1 frame"]);
    scratch.write("capture", [&section[..2], &raw].concat().concat());
    scratch.run("replay host.toml capture").exits(2, &["link type 101"]);
}
