//! Tests against docker-registry, with skopeo as a second client.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::*;

const PASSWORD: &str = "rotated-password";
const HTPASSWD: &str = "me:$2b$04$abcdefghijklmnopqrstuu.KIrMI.97iDt8nbcu3G7M7CLa3jhKTy\n";

/// The server stops when this is dropped.
pub struct Registry {
    pub host: String,
    _process: Process,
}

impl Registry {
    /// `variables` override settings of the registry. Their paths are relative to `directory`.
    pub fn start(directory: &TestDirectory, variables: &[(&str, &str)]) -> Registry {
        let config = "version: 0.1\nstorage: { filesystem: { rootdirectory: storage } }\nhttp: { addr: '127.0.0.1:0' }";
        directory.write_file("registry.yml", config);
        let mut command = Command::new("docker-registry");
        command.args(["serve", "registry.yml"]).current_dir(directory.get_path("")).envs(variables.iter().copied());
        let process = Process::start(command);
        let host = wait_for("the registry's address", || {
            Some(process.read_stderr().split_once("listening on ")?.1.split_once(['"', ','])?.0.to_owned())
        });
        Registry { host, _process: process }
    }
}

/// Runs a command line in `directory`, and returns its stdout.
fn run_tool(directory: &TestDirectory, command_line: &str) -> String {
    let mut words = command_line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(directory.get_path(""));
    command.env("REGISTRY_AUTH_FILE", directory.get_path("config.json"));
    Process::start(command).wait().assert_success().stdout
}

pub fn copy_with_skopeo(directory: &TestDirectory, source: &str, destination: &str) {
    let arguments = format!("{source} {destination}").replace("oci://", "docker://");
    run_tool(directory, &format!("skopeo copy --src-tls-verify=false --dest-tls-verify=false {arguments}"));
}

#[test]
#[ignore = "needs docker-registry and skopeo"]
fn replicas_follow_a_tag_and_survive_an_outage() {
    let publisher = Replica::new("m.wasm", "");
    let registry = Registry::start(&publisher.0, &[]);
    let tag = format!("oci://{}/team/payments:stable", registry.host);
    let replicas = [(); 3].map(|()| Replica::new(&tag, ""));
    replicas[0].run_command("check p.toml").assert_exit_code(2).assert_stderr_contains("manifest unknown");

    let version_1 = publisher.push_module("redact", &tag).assert_success().stdout.trim().to_owned();
    let mut processes = replicas.each_ref().map(Replica::start_pipeline);
    processes.iter_mut().for_each(|process| assert_next_event(process, REDACTED));
    let mut assert_all_replicas = |counter: &str, minimum: u64, expected: &str| {
        for process in &mut processes {
            process.wait_for_counter(counter, minimum);
            assert_next_event(process, expected);
        }
    };
    publisher.push_module("pseudonymize", &tag).assert_success();
    assert_all_replicas("swaps", 1, HASHED);
    publisher.push_module("large", &tag).assert_success();
    assert_all_replicas("refused_swaps", 1, HASHED);
    copy_with_skopeo(&publisher.0, &version_1, &tag);
    assert_all_replicas("swaps", 2, REDACTED);

    let pinned = Replica::new(&version_1, "");
    pinned.run_command("test p.toml").assert_success();
    drop(registry);
    pinned.run_command("test p.toml").assert_success();
    processes[0].wait_for_log("the current module keeps running");
    assert_next_event(&mut processes[0], REDACTED);
    assert_next_event(&mut replicas[1].start_pipeline(), REDACTED);
    Replica::new(&tag, "").run_command("run p.toml").assert_exit_code(2).assert_stderr_contains("cannot fetch oci://");
}

#[test]
#[ignore = "needs docker-registry and skopeo"]
fn skopeo_reads_the_cncf_layout() {
    let publisher = Replica::new("m.wasm", "");
    let registry = Registry::start(&publisher.0, &[]);
    let tag = format!("oci://{}/redact:v1", registry.host);
    let output = publisher.push_module("redact", &tag).assert_success();
    copy_with_skopeo(&publisher.0, &tag, "dir:copy");

    let manifest_json = publisher.0.read_file("copy/manifest.json");
    output.assert_stdout_contains(&format!("/redact@sha256:{}", compute_sha256(manifest_json.as_bytes())));
    let manifest: Value = serde_json::from_str(&manifest_json).unwrap();
    let read_blob = |descriptor: &Value| {
        std::fs::read(publisher.0.get_path(&descriptor["digest"].as_str().unwrap().replace("sha256:", "copy/")))
            .unwrap()
    };
    assert_eq!(manifest["config"]["mediaType"], "application/vnd.wasm.config.v0+json");
    assert_eq!(manifest["layers"][0]["mediaType"], "application/wasm");
    assert!(read_blob(&manifest["layers"][0]) == read_module("redact"));
    let config: Value = serde_json::from_slice(&read_blob(&manifest["config"])).unwrap();
    assert_eq!([&config["architecture"], &config["os"]], [&json!("wasm"), &json!("wasip2")]);
    assert_eq!(config["layerDigests"], json!([manifest["layers"][0]["digest"]]));
    assert!(config["component"]["exports"].as_array().unwrap().contains(&json!("wasmweir:guest/setup@1.0.0")));
}

#[test]
#[ignore = "needs docker-registry and skopeo"]
fn credentials_are_read_again_for_each_poll() {
    let publisher = Replica::new("m.wasm", "");
    publisher.0.write_file("htpasswd", HTPASSWD);
    let variables = [("REGISTRY_AUTH_HTPASSWD_REALM", "test"), ("REGISTRY_AUTH_HTPASSWD_PATH", "htpasswd")];
    let registry = Registry::start(&publisher.0, &variables);
    let (host, tag) = (registry.host.as_str(), format!("oci://{}/m:stable", registry.host));
    publisher.push_module("redact", &tag).assert_exit_code(1).assert_stderr_contains("authentication failed");
    run_tool(&publisher.0, &format!("skopeo login --tls-verify=false -u me -p {PASSWORD} {host}"));
    publisher.push_module("redact", &tag).assert_success();

    let replica = Replica::new(&tag, "");
    replica.0.install_file("config.json", publisher.0.get_path("config.json"));
    let mut process = replica.start_pipeline();
    assert_next_event(&mut process, REDACTED);
    replica.write_docker_config(json!({ "auths": { host: { "username": "me", "password": "expired-password" } } }));
    process.wait_for_log("authentication failed");
    publisher.push_module("pseudonymize", &tag).assert_success();
    assert_next_event(&mut process, REDACTED);

    let response = json!({ "ServerURL": host, "Username": "me", "Secret": PASSWORD });
    let script = format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get {host}' ] && echo '{response}'\n");
    let helper_path = replica.0.write_file("docker-credential-test", script).get_path("docker-credential-test");
    std::fs::set_permissions(helper_path, std::fs::Permissions::from_mode(0o755)).unwrap();
    replica.write_docker_config(json!({ "credsStore": "missing", "credHelpers": { host: "test" } }));
    process.wait_for_counter("swaps", 1);
    assert_next_event(&mut process, HASHED);
    assert!(!process.read_stderr().contains("-password"));
}

#[test]
#[ignore = "needs docker-registry and openssl"]
fn registry_outside_loopback_needs_a_trusted_certificate() {
    let publisher = Replica::new("m.wasm", "");
    run_tool(
        &publisher.0,
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=registry -addext subjectAltName=IP:0.0.0.0 \
         -keyout key.pem -out certificate.pem",
    );
    let variables = [("REGISTRY_HTTP_TLS_CERTIFICATE", "certificate.pem"), ("REGISTRY_HTTP_TLS_KEY", "key.pem")];
    let registry = Registry::start(&publisher.0, &variables);
    let tag = format!("oci://{}/m:v1", to_non_loopback(&registry.host));
    publisher.push_module("redact", &tag).assert_exit_code(1).assert_stderr_contains("certificate verify failed");

    let replica = Replica::new(&tag, "");
    replica.0.install_file("ca.pem", publisher.0.get_path("certificate.pem"));
    replica.push_module("redact", &tag).assert_success();
    replica.run_command("test p.toml").assert_success();
}
