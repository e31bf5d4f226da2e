//! One OpenFlow connection to a bridge.
//!
//! It serves one [`Request`] at a time, after [`Event::Ready`], and answers each with one event.
//!
//! An update is all or nothing, which the switch does not give for free: it would commit a bundle
//! without the flow-mods that it rejected, and after a timeout it would commit the tail alone. So
//! the commit is sent only once a barrier has shown that no error came, and an error about the
//! bundle itself ends the connection, which discards whatever is open.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use flowsnap_flow::TableId;
use flowsnap_responder::{Outgoing, Stale};

use super::bundle::{Bundle, MeterMod};
use super::definitions::{Listed, read_listing};
use super::dump::Dump;
use super::message::{self, BundleControl, FlowClass, Fragments};
use super::numbers::{BUNDLE_FAILED, VERSION, describe_error, kind, multipart, xid};
use super::packets::{self, PacketIn};
use super::ports::{self, PortNews};
use super::statistics::{self, Counted, Statistic};
use super::wire::{HEADER_LEN, Reader};
use crate::session::{Fault, Liveness, Outbox, Session};

/// Ten times what a commit takes for each flow, during which the switch answers nothing.
const ALLOWANCE_PER_FLOW: Duration = Duration::from_micros(300);

/// A flush has no answer, and a long series of slow ones must not be taken for silence.
const FLUSHES_BETWEEN_ECHOES: usize = 32;

#[derive(Debug)]
pub(crate) enum Request {
    /// Asks which software the switch runs.
    Describe,
    /// Starts [`Event::Changed`]. Has no answer.
    Monitor,
    /// Starts [`Event::Changed`] for groups and meters. Has no answer.
    Listen,
    /// Starts a round of revalidation. Has no answer.
    Revalidate,
    /// Has no answer; the next request's answer confirms it.
    SetFragments(Fragments),
    /// Has every port named in an [`Event::Ports`], before the next request's answer.
    ListPorts,
    /// Starts [`Event::Packet`]. Has no answer.
    Subscribe,
    /// Has the bridge send a frame. Has no answer.
    Packet(Outgoing),
    /// Has the bridge forget a connection. Has no answer.
    Forget(Stale),
    /// Has all in [`Event::Statistics`], before the next request's answer.
    Statistics(Counted),
    Count,
    Dump,
    DumpTable(TableId),
    /// Asks for the groups and meters.
    List,
    /// Makes each change that the switch takes. The answer names the others.
    ChangeMeters(Vec<MeterMod>),
    /// Forgets the connections in these zones. On the kernel each takes a walk through all the
    /// host's connections, so an open bundle could expire meanwhile.
    Flush(Vec<u16>),
    /// Commits the bundle, unless a flow-mod is rejected.
    Update(Bundle),
}

#[derive(Debug)]
pub(crate) enum Event {
    Ready,
    /// For Open vSwitch, its version.
    Described(String),
    Flushed,
    Counted(usize),
    /// It shows every change that was reported before it.
    Dumped(Dump),
    Listed(Vec<Listed>),
    Committed,
    /// The flows are as they were. Holds the index of each rejected flow-mod, and the reason.
    Rejected(Vec<(usize, String)>),
    /// Someone else changed flows of these classes; `None` is any class.
    Changed(Vec<Option<FlowClass>>),
    /// Comes at any time, once the session listens.
    Ports(Vec<PortNews>),
    Packet(Box<PacketIn>),
    Statistics(Vec<Statistic>),
}

#[derive(Debug)]
enum State {
    Greeting,
    Idle,
    Dumping(Dump),
    /// Flow-mods and a barrier are on their way.
    Filling,
    Flushing,
    Metering,
    /// A commit or a discard, and another barrier, are on their way.
    Closing {
        confirmed: bool,
    },
}

#[derive(Debug)]
pub(crate) struct OpenFlowSession {
    state: State,
    listens: bool,
    listed: Vec<Listed>,
    rejected: Vec<(usize, String)>,
    liveness: Liveness,
    outbox: Outbox,
    events: VecDeque<Event>,
}

impl OpenFlowSession {
    pub(crate) fn new(silence_limit: Duration, now: Instant) -> Self {
        let mut session = Self {
            state: State::Greeting,
            listens: false,
            listed: Vec::new(),
            rejected: Vec::new(),
            liveness: Liveness::new(silence_limit, now),
            outbox: Outbox::default(),
            events: VecDeque::new(),
        };
        session.send(message::put_hello);
        session
    }

    fn send(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut out = Vec::new();
        write(&mut out);
        self.outbox.push(out);
    }

    fn finish(&mut self, event: Event) {
        self.state = State::Idle;
        self.liveness.allow(Duration::ZERO);
        self.events.push_back(event);
    }

    fn start_update(&mut self, bundle: Bundle) {
        if bundle.len() == 0 {
            self.state = State::Closing { confirmed: true };
            return self.send(message::put_barrier);
        }
        self.state = State::Filling;
        self.liveness.allow(ALLOWANCE_PER_FLOW * bundle.len() as u32);
        self.send(|out| message::put_bundle_control(out, BundleControl::Open));
        self.outbox.push(bundle.bytes);
        self.send(message::put_barrier);
    }

    fn handle_message(&mut self, bytes: &Bytes) -> Result<(), Fault> {
        let mut body = Reader(bytes);
        let (version, kind, xid) = (body.u8()?, body.u8()?, body.skip(2)?.u32()?);
        match (&mut self.state, kind) {
            (_, kind::ERROR) => self.handle_error(xid, body.u16()?, body.u16()?)?,
            (State::Greeting, _) if message::offers_our_version(version, body)? => {
                self.finish(Event::Ready);
            }
            (State::Greeting, _) => return Err(Fault::Refused(describe_error(0, 0))),
            (_, kind::ECHO_REQUEST) => {
                self.send(|out| message::put_plain(out, kind::ECHO_REPLY, xid, body.0));
            }
            (_, kind::MULTIPART_REPLY) => self.handle_multipart(bytes, body)?,
            (_, kind::REQUEST_FORWARD) => self.events.push_back(Event::Changed(vec![None])),
            (_, kind::PORT_STATUS) => {
                self.events.push_back(Event::Ports(ports::read_status(body)?));
            }
            (_, kind::EXPERIMENTER) => {
                self.events.extend(PacketIn::read(body)?.map(|it| Event::Packet(Box::new(it))));
            }
            (_, kind::BARRIER_REPLY) => self.handle_barrier()?,
            (State::Closing { confirmed }, kind::BUNDLE_CONTROL) => {
                *confirmed |= xid == xid::COMMIT;
            }
            _ => {}
        }
        Ok(())
    }

    fn handle_error(&mut self, xid: u32, kind: u16, code: u16) -> Result<(), Fault> {
        let updating =
            matches!(self.state, State::Metering | State::Filling | State::Closing { .. });
        match xid.checked_sub(xid::FIRST_FLOW_MOD) {
            Some(index) if updating && kind != BUNDLE_FAILED => {
                self.rejected.push((index as usize, describe_error(kind, code)));
                Ok(())
            }
            // One frame that the bridge will not send is no reason to lose the others.
            None if xid == xid::PACKET => {
                tracing::debug!("a frame was not sent: {}", describe_error(kind, code));
                Ok(())
            }
            // A commit that fails names the cause first, and then itself.
            None if xid == xid::COMMIT && !self.rejected.is_empty() => Ok(()),
            _ => Err(Fault::Refused(describe_error(kind, code))),
        }
    }

    fn handle_barrier(&mut self) -> Result<(), Fault> {
        match mem::replace(&mut self.state, State::Closing { confirmed: false }) {
            State::Flushing => self.finish(Event::Flushed),
            State::Filling if self.rejected.is_empty() => self.send(|out| {
                message::put_bundle_control(out, BundleControl::Commit);
                message::put_barrier(out);
            }),
            State::Filling => self.send(|out| {
                message::put_bundle_control(out, BundleControl::Discard);
                message::put_barrier(out);
            }),
            State::Metering | State::Closing { confirmed: true } if self.rejected.is_empty() => {
                self.finish(Event::Committed);
            }
            State::Metering | State::Closing { confirmed: false } if !self.rejected.is_empty() => {
                let rejected = mem::take(&mut self.rejected);
                self.finish(Event::Rejected(rejected));
            }
            _ => return Err(Fault::garbage("a barrier reply out of turn")),
        }
        Ok(())
    }

    fn handle_multipart(&mut self, bytes: &Bytes, mut body: Reader<'_>) -> Result<(), Fault> {
        let (multipart, more) = (body.u16()?, body.u16()? & 1 == 1);
        body.skip(4)?;
        match (&mut self.state, multipart) {
            (State::Dumping(dump), multipart::FLOWS) => {
                dump.extend(bytes.slice_ref(body.0))?;
                if !more {
                    let dump = mem::take(dump);
                    self.finish(Event::Dumped(dump));
                }
            }
            (_, multipart::GROUPS | multipart::METERS) => {
                self.listed.extend(read_listing(multipart, body)?);
                if multipart == multipart::METERS && !more {
                    self.events.push_back(Event::Listed(mem::take(&mut self.listed)));
                }
            }
            (_, multipart::PORTS) => {
                self.events.push_back(Event::Ports(ports::read_listing(body)?));
            }
            (
                _,
                multipart::PORT_STATISTICS
                | multipart::GROUP_STATISTICS
                | multipart::METER_STATISTICS,
            ) => self.events.push_back(Event::Statistics(statistics::read(multipart, body)?)),
            (_, multipart::AGGREGATE) => {
                self.events.push_back(Event::Counted(message::read_flow_count(body)?));
            }
            (_, multipart::DESCRIPTION) => {
                self.events.push_back(Event::Described(message::read_software(body)?));
            }
            (_, multipart::MONITOR) => {
                let changes = message::read_foreign_changes(body)?;
                self.events.extend((!changes.is_empty()).then_some(Event::Changed(changes)));
            }
            _ => return Err(Fault::garbage("a reply to no request")),
        }
        Ok(())
    }

    /// The length of the message that `input` starts with, once its header is there.
    fn next_length(&self, input: &[u8]) -> Result<Option<usize>, Fault> {
        let Some(&[version, kind, high, low]) = input.first_chunk() else { return Ok(None) };
        let length = usize::from(u16::from_be_bytes([high, low]));
        let plausible = match self.state {
            State::Greeting => matches!(kind, kind::HELLO | kind::ERROR),
            _ => version == VERSION,
        };
        if plausible && length >= HEADER_LEN {
            return Ok(Some(length));
        }
        Err(Fault::garbage(format!(
            "a header with version {version}, type {kind}, length {length}"
        )))
    }
}

impl Session for OpenFlowSession {
    type Request = Request;
    type Event = Event;

    fn handle_request(&mut self, request: Request) {
        match request {
            Request::Describe => self.send(message::put_description_query),
            Request::Monitor => self.send(message::put_monitor),
            Request::Listen => {
                self.listens = true;
                self.send(message::put_listening);
            }
            Request::SetFragments(mode) => {
                let listens = self.listens;
                self.send(|out| message::put_fragment_mode(out, mode, listens));
            }
            Request::ListPorts => self.send(ports::put_query),
            Request::Statistics(counted) => self.send(|out| statistics::put_query(out, counted)),
            Request::List => self.send(message::put_definition_queries),
            Request::ChangeMeters(changes) => {
                self.state = State::Metering;
                self.send(|out| {
                    changes
                        .iter()
                        .zip(xid::FIRST_FLOW_MOD..)
                        .for_each(|(it, xid)| it.put(out, xid));
                    message::put_barrier(out);
                });
            }
            Request::Count => self.send(|out| message::put_flow_query(out, multipart::AGGREGATE)),
            Request::Dump => {
                self.state = State::Dumping(Dump::default());
                self.send(|out| message::put_flow_query(out, multipart::FLOWS));
            }
            Request::DumpTable(table) => {
                self.state = State::Dumping(Dump::default());
                self.send(|out| message::put_table_query(out, multipart::FLOWS, table.get()));
            }
            Request::Subscribe => self.send(packets::put_subscription),
            Request::Packet(packet) => {
                self.outbox.push(packets::packet_out(&packet).unwrap_or_default());
            }
            Request::Forget(stale) => self.send(|out| packets::put_forget(out, &stale)),
            Request::Revalidate => self.send(message::put_idle_flow_mod),
            Request::Flush(zones) => {
                self.state = State::Flushing;
                self.send(|out| {
                    for few in zones.chunks(FLUSHES_BETWEEN_ECHOES) {
                        few.iter().for_each(|&zone| message::put_zone_flush(out, zone));
                        message::put_plain(out, kind::ECHO_REQUEST, xid::OTHER, &[]);
                    }
                    message::put_barrier(out);
                });
            }
            Request::Update(bundle) => self.start_update(bundle),
        }
    }

    fn handle_input(&mut self, input: &mut BytesMut, now: Instant) -> Result<(), Fault> {
        while let Some(length) = self.next_length(input)?.filter(|&length| length <= input.len()) {
            self.liveness.heard(now);
            self.handle_message(&input.split_to(length).freeze())?;
        }
        Ok(())
    }

    fn handle_timeout(&mut self, now: Instant) -> Result<(), Fault> {
        if self.liveness.should_probe(now)? {
            self.send(|out| message::put_plain(out, kind::ECHO_REQUEST, xid::OTHER, &[]));
        }
        Ok(())
    }

    fn deadline(&self) -> Instant {
        self.liveness.deadline()
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }
}
