//! What a mirror holds in place, and what it lets go.

use flowsnap_engine::{Config, Draft, Kind, Numbering, Transaction, Version};

const MIRRORED: &str = "
    networks.blue = {}
    ports.vm = { network = 'blue', mac = '02:00:00:00:00:01' }
    ports.ids = { bridge = 'br-int' }
    mirrors.m = { ports = ['vm'], direction = 'to', output = 'ids' }
";

fn delete(objects: &[(Kind, &str)]) -> Result<Draft, String> {
    let config = Config::from_toml(MIRRORED).unwrap();
    let mut draft = Draft::new(&config, None, Numbering::Engine, Version::FIRST).unwrap();
    let mut change = Transaction::new();
    for &(kind, name) in objects {
        change.delete(kind, name);
    }
    draft.apply(&change).map_err(|error| error.path())?;
    Ok(draft)
}

#[test]
fn a_watched_port_may_go_and_what_is_left_is_valid() {
    let snapshot = delete(&[(Kind::Port, "vm")]).unwrap().snapshot();
    assert!(snapshot.local_mirrors().next().unwrap().ports.is_empty());
    Draft::new(snapshot.config(), None, Numbering::Engine, Version::FIRST).unwrap();
}

#[test]
fn a_mirror_and_its_output_on_the_networks_bridge_go_only_together() {
    assert_eq!(delete(&[(Kind::Port, "ids")]).unwrap_err(), "mirrors.m.output");
    assert_eq!(delete(&[(Kind::Mirror, "m")]).unwrap_err(), "ports.ids.bridge");
    delete(&[(Kind::Mirror, "m"), (Kind::Port, "ids")]).unwrap();
}

#[test]
fn the_last_network_cannot_take_the_outputs_bridge_away() {
    let refusal = delete(&[(Kind::Port, "vm"), (Kind::Network, "blue")]).unwrap_err();
    assert_eq!(refusal, "ports.ids.bridge");
}

#[test]
fn a_mirror_is_written_as_it_is_read() {
    let config = Config::from_toml(MIRRORED).unwrap();
    assert_eq!(Config::from_json(&config.to_json()).unwrap(), config);
}

#[test]
fn a_watched_port_on_another_host_gets_a_warning() {
    let text =
        MIRRORED.replace("mac =", "host = 'a', mac =").replace("bridge =", "host = 'b', bridge =");
    let warnings = Config::from_toml(&text).unwrap().warnings();
    assert!(warnings[0].cause().contains("`vm` is not mirrored"), "{warnings:?}");
}

#[test]
fn a_mirror_whose_port_has_gone_applies_again_and_a_slip_is_still_refused() {
    let mut draft = delete(&[(Kind::Port, "vm")]).unwrap();
    let held = draft.snapshot().config().clone();
    let saved = Config::from_toml(&held.to_toml()).unwrap();
    assert!(saved == held && saved.warnings()[0].cause().contains("no port `vm`"));
    let mut fresh = Draft::new(&Config::new(), None, Numbering::Engine, Version::FIRST).unwrap();
    assert!(fresh.apply(&Transaction::replace(held.clone())).is_err());
    fresh.apply(&Transaction::replace(saved)).unwrap();

    let mirror = held.get(Kind::Mirror, "m").unwrap();
    draft.apply(&Transaction::replace(held)).unwrap();
    draft.apply(Transaction::new().put("m", mirror.clone())).unwrap();
    assert!(draft.apply(Transaction::new().put("copy", mirror)).is_err());
}
