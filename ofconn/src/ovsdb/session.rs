//! One connection to ovsdb-server: the lock, the monitor, transactions and echoes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use serde_json::{Value, json};

use super::framing::Framer;
use super::replica::{RowChange, RowUpdate};
use super::row::{Row, Uuid};
use super::schema::Table;
use super::transaction::Transaction;
use crate::session::{Fault, Liveness, Outbox, Session};

const DATABASE: &str = "Open_vSwitch";
const LOCK: &str = "flowsnap";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    ReadOnly,
    /// Writes without the lock, for a capture, which touches only rows of its own.
    Shared,
    /// Queues for the lock that lets one flowsnap at a time change the switch.
    Exclusive,
}

#[derive(Debug)]
pub(crate) enum Event {
    /// The lock is ours. Losing it ends the session.
    Locked,
    /// Every row, once.
    Contents(Vec<RowUpdate>),
    /// What a transaction changed. Our own arrive here before their outcome does.
    Updated(Vec<RowUpdate>),
    Transacted(Result<(), Failure>),
}

/// Why a transaction changed nothing.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    /// Past the last operation if the transaction failed as a whole.
    pub(crate) operation: usize,
    pub(crate) reason: String,
}

/// A request's id is its method's name, since no two of one kind are ever outstanding.
#[derive(Debug)]
pub(crate) struct OvsdbSession {
    access: Access,
    framer: Framer,
    liveness: Liveness,
    outbox: Outbox,
    events: VecDeque<Event>,
}

impl OvsdbSession {
    pub(crate) fn new(access: Access, silence_limit: Duration, now: Instant) -> Self {
        let mut session = Self {
            access,
            framer: Framer::default(),
            liveness: Liveness::new(silence_limit, now),
            outbox: Outbox::default(),
            events: VecDeque::new(),
        };
        if access == Access::Exclusive {
            session.call("lock", json!([LOCK]));
        }
        let watched = Table::ALL.map(|table| {
            let columns = Vec::from_iter(table.columns().iter().map(|column| column.name()));
            (table.name(), json!([{ "columns": columns }]))
        });
        session.call("monitor_cond", json!([DATABASE, null, Value::from_iter(watched)]));
        session
    }

    fn call(&mut self, method: &str, params: Value) {
        let message = [("id", json!(method)), ("method", json!(method)), ("params", params)];
        self.send(&Value::from_iter(message));
    }

    fn send(&mut self, message: &Value) {
        self.outbox.push(message.to_string().into_bytes());
    }

    fn handle_call(&mut self, method: &str, message: &Value) -> Result<(), Fault> {
        let params = &message["params"];
        match method {
            "echo" => self.send(&json!({"id": message["id"], "result": params, "error": null})),
            "update2" => self.events.push_back(Event::Updated(parse_updates(&params[1])?)),
            "locked" => self.events.push_back(Event::Locked),
            "stolen" => return Err(Fault::Refused("another client stole flowsnap's lock".into())),
            "monitor_canceled" => return Err(Fault::Refused("the database went away".into())),
            _ => {}
        }
        Ok(())
    }

    fn handle_reply(&mut self, method: &str, message: &Value) -> Result<(), Fault> {
        let (result, error) = (&message["result"], &message["error"]);
        if !error.is_null() {
            return Err(Fault::Refused(format!("`{method}` failed: {}", describe(error))));
        }
        let event = match method {
            "lock" if result["locked"] == true => Event::Locked,
            "lock" | "echo" => return Ok(()),
            "monitor_cond" => Event::Contents(parse_updates(result)?),
            "transact" => Event::Transacted(parse_outcome(result)?),
            _ => return Err(Fault::garbage("a reply to no request")),
        };
        self.events.push_back(event);
        Ok(())
    }
}

impl Session for OvsdbSession {
    type Request = Transaction;
    type Event = Event;

    fn handle_request(&mut self, transaction: Transaction) {
        // The assertion comes last, so that operations keep their indexes.
        let holding_the_lock =
            (self.access != Access::Shared).then(|| json!({"op": "assert", "lock": LOCK}));
        let operations = transaction.into_operations().into_iter().chain(holding_the_lock);
        self.call("transact", std::iter::once(json!(DATABASE)).chain(operations).collect());
    }

    fn handle_input(&mut self, input: &mut BytesMut, now: Instant) -> Result<(), Fault> {
        while let Some(text) = self.framer.next(input)? {
            self.liveness.heard(now);
            let message: Value = serde_json::from_slice(&text).map_err(Fault::garbage)?;
            match (message["method"].as_str(), message["id"].as_str()) {
                (Some(method), _) => self.handle_call(method, &message)?,
                (None, Some(method)) => self.handle_reply(method, &message)?,
                (None, None) => return Err(Fault::garbage("JSON that is not JSON-RPC")),
            }
        }
        Ok(())
    }

    fn handle_timeout(&mut self, now: Instant) -> Result<(), Fault> {
        if self.liveness.should_probe(now)? {
            self.call("echo", json!([]));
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

fn parse_updates(tables: &Value) -> Result<Vec<RowUpdate>, Fault> {
    let malformed = || Fault::garbage("a malformed table update");
    let tables = tables.as_object().ok_or_else(malformed)?;
    let mut updates = Vec::new();
    for table in Table::ALL {
        let Some(rows) = tables.get(table.name()) else { continue };
        for (uuid, update) in rows.as_object().ok_or_else(malformed)? {
            let uuid = Uuid::parse(uuid).ok_or_else(malformed)?;
            let only_member = update.as_object().and_then(|members| members.iter().next());
            let (verb, row) = only_member.ok_or_else(malformed)?;
            let change = match verb.as_str() {
                "initial" | "insert" => RowChange::Insert(Row::parse(row)?),
                "modify" => RowChange::Modify(Row::parse(row)?),
                "delete" => RowChange::Delete,
                _ => return Err(malformed()),
            };
            updates.push(RowUpdate { table, uuid, change });
        }
    }
    Ok(updates)
}

fn parse_outcome(results: &Value) -> Result<Result<(), Failure>, Fault> {
    let results = results.as_array().ok_or_else(|| Fault::garbage("a malformed result"))?;
    Ok(match results.iter().position(|result| !result["error"].is_null()) {
        Some(operation) => Err(Failure { operation, reason: describe(&results[operation]) }),
        None => Ok(()),
    })
}

fn describe(error: &Value) -> String {
    match (error["error"].as_str(), error["details"].as_str()) {
        (Some(kind), Some(details)) => format!("{kind}: {details}"),
        (Some(kind), None) => kind.into(),
        _ => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_secs(60);

    fn opened(now: Instant) -> OvsdbSession {
        let mut session = OvsdbSession::new(Access::Exclusive, LIMIT, now);
        session.outbox.take();
        session
    }

    fn feed(session: &mut OvsdbSession, text: &str, now: Instant) -> Result<(), Fault> {
        session.handle_input(&mut BytesMut::from(text), now)
    }

    #[test]
    fn an_echo_is_answered_with_its_own_id_and_parameters() {
        let now = Instant::now();
        let mut session = opened(now);
        feed(&mut session, r#"{"id":7,"method":"echo","params":["x"]}"#, now).unwrap();
        let reply: Value = serde_json::from_slice(&session.outbox.take()).unwrap();
        assert_eq!(reply, json!({"id": 7, "result": ["x"], "error": null}));
    }

    #[test]
    fn a_quiet_server_is_probed_and_then_given_up() {
        let start = Instant::now();
        let mut session = opened(start);
        feed(&mut session, r#"{"id":"lock","result":{"locked":false}}"#, start).unwrap();
        session.handle_timeout(session.deadline()).unwrap();
        assert!(String::from_utf8(session.outbox.take()).unwrap().contains("echo"));
        assert_eq!(session.handle_timeout(session.deadline()), Err(Fault::Silent(LIMIT)));
    }

    #[test]
    fn a_failure_after_the_last_operation_fails_the_transaction() {
        let now = Instant::now();
        let mut session = opened(now);
        let reply = r#"{"id":"transact","error":null,
            "result":[{"count":1},{},{"error":"constraint violation","details":"same name"}]}"#;
        feed(&mut session, reply, now).unwrap();
        let Some(Event::Transacted(Err(failure))) = session.poll_event() else { panic!() };
        let reason = "constraint violation: same name".into();
        assert_eq!(failure, Failure { operation: 2, reason });
    }

    #[test]
    fn malformed_messages_and_a_stolen_lock_end_the_session() {
        let now = Instant::now();
        for text in [
            r#"{"id":}"#,
            r#"{"hello":1}"#,
            r#"{"id":"transact","result":7}"#,
            r#"{"method":"update2","params":[null,{"Port":{"not-a-uuid":{"delete":null}}}]}"#,
            r#"{"method":"stolen","params":["flowsnap"]}"#,
        ] {
            assert!(feed(&mut opened(now), text, now).is_err(), "{text}");
        }
    }
}
