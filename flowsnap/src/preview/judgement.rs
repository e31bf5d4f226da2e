//! How far a connection gets, over all of its ways and all backends.

use std::collections::BTreeMap;

use super::attempts::Attempt;
use super::fleet::Fleet;
use super::journey::{End, Outcome, Reach};
use crate::{ConfigError, Kind};

#[derive(Debug)]
pub(super) struct Judgement {
    /// The best that can be relied on, whichever backend a balancer chooses.
    pub(super) surest: Outcome,
    /// The best that can happen.
    pub(super) furthest: Outcome,
}

impl Fleet {
    /// It fails if the configuration is invalid for a host on the way.
    pub(super) fn judge(&mut self, attempts: &[Attempt]) -> Result<Judgement, ConfigError> {
        let (mut sure, mut all) = (Vec::new(), Vec::new());
        for attempt in attempts {
            let outcomes = self.connect(attempt)?;
            let worst = outcomes.iter().min_by_key(|outcome| outcome.reach);
            match attempt.to {
                End::Backend => sure.extend(worst.cloned()),
                _ => sure.extend(outcomes.iter().cloned()),
            }
            all.extend(outcomes);
        }
        Ok(Judgement { surest: best(sure), furthest: best(all) })
    }

    /// The outcome for each choice of backends. No switch's hash is known, so each is tried alone.
    fn connect(&mut self, attempt: &Attempt) -> Result<Vec<Outcome>, ConfigError> {
        let Attempt { from, to, connection, backend } = attempt;
        let (mut outcomes, mut choices) = (Vec::new(), vec![BTreeMap::from_iter(backend.clone())]);
        while let Some(chosen) = choices.pop() {
            let mut needs = self.source.needs([from, to], connection, chosen.clone());
            let (outcome, balancers) = loop {
                self.begin(needs.clone());
                let (outcome, sights) = self.follow((from, to), connection)?;
                let ports = sights.ports.into_iter().map(|name| (Kind::Port, name));
                let unknown = Vec::from_iter(ports.filter(|it| !needs.objects.contains(it)));
                needs.objects.extend_from_slice(&unknown);
                if !self.source.extend(&mut needs, sights.sockets) && unknown.is_empty() {
                    break (outcome, sights.balancers);
                }
            };
            let atlas = &self.source.atlas;
            let open = balancers.iter().filter(|&name| !chosen.contains_key(name));
            let mut open =
                open.filter_map(|it| Some((it, atlas.backends(atlas.config.balancers().get(it)?))));
            match open.find(|(_, backends)| backends.len() > 1) {
                Some((name, backends)) => {
                    choices.extend(backends.into_iter().rev().map(|backend| {
                        chosen.clone().into_iter().chain([(name.clone(), backend)]).collect()
                    }));
                }
                None => outcomes.push(self.in_short(attempt, outcome)),
            }
        }
        Ok(outcomes)
    }

    /// What stops a packet between networks that no router joins is beside the point.
    fn in_short(&self, attempt: &Attempt, outcome: Outcome) -> Outcome {
        let atlas = &self.source.atlas;
        let network = |end: &End| atlas.config.ports().get(end.port()?)?.network();
        match (outcome.reach, network(&attempt.from), network(&attempt.to)) {
            (Reach::Blocked, Some(a), Some(b))
                if a != b && !(atlas.is_joined(a) && atlas.is_joined(b)) =>
            {
                Outcome::new(Reach::Blocked, format!("networks {a} and {b} are separate"))
            }
            _ => outcome,
        }
    }
}

/// The first of those that get furthest. A denial says more than a way that leads elsewhere.
fn best(outcomes: Vec<Outcome>) -> Outcome {
    let best = outcomes.into_iter().rev().max_by_key(|it| (it.reach, it.is_denied));
    best.unwrap_or_else(|| Outcome::new(Reach::Unknown, "it has no way to try".to_owned()))
}
