//! The CNI plugin, with Debian's IPAM plugins and real packets.

mod failures;
mod life;
mod node;

use flowsnap_testkit::Switch;

use self::node::{Answer, Node};
use crate::run::assert_mentions;

fn node() -> Node {
    Node::start(Switch::start_in, "netdev")
}

#[track_caller]
fn assert_fails(answer: Answer, code: u32, phrase: &str) {
    let error = answer.unwrap_err();
    assert_eq!(error["code"], code, "{error}");
    assert_mentions(&format!("{} {}", error["msg"], error["details"]), &[phrase]);
}
