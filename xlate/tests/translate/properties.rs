//! What must hold for any table and any packet.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowsnap_flow::{Action, Field, Flow, FlowKey, Key};
use flowsnap_testkit::world::Dice;
use flowsnap_xlate::{
    BridgeId, Continuation, Datapath, DatapathAction, DatapathParts, FragmentMode, Start, StepKind,
    Trace, Translation, Translator,
};
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom, SliceRandom};

use crate::oracle::Probe;
use crate::programs;
use crate::random::Random;

fn looked_up(datapath: &Datapath, packet: &Key) -> (Key, Option<Arc<Flow>>) {
    let trace = Trace::run(datapath, BridgeId::of("br"), packet, &[]);
    match &trace.passes()[0].steps()[0].kind {
        StepKind::Visit { packet, flow, .. } => (Key::clone(packet), flow.clone()),
        other => panic!("{other:?}"),
    }
}

/// The highest priority that matches, by trying every flow.
fn linear_scan(flows: &BTreeMap<FlowKey, Arc<Flow>>, packet: &Key) -> Option<u16> {
    let matching = flows.values().filter(|flow| flow.key.matches.matches(packet));
    let mut clauses = BTreeMap::<_, Vec<u8>>::new();
    let mut best = None;
    for flow in matching {
        match flow.actions.first() {
            Some(Action::Conjunction(c)) => clauses.entry(c.id).or_default().push(c.clause),
            _ => best = best.max(Some(flow.key.priority)),
        }
    }
    let satisfied = clauses.iter().filter(|(_, seen)| seen.contains(&1) && seen.contains(&2));
    best.max(satisfied.map(|(&id, _)| id as u16).max())
}

/// Ordinary flows have even priorities. A conjunction has an odd one, which is also its id.
fn random_flow(random: &mut Random) -> Flow {
    let matches = random.matches();
    let text = if random.rng.random_ratio(1, 3) {
        let (id, clause) = (random.pick("11 31 39"), random.pick("1 2"));
        format!("priority={id},{matches} actions=conjunction({id},{clause}/2)")
    } else {
        // Broad matches go low, so that they do not hide all the rest.
        let top = 3 + 5 * matches.matches(',').count();
        format!("priority={},{matches} actions=drop", 2 * random.rng.random_range(0..top))
    };
    text.parse().unwrap()
}

fn datapath_of<'a>(flows: impl IntoIterator<Item = &'a Arc<Flow>>) -> Datapath {
    let mut datapath = Datapath::new();
    datapath.put_bridge("br").set_fragment_mode(FragmentMode::NxMatch);
    for id in [11, 31, 39] {
        crate::add_flows(&mut datapath, "br", &format!("priority=1000,conj_id={id} actions=drop"));
    }
    flows.into_iter().for_each(|flow| drop(datapath.put_bridge("br").put_flow(Arc::clone(flow))));
    datapath
}

#[test]
fn the_classifier_equals_a_linear_scan_after_any_history() {
    let mut conjunctions = 0;
    for seed in 0..12 {
        let mut random = Random::new(seed);
        let (mut datapath, mut flows) = (datapath_of([]), BTreeMap::new());
        let mut versions = Vec::new();
        for step in 0..500 {
            let bridge = datapath.put_bridge("br");
            if random.rng.random_ratio(if step < 300 { 4 } else { 1 }, 5) {
                let flow = Arc::new(random_flow(&mut random));
                assert_eq!(
                    bridge.put_flow(Arc::clone(&flow)),
                    flows.insert(flow.key.clone(), flow)
                );
            } else if let Some(key) = flows.keys().choose(&mut random.rng).cloned() {
                assert_eq!(bridge.remove_flow(&key), flows.remove(&key));
            }
            versions.extend((step % 50 == 49).then(|| (datapath.clone(), flows.clone())));
        }
        for (datapath, flows) in versions {
            let mut shuffled: Vec<_> = flows.values().collect();
            shuffled.shuffle(&mut random.rng);
            let rebuilt = datapath_of(shuffled);
            for _ in 0..30 {
                let packet =
                    datapath.parse_packet(BridgeId::of("br"), &random.probe().packet).unwrap();
                let (seen, found) = looked_up(&datapath, &packet);
                let priority =
                    found.as_ref().map(|flow| match flow.key.matches.get(Field::ConjId).value {
                        0 => flow.key.priority,
                        id => id as u16,
                    });
                assert_eq!(priority, linear_scan(&flows, &seen), "seed {seed}: {packet:?}");
                conjunctions += usize::from(priority.is_some_and(|priority| priority % 2 == 1));

                let translate = |datapath| {
                    Translator::new().translate(datapath, BridgeId::of("br"), &packet).clone()
                };
                assert_eq!(found, looked_up(&rebuilt, &packet).1, "a tie depends on history");
                assert_eq!(translate(&datapath), translate(&rebuilt), "a mask depends on history");
            }
        }
    }
    assert!(conjunctions > 100, "only {conjunctions} packets satisfied a conjunction");
}

/// The fields that another packet like this one could differ in.
pub(crate) fn variable_fields(packet: &Key) -> Vec<Field> {
    use Field::{
        ActsetOutput, ConjId, DpHash, InnerVlanTci, InnerVlanTpid, Metadata, VlanPcp, VlanTci,
        VlanTpid, VlanVid,
    };
    let later_fragment = packet.get(Field::IpFrag) == 3;
    let exists = |field: &Field| match field {
        ActsetOutput | ConjId | Metadata | InnerVlanTci | InnerVlanTpid | VlanTpid => false,
        VlanTci | VlanVid | VlanPcp => false,
        DpHash => packet.get(DpHash) != 0,
        Field::TunIpv6Src | Field::TunIpv6Dst => false,
        _ if field.name().starts_with("tun_") => packet.get(Field::TunDst) != 0,
        Field::TcpSrc | Field::TcpDst | Field::UdpSrc | Field::UdpDst if later_fragment => false,
        _ => {
            !field.is_register()
                && field.prerequisite().holds(|field, mask| packet.get(field) & mask)
        }
    };
    Field::ALL.iter().copied().filter(exists).collect()
}

/// `packet` with other values in the bits outside `mask`: those of `donor`, or random ones.
pub(crate) fn sibling(packet: &Key, mask: &Key, donor: &Key, random: &mut Random) -> Key {
    let mut other = packet.clone();
    let share = *[0.1, 0.5, 1.0].choose(&mut random.rng).unwrap();
    for field in variable_fields(packet) {
        let value = match random.rng.random_range(0..3) {
            0 => random.rng.random(),
            1 => packet.get(field) ^ 1 << random.rng.random_range(0..field.bits()),
            _ => donor.get(field),
        };
        if random.rng.random_bool(share) {
            other.set_masked(field, value, !mask.get(field));
        }
    }
    if other.get(Field::DpHash) == 0 {
        other.set(Field::DpHash, packet.get(Field::DpHash));
    }
    other.set_masked(Field::VlanTci, random.rng.random(), !mask.get(Field::VlanTci));
    let tagged = other.get(Field::VlanTci) & 0x1000 != 0;
    other.set_masked(Field::VlanTci, 0, if tagged { 0 } else { 0xffff });
    let tpid = packet.get(Field::VlanTpid).max(0x8100);
    other.with(Field::VlanTpid, if tagged { tpid } else { 0 })
}

/// The actions, with each masked write widened to the whole field that it leaves `packet` with.
/// A write's mask may also cover bits that stay as they were.
pub(crate) fn effects(translation: &Translation, packet: &Key) -> Vec<DatapathAction> {
    let mut actions = translation.actions().to_vec();
    for action in &mut actions {
        if let DatapathAction::Set { field, value, mask, .. } = action {
            (*value, *mask) = (packet.get(*field) & !*mask | *value, !0);
        }
    }
    actions
}

/// Checks each pass of a trace against packets that its megaflow also covers.
fn check_megaflows(
    datapath: &Datapath,
    probe: &Probe,
    donor: &Probe,
    random: &mut Random,
) -> usize {
    let trace = probe.trace(datapath);
    let donor = datapath.parse_packet(BridgeId::of(donor.bridge), &donor.packet).unwrap();
    let continuations: Vec<&Continuation> =
        trace.passes().iter().flat_map(|pass| pass.translation().continuations()).collect();
    let mut translator = Translator::new();
    let mut changed = 0;
    for pass in trace.passes().iter().take(8) {
        let start = match pass.packet().get(Field::RecircId) as usize {
            0 => Start::Bridge(pass.bridge()),
            id => Start::Resume(continuations[id - 1]),
        };
        let cached: &Translation = pass.translation();
        for _ in 0..6 {
            let other = sibling(pass.packet(), cached.mask(), &donor, random);
            let fresh = translator.translate(datapath, start, &other);
            let report =
                || format!("{probe:?}\n{}\n{:?}\n{other:?}", pass.megaflow(), pass.packet());
            assert_eq!(fresh.verdict(), cached.verdict(), "{}", report());
            let [one, two] = [fresh, cached].map(|translation| effects(translation, &other));
            assert_eq!(one, two, "{}", report());
            assert_eq!(fresh.sightings(), cached.sightings(), "{}", report());
            assert_eq!(fresh.continuations(), cached.continuations(), "{}", report());
            changed += usize::from(other != *pass.packet());
        }
    }
    changed
}

#[test]
fn changing_wildcarded_bits_leaves_the_result_the_same() {
    let mut changed = 0;
    for seed in (crate::first_seed()..).take(crate::packets_wanted() / 50) {
        let mut random = Random::new(seed);
        let datapath = random.tables().datapath;
        for _ in 0..50 {
            changed += check_megaflows(&datapath, &random.probe(), &random.probe(), &mut random);
        }
    }
    assert!(changed > 4 * crate::packets_wanted());
}

#[test]
fn our_own_pipelines_megaflows_hold_for_every_packet_that_they_cover() {
    let mut changed = 0;
    for seed in 0..5 {
        let (mut dice, mut random) = (Dice::new(seed), Random::new(seed));
        let world = dice.world();
        let program = programs::program(&world);
        for _ in 0..100 {
            let [probe, donor] = [(); 2]
                .map(|()| programs::probe(&world, program.datapath(), &mut dice, &mut random));
            changed += check_megaflows(program.datapath(), &probe, &donor, &mut random);
        }
    }
    assert!(changed > 2000);
}
