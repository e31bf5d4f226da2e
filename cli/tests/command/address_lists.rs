//! Address lists as other tools export them.

use flowsnap::Config;

use crate::run::Scratch;

const HOST: &str = "[address_sets.listed]\nfile = 'list'";

fn addresses(list: &str) -> String {
    let scratch = Scratch::with("list", list);
    let config = Config::load(scratch.write("host.toml", HOST)).unwrap();
    let set = config.address_sets().get("listed").unwrap();
    Vec::from_iter(set.addresses().iter().map(ToString::to_string)).join(" ")
}

#[test]
fn a_range_has_both_its_ends_and_no_more() {
    assert_eq!(addresses("10.0.0.3-10.0.0.8"), "10.0.0.3 10.0.0.4/30 10.0.0.8");
    assert_eq!(addresses("\"10.1.0.0 - 10.2.255.255\","), "10.1.0.0/16 10.2.0.0/16");
    assert_eq!(addresses("0.0.0.0-255.255.255.255\n10.0.0.1-10.0.0.1"), "0.0.0.0/0 10.0.0.1");
    assert_eq!(addresses("fd00::f-fd00::11"), "fd00::f fd00::10/127");
    assert_eq!(addresses("::-ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"), "::/0");
    assert_eq!(addresses("10.8.0.0/255.255.252.0"), "10.8.0.0/22");
}

#[test]
fn an_ipset_is_read_as_saved_or_as_listed() {
    let saved = "create vpn hash:net family inet hashsize 64 maxelem 99 timeout 0 comment\n\
        add vpn 10.4.0.0/16 timeout 0 comment \"no nomatch here\"\nadd vpn 192.0.2.5\n";
    let listed = "Name: vpn\nType: hash:net\nRevision: 7\nHeader: family inet hashsize 64\n\
        Size in memory: 504\nReferences: 0\nNumber of entries: 2\nMembers:\n\
        10.4.0.0/16 timeout 0\n192.0.2.5\n";
    assert_eq!([saved, listed].map(addresses), ["10.4.0.0/16 192.0.2.5"; 2]);
}

#[test]
fn what_would_match_other_addresses_than_it_lists_is_refused() {
    let scratch = Scratch::with("host.toml", HOST);
    for (list, cause) in [
        ("add a 10.0.0.0/8\nadd a 10.1.0.0/16 nomatch", "no `nomatch`"),
        ("\ncreate a hash:ip netmask 24", "no `netmask`"),
        ("\ncreate a hash:ip,port", "more than addresses"),
        ("add a 10.0.0.1\nadd b 10.0.0.2", "two ipsets"),
        ("\n10.0.0.9-10.0.0.1", "not a range"),
        ("\n10.0.0.9-fd00::1", "not a range"),
        ("\n10.0.0.0/255.0.255.0", "prefix length"),
        ("Name: a\n10.0.0.1 10.0.0.2", "not an IPv4"),
    ] {
        scratch.write("list", list);
        scratch.run("apply host.toml").exits(2, &["list:2:", cause]);
    }
    scratch.write("list", "create a hash:ip\n");
    scratch.run("apply host.toml").exits(0, &["lists nothing"]);
}
