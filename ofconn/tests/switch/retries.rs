//! A change that the switch has refused fails again when it is sent again.

use flowsnap_engine::{Kind, Port, Version};
use flowsnap_testkit::Switch;

use crate::rig::*;

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_retry_fails_as_the_first_try_did_and_the_changes_around_it_do_not() {
    let too_large = format!("actions={}", ["output:1"; 5000].join(","));
    let refused = [
        (Kind::FlowSet, flow_sets(&[("bad", &[&too_large])])),
        (Kind::Port, flow_sets(&[]) + "ports.bad = { bridge = 'br0', type = 'nonesuch' }"),
        (Kind::Bridge, flow_sets(&[]) + "bridges.bad.external = true"),
    ];
    let switch = Switch::start();
    let rig = Rig::start(&switch, &flow_sets(&[]));
    let installed = |version: Version| wait(rig.connector.installed(version));
    for (kind, config) in refused {
        let error = rig.change(&config).unwrap_err();
        assert_eq!(rig.change(&config), Err(error.clone()), "the whole document again");
        assert_eq!(rig.connector.status().refusal_of(kind, "bad"), Some(&error));

        // None is waited for, so they share rounds.
        let bad = parse(&config).get(kind, "bad").unwrap();
        let labelled = bad.clone().with_labels([("try".into(), "3".into())].into());
        let versions = [bad, labelled].map(|bad| {
            let other = rig.submit(|change| change.put_port("good", Port::plain("br0")));
            (other, rig.submit(|change| change.put("bad", bad)))
        });
        assert_eq!(installed(versions[0].0), Ok(()));
        for (_, retry) in versions {
            assert_eq!(installed(retry), Err(error.clone()));
        }
        assert_eq!(installed(versions[1].0), Ok(()));
        rig.change(&flow_sets(&[])).unwrap();
    }
}
