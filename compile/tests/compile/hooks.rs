//! What hooks cost, and that their flows follow from the configuration alone.

use flowsnap_engine::{Config, Snapshot};
use flowsnap_testkit::workload::mac;
use flowsnap_testkit::world::Dice;

use crate::Compiled;

fn site(ports: u16) -> String {
    let port = |it| format!("ports.vm{it} = {{ network = 'net', mac = '{}' }}\n", mac(it));
    format!("networks.net = {{}}\n{}", String::from_iter((1..=ports).map(port)))
}

#[test]
fn a_hook_costs_its_own_flows_and_a_few_more_and_leaves_none_behind() {
    let mut compiled = Compiled::from_toml(&site(100));
    let before = compiled.flows().count();
    let hook = |direction, flows| {
        format!("{}flow_sets.h = {{ hook = '{direction}', flows = [{flows}] }}", site(100))
    };
    compiled.reload(&hook("egress", "'udp,actions=drop'"));
    assert_eq!(compiled.flows().count(), before + 1 + 3);
    assert_eq!(
        compiled.reload(&hook("egress", "'udp,actions=drop', 'in_port=vm1,actions=drop'")),
        1
    );
    compiled.reload(&hook("ingress", "'udp,actions=drop'"));
    assert_eq!(compiled.flows().count(), before + 1 + 7);
    compiled.reload(&site(100));
    assert_eq!(compiled.flows().count(), before);
}

#[test]
fn any_history_is_compiled_as_its_end_is() {
    let (mut dice, mut compiled) = (Dice::new(0), Compiled::from_toml(""));
    let mut lines = [const { String::new() }; 7];
    let port = |dice: &mut Dice, index: u8| {
        let network = dice.one_of(["a", "b"]);
        let keys =
            dice.one_of(["", ", port_security = false", ", host = 'far'", ", groups = ['g']"]);
        let mac = mac(u16::from(1 + index + 10 * dice.below(2)));
        format!("ports.vm{index} = {{ network = '{network}', mac = '{mac}'{keys} }}\n")
    };
    (0..4).for_each(|index| lines[usize::from(index)] = port(&mut dice, index));
    for _ in 0..300 {
        let (index, named) = (dice.below(7), dice.below(4));
        let (direction, key) =
            dice.one_of([("egress", "in_port"), ("ingress", "in_port"), ("ingress", "out_port")]);
        lines[usize::from(index)] = match index {
            0..4 => port(&mut dice, index),
            _ if dice.chance(40) => String::new(),
            _ => format!(
                "flow_sets.h{index} = {{ hook = '{direction}', flows = '{key}=vm{named},actions=drop' }}\n"
            ),
        };
        let fixed =
            "hosts.far.vtep = '192.0.2.2'\nnetworks = { a.vni = 1, b = {} }\ngroups.g = {}\n";
        compiled.reload(&(fixed.to_owned() + &lines.concat()));
    }
}

#[test]
fn a_network_is_refused_whose_floods_hooks_would_take_past_the_switchs_limit() {
    let admit = |named: u16| {
        let flows =
            String::from_iter((1..=named).map(|it| format!("'out_port=vm{it},actions=drop',")));
        let hook = format!("flow_sets.h = {{ hook = 'ingress', flows = [{flows}] }}");
        let snapshot =
            Snapshot::new(&Config::from_toml(&(site(600) + &hook)).unwrap(), None).unwrap();
        flowsnap_compile::admit(&snapshot, &["net".into()]).map_err(|error| error.to_string())
    };
    assert_eq!(admit(300), Ok(()));
    assert!(admit(600).unwrap_err().contains("hooks name fewer ports"));
}
