//! Checking a configuration's `expect`.

use flowsnap_compile::USUAL_MAX_FLOWS;
use flowsnap_engine::{broken_claim, gather_faults, is_dangling};

use super::attempts::Finder;
use super::fleet::Fleet;
use super::journey::{End, Outcome, Reach};
use crate::compile::check_cost;
use crate::{Config, ConfigError, ConfigErrorKind, Expectation, Kind, Name, Verdict};

/// A claim that holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Upheld {
    name: Name,
    reason: String,
}

impl Upheld {
    /// The claim's name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The deciding rules, in words.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

/// Checks every claim of `config`, whose ports with no `host` are on `host`.
///
/// Call it before you start from a whole document, or replace the configuration with one. A claim
/// that fails gives an error of the kind [`BrokenClaim`](crate::ConfigErrorKind::BrokenClaim), with
/// its place and the deciding rule; further ones are the error's [`others`](ConfigError::others).
///
/// Of each host that has an end of a claim, it compiles the flows that the claim can meet.
/// With no claims it is free.
pub fn check_claims(config: &Config, host: Option<&str>) -> Result<Vec<Upheld>, ConfigError> {
    check_claims_within(config, host, USUAL_MAX_FLOWS)
}

/// [`check_claims`], with another [limit on flows](crate::Builder::max_flows) for what it compiles.
pub fn check_claims_within(
    config: &Config,
    host: Option<&str>,
    max_flows: usize,
) -> Result<Vec<Upheld>, ConfigError> {
    if config.expectations().is_empty() {
        return Ok(Vec::new());
    }
    // The user's own mistakes come first, and in the words that they get without claims.
    let whole = crate::Snapshot::new(config, host)?;
    let reword = |error: ConfigError| match error.kind() {
        ConfigErrorKind::TooManyFlows => {
            check_cost(&whole, config, max_flows).err().unwrap_or(error)
        }
        _ => error,
    };
    let mut fleet = Fleet::new(config, host);
    fleet.max_flows = max_flows;
    let (finder, mut plans) = (Finder::new(&fleet), Vec::new());
    let claims = config.expectations().iter();
    for (name, claim) in claims.filter(|(name, _)| !is_dangling(config, Kind::Expectation, name)) {
        let unfit = |cause| config.locate(ConfigError::at(Kind::Expectation, name, cause));
        plans.push((name, claim, finder.of_claim(claim).map_err(unfit)?));
    }
    // Claims between the same hosts go together, while those hosts' flows are at hand.
    plans.sort_by_cached_key(|(_, _, attempts)| {
        let host = |end: &End| config.ports().get(end.port()?)?.host();
        attempts.first().map(|attempt| (host(&attempt.from), host(&attempt.to)))
    });
    let mut outcomes = Vec::new();
    for (name, claim, attempts) in plans {
        let judged = fleet.judge(&attempts).map_err(reword)?;
        let is_allow = claim.verdict() == Verdict::Allow;
        outcomes.push((name, claim, if is_allow { judged.surest } else { judged.furthest }));
    }
    outcomes.sort_by_key(|&(name, ..)| name);
    let verdicts = outcomes.iter().map(|(name, claim, outcome)| judge(name, claim, outcome));
    gather_faults(verdicts).map_err(|error| config.locate(error))?;
    let upheld =
        outcomes.into_iter().map(|(name, _, it)| Upheld { name: name.clone(), reason: it.reason });
    Ok(upheld.collect())
}

/// A packet that arrives breaks a `deny` even if its reply is lost.
fn judge(name: &Name, claim: &Expectation, outcome: &Outcome) -> Result<(), ConfigError> {
    let finding = match (claim.verdict(), outcome.reach) {
        (Verdict::Allow, Reach::Open) | (Verdict::Deny, Reach::Blocked) => return Ok(()),
        (_, Reach::Unknown) => "cannot be followed",
        (Verdict::Allow, _) => "is denied",
        (_, Reach::Open) => "is allowed",
        _ => "is let in, though",
    };
    let port = claim.port().map(|port| format!(" {port}")).unwrap_or_default();
    let traffic = format!("{}{port} from {} to {}", claim.protocol(), claim.from(), claim.to());
    let cause = format!("the claim `{name}` is broken: {traffic} {finding}: {}", outcome.reason);
    Err(broken_claim(name, cause).suggest("mend the rules, or change the claim"))
}
