//! `/v1/config`: the whole configuration.

use axum::extract::State;
use flowsnap::preview::check_claims_within;
use flowsnap::{Config, ConfigError, Transaction};
use flowsnap_engine::{mark_as_restating, read_part, with_owned};

use super::body::Body;
use super::change::Change;
use super::patch::Patch;
use super::wait::Parameters;
use super::{Answer, Shared, offload};
use crate::claims;

const ALLOW_EMPTY: &str = "if that is what you want, add ?allow_empty=true";

pub(super) async fn get(State(daemon): Shared, parameters: Parameters) -> Answer {
    let snapshot = parameters.present(&daemon).await?;
    daemon.document.at(snapshot.version(), move || snapshot.config().to_json()).await
}

pub(super) async fn put(change: Change, body: Body) -> Answer {
    if let Some(owner) = change.scope().owner.clone() {
        return put_owned(change, body, owner).await;
    }
    let is_json = body.is_json();
    let config = body.parse(move |text| read(text, is_json)).await?;
    if !config.is_empty() {
        let host = change.daemon.switch.snapshot().host().cloned();
        if !change.scope().skip_claims {
            let (config, max_flows) = (config.clone(), change.daemon.max_flows);
            offload(move || Ok(check_claims_within(&config, host.as_deref(), max_flows)?)).await?;
        }
        let mut replacement = Transaction::replace(config);
        mark_as_restating(&mut replacement);
        return change.commit_whole(replacement).await;
    }
    if !change.allows_empty() {
        return Err(emptied().into());
    }
    let empty = change.daemon.switch.emptying();
    change.commit_whole(empty).await
}

async fn put_owned(change: Change, body: Body, owner: String) -> Answer {
    let body = body.of_either_syntax();
    let part = body.parse(|text| Ok(read_part(text.as_bytes(), "the body", None)?)).await?;
    if part.is_empty() && !change.allows_empty() {
        let cause = format!("the configuration is empty, and would remove all that `{owner}` has");
        return Err(ConfigError::new(cause).suggest(ALLOW_EMPTY).into());
    }
    // A change that comes between this and the commit is one that claims do not bind.
    if !change.scope().skip_claims && !part.expectations().is_empty() {
        let (now, part, owner) = (change.daemon.switch.snapshot(), part.clone(), owner.clone());
        let max_flows = change.daemon.max_flows;
        offload(move || {
            let whole = with_owned(now.config(), &part, &owner)?;
            Ok(claims::check(&part, &whole, now.host().map(|host| host.as_str()), max_flows)?)
        })
        .await?;
    }
    change.commit(Transaction::replace_owned(owner, part)).await
}

fn read(text: &str, is_json: bool) -> Answer<Config> {
    Ok(if is_json {
        Config::from_json(text)?
    } else {
        Config::from_reader(text.as_bytes(), "the body", None)?
    })
}

pub(super) async fn patch(change: Change, body: Body) -> Answer {
    let (patch, allows_empty) = (body.parse(Patch::read).await?, change.allows_empty());
    // Merged at its turn, so that patches to one object lose nothing and still share a batch.
    let merged = Transaction::compute(move |now| {
        if !allows_empty && patch.wipes(now.config()) {
            return Err(emptied());
        }
        patch.merged_into(now.config())
    });
    change.commit(merged).await
}

fn emptied() -> ConfigError {
    ConfigError::new("the configuration is empty, and would remove all that flowsnap has made")
        .suggest(ALLOW_EMPTY)
}
