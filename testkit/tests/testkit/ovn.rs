use flowsnap_testkit::{Frame, Ovn, Switch};

#[test]
#[ignore = "needs Open vSwitch and OVN: run scripts/test"]
fn ovn_switches_a_frame_between_its_ports() {
    let switch = Switch::start();
    let ovn = Ovn::start(&switch);
    ovn.nbctl("ls-add net -- lsp-add net a -- lsp-add net b -- lsp-add net c");
    ovn.nbctl("lsp-set-addresses b 02:00:00:00:00:02");
    ovn.plug(["a", "b", "c"]);
    ovn.await_ports(3);
    ovn.nbctl("--wait=hv sync");

    let link = Frame::between("02:00:00:00:00:01", "02:00:00:00:00:02");
    assert_eq!(switch.inject("a", link.ip("10.0.0.1", "10.0.0.2").udp(1, 2)).ports(), ["b"]);
}
