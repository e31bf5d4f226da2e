//! A host agent in miniature: it boots a hundred guests at once, then tightens their firewall.
//! Kill it and start it again, and it has them all, with no change made.
//!
//! ```text
//! cargo run --example agent --features state -- STATE_DIR           # on the embedded switch
//! cargo run --example agent --features state -- STATE_DIR RUN_DIR   # on a scratch Open vSwitch
//! ```

use std::env;
use std::error::Error;

use flowsnap::{Config, Flowsnap, Group, MacAddr, Network, Port, Protocol, Rule, Transaction};

const GUESTS: u8 = 100;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args_os().skip(1);
    let state_dir = arguments.next().ok_or("usage: agent STATE_DIR [RUN_DIR]")?;

    // Only the first start uses this. Later ones go on from what the folder holds.
    let mut config = Config::new();
    config.put("blue", Network::local());
    config.put("guests", Group::new().rule(Rule::egress()).rule(ssh()));

    let builder = Flowsnap::builder(config).state(state_dir);
    let switch = match arguments.next() {
        Some(run_dir) => builder.ovs(run_dir).start().await?,
        None => builder.embedded().start().await?,
    };
    let found = switch.snapshot();
    println!("started at version {} with {} guests", found.version(), found.ports().len());

    boot_guests(&switch).await?;
    tighten_firewall(&switch).await?;

    // flowsnap keeps the switch right for as long as its handle lives.
    println!("running until killed");
    std::future::pending().await
}

fn ssh() -> Rule {
    Rule::ingress().with_protocol(Protocol::TCP).port(22)
}

async fn boot_guests(switch: &Flowsnap) -> Result<(), Box<dyn Error>> {
    let found = switch.snapshot();
    // Each guest is a transaction of its own. Queued together, they share snapshots, writes to
    // the disk and bundles.
    let mut answers = Vec::new();
    for guest in 1..=GUESTS {
        let name = format!("guest{guest}");
        if found.ports().contains_key(name.as_str()) {
            continue;
        }
        let mac = MacAddr::new([2, 0, 0, 0, 0, guest]);
        let port =
            Port::on("blue", mac).ip([10, 0, 0, guest]).group("guests").with_type("internal");
        let mut change = Transaction::new();
        change.put_port(name, port);
        answers.push(switch.enqueue(change).await);
    }
    for answer in answers {
        answer.await?;
    }
    for guest in 1..=GUESTS {
        switch.port_active(&format!("guest{guest}")).await?;
    }
    let (snapshots, flows) = (switch.stats().engine.snapshots, switch.status().flows());
    println!("{GUESTS} guests are active, after {snapshots} snapshots, with {flows} flows");
    Ok(())
}

async fn tighten_firewall(switch: &Flowsnap) -> Result<(), Box<dyn Error>> {
    // A mistake is refused by name, and changes nothing.
    let mut mistake = Transaction::new();
    mistake.delete_group("guests");
    if let Err(refusal) = switch.commit(mistake).await {
        println!("refused: {refusal}");
    }

    let tight = Group::new().rule(Rule::egress()).rule(ssh().with_remote_group("guests"));
    if switch.snapshot().groups().get("guests").is_none_or(|now| **now != tight) {
        let mut change = Transaction::new();
        change.put_group("guests", tight);
        switch.commit(change).await?;
    }
    let version = switch.snapshot().version();
    switch.installed(version).await?;
    println!("version {version} is installed: only guests reach each other's ssh");
    Ok(())
}
