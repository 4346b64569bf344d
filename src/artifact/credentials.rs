//! Reads a registry's credentials from Docker's config file, or from the credential helper that it names.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use oci_client::secrets::RegistryAuth;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

const HELPER_TIMEOUT: Duration = Duration::from_secs(30);
const DOCKER_HUB_HOST: &str = "index.docker.io";
/// The name under which `docker login` stores the credentials of Docker Hub.
const DOCKER_HUB_SERVER: &str = "https://index.docker.io/v1/";
const IDENTITY_TOKEN_ERROR: &str = "identity tokens are not supported; log in with a username and a password";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, AuthEntry>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AuthEntry {
    /// `username:password` in base64.
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
    registrytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperResponse {
    username: String,
    secret: String,
}

/// Nothing is cached, so rotated credentials apply to the next call. `registry` is a host with an optional port.
pub async fn read_credentials(registry: &str) -> anyhow::Result<RegistryAuth> {
    let home_directory = || Some(etcetera::home_dir().ok()?.join(".docker"));
    let directory = std::env::var_os("DOCKER_CONFIG").filter(|value| !value.is_empty()).map(PathBuf::from);
    let Some(path) = directory.or_else(home_directory).map(|directory| directory.join("config.json")) else {
        return Ok(RegistryAuth::Anonymous);
    };
    let config: anyhow::Result<DockerConfig> = match std::fs::read(&path) {
        Ok(bytes) if bytes.trim_ascii().is_empty() => return Ok(RegistryAuth::Anonymous),
        Ok(bytes) => parse_secret_json(&bytes),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(RegistryAuth::Anonymous),
        Err(error) => Err(error.into()),
    };
    let config = config.with_context(|| format!("cannot read {}", path.display()))?;

    let helper = find_entry(&config.cred_helpers, registry).unwrap_or(&config.creds_store);
    if !helper.is_empty() {
        let program = format!("docker-credential-{helper}");
        let server = if registry == DOCKER_HUB_HOST { DOCKER_HUB_SERVER } else { registry };
        return run_helper(&program, server).await.with_context(|| format!("`{program} get` failed"));
    }
    find_entry(&config.auths, registry)
        .map_or(Ok(RegistryAuth::Anonymous), decode_entry)
        .with_context(|| format!("invalid entry for {registry} in {}", path.display()))
}

/// A key is a host, or a URL with that host.
fn find_entry<'a, T>(entries: &'a BTreeMap<String, T>, registry: &str) -> Option<&'a T> {
    let is_match = |key: &str| {
        let host = key.split_once("://").map_or(key, |(_, rest)| rest.split('/').next().unwrap_or(rest));
        host == registry || (host == "docker.io" && registry == DOCKER_HUB_HOST)
    };
    entries.get(registry).or_else(|| entries.iter().find(|(key, _)| is_match(key.as_str())).map(|(_, entry)| entry))
}

fn decode_entry(entry: &AuthEntry) -> anyhow::Result<RegistryAuth> {
    ensure!(entry.identitytoken.is_empty(), "{IDENTITY_TOKEN_ERROR}");
    if !entry.registrytoken.is_empty() {
        Ok(RegistryAuth::Bearer(entry.registrytoken.clone()))
    } else if !entry.auth.is_empty() {
        let text =
            STANDARD.decode(&entry.auth).ok().and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
        let (username, password) = text.split_once(':').context("`auth` must be username:password in base64")?;
        Ok(RegistryAuth::Basic(username.to_owned(), password.to_owned()))
    } else if !entry.username.is_empty() {
        Ok(RegistryAuth::Basic(entry.username.clone(), entry.password.clone()))
    } else {
        Ok(RegistryAuth::Anonymous)
    }
}

/// The helper's output is never part of an error, because it may contain secrets.
async fn run_helper(program: &str, server: &str) -> anyhow::Result<RegistryAuth> {
    let mut child = Command::new(program)
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        // A helper may exit without reading its input.
        let _ = stdin.write_all(server.as_bytes()).await;
    }
    let output = tokio::time::timeout(HELPER_TIMEOUT, child.wait_with_output())
        .await
        .map_err(|_| anyhow!("timed out after {HELPER_TIMEOUT:?}"))??;
    if output.stdout.trim_ascii() == b"credentials not found in native keychain" {
        return Ok(RegistryAuth::Anonymous);
    }
    ensure!(output.status.success(), "{}; run it with {server} on stdin to see the cause", output.status);
    let HelperResponse { username, secret } = parse_secret_json(&output.stdout)?;
    ensure!(username != "<token>", "{IDENTITY_TOKEN_ERROR}");
    Ok(if secret.is_empty() { RegistryAuth::Anonymous } else { RegistryAuth::Basic(username, secret) })
}

/// Omits serde's message, which may quote a value.
fn parse_secret_json<T: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| anyhow!("invalid or unexpected JSON at line {}, column {}", error.line(), error.column()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_entry_of_exactly_one_host() {
        let keys = [DOCKER_HUB_SERVER, "https://a.example", "a.example:5000", "b.example/team"];
        let entries: BTreeMap<_, _> = keys.into_iter().map(|key| (key.to_owned(), key)).collect();
        for (registry, expected) in [
            (DOCKER_HUB_HOST, Some(DOCKER_HUB_SERVER)),
            ("a.example", Some("https://a.example")),
            ("a.example:5000", Some("a.example:5000")),
            ("a.example:5001", None),
            ("b.example", None),
        ] {
            assert_eq!(find_entry(&entries, registry).copied(), expected, "{registry}");
        }
    }
}
