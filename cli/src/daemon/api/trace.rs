//! `/v1/trace`: what the newest flows do with a packet.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use flowsnap::trace::{CtState, Tracer};
use flowsnap::{Flowsnap, Program};
use serde_json::Value;

use super::body::{self, Body};
use super::wait::Parameters;
use super::{Answer, Refusal, Shared, json_at, offload};
use crate::commands::trace::{absent_port, print};

struct Question {
    packet: String,
    ct_next: Vec<CtState>,
    fill: bool,
}

impl Question {
    fn read(text: &str) -> Answer<Self> {
        let [packet, ct_next, fill] = body::fields(text, ["packet", "ct_next", "fill"])?;
        let Some(Value::String(packet)) = packet else {
            return Err(Refusal::bad("packet", "`packet` is missing, or is not text")
                .help("write it as for `ofproto/trace`: in_port=vm1,tcp,tp_dst=22"));
        };
        let fill = fill.map_or(Some(false), |fill| fill.as_bool());
        let fill = fill.ok_or_else(|| Refusal::bad("fill", "`fill` is not a boolean"))?;
        Ok(Self { packet, ct_next: body::list("ct_next", ct_next, str::parse)?, fill })
    }
}

pub(super) async fn trace(State(daemon): Shared, parameters: Parameters, body: Body) -> Answer {
    let Question { packet, ct_next, fill } = body.parse(Question::read).await?;
    parameters.catch_up(&daemon).await?;
    let program = compiled(&daemon.switch).await;
    offload(move || {
        let (version, tracer) = (program.snapshot().version(), Tracer::new(Arc::clone(&program)));
        let packet = tracer.packet(&packet).map_err(|error| {
            match absent_port(&error, &packet, program.snapshot()) {
                Some((cause, help)) => Refusal::bad("packet", cause).help(help),
                None => Refusal::bad("packet", error),
            }
        })?;
        let packet = if fill { tracer.complete(packet) } else { packet };
        let mut answer = print::json(&tracer.trace(&packet, &ct_next), true);
        answer["version"] = version.get().into();
        Ok(json_at(version, answer))
    })
    .await
}

/// A program with every change that has been answered. The compiler is only ever a moment behind,
/// and works while the switch is down, so this must not wait for "installed".
async fn compiled(switch: &Flowsnap) -> Arc<Program> {
    let version = switch.snapshot().version();
    while switch.program().snapshot().version() < version {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    switch.program()
}
