//! Tests of flows and their text form.

mod canonical;
mod errors;
mod ofctl;
mod text;

/// Flows that use every field format and every modelled action.
const SAMPLES: &str = include_str!("samples.flows");

fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, cases: 1000, ..Default::default() }
}
