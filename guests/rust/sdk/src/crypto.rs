//! Hashes, which the host computes.

#[cfg(not(target_family = "wasm"))]
use native as host;

#[cfg(target_family = "wasm")]
use crate::bindings::crypto as host;
use crate::bindings::types::Data;

/// Returns the HMAC-SHA256 of `text` in lowercase hex: a pseudonym that cannot be reversed without `secret`.
pub fn hmac_sha256(secret: impl AsRef<[u8]>, text: impl AsRef<[u8]>) -> String {
    host::hmac_sha256(&Data::Bytes(secret.as_ref().to_vec()), &Data::Bytes(text.as_ref().to_vec()))
}

/// Returns the SHA-256 of `text` in lowercase hex.
pub fn sha256(text: impl AsRef<[u8]>) -> String {
    host::sha256(&Data::Bytes(text.as_ref().to_vec()))
}

/// A module's unit tests run without a host.
#[cfg(not(target_family = "wasm"))]
mod native {
    use super::Data;

    fn get_bytes(data: &Data) -> &[u8] {
        match data {
            Data::Text(text) => text.as_bytes(),
            Data::Bytes(bytes) => bytes,
        }
    }

    fn format_hex(digest: [u8; 32]) -> String {
        digest.map(|byte| format!("{byte:02x}")).concat()
    }

    pub fn hmac_sha256(secret: &Data, message: &Data) -> String {
        format_hex(hmac_sha256::HMAC::mac(get_bytes(message), get_bytes(secret)))
    }

    pub fn sha256(message: &Data) -> String {
        format_hex(hmac_sha256::Hash::hash(get_bytes(message)))
    }
}
