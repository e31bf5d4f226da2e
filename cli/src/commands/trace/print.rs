//! A trace as text and as JSON.

use flowsnap::flow::{Field, Key, OfPort};
use flowsnap::trace::{Decision, Explanation, Hop, Pass, Step};
use flowsnap::translate::Verdict;
use serde_json::{Value, json};

use crate::failure::Result;
use crate::output::{BAD, FAINT, GOOD, Output, STRONG};
use crate::words::some_of;

/// The passes, and last, where a terminal leaves it in view, what they come to.
///
/// It prints what [`json`] gives, so that a daemon's trace looks like any other.
pub(super) fn text(trace: &Value, output: &mut Output) -> Result {
    for (number, pass) in (1..).zip(members(&trace["passes"])) {
        print_pass(number, pass, output)?;
    }
    let in_port = words(&trace["in_port"]);
    match trace["network"].as_str() {
        Some(network) => writeln!(output, "In at {in_port}, on network {network}")?,
        None => writeln!(output, "In at {in_port}")?,
    }
    let drop_reason = trace["drop_reason"].as_str();
    for sentence in texts(&trace["story"]).into_iter().filter(|&it| Some(it) != drop_reason) {
        writeln!(output, "  {sentence}")?;
    }
    if let copies @ [_, ..] = texts(&trace["mirror_outputs"]).as_slice() {
        writeln!(output, "Mirrored to {}", some_of(copies))?;
    }
    // Where flowsnap itself gets the packet, the last line says what it does.
    if drop_reason.is_some() || !members(&trace["outputs"]).is_empty() {
        texts(&trace["answers"]).iter().try_for_each(|it| writeln!(output, "  flowsnap {it}"))?;
    }
    texts(&trace["notes"]).iter().try_for_each(|note| writeln!(output, "Note: {note}"))?;
    match (drop_reason, trace["undecided"].as_str()) {
        (Some(why), _) => writeln!(output, "{BAD}Dropped:{BAD:#} {why}"),
        (_, Some(why)) => writeln!(output, "{STRONG}No verdict:{STRONG:#} {why}"),
        (None, None) => writeln!(output, "{GOOD}Delivered{GOOD:#} to {}", destinations(trace)),
    }
}

fn members(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn words(text: &Value) -> &str {
    text.as_str().unwrap_or_default()
}

fn texts(list: &Value) -> Vec<&str> {
    members(list).iter().map(words).collect()
}

fn destinations(trace: &Value) -> String {
    let (mut ports, copies) = (texts(&trace["outputs"]), texts(&trace["mirror_outputs"]));
    ports.retain(|port| !copies.contains(port));
    ports.sort_unstable();
    ports.dedup();
    let answers = texts(&trace["answers"]);
    let answers = Vec::from_iter(answers.iter().map(|answer| format!("flowsnap, which {answer}")));
    ports.extend((answers.is_empty() && trace["controller"] == true).then_some("the controller"));
    if members(&trace["outputs"]).is_empty() {
        ports.extend(answers.iter().map(String::as_str));
    }
    match texts(&trace["tunnel_ends"]).as_slice() {
        [] => some_of(&ports),
        ends => format!("{}, and by tunnel on to {}", some_of(&ports), some_of(ends)),
    }
}

fn print_pass(number: usize, pass: &Value, output: &mut Output) -> Result {
    match pass["ct_state"].as_str() {
        Some(state) => {
            writeln!(output, "{STRONG}Pass {number}{STRONG:#}, with connection state {state}")?;
        }
        None => writeln!(output, "{STRONG}Pass {number}{STRONG:#}")?,
    }
    for step in members(&pass["steps"]) {
        let (summary, flows) = (words(&step["summary"]), texts(&step["flows"]));
        let margin = step["table"].as_u64().map_or_else(|| "->".to_owned(), |it| format!("{it}."));
        if summary.is_empty() {
            flows.iter().try_for_each(|flow| writeln!(output, "{margin:>6} {flow}"))?;
        } else {
            writeln!(output, "{margin:>6} {summary}")?;
            flows
                .iter()
                .try_for_each(|flow| writeln!(output, "{:8} {FAINT}{flow}{FAINT:#}", ""))?;
        }
    }
    output.item("megaflow", words(&pass["megaflow"]))?;
    output.item("actions", words(&pass["actions"]))?;
    writeln!(output)
}

/// Points out the usual reasons for a surprising drop: fields that were left out, and so are zero.
pub(super) fn hint(trace: &Value, packet: &Key, may_fill: bool, output: &mut Output) -> Result {
    let lacks = |field| packet.get(field) == 0;
    if words(&trace["in_port"]) == OfPort::NONE.to_string() {
        writeln!(output, "The packet has no in_port: add in_port=NAME.")
    } else if may_fill && (lacks(Field::EthSrc) || lacks(Field::EthDst)) {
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
        "mirror_outputs": explanation.mirror_outputs(),
        "tunnel_ends": explanation.tunnel_ends(),
        "controller": explanation.reaches_controller(),
        "answers": explanation.answers(),
        "drop_reason": explanation.drop_reason(),
        "undecided": explanation.undecided(),
        "decisions": explanation.decisions().iter().map(decision).collect::<Value>(),
        "hops": explanation.hops().iter().map(hop).collect::<Value>(),
        "story": explanation.story(),
        "notes": explanation.notes(),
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
