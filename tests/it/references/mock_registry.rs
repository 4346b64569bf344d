//! Token services, redirects and wrong digests, which docker-registry alone does not produce.

use serde_json::json;

use super::*;
use crate::support::endpoint::{Endpoint, Reply, Request};

/// Serves the manifest of the `redact` module, and redirects its layer to `storage_url`.
fn reply_as_registry(request: &Request, storage_url: &str) -> Reply {
    if request.path.contains("/blobs/") {
        return Reply::from_status(307).with_header("location", storage_url);
    }
    let module = read_module("redact");
    let digest = format!("sha256:{}", compute_sha256(&module));
    let layer = json!({ "mediaType": "application/wasm", "digest": digest, "size": module.len() });
    let manifest = json!({ "schemaVersion": 2, "config": layer, "layers": [layer] }).to_string();
    Reply::from_status(200).with_body(if request.method == "HEAD" { String::new() } else { manifest })
}

fn start_storage(layer: Vec<u8>) -> Endpoint {
    Endpoint::start(move |_| Reply::from_status(200).with_body(layer.clone()))
}

/// `suffix` is the reference's tag or digest. The replica has credentials for `registry`.
fn check_reference(registry: &Endpoint, suffix: &str) -> ProcessOutput {
    let host = registry.get_url().replace("http://", "");
    let replica = Replica::new(&format!("oci://{host}/m{suffix}"), "");
    replica.write_docker_config(json!({ "auths": { host: { "auth": "bWU6cHc=" } } }));
    replica.run_command("check p.toml")
}

#[test]
fn manifest_and_layer_are_verified() {
    let mut corrupt_layer = read_module("redact");
    corrupt_layer[100] ^= 1;
    let other_digest = format!("@sha256:{}", "0".repeat(64));
    for (layer, suffix, expected) in [
        (corrupt_layer, ":v1", "digest verification failed"),
        ([read_module("redact"), vec![0]].concat(), ":v1", "larger than its size in the manifest"),
        (read_module("redact"), other_digest.as_str(), "digest verification failed"),
    ] {
        let storage = start_storage(layer);
        let storage_url = storage.get_url();
        let registry = Endpoint::start(move |request| reply_as_registry(request, &storage_url));
        check_reference(&registry, suffix).assert_exit_code(2).assert_stderr_contains(expected);
    }
}

#[test]
fn token_service_and_storage_use_plain_http_only_on_loopback() {
    let storage = start_storage(read_module("redact"));
    let token_service = Endpoint::start(|_| Reply::from_status(200).with_body(r#"{"token":"t1"}"#));
    let start_registry = |realm: String, storage_url: String| {
        Endpoint::start(move |request| match request.get_header("authorization") {
            Some("Bearer t1") => reply_as_registry(request, &storage_url),
            _ => Reply::from_status(401).with_header("www-authenticate", &format!("Bearer realm=\"{realm}\"")),
        })
    };
    let assert_rejected = |registry: Endpoint, target: &Endpoint| {
        check_reference(&registry, ":v1").assert_exit_code(2).assert_stderr_contains("only for loopback");
        assert_eq!(target.get_connection_count(), 0);
    };
    assert_rejected(start_registry(to_non_loopback(&token_service.get_url()), storage.get_url()), &token_service);
    assert_rejected(start_registry(token_service.get_url(), to_non_loopback(&storage.get_url())), &storage);

    check_reference(&start_registry(token_service.get_url(), storage.get_url()), ":v1").assert_success();
    assert_eq!(token_service.get_requests()[0].get_header("authorization"), Some("Basic bWU6cHc="));
    assert_eq!(storage.get_requests()[0].get_header("authorization"), None);
}
