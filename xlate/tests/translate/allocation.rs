//! The hot path leaves the allocator alone.

use std::hint::black_box;

use flowsnap_flow::Field;
use flowsnap_testkit::world::Dice;
use flowsnap_xlate::{DatapathParts, Start, StepKind, Translator};

use crate::programs;
use crate::random::Random;

#[test]
fn a_translation_allocates_nothing() {
    let mut translator = Translator::new();
    let (mut conjunctions, mut resumed, mut patches) = (0, 0, 0);
    for seed in 0..6 {
        let (mut dice, mut random) = (Dice::new(seed), Random::new(seed));
        let world = dice.world();
        let program = programs::program(&world);
        let datapath = program.datapath();
        for _ in 0..200 {
            let trace = programs::probe(&world, datapath, &mut dice, &mut random).trace(datapath);
            let forks: Vec<_> =
                trace.passes().iter().flat_map(|pass| pass.translation().continuations()).collect();
            for pass in trace.passes() {
                let start = match pass.packet().get(Field::RecircId) as usize {
                    0 => Start::Bridge(pass.bridge()),
                    id => Start::Resume(forks[id - 1]),
                };
                let counted = allocation_counter::measure(|| {
                    assert!(
                        black_box(translator.translate(datapath, start, pass.packet()))
                            == pass.translation()
                    );
                });
                assert_eq!(counted.count_total, 0, "{}", pass.megaflow());
                resumed += usize::from(matches!(start, Start::Resume(_)));
                for step in pass.steps() {
                    conjunctions += usize::from(matches!(
                        step.kind,
                        StepKind::Visit { conjunction: Some(_), .. }
                    ));
                    patches += usize::from(matches!(step.kind, StepKind::Patch(..)));
                }
            }
        }
    }
    assert!(conjunctions > 0 && resumed > 0 && patches > 0);
    assert!(allocation_counter::measure(|| drop(black_box(Translator::new()))).count_total > 0);
}

#[test]
fn one_more_flow_copies_as_little_of_a_large_table_as_of_a_small_one() {
    let copied = |flows: u32| {
        let line = |n: u32| {
            format!(
                "ip,nw_src={} actions=drop\n",
                std::net::Ipv4Addr::from_bits(n.wrapping_mul(2_654_435_761))
            )
        };
        let mut datapath = flowsnap_xlate::Datapath::new();
        crate::add_flows(&mut datapath, "br", &(1..flows).map(line).collect::<String>());
        let (published, flow) = (datapath.clone(), std::sync::Arc::new(line(0).parse().unwrap()));
        let counted =
            allocation_counter::measure(|| drop(datapath.put_bridge("br").put_flow(flow)));
        assert_eq!(published.bridges().next().unwrap().flow_count(), flows as usize - 1);
        counted.bytes_total
    };
    assert!(copied(20_000) < 2 * copied(200));
}
