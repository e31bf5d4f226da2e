//! The CNI plugin on the kernel datapath.

#[path = "../command/cni/node.rs"]
mod node;

use flowsnap_testkit::Switch;
use serde_json::Value;

use self::node::{Container, Node};

#[test]
fn containers_talk_and_keep_their_offloads() {
    let node = Node::start(Switch::start_on_kernel, "system");
    let [client, server] = ["client", "server"].map(Container::new);
    node.add(&client);
    node.add(&server);
    assert!(client.offloads_checksums());
    client.talk_to(&server, "10.5.0.3:80");
    client.talk_to(&server, "[fd05::3]:80");

    node.call("DEL", &client, Value::Null).unwrap();
    assert_eq!(node.parts(), [1, 1, 2]);
    assert_eq!(node.switch.vsctl("list-ports br-int").matches("cni").count(), 1);
}
