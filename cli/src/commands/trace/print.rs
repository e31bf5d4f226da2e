//! A trace as text and as JSON.

use flowsnap::Packet;
use flowsnap::flow::{Field, OfPort};
use flowsnap::trace::{Decision, Explanation, Hop, Pass, Step};
use flowsnap::translate::Verdict;
use serde_json::{Value, json};

use crate::failure::Result;
use crate::output::{BAD, FAINT, GOOD, Output, STRONG};
use crate::words::some_of;

/// The passes, and last, where a terminal leaves it in view, what they come to.
pub(super) fn text(explanation: &Explanation, output: &mut Output) -> Result {
    for (number, pass) in (1..).zip(explanation.passes()) {
        print_pass(number, pass, output)?;
    }
    match explanation.network() {
        Some(network) => writeln!(output, "In at {}, on network {network}", explanation.in_port())?,
        None => writeln!(output, "In at {}", explanation.in_port())?,
    }
    let drop_reason = explanation.drop_reason();
    for sentence in explanation.story().iter().filter(|&it| Some(it) != drop_reason.as_ref()) {
        writeln!(output, "  {sentence}")?;
    }
    if let copies @ [_, ..] = explanation.mirror_outputs().as_slice() {
        writeln!(output, "Mirrored to {}", some_of(copies))?;
    }
    // Where flowsnap itself gets the packet, the last line says what it does.
    let asides = if drop_reason.is_some() || !explanation.outputs().is_empty() {
        explanation.answers()
    } else {
        Vec::new()
    };
    for answer in asides {
        writeln!(output, "  flowsnap {answer}")?;
    }
    match (drop_reason, explanation.undecided()) {
        (Some(why), _) => writeln!(output, "{BAD}Dropped:{BAD:#} {why}"),
        (_, Some(why)) => writeln!(output, "{STRONG}No verdict:{STRONG:#} {why}"),
        (None, None) => {
            writeln!(output, "{GOOD}Delivered{GOOD:#} to {}", destinations(explanation))
        }
    }
}

fn destinations(explanation: &Explanation) -> String {
    let (mut ports, copies) = (explanation.outputs(), explanation.mirror_outputs());
    ports.retain(|port| !copies.contains(port));
    ports.sort();
    ports.dedup();
    let answers = explanation.answers();
    let is_unanswered = answers.is_empty() && explanation.reaches_controller();
    ports.extend(is_unanswered.then(|| "the controller".to_owned()));
    if explanation.outputs().is_empty() {
        ports.extend(answers.iter().map(|answer| format!("flowsnap, which {answer}")));
    }
    match explanation.tunnel_ends().as_slice() {
        [] => some_of(&ports),
        ends => format!("{}, and by tunnel on to {}", some_of(&ports), some_of(ends)),
    }
}

fn print_pass(number: usize, pass: Pass, output: &mut Output) -> Result {
    match pass.ct_state() {
        Some(state) => {
            writeln!(output, "{STRONG}Pass {number}{STRONG:#}, with connection state {state}")?;
        }
        None => writeln!(output, "{STRONG}Pass {number}{STRONG:#}")?,
    }
    for Step { table, summary, flows, .. } in pass.steps() {
        let margin = table.map_or_else(|| "->".to_owned(), |table| format!("{table}."));
        if summary.is_empty() {
            flows.iter().try_for_each(|flow| writeln!(output, "{margin:>6} {flow}"))?;
        } else {
            writeln!(output, "{margin:>6} {summary}")?;
            flows
                .iter()
                .try_for_each(|flow| writeln!(output, "{:8} {FAINT}{flow}{FAINT:#}", ""))?;
        }
    }
    output.item("megaflow", pass.megaflow())?;
    output.item("actions", pass.actions())?;
    writeln!(output)
}

/// Points out the usual reasons for a surprising drop: fields that were left out, and so are zero.
pub(super) fn hint(packet: &Packet, output: &mut Output) -> Result {
    let lacks = |field| packet.key().get(field) == 0;
    if packet.in_port().number == OfPort::NONE {
        writeln!(output, "The packet has no in_port: add in_port=NAME.")
    } else if lacks(Field::EthSrc) || lacks(Field::EthDst) {
        writeln!(
            output,
            "The packet lacks dl_src or dl_dst; --fill takes them from the configuration."
        )
    } else {
        Ok(())
    }
}

pub(crate) fn json(explanation: &Explanation, with_steps: bool) -> Value {
    let pass = |pass: Pass| {
        let mut fields = json!({ "megaflow": pass.megaflow(), "actions": pass.actions() });
        if with_steps {
            fields["ct_state"] = pass.ct_state().into();
            fields["steps"] = pass.steps().map(step).collect();
        }
        fields
    };
    json!({
        "verdict": match explanation.verdict() {
            Verdict::Forward => "forward",
            Verdict::Drop(_) => "drop",
            _ => "unknown",
        },
        "in_port": explanation.in_port(),
        "network": explanation.network().map(|network| network.as_str()),
        "outputs": explanation.outputs(),
        "tunnel_ends": explanation.tunnel_ends(),
        "controller": explanation.reaches_controller(),
        "answers": explanation.answers(),
        "drop_reason": explanation.drop_reason(),
        "undecided": explanation.undecided(),
        "decisions": explanation.decisions().iter().map(decision).collect::<Value>(),
        "hops": explanation.hops().iter().map(hop).collect::<Value>(),
        "passes": explanation.passes().map(pass).collect::<Value>(),
    })
}

fn step(Step { table, summary, flows, .. }: Step) -> Value {
    json!({ "table": table.map(|table| table.get()), "summary": summary, "flows": flows })
}

fn hop(hop: &Hop) -> Value {
    let object = hop.object().map(|(kind, name)| format!("{}.{name}", kind.key()));
    json!({ "kind": hop.kind().name(), "object": object, "summary": hop.to_string() })
}

fn decision(decision: &Decision) -> Value {
    json!({
        "direction": decision.direction().to_string(),
        "ports": decision.ports(),
        "verdict": decision.verdict().to_string(),
        "group": decision.rule().map(|(group, _)| group.as_str()),
        "rule": decision.rule().map(|(_, index)| index + 1),
        "summary": decision.to_string(),
    })
}
