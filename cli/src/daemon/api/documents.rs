//! `/v1/config`: the whole configuration.

use axum::extract::State;
use flowsnap::preview::check_claims;
use flowsnap::{Config, ConfigError, Transaction};

use super::body::Body;
use super::change::Change;
use super::patch::Patch;
use super::wait::Parameters;
use super::{Answer, Shared, offload};

pub(super) async fn get(State(daemon): Shared, parameters: Parameters) -> Answer {
    let snapshot = parameters.present(&daemon).await?;
    daemon.document.at(snapshot.version(), move || snapshot.config().to_json()).await
}

pub(super) async fn put(change: Change, body: Body) -> Answer {
    let is_json = body.is_json();
    let config = body.parse(move |text| read(text, is_json)).await?;
    if !config.is_empty() {
        let host = change.daemon.switch.snapshot().host().cloned();
        let checked = move || Ok(check_claims(&config, host.as_deref()).map(|_| config)?);
        let config = offload(checked).await?;
        return change.commit_whole(Transaction::replace(config)).await;
    }
    if !change.allows_empty() {
        return Err(emptied().into());
    }
    let empty = change.daemon.switch.emptying();
    change.commit_whole(empty).await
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
        .suggest("if that is what you want, add ?allow_empty=true")
}
