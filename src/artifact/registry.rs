//! Pulls modules from an OCI registry, and pushes them.

use std::io::Cursor;

use anyhow::{Context, anyhow, ensure};
use http::HeaderValue;
use oci_client::client::ClientConfig;
use oci_client::errors::{OciDistributionError, OciEnvelope};
use oci_client::manifest::OCI_IMAGE_MEDIA_TYPE;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};

use super::credentials::read_credentials;
use super::layout::{Artifact, find_wasm_layer, find_wasm_manifest};
use super::transport::{PLAIN_HTTP_ERROR, RESPONSE_TIMEOUT, TRANSFER_TIMEOUT, build_client_config};
use super::{Download, compute_sha256};
use crate::net::{format_root_cause, get_runtime};
use crate::observe::escape_control_chars;

/// Returns `None` if the manifest's digest is still `cached_version`. The client verifies the manifest and the layer
/// against their digests.
pub async fn pull_module(image: &Reference, cached_version: Option<&str>) -> anyhow::Result<Option<Download>> {
    let (client, credentials) = connect_client(image, RegistryOperation::Pull).await?;
    let digest = match image.digest() {
        Some(digest) => digest.to_owned(),
        // A HEAD request, so an unchanged tag downloads nothing.
        None => client.fetch_manifest_digest(image, &credentials).await.map_err(convert_error)?,
    };
    if cached_version == Some(digest.as_str()) {
        return Ok(None);
    }
    let image = image.clone_with_digest(digest.clone());
    let (manifest, _) = client.pull_image_manifest(&image, &credentials).await.map_err(convert_error)?;
    let layer = find_wasm_layer(&manifest)?;
    // The fixed buffer bounds the download. Passing only the digest ignores the layer's foreign `urls`.
    let mut bytes = vec![0u8; layer.size as usize];
    let mut cursor = Cursor::new(bytes.as_mut_slice());
    client.pull_blob(&image, layer.digest.as_str(), &mut cursor).await.map_err(convert_error)?;
    ensure!(cursor.position() == layer.size as u64, "the layer is smaller than its size in the manifest");
    Ok(Some(Download { bytes, version: Some(digest) }))
}

/// Returns the reference with the digest of the pushed manifest.
pub fn push_artifact(artifact: Artifact, image: &Reference) -> anyhow::Result<Reference> {
    let Artifact { layer, config, manifest } = artifact;
    let manifest_json = serde_json::to_vec(&manifest)?;
    let digest = format!("sha256:{}", compute_sha256(&manifest_json));
    get_runtime().block_on(async {
        let (client, _) = connect_client(image, RegistryOperation::Push).await?;
        client.push_blob(image, layer.data, &manifest.layers[0].digest).await.map_err(convert_error)?;
        client.push_blob(image, config.data, &manifest.config.digest).await.map_err(convert_error)?;
        let content_type = HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
        client.push_manifest_raw(image, manifest_json, content_type).await.map_err(convert_error)?;
        anyhow::Ok(image.clone_with_digest(digest))
    })
}

/// A client keeps its first credentials and CA certificates, so each operation creates a new one.
async fn connect_client(image: &Reference, operation: RegistryOperation) -> anyhow::Result<(Client, RegistryAuth)> {
    let credentials = read_credentials(image.resolve_registry()).await?;
    let config = ClientConfig {
        // This timeout includes the upload of a request's body.
        read_timeout: Some(if operation == RegistryOperation::Push { TRANSFER_TIMEOUT } else { RESPONSE_TIMEOUT }),
        use_monolithic_push: true,
        platform_resolver: Some(Box::new(find_wasm_manifest)),
        user_agent: concat!("wasmweir/", env!("CARGO_PKG_VERSION")),
        ..build_client_config(image.resolve_registry()).await?
    };
    let client = Client::try_from(config).map_err(convert_error)?;
    // Other methods discard an authentication error, and continue anonymously.
    let token = client.auth(image, &credentials, operation).await.map_err(convert_error)?;
    // The client would panic on such a token.
    HeaderValue::from_str(&token.unwrap_or_default()).context("the registry's token is not a valid header value")?;
    Ok((client, credentials))
}

/// Omits URLs and unstructured response bodies, which may contain signatures and tokens.
fn convert_error(error: OciDistributionError) -> anyhow::Error {
    use OciDistributionError::*;
    let format_envelope = |envelope: OciEnvelope| {
        let messages: Vec<String> = envelope.errors.into_iter().map(|error| error.message).collect();
        format!("the registry responded: {}", messages.join("; "))
    };
    let message = match error {
        AuthenticationFailure(message) | ServerError { message, .. } if message == PLAIN_HTTP_ERROR => {
            format!("the registry referred to an http:// URL: {message}")
        }
        AuthenticationFailure(_) | UnauthorizedError { .. } | ServerError { code: 401, .. } => {
            "authentication failed; run `docker login`, or set DOCKER_CONFIG to the directory of config.json".to_owned()
        }
        RegistryTokenDecodeError(_) => "the registry's token response is invalid".to_owned(),
        RegistryError { envelope, .. } => format_envelope(envelope),
        ServerError { code, message, .. } => match serde_json::from_str::<OciEnvelope>(&message) {
            Ok(envelope) => format_envelope(envelope),
            Err(_) => format!("the registry responded with HTTP {code}"),
        },
        RequestError(error) => format_root_cause(&error.without_url()),
        DigestError(error) => format!("digest verification failed: {error}"),
        IoError(error) if error.kind() == std::io::ErrorKind::WriteZero => {
            "the layer is larger than its size in the manifest".to_owned()
        }
        other => other.to_string(),
    };
    anyhow!("{}", escape_control_chars(&message))
}
