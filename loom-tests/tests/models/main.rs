//! Models of the shipped protocols. loom fails a model that deadlocks, so a lost wake-up needs no
//! assertion.

mod cell;
mod switch;
mod writer;

/// Runs `model` under every schedule with up to `preemptions` of them. `LOOM_MAX_PREEMPTIONS`
/// overrides the bound.
fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(model);
}
