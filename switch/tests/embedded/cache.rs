//! The megaflow cache, under change.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use flowsnap_compile::{Compile, Program};
use flowsnap_engine::{Config, Draft, Engine, Numbering, Transaction, Version, block_on_for};
use flowsnap_switch::{CachedFlow, EmbeddedSwitch, Outer, SwitchControl};
use flowsnap_testkit::world::{Dice, World};
use flowsnap_testkit::{DEADLINE, wait_until};
use flowsnap_xlate::{Datapath, Translator};

use crate::{A, B, HOSTS, both_ways, datapath, embedded};

fn stale_flows(switch: &EmbeddedSwitch, datapath: &Datapath) -> usize {
    let mut translator = Translator::new();
    let flows = switch.megaflows().into_iter();
    let mut fresh =
        |it: &CachedFlow| translator.translate(datapath, it.start(), it.packet()).clone();
    flows.filter(|it| it.is_outdated() || it.translation().actions() != fresh(it).actions()).count()
}

#[test]
fn packets_that_flows_cannot_tell_apart_share_one_translation() {
    let switch = embedded("udp,tp_dst=53 actions=output:2");
    let mut handler = switch.handler();
    for port in 1..=100 {
        assert_eq!(handler.inject("p1", both_ways(HOSTS[0]).0.udp(port, 53)).ports(), ["p2"]);
    }
    assert!(handler.inject("p1", both_ways(HOSTS[0]).0.udp(1, 54)).loss().is_some());
    let stats = switch.stats();
    assert_eq!((stats.hits, stats.translations, stats.megaflows), (99, 2, 2));
}

#[test]
fn a_new_program_decides_the_very_next_frame() {
    let (switch, frame) = (embedded("actions=output:2"), both_ways(HOSTS[0]).0.udp(1, 2));
    let mut handler = switch.handler();
    assert_eq!(handler.inject("p1", &frame).ports(), ["p2"]);
    switch.install_datapath(datapath("actions=output:3"));
    assert_eq!(handler.inject("p1", &frame).ports(), ["p3"]);
    assert_eq!(switch.stats().megaflows, 1);
}

#[test]
fn a_tunnel_that_takes_a_ports_number_meets_none_of_its_flows() {
    let open = |name: &str, mac: &str, more: &str| {
        format!(
            "ports.{name} = {{ network = 'net', mac = '{mac}', port_security = false{more} }}\n"
        )
    };
    let (vm1, vm2) = (open("vm1", B, ""), open("vm2", A, ""));
    let overlay = "networks.net.vni = 7\nhosts.far.vtep = '192.0.2.9'\n";
    let start = Config::from_toml(&format!("networks.net = {{}}\n{vm1}{vm2}")).unwrap();
    let mut draft = Draft::new(&start, None, Numbering::Engine, Version::FIRST).unwrap();
    let switch = EmbeddedSwitch::new(&Program::compile(&draft.snapshot()));
    let (frame, number) = (both_ways(HOSTS[0]).0.udp(1, 2), switch.datapath().port_named("vm2"));
    assert_eq!(switch.inject("vm2", &frame).ports(), ["vm1"]);

    for next in [format!("networks.net = {{}}\n{vm1}"), format!("{overlay}{vm1}")] {
        draft.apply(&Transaction::replace(Config::from_toml(&next).unwrap())).unwrap();
        switch.install(&Program::compile(&draft.snapshot()));
        switch.revalidate();
    }
    assert_eq!(switch.datapath().port_named("_vxlan"), number);
    let outer = Outer::new([192, 0, 2, 9].into(), [192, 0, 2, 1].into(), 7);
    assert_eq!(switch.inject(outer, &frame).ports(), ["vm1"]);
}

#[test]
fn a_large_sweep_changes_and_retires_only_the_right_flows() {
    let flows = |changed| -> String {
        let flow =
            |port| format!("udp,tp_dst={port} actions=output:{}\n", 2 + u8::from(port <= changed));
        (1..=1000).map(flow).collect()
    };
    let switch = embedded(&flows(0)).with_revalidators(2);
    let mut handler = switch.handler();
    for port in (1..=1000).rev() {
        switch.set_time(Duration::from_secs(if port > 900 { 0 } else { 10 }));
        handler.inject("p1", both_ways(HOSTS[0]).0.udp(1, port));
    }
    let next = datapath(&flows(300));
    switch.install_datapath(next.clone());
    assert_eq!(stale_flows(&switch, &next), 300);
    let sweep = switch.revalidate();
    assert_eq!((sweep.changed, sweep.current, sweep.confirmed, sweep.idle), (300, 600, 0, 100));
    assert_eq!((stale_flows(&switch, &next), switch.revalidate().current), (0, 900));

    assert_eq!(handler.inject("p1", both_ways(HOSTS[0]).0.udp(1, 7)).ports(), ["p3"]);
    assert_eq!(switch.stats().hits, 1);
}

fn config(world: &World) -> Config {
    Config::from_json(&world.to_json()).unwrap()
}

#[test]
fn the_cache_catches_up_unprompted_with_changes_made_under_traffic() {
    let mut dice = Dice::new(3);
    let mut world = dice.world();
    let engine = Engine::builder(config(&world)).start().unwrap();
    let (switch, mut running) = flowsnap_switch::follow(engine.watch()).unwrap();
    switch.set_time(Duration::ZERO);
    let (frames, done) = (dice.traffic(&world), AtomicBool::new(false));
    let handlers = switch.start_handlers(2, drop).unwrap();
    let last = thread::scope(|scope| {
        scope.spawn(|| {
            for (port, frame) in frames.iter().cycle().take_while(|_| !done.load(Relaxed)) {
                handlers.send(port.as_str(), frame.clone());
            }
        });
        let last = (0..30).try_fold(None, |_, _| {
            dice.change(&mut world);
            let version = engine.submit(Transaction::replace(config(&world))).wait().ok()?;
            block_on_for(DEADLINE, running.until(|it| it.snapshot().version() == version))
        });
        done.store(true, Relaxed);
        last.flatten().expect("every change is installed")
    });
    drop(handlers);
    wait_until("a fresh cache", || stale_flows(&switch, last.datapath()) == 0);
    assert!(switch.stats().megaflows > 10 && switch.stats().hits > 0, "{switch:?}");
}

#[test]
fn handler_threads_keep_each_conversation_in_order() {
    let (switch, sent) = (embedded("actions=output:2"), Arc::new(Mutex::new(Vec::new())));
    let sink = Arc::clone(&sent);
    let handlers =
        switch.start_handlers(3, move |outcome| sink.lock().unwrap().push(outcome)).unwrap();
    let frame = |host: u8, count: u8| [[host; 6], [2; 6], [0x90, 0, count, 0, 0, 0]].concat();
    for count in 0..200 {
        (0..10).for_each(|host| handlers.send("p1", frame(host, count)));
    }
    drop(handlers);
    let sent = sent.lock().unwrap();
    for host in 0..10 {
        let frames = sent.iter().map(|outcome| &outcome.deliveries()[0].frame);
        assert!(frames.filter(|frame| frame[0] == host).map(|frame| frame[14]).eq(0..200));
    }
}
