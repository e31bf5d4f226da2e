//! What `apply --dry-run` has found on a real switch.

use std::time::Duration;

use flowsnap::ovs::{FlowChanges, Plan, RowChange};
use serde_json::{Map, Value, json};

use crate::failure::Result;
use crate::output::{BAD, GOOD, Output, STRONG};
use crate::words::count;

pub(super) fn print(plan: &Plan, file: &str, target: &str, output: &mut Output) -> Result {
    if plan.is_empty() {
        return writeln!(output, "{target} matches {file} already.");
    }
    for (kind, changes) in
        [("bridge", &plan.bridges), ("port", &plan.ports), ("mirror", &plan.mirrors)]
    {
        for RowChange { name, verb, .. } in changes {
            writeln!(output, "{verb} {kind} {name}")?;
        }
    }
    plan.flows.iter().try_for_each(|changes| print_flow_changes(changes, output))?;
    let flow_mods = count(plan.flows.iter().map(FlowChanges::flow_mods).sum::<usize>(), "flow-mod");
    let (bridges, ports) = (count(plan.bridges.len(), "bridge"), count(plan.ports.len(), "port"));
    writeln!(
        output,
        "{STRONG}Dry run:{STRONG:#} {file} would change {bridges} and {ports} of {target}, and send {flow_mods}."
    )
}

fn print_flow_changes(changes: &FlowChanges, output: &mut Output) -> Result {
    writeln!(output, "flows of {}:", changes.bridge)?;
    for (sign, style, flows) in
        [('-', BAD, &changes.removed), ('~', STRONG, &changes.changed), ('+', GOOD, &changes.added)]
    {
        flows.iter().try_for_each(|flow| writeln!(output, "  {style}{sign}{style:#} {flow}"))?;
    }
    for RowChange { name, verb, .. } in &changes.groups_and_meters {
        writeln!(output, "  {verb} {name}")?;
    }
    if let unreadable @ 1.. = changes.removed_unreadable {
        writeln!(
            output,
            "  {BAD}-{BAD:#} {} on fields that flowsnap does not know",
            count(unreadable, "flow")
        )?;
    }
    Ok(())
}

pub(super) fn to_json(plan: &Plan, time: Duration) -> Value {
    let rows = |changes: &[RowChange]| -> Map<_, _> {
        changes.iter().map(|change| (change.name.clone(), change.verb.to_string().into())).collect()
    };
    let flows = plan.flows.iter().map(|changes| {
        let [added, changed, removed] = [&changes.added, &changes.changed, &changes.removed]
            .map(|flows| flows.iter().map(ToString::to_string).collect::<Vec<_>>());
        let mut listed = json!({ "added": added, "changed": changed, "removed": removed });
        if !changes.groups_and_meters.is_empty() {
            listed["groups_and_meters"] = rows(&changes.groups_and_meters).into();
        }
        (changes.bridge.clone(), listed)
    });
    json!({
        "target": "ovs",
        "dry_run": true,
        "flows": plan.total_flows,
        "flow_mods": plan.flows.iter().map(FlowChanges::flow_mods).sum::<usize>(),
        "bundles": plan.flows.len(),
        "ovsdb_transactions": usize::from(!plan.bridges.is_empty() || !plan.ports.is_empty() || !plan.mirrors.is_empty()),
        "pending_ports": plan.pending_ports.len(),
        "seconds": time.as_secs_f64(),
        "changes": { "bridges": rows(&plan.bridges), "ports": rows(&plan.ports), "mirrors": rows(&plan.mirrors), "flows": flows.collect::<Map<_, _>>() },
    })
}
