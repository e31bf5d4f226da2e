//! Turns the copies that `log`, `log_denied` and `audit` send up into reports, and works out how many
//! never came.
//!
//! The switch counts each packet that it would report, before any meter. What is left after those that
//! were heard is what was left out, whether a meter or a full queue took it.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::net::IpAddr;
use std::time::Duration;

use flowsnap_compile::{Compile, Directory, Judgement, Program, Question};
use flowsnap_engine::{Direction, Name, Protocol, Verdict};
use flowsnap_flow::OfPort;

use crate::Asked;
use crate::frame::Datagram;

/// The switch brings its counts up to date twice a second.
const BETWEEN_COUNTS: Duration = Duration::from_secs(1);
/// So many of a port's last reports are remembered, to know them again.
const REMEMBERED: usize = 64;

/// One line of the packet log.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogEntry {
    /// A packet that a rule, or `log_denied`, reports.
    Packet(PacketReport),
    /// Reports that came too fast to be made or read.
    #[non_exhaustive]
    LeftOut {
        /// Whose they were. `None` for those that a slow reader has missed, of any port.
        port: Option<Name>,
        /// How many.
        reports: u64,
    },
}

/// The entry for so many others that a reader has missed.
pub fn missed(reports: u64) -> LogEntry {
    LogEntry::LeftOut { port: None, reports }
}

/// A packet, and what one port's rules said of it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PacketReport {
    /// The port.
    pub port: Name,
    /// Whether the packet was leaving its guest or entering it.
    pub direction: Direction,
    /// The verdict; for an audit rule, the one that it would have given.
    pub verdict: Verdict,
    /// Whether the rule only audits.
    pub is_audit: bool,
    /// The rule's group. `None` if no rule matched.
    pub group: Option<Name>,
    /// The rule's name, if it has one.
    pub rule: Option<Name>,
    /// Its place among its group's rules, from 0.
    pub rule_index: Option<usize>,
    /// The packet's protocol.
    pub protocol: Protocol,
    /// Its source.
    pub from: IpAddr,
    /// Its source port, if it has one.
    pub from_port: Option<u16>,
    /// Its destination.
    pub to: IpAddr,
    /// Its destination port, if it has one.
    pub to_port: Option<u16>,
}

/// The reports of one switch. Times count from any moment, and never go back.
#[derive(Debug, Default)]
pub struct Logbook {
    program: Program,
    accounts: HashMap<OfPort, Account>,
    hashing: RandomState,
    count_at: Option<Duration>,
    /// Whether anything was heard since the last count.
    is_lively: bool,
    entries: Vec<LogEntry>,
}

#[derive(Debug, Default)]
struct Account {
    /// The packets that the switch would have reported, as it last said.
    counted: u64,
    /// Those that were heard, said to be left out, or came before we listened.
    explained: u64,
    /// The packets whose second copy may yet come.
    twins: Recent,
    /// The connections that an audit rule may report once more.
    audited: Recent,
}

#[derive(Debug, Default)]
struct Recent(VecDeque<u64>);

impl Recent {
    fn remember(&mut self, digest: u64) {
        self.0.truncate(REMEMBERED - 1);
        self.0.push_front(digest);
    }

    /// Whether it was remembered until now.
    fn take(&mut self, digest: u64) -> bool {
        self.0.iter().position(|it| *it == digest).and_then(|at| self.0.remove(at)).is_some()
    }
}

impl Logbook {
    /// Reports by `program` from now on. It costs what has changed.
    pub fn follow(&mut self, program: &Program) {
        let old = mem::replace(&mut self.program, program.clone());
        for change in old.directory().reporters().diff(program.directory().reporters()) {
            if change.old.is_some() {
                self.accounts.remove(change.key);
            }
        }
    }

    /// Starts afresh from the switch's count for each port.
    pub fn start(&mut self, counts: impl Iterator<Item = (OfPort, u64)>) {
        let account = |count| Account { counted: count, explained: count, ..Account::default() };
        self.accounts = counts.map(|(port, count)| (port, account(count))).collect();
    }

    /// Takes in a packet, if it has come up to be reported.
    pub fn hear(&mut self, Asked { question, packet, frame }: Asked<'_>, now: Duration) {
        if !matches!(question, Question::Report | Question::RuleReport) {
            return;
        }
        self.count_at.get_or_insert(now + BETWEEN_COUNTS);
        self.is_lively = true;
        let Some(judgement) = self.program.directory().judgement(packet) else { return };
        let account = self.accounts.entry(judgement.port).or_default();
        let digest = self.hashing.hash_one((frame, judgement.direction, judgement.rule));
        if question == Question::RuleReport && account.twins.take(digest) {
            return;
        } else if question == Question::Report && judgement.rule.is_some() {
            account.twins.remember(digest);
        }
        account.explained += 1;
        let Some(report) = report(&self.program, judgement, frame) else { return };
        if report.is_audit {
            let digest = self.hashing.hash_one(&report);
            if account.audited.take(digest) && judgement.may_repeat {
                return;
            }
            account.audited.remember(digest);
        }
        self.entries.push(LogEntry::Packet(report));
    }

    /// When [`is_count_due`](Self::is_count_due) will next say so.
    pub fn deadline(&self) -> Option<Duration> {
        self.count_at
    }

    /// Whether it is time for [`count`](Self::count). It says so once.
    pub fn is_count_due(&mut self, now: Duration) -> bool {
        self.count_at.take_if(|due| *due <= now).is_some()
    }

    /// Takes in the switch's count for each port. A packet may be counted before it is heard, so each
    /// count is settled only with the next.
    pub fn count(&mut self, counts: impl Iterator<Item = (OfPort, u64)>, now: Duration) {
        self.settle();
        let mut is_lively = mem::take(&mut self.is_lively);
        for (port, count) in counts {
            let account = self.accounts.entry(port).or_default();
            if count < account.counted {
                // Its flow was deleted and put back.
                account.explained = count;
            }
            account.counted = count;
            is_lively |= count > account.explained;
        }
        self.count_at = is_lively.then_some(now + BETWEEN_COUNTS);
    }

    /// For a switch that tells of each packet at once: counts one that its port's meter has met. If it
    /// `passed`, those that were left out before it are told of first.
    pub fn count_one(&mut self, asked: Asked<'_>, passed: bool) {
        let (port, _) = Directory::judge_of(asked.packet);
        if passed {
            self.settle_port(port);
        }
        self.accounts.entry(port).or_default().counted += 1;
    }

    /// Tells of all that were counted and not heard.
    pub fn settle(&mut self) {
        let open = self.accounts.iter().filter(|(_, it)| it.counted > it.explained);
        Vec::from_iter(open.map(|(port, _)| *port))
            .into_iter()
            .for_each(|port| self.settle_port(port));
    }

    fn settle_port(&mut self, port: OfPort) {
        let Some(account) = self.accounts.get_mut(&port) else { return };
        let reports = account.counted.saturating_sub(account.explained);
        account.explained += reports;
        if let Some(name) = self.program.directory().reporters().get(&port).filter(|_| reports > 0)
        {
            self.entries.push(LogEntry::LeftOut { port: Some(name.clone()), reports });
        }
    }

    /// What there is to tell, in order.
    pub fn take_entries(&mut self) -> Vec<LogEntry> {
        mem::take(&mut self.entries)
    }
}

fn report(program: &Program, judgement: Judgement<'_>, frame: &[u8]) -> Option<PacketReport> {
    let (Judgement { port, direction, verdict, rule, .. }, datagram) =
        (judgement, Datagram::read(frame)?);
    let protocol = Protocol::from(datagram.protocol.0);
    let has_ports = protocol.has_ports() && !datagram.is_later_fragment;
    let ports = datagram.payload.first_chunk::<4>().filter(|_| has_ports);
    let rule_index = rule.and_then(|(group, rule)| {
        program.snapshot().groups().get(group)?.rules().iter().position(|it| it == rule)
    });
    Some(PacketReport {
        port: program.directory().reporters().get(&port)?.clone(),
        direction,
        verdict,
        is_audit: rule.is_some_and(|(_, rule)| rule.audit()),
        group: rule.map(|(group, _)| group.clone()),
        rule: rule.and_then(|(_, rule)| rule.name().cloned()),
        rule_index,
        protocol,
        from: datagram.from.1,
        from_port: ports.map(|it| u16::from_be_bytes([it[0], it[1]])),
        to: datagram.to.1,
        to_port: ports.map(|it| u16::from_be_bytes([it[2], it[3]])),
    })
}
