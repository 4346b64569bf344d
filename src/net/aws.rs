//! Signs requests with SigV4, using AWS's default credential provider chain.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, RequestSigner};
use reqsign_core::{Context, HttpSend, OsEnv};

use super::Tls;
use super::http::{Body, Client};

/// The timeout of each request to a credential provider.
const CREDENTIAL_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// Caches credentials until shortly before they expire.
pub type Signer = reqsign_core::Signer<Credential>;

pub fn create_signer(request_signer: RequestSigner) -> anyhow::Result<Signer> {
    let context = Context::new()
        .with_env(OsEnv)
        .with_crypto(reqsign_crypto_rustcrypto::RustCryptoProvider::new())
        .with_file_read(reqsign_file_read_tokio::TokioFileRead)
        .with_command_execute(reqsign_command_execute_tokio::TokioCommandExecute)
        .with_http_send(Client::new(&Tls::default(), CREDENTIAL_TIMEOUT, false)?);
    Ok(Signer::new(context, DefaultCredentialProvider::new(), request_signer))
}

impl HttpSend for Client {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        let response = self.fetch_response(request.map(Body::new), MAX_RESPONSE_BYTES).await;
        let (head, body) = response.map_err(|error| reqsign_core::Error::unexpected(error.to_string()))?;
        Ok(Response::from_parts(head, body.into()))
    }
}

/// Returns the region from the environment.
pub fn get_default_region() -> Option<String> {
    ["AWS_REGION", "AWS_DEFAULT_REGION"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|region| !region.is_empty()))
}

/// Returns the value of `x-amz-content-sha256`, which makes the signature cover `body`.
pub fn hash_payload(body: &[u8]) -> String {
    hex::encode(openssl::sha::sha256(body))
}
