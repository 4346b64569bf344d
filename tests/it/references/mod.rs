//! Modules by reference.

mod mock_registry;
mod registry;
mod rollout;
mod urls;

use std::process::Command;

use sha2::{Digest, Sha256};

use crate::support::*;

const PAYMENT: &str = "{\"card\":\"12345\",\"email\":\"a\"}\n";
const REDACTED: &str = "**** 2345";
const HASHED: &str = "\"customer\"";

fn read_module(name: &str) -> Vec<u8> {
    std::fs::read(get_prebuilt_path(name)).unwrap()
}

fn compute_sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Returns a URL that reaches the same local server, but whose host is not a loopback address.
fn to_non_loopback(url: &str) -> String {
    url.replace("127.0.0.1", "0.0.0.0")
}

/// A directory with its own module cache, Docker config and trusted roots.
struct Replica(TestDirectory);

impl Replica {
    /// `options` are additional lines of the step.
    fn new(reference: &str, options: &str) -> Replica {
        let step = format!("[[step]]\nmap = '{reference}'\nconfig.secret = 's'\npoll_interval = '100ms'\n{options}\n");
        let case = "[[case]]\ninput.value = { card = '12345', email = 'a' }\n\
                    expect.value = { card = '**** 2345', email = 'a' }\n";
        let directory =
            TestDirectory::new(&format!("envelope = 'value-only'\n{FROM_STDIN}{step}{TO_STDOUT}{ADMIN}{case}"));
        directory.write_file("payments", PAYMENT).write_file("ca.pem", endpoint::Pki::generate().ca);
        // The compile cache stays shared, so that each module is compiled once.
        let compile_cache = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("wasmweir-compile-cache");
        std::fs::create_dir_all(&compile_cache).unwrap();
        std::os::unix::fs::symlink(compile_cache, directory.get_path("wasmweir-compile-cache")).unwrap();
        Replica(directory)
    }

    fn create_command(&self, arguments: &str) -> Command {
        let (mut command, directory) = (self.0.create_command(arguments), self.0.get_path(""));
        command.env("WASMWEIR_CACHE", &directory).env("DOCKER_CONFIG", &directory).env("NO_PROXY", "*");
        command.env("PATH", format!("{}:{}", directory.display(), std::env::var("PATH").unwrap()));
        command.env("SSL_CERT_FILE", self.0.get_path("ca.pem"));
        command
    }

    fn run_command(&self, arguments: &str) -> ProcessOutput {
        Process::start(self.create_command(arguments)).wait()
    }

    fn start_pipeline(&self) -> Process {
        Process::start(self.create_command("run p.toml"))
    }

    fn push_module(&self, name: &str, reference: &str) -> ProcessOutput {
        self.0.install_file("m.wasm", get_prebuilt_path(name));
        self.run_command(&format!("push m.wasm {reference}"))
    }

    /// Atomically replaces Docker's config file.
    fn write_docker_config(&self, config: serde_json::Value) {
        self.0.write_file("next", config.to_string()).install_file("config.json", self.0.get_path("next"));
    }
}

/// Writes one payment to stdin, and asserts that the resulting event contains `expected`.
#[track_caller]
fn assert_next_event(process: &mut Process, expected: &str) {
    let previous_length = process.read_stdout().len();
    process.write_stdin(PAYMENT);
    let event = wait_for("an event", || {
        Some(process.read_stdout()[previous_length..].to_owned()).filter(|event| event.ends_with('\n'))
    });
    assert!(event.contains(expected), "{expected:?} not found in {event}");
}

#[test]
fn invalid_settings_are_config_errors() {
    let sha256 = format!("sha256 = '{}'", "0".repeat(64));
    for (reference, options, expected) in [
        ("oci://0.0.0.0:0/Redact", "", "lowercase repository"),
        ("http://0.0.0.0:0/m.wasm", "", "plain HTTP is allowed only for loopback"),
        ("https://127.0.0.1:0/m.wasm", "sha256 = 'abc'", "must be 64 hex digits"),
        ("m.wasm", sha256.as_str(), "applies only to a module that is an https:// URL"),
    ] {
        Replica::new(reference, options)
            .run_command("check p.toml")
            .assert_exit_code(2)
            .assert_stderr_contains(expected);
    }
}

#[test]
fn push_validates_its_arguments_before_it_connects() {
    let replica = Replica::new("m.wasm", "");
    replica.0.write_file("truncated.wasm", &read_module("redact")[..9000]);
    for (arguments, expected) in [
        ("p.toml oci://127.0.0.1:0/m:v1", "not a WebAssembly component"),
        ("truncated.wasm oci://127.0.0.1:0/m:v1", "corrupt or truncated"),
        (". oci://127.0.0.1:0/m:v1", "it is a directory"),
        ("p.toml 127.0.0.1:0/m:v1", "expected oci://HOST/REPOSITORY:TAG"),
    ] {
        replica.run_command(&format!("push {arguments}")).assert_exit_code(2).assert_stderr_contains(expected);
    }
}
