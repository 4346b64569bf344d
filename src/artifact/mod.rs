//! Modules by reference: `oci://` and `https://`.
//!
//! A module's path is either a file or the text of a reference. Each function here accepts both, so that callers need
//! not distinguish them.

mod cache;
mod credentials;
mod download;
mod layout;
mod reference;
mod registry;
mod resolver;
mod transport;

pub use layout::Artifact;
pub use reference::{format_file_name, format_path, parse_oci_reference, read_path, read_poll_interval};
pub use registry::push_artifact;
pub use resolver::{mark_running, poll_fingerprint, request_polls, resolve_path};
use sha2::{Digest, Sha256};

/// A module must be smaller than this, both before and after decompression.
pub const MAX_MODULE_BYTES: u64 = 256 << 20;

/// A module whose digest has been verified, if one is known.
struct Download {
    bytes: Vec<u8>,
    /// Lets the next poll detect that the module is unchanged: a manifest digest, or an ETag.
    version: Option<String>,
}

fn compute_sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes.as_ref()))
}

fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x1f, 0x8b])
}
