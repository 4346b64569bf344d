//! HMAC-SHA-256 for the `crypto` import and the `hash` step, whose results must be equal.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

/// It does not implement `Debug`, so that it cannot be logged.
#[derive(Clone)]
pub struct HmacKey(Hmac<Sha256>);

impl HmacKey {
    pub fn new(secret: &[u8]) -> HmacKey {
        HmacKey(Hmac::new_from_slice(secret).expect("HMAC accepts a key of any length"))
    }

    /// Returns lowercase hex digits.
    pub fn compute_hex_digest(&self, message: &[u8]) -> [u8; 64] {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0.clone().chain_update(message).finalize().into_bytes(), &mut digits)
            .expect("a SHA-256 digest has 32 bytes");
        digits
    }
}
