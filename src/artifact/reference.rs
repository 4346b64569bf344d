//! Parses references, and formats them without their secrets.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use url::Url;

use super::transport::check_scheme;
use crate::config::{Item, Table};
use crate::net::http::format_origin;

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// Starts the URL fragment that holds the expected digest, as in pip.
const SHA256_PREFIX: &str = "sha256=";

#[derive(Clone)]
pub enum Reference {
    Oci(oci_client::Reference),
    Http { url: Url, sha256: Option<String> },
}

impl Reference {
    /// Returns `None` if `path` is a file.
    pub fn from_path(path: &Path) -> anyhow::Result<Option<Reference>> {
        let text = path.to_str().unwrap_or_default();
        match find_scheme(text) {
            None => Ok(None),
            Some("oci") => Ok(Some(Reference::Oci(parse_oci_reference(text)?))),
            Some(_) => {
                let url = Url::parse(text).context("invalid URL")?;
                check_scheme(&url)?;
                let sha256 = match url.fragment() {
                    Some(fragment) => Some(
                        fragment
                            .strip_prefix(SHA256_PREFIX)
                            .and_then(parse_sha256)
                            .context("the URL's fragment must be `sha256=` and 64 hex digits")?,
                    ),
                    None => None,
                };
                Ok(Some(Reference::Http { url, sha256 }))
            }
        }
    }

    /// Whether the reference has a digest, so that its module never changes.
    pub fn is_pinned(&self) -> bool {
        match self {
            Reference::Oci(image) => image.digest().is_some(),
            Reference::Http { sha256, .. } => sha256.is_some(),
        }
    }

    /// May contain secrets.
    pub fn get_cache_key(&self) -> String {
        match self {
            Reference::Oci(image) => image.whole(),
            Reference::Http { url, sha256 } => sha256.clone().unwrap_or_else(|| url.to_string()),
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Reference::Oci(image) => write!(formatter, "oci://{image}"),
            Reference::Http { url, .. } => write!(formatter, "the module at {}", format_origin(url)),
        }
    }
}

fn find_scheme(text: &str) -> Option<&'static str> {
    let (scheme, _) = text.split_once("://")?;
    ["oci", "https", "http"].into_iter().find(|known| known.eq_ignore_ascii_case(scheme))
}

fn parse_sha256(text: &str) -> Option<String> {
    hex::decode(text).ok().filter(|bytes| bytes.len() == 32).map(hex::encode)
}

pub fn parse_oci_reference(text: &str) -> anyhow::Result<oci_client::Reference> {
    const EXPECTED: &str = "expected oci://HOST/REPOSITORY:TAG or oci://HOST/REPOSITORY@sha256:DIGEST, with a \
                            lowercase repository";
    let Some((_, name)) = text.split_once("://").filter(|_| find_scheme(text) == Some("oci")) else {
        bail!("{EXPECTED}");
    };
    let image = name.parse::<oci_client::Reference>().context(EXPECTED)?;
    // The parser reads any other name as a repository on Docker Hub, which may belong to anyone.
    ensure!(
        name.split_once('/').is_some_and(|(host, _)| host.contains(['.', ':']) || host == "localhost"),
        "the registry's host is missing, or has neither a dot nor a port; {EXPECTED}"
    );
    Ok(image)
}

/// Reads a module's file or reference from `item`. The `sha256` of `table` becomes the fragment of a URL.
pub fn read_path(item: &Item, table: &Table) -> Option<PathBuf> {
    let sha256_item = table.get("sha256");
    let scheme = find_scheme(&item.read_string()?);
    let sha256 = match (sha256_item, scheme) {
        (None, _) => None,
        (Some(item), None) => item.report_invalid("applies only to a module that is an https:// URL"),
        (Some(item), Some("oci")) => item.report_invalid_with_help(
            "applies only to a module that is an https:// URL",
            "pin this module with oci://HOST/REPOSITORY@sha256:DIGEST",
        ),
        (Some(item), Some(_)) => Some(item.read_parsed("64 hex digits", parse_sha256)?),
    };
    if scheme.is_none() {
        return item.read_path();
    }
    let fragment = sha256.map(|sha256| format!("#{SHA256_PREFIX}{sha256}")).unwrap_or_default();
    let path = PathBuf::from(item.read_url_text()? + fragment.as_str());
    match Reference::from_path(&path) {
        Ok(_) => Some(path),
        Err(error) => item.report_invalid(format!("is not a valid reference: {error:#}")),
    }
}

pub fn read_poll_interval(table: &Table) -> Duration {
    table.read_optional("poll_interval", Item::read_duration).unwrap_or(DEFAULT_POLL_INTERVAL)
}

/// Formats a module's path for an error message.
pub fn format_path(path: &Path) -> String {
    match Reference::from_path(path) {
        Ok(None) => path.display().to_string(),
        Ok(Some(reference)) => reference.to_string(),
        Err(_) => "the module reference".to_owned(),
    }
}

/// Formats a short name for labels: `redact.wasm`, `redact:stable`, or the host of a URL, whose path may be a secret.
pub fn format_file_name(path: &Path) -> String {
    match Reference::from_path(path) {
        Ok(None) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        Ok(Some(Reference::Oci(image))) => {
            let name = image.repository().rsplit('/').next().unwrap_or_default();
            image.tag().map_or_else(|| name.to_owned(), |tag| format!("{name}:{tag}"))
        }
        Ok(Some(Reference::Http { url, .. })) => url.host_str().unwrap_or_default().to_owned(),
        Err(_) => format_path(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_paths_without_secrets() {
        for (path, file_name, description) in [
            ("a/m.wasm", "m.wasm", "a/m.wasm"),
            ("oci://r.example/team/m", "m:latest", "oci://r.example/team/m:latest"),
            ("OCI://localhost:5000/m:v1", "m:v1", "oci://localhost:5000/m:v1"),
            ("https://me:secret@h.example/secret.wasm?secret", "h.example", "the module at https://h.example"),
            ("http://h.example/secret.wasm", "the module reference", "the module reference"),
        ] {
            assert_eq!([format_file_name(Path::new(path)), format_path(Path::new(path))], [file_name, description]);
        }
    }

    #[test]
    fn rejects_invalid_references() {
        for (path, expected) in [
            ("oci://redact:v1", "host is missing"),
            ("oci://registry/redact:v1", "neither a dot nor a port"),
            ("oci://r.example/Redact", "lowercase repository"),
            ("oci://r.example/m@sha256:abc", "expected oci://"),
            ("https://h.example/m.wasm#sha256=abc", "64 hex digits"),
            ("http://h.example/m.wasm", "only for loopback"),
            ("http://127.0.0.1.example/m.wasm", "only for loopback"),
        ] {
            let error = Reference::from_path(Path::new(path)).err().unwrap();
            assert!(format!("{error:#}").contains(expected), "{path}: {error:#}");
        }
    }
}
