//! `/v1/KIND` and `/v1/KIND/NAME`: objects one by one.

use std::net::IpAddr;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use flowsnap::{Kind, Object, Prefix, Transaction};
use serde_json::Value;

use super::body::{self, Body};
use super::change::Change;
use super::wait::Parameters;
use super::{Answer, Refusal, Shared, json_at, offload};
use crate::words::list as listed;

pub(super) type Segments<T> = Result<Path<T>, PathRejection>;

pub(super) fn segments<T>(path: Segments<T>) -> Answer<T> {
    path.map(|Path(segments)| segments).map_err(|error| Refusal::bad("", error.body_text()))
}

fn kind_of(key: &str) -> Answer<Kind> {
    Kind::from_key(key).ok_or_else(|| {
        Refusal::new(StatusCode::NOT_FOUND, format!("`{key:.140}` is no kind of object"))
            .help(format!("use one of {}", listed(Kind::ALL.iter().map(|kind| kind.key()))))
    })
}

fn object_at(path: Segments<(String, String)>) -> Answer<(Kind, String)> {
    let (kind, name) = segments(path)?;
    Ok((kind_of(&kind)?, name))
}

pub(super) async fn list(
    State(daemon): Shared,
    path: Segments<String>,
    parameters: Parameters,
) -> Answer {
    let (kind, snapshot) = (kind_of(&segments(path)?)?, parameters.present(&daemon).await?);
    offload(move || {
        let config = snapshot.config();
        let members = config.names(kind).filter_map(|name| {
            let object = config.get(kind, name).filter(|it| parameters.scope.selects(it))?;
            Some(format!("{}:{}", Value::from(&**name), object.to_json(name)))
        });
        Ok(json_at(snapshot.version(), format!("{{{}}}", Vec::from_iter(members).join(","))))
    })
    .await
}

pub(super) async fn get(
    State(daemon): Shared,
    path: Segments<(String, String)>,
    parameters: Parameters,
) -> Answer {
    let (kind, name) = object_at(path)?;
    parameters.check_taken(&(kind, name.as_str().into()), &daemon).await?;
    let snapshot = parameters.present(&daemon).await?;
    let object = snapshot.config().get(kind, &name).ok_or_else(|| Refusal::missing(kind, &name))?;
    // The present version may well be installed, around this object.
    if parameters.waits_until_installed()
        && let Some(error) = daemon.switch.status().refusal_of(kind, &name)
    {
        return Err(Refusal::new(StatusCode::BAD_GATEWAY, error).stored_as(snapshot.version()));
    }
    offload(move || Ok(json_at(snapshot.version(), object.to_json(&name)))).await
}

pub(super) async fn put(change: Change, path: Segments<(String, String)>, body: Body) -> Answer {
    let (kind, name) = object_at(path)?;
    let its_name = name.clone();
    let object = body.parse(move |text| Ok(Object::from_json(kind, &its_name, text)?)).await?;
    let mut transaction = Transaction::new();
    transaction.put(name, object);
    change.commit(transaction).await
}

pub(super) async fn delete(change: Change, path: Segments<(String, String)>) -> Answer {
    let (kind, name) = object_at(path)?;
    let mut transaction = Transaction::new();
    transaction.delete(kind, name);
    change.commit(transaction).await
}

pub(super) async fn edit_addresses(change: Change, path: Segments<String>, body: Body) -> Answer {
    let name = segments(path)?;
    let (add, remove) = body.parse(read_addresses).await?;
    let mut transaction = Transaction::new();
    transaction.remove_addresses(&name, remove).add_addresses(&name, add);
    change.commit(transaction).await
}

fn read_addresses(text: &str) -> Answer<(Vec<Prefix>, Vec<Prefix>)> {
    let [add, remove] = body::fields(text, ["add", "remove"])?;
    let add = body::list("add", add, str::parse::<Prefix>)?;
    let mut remove = body::list("remove", remove, str::parse::<Prefix>)?;
    remove.sort_unstable();
    match add.iter().position(|prefix| remove.binary_search(prefix).is_ok()) {
        None => Ok((add, remove)),
        Some(index) => {
            let cause = format!("{} is both added and removed", add[index]);
            Err(Refusal::bad(format!("add[{index}]"), cause).help("leave it out of one list"))
        }
    }
}

/// The port that an address stands for in a service.
pub(super) async fn caller(State(daemon): Shared, path: Segments<(String, String)>) -> Answer {
    let ((service, address), snapshot) = (segments(path)?, daemon.switch.snapshot());
    if !snapshot.services().contains_key(service.as_str()) {
        return Err(Refusal::missing(Kind::Service, &service));
    }
    // A program that listens on IPv6 too sees its IPv4 callers as `::ffff:A.B.C.D`.
    let parsed = address.parse().map(|address: IpAddr| address.to_canonical());
    let Ok(IpAddr::V4(address)) = parsed else {
        let cause = format!("`{address:.140}` is not an IPv4 address");
        return Err(Refusal::bad("", cause).help("give the address that the connection comes from"));
    };
    let port = snapshot.caller(&service, address).ok_or_else(|| {
        let cause = format!("{address} stands for no port in service `{service}`");
        Refusal::new(StatusCode::NOT_FOUND, cause).help("its guest may have left: serve it nothing")
    })?;
    Ok(json_at(snapshot.version(), serde_json::json!({ "port": port.as_str() })))
}
