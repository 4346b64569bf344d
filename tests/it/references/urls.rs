//! Modules at a URL.

use std::sync::Arc;

use parking_lot::Mutex;

use super::*;
use crate::support::endpoint::{Endpoint, Pki, Reply};

/// Serves the prebuilt module whose name is in the returned cell, with that name as its ETag.
fn start_server(tls: Option<&Pki>) -> (Endpoint, Arc<Mutex<&'static str>>) {
    let module_name = Arc::new(Mutex::new("redact"));
    let served_name = module_name.clone();
    let endpoint = Endpoint::start_with_tls(tls, move |request| {
        let name = *served_name.lock();
        let etag = format!("\"{name}\"");
        if request.get_header("if-none-match") == Some(etag.as_str()) {
            return Reply::from_status(304);
        }
        Reply::from_status(200).with_header("etag", &etag).with_body(read_module(name))
    });
    (endpoint, module_name)
}

fn start_redirect(location: String) -> Endpoint {
    Endpoint::start(move |_| Reply::from_status(302).with_header("location", &location))
}

#[test]
fn url_is_polled_and_an_outage_keeps_the_module_that_ran() {
    let pki = Pki::generate();
    let (server, module_name) = start_server(Some(&pki));
    let replica = Replica::new(&format!("{}/m.wasm?key=private", server.get_url()), "");
    replica.run_command("check p.toml").assert_exit_code(2).assert_stderr_contains("certificate verify failed");

    replica.0.write_file("ca.pem", &pki.ca);
    let mut process = replica.start_pipeline();
    assert_next_event(&mut process, REDACTED);
    wait_until("two polls", || server.get_requests().len() >= 3);
    assert_eq!(server.get_accepted_requests().len(), 1);

    server.kill();
    process.wait_for_log("the current module keeps running");
    assert_next_event(&mut process, REDACTED);
    *module_name.lock() = "pseudonymize";
    server.restart();
    process.wait_for_counter("swaps", 1);
    assert_next_event(&mut process, HASHED);

    *module_name.lock() = "large";
    process.wait_for_counter("refused_swaps", 1);
    let log = process.stop().assert_success().stderr;
    assert!(!log.contains("private"), "{log}");

    server.kill();
    let mut process = replica.start_pipeline();
    assert_next_event(&mut process, HASHED);
    process.wait_for_log("using the cached module");
}

#[test]
fn sha256_is_verified_and_a_cached_module_needs_no_request() {
    let (server, module_name) = start_server(None);
    let sha256 = compute_sha256(&read_module("pseudonymize"));
    let replica = Replica::new(&server.get_url(), &format!("sha256 = '{sha256}'"));
    replica.run_command("check p.toml").assert_exit_code(2).assert_stderr_contains("digest mismatch");

    *module_name.lock() = "pseudonymize";
    for _ in 0..2 {
        replica.run_command("check p.toml").assert_success().assert_stderr_contains(&sha256[..12]);
    }
    assert_eq!(server.get_requests().len(), 2);

    // A corrupt file in the cache is downloaded again.
    let directory = std::fs::read_dir(replica.0.get_path("wasmweir-modules")).unwrap().next().unwrap().unwrap().path();
    std::fs::write(directory.join(format!("{sha256}.wasm")), read_module("redact")).unwrap();
    replica.run_command("check p.toml").assert_success().assert_stderr_contains(&sha256[..12]);
    assert_eq!(server.get_requests().len(), 3);
}

#[test]
fn redirect_drops_credentials_and_cannot_leave_loopback_without_tls() {
    let (server, _) = start_server(None);
    let redirect = start_redirect(to_non_loopback(&server.get_url()));
    let output = Replica::new(&redirect.get_url(), "").run_command("check p.toml");
    output.assert_exit_code(2).assert_stderr_contains("plain HTTP is allowed only for loopback");
    assert_eq!(server.get_connection_count(), 0);

    let redirect = start_redirect(server.get_url());
    Replica::new(&redirect.get_url().replace("://", "://me:pw@"), "").run_command("check p.toml").assert_success();
    assert_eq!(redirect.get_requests()[0].get_header("authorization"), Some("Basic bWU6cHc="));
    assert_eq!(server.get_requests()[0].get_header("authorization"), None);
}

#[test]
fn every_command_accepts_a_reference() {
    let ((old_server, _), (new_server, new_module_name)) = (start_server(None), start_server(None));
    *new_module_name.lock() = "pseudonymize";
    // The step's digest does not apply to the replacement of `diff`.
    let replica =
        Replica::new(&old_server.get_url(), &format!("sha256 = '{}'", compute_sha256(&read_module("redact"))));
    let diff = format!("diff p.toml --input payments --lines --step 1 --with {}", new_server.get_url());
    for (arguments, expected) in [
        ("test p.toml", "1 passed"),
        ("inspect p.toml --input payments --lines", REDACTED),
        (diff.as_str(), "1 of 1 records would change"),
        ("bench p.toml --input payments --lines --duration 100ms --workers 1 --json", "records_in"),
    ] {
        replica.run_command(arguments).assert_success().assert_stdout_contains(expected);
    }
}
