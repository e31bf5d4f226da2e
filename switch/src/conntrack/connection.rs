//! One connection, and how packets move it along.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use flowsnap_engine::{Family, Helper};
use flowsnap_flow::NatKind;
use flowsnap_flow::protocol::ip_proto;

use super::tcp::Tcp;
use super::tuple::{Role, Tuple};

/// What a packet does to the connection that it belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    /// It repeats the opening.
    Unanswered,
    Established,
    /// It does not fit.
    Invalid,
    /// The connection was over, and this packet starts another on its tuple.
    Reopened,
}

#[derive(Debug)]
enum State {
    Tcp(Tcp),
    Unanswered,
    Answered,
}

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) forward: Tuple,
    /// What replies look like. Without translation it is `forward` reversed.
    pub(super) reverse: Tuple,
    /// The end that is translated.
    pub(super) nat: Option<NatKind>,
    pub(super) mark: u32,
    pub(super) label: u128,
    pub(super) helper: Option<Helper>,
    /// Another connection has announced it.
    pub(super) is_related: bool,
    state: State,
    last_seen: Duration,
}

impl Connection {
    /// The connection that a packet opens, unless it cannot open one.
    pub(super) fn open(forward: Tuple, role: &Role, now: Duration) -> Option<Self> {
        let state = match role {
            Role::Tcp(segment) => State::Tcp(Tcp::open(segment)?),
            Role::IcmpRequest | Role::Datagram => State::Unanswered,
            Role::IcmpReply | Role::Error => return None,
        };
        let reverse = forward.reversed();
        let (nat, helper) = (None, None);
        Some(Self {
            forward,
            reverse,
            nat,
            mark: 0,
            label: 0,
            helper,
            is_related: false,
            state,
            last_seen: now,
        })
    }

    pub(super) fn follow(&mut self, role: &Role, is_reply: bool, now: Duration) -> Progress {
        let progress = match (&mut self.state, role) {
            (State::Tcp(tcp), Role::Tcp(segment)) => tcp.follow(segment, is_reply),
            (State::Tcp(_), _) => Progress::Invalid,
            (State::Unanswered, _) if !is_reply => Progress::Unanswered,
            (state, _) => {
                *state = State::Answered;
                Progress::Established
            }
        };
        if progress != Progress::Invalid {
            self.last_seen = now;
        }
        progress
    }

    /// What another host needs to go on with it, if it is TCP or UDP and has not closed.
    pub(super) fn if_open(&self, now: Duration) -> Option<flowsnap_compile::Connection> {
        let ends = |tuple: &Tuple| {
            let address = |bits: u128| match tuple.family {
                Family::Ipv4 => IpAddr::from((bits as u32).to_be_bytes()),
                Family::Ipv6 => IpAddr::from(bits.to_be_bytes()),
            };
            [0, 1].map(|end| SocketAddr::new(address(tuple.addresses[end]), tuple.ports[end]))
        };
        let is_open = match &self.state {
            State::Tcp(tcp) => !tcp.has_closed(),
            State::Unanswered | State::Answered => self.forward.protocol == ip_proto::UDP,
        };
        (is_open && !self.has_expired(now)).then(|| flowsnap_compile::Connection {
            protocol: self.forward.protocol,
            original: ends(&self.forward),
            reply: ends(&self.reverse),
            mark: self.mark,
            label: self.label,
        })
    }

    pub(super) fn has_expired(&self, now: Duration) -> bool {
        let idle_limit = match &self.state {
            State::Tcp(tcp) => tcp.idle_limit(),
            State::Unanswered => Duration::from_secs(60),
            State::Answered => Duration::from_secs(30),
        };
        now.saturating_sub(self.last_seen) >= idle_limit
    }
}
