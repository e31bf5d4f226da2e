//! A host agent in miniature: it boots a hundred guests at once, then tightens their firewall.
//!
//! ```text
//! cargo run --example agent                 # on the embedded switch
//! cargo run --example agent -- RUN_DIR      # on a scratch Open vSwitch, which it takes charge of
//! ```

use std::env;
use std::error::Error;

use flowsnap::{Config, Flowsnap, Group, MacAddr, Network, Port, Protocol, Rule, Transaction};

const GUESTS: u8 = 100;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let ssh = Rule::ingress().with_protocol(Protocol::TCP).port(22);
    let mut config = Config::new();
    config.put("blue", Network::local());
    config.put("guests", Group::new().rule(Rule::egress()).rule(ssh.clone()));

    let builder = Flowsnap::builder(config);
    let switch = match env::args_os().nth(1) {
        Some(run_dir) => builder.ovs(run_dir).start().await?,
        None => builder.embedded().start().await?,
    };

    // Each guest is a transaction of its own. Queued together, they share snapshots and bundles.
    let mut answers = Vec::new();
    for guest in 1..=GUESTS {
        let mac = MacAddr::new([2, 0, 0, 0, 0, guest]);
        let port =
            Port::on("blue", mac).ip([10, 0, 0, guest]).group("guests").with_type("internal");
        let mut change = Transaction::new();
        change.put_port(format!("guest{guest}"), port);
        answers.push(switch.enqueue(change).await);
    }
    for (guest, answer) in (1..).zip(answers) {
        answer.await?;
        switch.port_active(&format!("guest{guest}")).await?;
    }
    let (snapshots, flows) = (switch.stats().engine.snapshots, switch.status().flows());
    println!("{GUESTS} guests are active, after {snapshots} snapshots, with {flows} flows");

    // A mistake is refused by name, and changes nothing.
    let mut mistake = Transaction::new();
    mistake.delete_group("guests");
    if let Err(refusal) = switch.commit(mistake).await {
        println!("refused: {refusal}");
    }

    let mut change = Transaction::new();
    change.put_group(
        "guests",
        Group::new().rule(Rule::egress()).rule(ssh.with_remote_group("guests")),
    );
    let version = switch.commit(change).await?;
    switch.installed(version).await?;
    println!("version {version} is installed: only guests reach each other's ssh");
    Ok(())
}
