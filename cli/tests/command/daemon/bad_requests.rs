//! Requests that are wrong get a 4xx that says where, and change nothing.

use super::embedded;
use crate::run::assert_mentions;

/// The head and body of a request, and the code, `path` and some words of its refusal.
const MISTAKES: &[(&str, &str, u16, &str, &str)] = &[
    ("PUT /v1/ports/x", "{", 400, "ports.x", "not valid JSON"),
    ("PUT /v1/ports/x", r#"{"netwrok": "blue"}"#, 400, "ports.x.netwrok", "did you mean `network`"),
    ("PUT /v1/ports/x", r#"{"network": "blue", "mac": "zz"}"#, 400, "ports.x.mac", "zz"),
    ("PUT /v1/networks/a%20b", "{}", 400, "networks.\"a b\"", "name"),
    ("PUT /v1/networks/%ff", "{}", 400, "", "UTF-8"),
    ("PUT /v1/address_sets/x", r#"{"file": "list.txt"}"#, 400, "address_sets.x.file", "only in"),
    (
        "PUT /v1/config",
        "[address_sets.x]\nfile = 'list.txt'",
        400,
        "address_sets.x.file",
        "only in",
    ),
    ("PUT /v1/config\nContent-Type: application/json", "nonsense", 400, "", "not valid JSON"),
    ("DELETE /v1/networks/blue", "", 400, "ports.db.network", "uses it"),
    ("PATCH /v1/config", "[]", 400, "", "not a JSON object"),
    ("PATCH /v1/config", r#"{"prots": null}"#, 400, "prots", "did you mean `ports`"),
    ("PATCH /v1/config", r#"{"ports": 7}"#, 400, "ports", "a number"),
    ("PATCH /v1/config", r#"{"format": 9}"#, 400, "format", "not known"),
    (
        "PATCH /v1/config",
        r#"{"groups": {"server": {"rules": [{"direction": "ingress", "remote": null}]}}}"#,
        400,
        "groups.server.rules[0].remote",
        "null",
    ),
    ("POST /v1/address_sets/x/addresses", r#"{"add": ["1.1.1.1", "x"]}"#, 400, "add[1]", "`x`"),
    ("POST /v1/address_sets/x/addresses", r#"{"add": "1.1.1.1"}"#, 400, "add", "not a list"),
    ("POST /v1/address_sets/x/addresses", r#"{"del": []}"#, 400, "del", "`remove`"),
    (
        "POST /v1/address_sets/x/addresses",
        r#"{"add":["::1"],"remove":["::1"]}"#,
        400,
        "add[0]",
        "both",
    ),
    ("POST /v1/trace", "{}", 400, "packet", "missing"),
    ("POST /v1/trace", r#"{"packet": "in_port=ghost"}"#, 400, "packet", "ghost"),
    (
        "POST /v1/trace",
        r#"{"packet": "in_port=web", "ct_next": ["old"]}"#,
        400,
        "ct_next[0]",
        "old",
    ),
    ("PUT /v1/networks/x?wait=soon", "{}", 400, "wait", "`installed`"),
    ("PUT /v1/networks/x?wait=active", "{}", 400, "wait", "for a port"),
    ("DELETE /v1/ports/web?wait=active", "", 400, "wait", "for a port that stays"),
    (
        "PATCH /v1/config",
        r#"{"networks": {"x": {"vni": 1, "vni": 2}}}"#,
        400,
        "",
        "`vni` is given twice",
    ),
    ("PUT /v1/networks/x?wiat=installed", "{}", 400, "wiat", "unknown parameter"),
    ("PUT /v1/networks/x?timeout=-1", "{}", 400, "timeout", "3600"),
    ("PUT /v1/networks/x?timeout=1e99", "{}", 400, "timeout", "3600"),
    ("PUT /v1/networks/x\nIf-Match: new", "{}", 400, "If-Match", "not a version"),
    ("PUT /v1/prots/x", "{}", 404, "", "no kind of object"),
    ("GET /v2/status", "", 404, "", "no route"),
    ("DELETE /v1/config", "", 405, "", "does not take DELETE"),
];

#[test]
fn each_mistake_is_named_and_changes_nothing() {
    let service = embedded();
    for &(head, body, code, path, words) in MISTAKES {
        let reply = service.request(head, body);
        assert_eq!(reply.with_code(code)["path"], path, "{head} {body}: {}", reply.text);
        assert_mentions(&reply.text, &[words]);
    }
    assert_eq!(service.count("version"), 2);
}

#[test]
fn a_body_that_is_too_large_or_too_deep_is_refused_with_the_limit() {
    let service = embedded();
    let reply = service.request("PUT /v1/config", " ".repeat((256 << 20) + 1));
    assert_mentions(&reply.with_code(413).to_string(), &["256 MiB"]);
    let reply = service.request("PATCH /v1/config", format!("[{}1]", "1,".repeat(4_000_000)));
    assert_mentions(&reply.with_code(413).to_string(), &["4,000,000 values"]);

    let mut asks_first = service.connect().unwrap();
    let head =
        "PUT /v1/config HTTP/1.1\r\nContent-Length: 9999999999\r\nExpect: 100-continue\r\n\r\n";
    asks_first.send_raw(head).unwrap();
    asks_first.receive().unwrap().with_code(413);

    for head in ["PUT /v1/groups/x", "PATCH /v1/config", "POST /v1/trace"] {
        service.request(head, "{\"a\":".repeat(100_000)).with_code(400);
    }
    assert_eq!(service.count("version"), 2);
}

#[test]
fn noise_and_broken_requests_end_only_their_own_connection() {
    let service = embedded();
    let answer_to = |bytes: &[u8]| {
        let mut connection = service.connect().unwrap();
        connection.send_raw(bytes).unwrap();
        connection.receive().unwrap()
    };
    assert_eq!(answer_to(b"\x00\xff noise\r\n\r\n").code, 400);
    let latin = answer_to(b"PUT /v1/groups/x HTTP/1.1\r\nContent-Length: 1\r\n\r\n\xe9");
    assert_mentions(&latin.with_code(400).to_string(), &["UTF-8"]);

    let mut stalled = service.connect().unwrap();
    stalled.send_raw("PUT /v1/groups/x HTTP/1.1\r\nContent-Length: 9\r\n\r\n{}").unwrap();
    assert_eq!(service.request("PUT /v1/groups/y", "{}").version(), 3);
    drop(stalled);
    service.request("GET /v1/groups/x", "").with_code(404);
}
