//! BFD values that the switch would ignore.

use flowsnap_engine::{Config, Numbering, Port, Transaction, check_as_change, excesses};

use crate::{change, config, draft};

fn with_bfd(setting: &str) -> String {
    format!("bridges.b = {{}}\nports.p = {{ bridge = 'b', bfd = {{ {setting} }} }}")
}

#[test]
fn each_is_refused_in_a_change_and_runs_as_a_problem_if_it_is_stored() {
    for setting in [
        "mult = 0",
        "mult = 256",
        "min_rx = 0",
        "min_tx = 3000000000",
        "decay_min_rx = 'soon'",
        "cpath_down = 'yes'",
        "bfd_local_src_mac = '02:00'",
        "bfd_dst_ip = 'fe80::1'",
    ] {
        let (text, key) = (with_bfd(setting), setting.split(' ').next().unwrap());
        let replace = Transaction::replace(config(&text));
        let refusal = draft(&with_bfd(""), Numbering::Engine).apply(&replace).unwrap_err();
        assert_eq!(refusal.path(), format!("ports.p.bfd.{key}"));
        assert_eq!(check_as_change(&config(&text), None, Config::new), Err(refusal));

        let mut stored = draft(&text, Numbering::Engine);
        assert_eq!(check_as_change(&config(&text), None, || config(&text)), Ok(()));
        let port = Port::clone(stored.snapshot().ports().get("p").unwrap());
        stored.apply(&change(|it| it.put_port("p", port.with_mtu(1400)))).unwrap();
        assert!(excesses(&stored.snapshot()).next().unwrap().contains(key));
        stored.apply(&change(|it| it.put_port("p", Port::plain("b")))).unwrap();
        assert_eq!(excesses(&stored.snapshot()).count(), 0);
    }
}

#[test]
fn every_sort_of_value_that_the_switch_reads_is_taken() {
    let all = "mult = 255, min_rx = 1, decay_min_rx = 0, oam = 'True', bfd_src_ip = '169.254.1.1', \
               bfd_remote_dst_mac = '02-00-00-00-00-01'";
    assert_eq!(check_as_change(&config(&with_bfd(all)), None, Config::new), Ok(()));
}
