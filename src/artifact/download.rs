//! Downloads a module from a URL.

use anyhow::{Context, bail, ensure};
use http::header::{ETAG, IF_NONE_MATCH, LOCATION};
use http::{HeaderValue, Method};
use tokio::time::timeout;
use url::{Position, Url};

use super::transport::{RESPONSE_TIMEOUT, TRANSFER_TIMEOUT, check_scheme, is_proxied};
use super::{Download, MAX_MODULE_BYTES, compute_sha256};
use crate::net::Tls;
use crate::net::http::{Body, Client, Error, build_request, format_origin};

const MAX_REDIRECTS: usize = 10;

/// Returns `None` if the module still has `cached_version`. `sha256` is the expected digest.
pub async fn download_module(
    url: &Url,
    sha256: Option<&str>,
    cached_version: Option<&str>,
) -> anyhow::Result<Option<Download>> {
    let client = Client::new(&Tls::default(), TRANSFER_TIMEOUT, false)?;
    let mut url = url.clone();
    for _ in 0..=MAX_REDIRECTS {
        ensure!(
            url.scheme() == "https" || !is_proxied(&url),
            "plain HTTP would be sent through the proxy; add the loopback address to NO_PROXY"
        );
        // An ETag is valid for one resource only, and a redirect may lead to a different one next time.
        let resource_id = compute_sha256(&url[..Position::AfterQuery]);
        let cached_etag = cached_version.and_then(|version| version.strip_prefix(resource_id.as_str()));
        let mut request = build_request(Method::GET, &url, Body::default())?;
        if let Some(etag) = cached_etag {
            request.headers_mut().insert(IF_NONE_MATCH, HeaderValue::from_str(etag)?);
        }
        let mut response =
            timeout(RESPONSE_TIMEOUT, client.send_request(request)).await.map_err(|_| Error::Timeout)??;
        let [etag, location] =
            [ETAG, LOCATION].map(|name| response.head.headers.get(name)?.to_str().ok().map(str::to_owned));
        match (response.head.status.as_u16(), location) {
            (200, _) => {
                let (bytes, _) = response.read_body(MAX_MODULE_BYTES as usize - 1).await?;
                if let Some(expected) = sha256 {
                    let actual = compute_sha256(&bytes);
                    ensure!(actual == expected, "digest mismatch: expected sha256 {expected}, got {actual}");
                }
                return Ok(Some(Download { bytes, version: etag.map(|etag| format!("{resource_id}{etag}")) }));
            }
            (304, _) if cached_etag.is_some() => return Ok(None),
            (301..=303 | 307 | 308, Some(location)) => {
                // The URL's username and password are kept only if `location` is relative.
                url = url.join(&location).context("the server redirected to an invalid URL")?;
                check_scheme(&url).with_context(|| format!("the server redirected to {}", format_origin(&url)))?;
            }
            _ => bail!("the server responded with HTTP {}", response.head.status),
        }
    }
    bail!("the server redirected more than {MAX_REDIRECTS} times")
}
