//! Limits, counters, logs and the rules that do more than allow or deny, frame by frame.

mod counters;
mod helpers;
mod limits;
mod rejections;
mod reports;
mod stateless;

use crate::guests::{BASICS, guest};
use crate::lab::{End, Lab};

/// `vm1` and `vm3` may do anything. `vm2` has these `rules`, in the group `own`, and further `keys`.
fn site(rules: &[&str], keys: &str) -> String {
    let rules = Vec::from_iter(rules.iter().map(|rule| format!("{{ {rule} }}"))).join(", ");
    let [one, three] = [1, 3].map(|index| guest(index, "groups = ['all']"));
    let two = guest(2, &format!("groups = ['own']\n{keys}"));
    format!("{BASICS}[groups.own]\nrules = [{rules}]\n{one}{two}{three}")
}

/// A balancer at 10.0.9.9 whose backend is port `port` of `vm2`. With it, the host has a gateway's flows.
fn balancer(protocol: &str, port: u16) -> String {
    format!(
        "[balancers.front]\nnetwork = 'net'\naddress = '10.0.9.9'\nprotocol = '{protocol}'\n\
         port = {port}\nbackends = ['{}']\n",
        crate::guests::ipv4(2)
    )
}

impl Lab {
    /// How many of `frames` come out, all at `to`.
    #[track_caller]
    fn passes(&mut self, from: &str, frames: impl Iterator<Item: Into<Vec<u8>>>, to: &str) -> u64 {
        let sent = self.exchange(&End::from(from), &Vec::from_iter(frames.map(Into::into)));
        assert!(sent.iter().all(|(end, _)| *end == to), "not all went to {to}");
        sent.len() as u64
    }
}
