//! The files that a config reads its credentials from, which are tracked so that they can be rotated.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use regex::Regex;

/// The dotted keys of the settings that a running pipeline reads again.
const CREDENTIAL_KEY_PATTERN: &str = r"(?x)^(
    ((source|dead_letter|(sink|table)\..+)\.)? kafka\. ((ssl|sasl|https|security)\..+ | (properties|credentials)_file)
    | (source|schema_registry|(sink|table)\..+)\. (url|endpoint|username|password|token|(ca|cert|key)_file)
    | sink\..+\.headers\..+
)$";

/// What is needed to read a config again with new credentials, but without later edits to its own file.
#[derive(Clone)]
pub struct ConfigSnapshot {
    pub text: Arc<str>,
    pub secret_files: Vec<SecretFile>,
}

#[derive(Clone)]
pub struct SecretFile {
    /// The dotted key of the setting that names the file.
    pub key: String,
    pub path: PathBuf,
    /// The result of [`SecretFile::read_digest`] just before the config read the file.
    pub digest: Option<u64>,
}

impl SecretFile {
    /// Returns `None` unless `key` is a credential and `path` is a regular file: reading a pipe would consume it.
    pub(super) fn new(key: &str, path: PathBuf) -> Option<SecretFile> {
        let file = SecretFile { key: key.to_owned(), path, digest: None };
        (is_credential_key(key) && file.path.is_file()).then(|| SecretFile { digest: file.read_digest(), ..file })
    }

    /// Hashes the contents, since Kubernetes replaces every file of a volume when one changes. Returns `None` if the
    /// file is empty or cannot be read.
    pub fn read_digest(&self) -> Option<u64> {
        let bytes = std::fs::read(&self.path).ok().filter(|bytes| !bytes.trim_ascii().is_empty())?;
        Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(bytes))
    }
}

pub(super) fn is_credential_key(key: &str) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(CREDENTIAL_KEY_PATTERN).expect("a valid pattern"));
    PATTERN.is_match(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_connection_settings_are_credentials() {
        for key in [
            "kafka.sasl.password",
            "dead_letter.kafka.credentials_file",
            "table.a.b.kafka.ssl.key.location",
            "source.token",
            "schema_registry.ca_file",
            "sink.db.url",
            "sink.api.headers.Authorization",
        ] {
            assert!(is_credential_key(key), "{key}");
        }
        for key in ["kafka.group.id", "sink.out.topic", "source.schema", "step.config.password", "mapping.headers.a"] {
            assert!(!is_credential_key(key), "{key}");
        }
    }
}
