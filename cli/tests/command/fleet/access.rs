//! TLS, users and prefixes.

use std::process::Command;

use flowsnap_testkit::{Args, Etcd, Service};
use serde_json::json;

use super::{apply, apply_at, names, three_hosts};
use crate::daemon::flowsnap;
use crate::run::Scratch;

/// Makes `NAME.pem` and `NAME.key`: an authority, or with `more` whatever that says.
fn certify(folder: &Scratch, name: &str, more: &str) {
    let request = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
         -keyout {name}.key -out {name}.pem {more}"
    );
    let output =
        Command::new("openssl").args(request.words()).current_dir(folder.dir()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn both_ends_are_checked_over_tls_and_a_user_is_kept_to_its_prefix() {
    let (keys, address) = (Scratch::with("password", "sesame\n"), Etcd::free_address());
    keys.write("wrong", "barley");
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=critical,CA:FALSE";
    certify(&keys, "ca", "");
    certify(&keys, "stranger", "");
    certify(&keys, "server", &format!("{signed} -addext subjectAltName=IP:{}", address.ip()));
    certify(&keys, "client", signed);
    let (at, url) = (keys.dir().display(), format!("https://{address}"));
    let [etcd] = Etcd::cluster(format!(
        "--listen-client-urls={url} --cert-file={at}/server.pem --key-file={at}/server.key \
         --client-cert-auth --trusted-ca-file={at}/ca.pem --bcrypt-cost=4"
    ));
    for name in ["root", "fleet"] {
        etcd.call("auth/user/add", &json!({ "name": name, "password": "sesame" }));
        etcd.call("auth/role/add", &json!({ "name": name }));
        etcd.call("auth/user/grant", &json!({ "user": name, "role": name }));
    }
    let mut permission = Etcd::range("/lab/");
    permission["permType"] = "READWRITE".into();
    etcd.call("auth/role/grant", &json!({ "name": "fleet", "perm": permission }));
    etcd.call("auth/enable", &json!({}));

    let flags = format!(
        "--prefix /lab --etcd-ca {at}/ca.pem --etcd-cert {at}/client.pem --etcd-key {at}/client.key \
         --etcd-user fleet --etcd-password-file {at}/password"
    );
    let with = |right: &str, wrong| apply_at(&url, &three_hosts(), &flags.replace(right, wrong));
    with("/ca.pem", "/stranger.pem").exits(1, &["certificate"]);
    with("/client.", "/stranger.").exits(1, &[&url]);
    with("/password", "/wrong").exits(1, &["invalid user ID or password"]);
    with("/lab", "/other").exits(1, &["permission denied"]);
    apply(&etcd, &three_hosts(), &flags).exits(2, &["use https://"]);

    let h1 = Service::start(flowsnap(), format!("--embedded --host h1 --etcd {url} {flags}"));
    let summary = apply_at(&url, &three_hosts(), &format!("{flags} --wait --json")).json();
    assert_eq!((&summary["installed"], names(&h1, "ports").len()), (&json!(["h1"]), 3));
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_token_that_expires_interrupts_neither_an_apply_nor_a_host() {
    let keys = Scratch::with("password", "sesame");
    let at = keys.dir().display();
    let [etcd] = Etcd::cluster(format!(
        "--auth-token=jwt,sign-method=HS256,priv-key={at}/password,ttl=2s --bcrypt-cost=4"
    ));
    etcd.call("auth/user/add", &json!({ "name": "root", "password": "sesame" }));
    etcd.call("auth/role/add", &json!({ "name": "root" }));
    etcd.call("auth/user/grant", &json!({ "user": "root", "role": "root" }));
    // Another apply keeps its turn for longer than a token lasts.
    let lease = etcd.call("lease/grant", &json!({ "TTL": 5 }))["ID"].clone();
    etcd.call("kv/put", &json!({ "key": Etcd::range("/flowsnap/~lock")["key"], "lease": lease }));
    etcd.call("auth/enable", &json!({}));

    let flags = format!("--etcd-user root --etcd-password-file {at}/password");
    let h1 =
        Service::start(flowsnap(), format!("--embedded --host h1 --etcd {} {flags}", etcd.url()));
    let summary = apply(&etcd, &three_hosts(), &format!("{flags} --wait --json")).json();
    assert_eq!(summary["installed"], json!(["h1"]));
    assert!(!h1.process().log().contains("token"), "{}", h1.process().log());
}

#[test]
fn flags_that_cannot_work_are_named() {
    let scratch = Scratch::with("fleet.json", three_hosts().to_string());
    // Nothing listens there, and none of these gets as far as connecting.
    let url = Etcd::free_address();
    for (command, words) in [
        (format!("serve --state s --embedded --etcd {url}"), "--host"),
        (format!("apply fleet.json --etcd {url} --ovs x"), "cannot be used"),
        (format!("status --etcd ftp://{url}"), "no URL of etcd"),
        (format!("status --etcd http://me:secret@{url}"), "--etcd-user"),
        (format!("status --etcd {url} --prefix /"), "all of etcd"),
        (format!("status --etcd {url} --etcd-ca missing.pem"), "missing.pem"),
        (format!("status --etcd {url} --etcd-user me"), "FLOWSNAP_ETCD_PASSWORD"),
        ("apply fleet.json --wait".to_owned(), "--etcd"),
        ("status".to_owned(), "--socket"),
    ] {
        scratch.run(command).exits(2, &[words]);
    }
}
