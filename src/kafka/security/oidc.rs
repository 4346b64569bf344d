//! Tokens from an OIDC issuer, by the client credentials grant (RFC 6749, section 4.4).

use std::ffi::CString;
use std::time::Duration;

use ::http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use ::http::{HeaderValue, Method};
use anyhow::{Context, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::connection_error::HINT_SEPARATOR;
use super::files;
use crate::kafka::Properties;
use crate::net::{Tls, http};

pub const NAME: &str = "oidc";
pub const CA_FILE: &str = "https.ca.location";
pub const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
pub const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
pub const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
pub const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
pub const SCOPE: &str = "sasl.oauthbearer.scope";

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// Used if neither the response nor the token states an expiry.
const DEFAULT_TOKEN_LIFETIME: Duration = Duration::from_secs(300);
/// Only these codes are reported from an error response, because its description may quote the request.
const ERROR_CODES: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
];

#[derive(PartialEq)]
pub struct Oidc {
    endpoint: Url,
    client_id: String,
    client_secret: String,
    scope: Option<String>,
    /// Root certificates as PEM; empty to use the system's.
    roots: Vec<u8>,
    /// SASL extensions for the broker, as alternating names and values.
    pub extensions: Vec<CString>,
}

impl Oidc {
    pub fn from_properties(properties: &Properties) -> anyhow::Result<Oidc> {
        let [Some(endpoint), Some(client_id), Some(client_secret)] =
            [ENDPOINT, CLIENT_ID, CLIENT_SECRET].map(|name| properties.get(name))
        else {
            bail!("needs `{ENDPOINT}`, `{CLIENT_ID}` and `{CLIENT_SECRET}` for OIDC");
        };
        let endpoint = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let roots = properties.get(CA_FILE).map(|file| files::read_file(file).unwrap_or_default());
        let roots = roots.or_else(|| properties.get("https.ca.pem").map(Vec::from));
        if roots.as_ref().is_some_and(|pem| Tls::from_root_pem(pem).is_none()) {
            bail!("needs PEM certificates in the file `{CA_FILE}`, or in `https.ca.pem`");
        }
        Ok(Oidc {
            endpoint: endpoint.with_context(|| format!("needs an http:// or https:// URL as `{ENDPOINT}`"))?,
            client_id: client_id.to_owned(),
            client_secret: client_secret.to_owned(),
            scope: properties.get(SCOPE).map(str::to_owned),
            roots: roots.unwrap_or_default(),
            extensions: parse_extensions(properties.get(EXTENSIONS).unwrap_or_default())
                .with_context(|| format!("needs name=value,name=value as `{EXTENSIONS}`, with alphabetic names"))?,
        })
    }

    /// Returns a token and its lifetime.
    pub async fn fetch_token(&self) -> anyhow::Result<(String, Duration)> {
        let issuer = format!("the token endpoint at {}", http::format_origin(&self.endpoint));
        let to_request_error = |reason: String| match reason.contains("certificate verify failed") {
            true => anyhow!(
                "{issuer} has a certificate that cannot be verified{HINT_SEPARATOR}`{CA_FILE}` and the host name"
            ),
            false => anyhow!("no response from {issuer}: {reason}"),
        };
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let mut request = http::build_request(Method::POST, &self.endpoint, http::Body::new(form))?;
        let headers = request.headers_mut();
        headers.insert(AUTHORIZATION, http::encode_basic_auth(&self.client_id, &self.client_secret));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        let client = http::Client::new(&Tls::from_root_pem(&self.roots).unwrap_or_default(), REQUEST_TIMEOUT, false)?;
        let (head, body) = client
            .fetch_response(request, MAX_RESPONSE_BYTES)
            .await
            .map_err(|error| to_request_error(error.to_string()))?;
        let status = head.status.as_u16();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let code = ERROR_CODES.iter().find(|code| body["error"] == **code).map(|code| format!(" ({code})"));
        match (status, body["access_token"].as_str().filter(|token| is_printable_ascii(token))) {
            (200..300, Some(token)) => {
                Ok((token.to_owned(), compute_lifetime(&body, token).unwrap_or(DEFAULT_TOKEN_LIFETIME)))
            }
            (408 | 429 | 500.., _) => bail!("{issuer} returned HTTP {status}"),
            (400 | 401 | 403, _) => bail!(
                "{issuer} rejected authentication with HTTP {status}{}{HINT_SEPARATOR}`{CLIENT_ID}`, \
                 `{CLIENT_SECRET}` and `{SCOPE}`",
                code.unwrap_or_default()
            ),
            _ => bail!("{issuer} returned HTTP {status} with no token{HINT_SEPARATOR}`{ENDPOINT}`"),
        }
    }
}

fn is_printable_ascii(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
}

/// RFC 7628, section 3.1.
fn parse_extensions(list: &str) -> Option<Vec<CString>> {
    let mut extensions = Vec::new();
    for pair in list.split(',').filter(|pair| !pair.trim().is_empty()) {
        let (name, value) = pair.split_once('=').map(|(name, value)| (name.trim(), value.trim()))?;
        if matches!(name, "" | "auth")
            || !name.bytes().all(|byte| byte.is_ascii_alphabetic())
            || !is_printable_ascii(value)
        {
            return None;
        }
        extensions.extend([CString::new(name).ok()?, CString::new(value).ok()?]);
    }
    Some(extensions)
}

/// Returns the minimum of the response's `expires_in` and the time until the token's `exp`, which the broker enforces.
fn compute_lifetime(response: &Value, token: &str) -> Option<Duration> {
    // Some issuers encode `expires_in` as a string.
    let expires_in = response["expires_in"].as_f64().or_else(|| response["expires_in"].as_str()?.parse().ok());
    let claims = token.split('.').nth(1).and_then(|claims| URL_SAFE_NO_PAD.decode(claims).ok());
    let expires = claims.and_then(|claims| serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64());
    let remaining_seconds =
        expires.map(|expires_at| expires_at - jiff::Timestamp::now().as_millisecond() as f64 / 1000.0);
    // An `exp` in the past only indicates clock skew, and is ignored.
    [expires_in, remaining_seconds].into_iter().filter_map(|seconds| Duration::try_from_secs_f64(seconds?).ok()).min()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn token_lifetime_is_minimum_of_expires_in_and_exp_claim() {
        let create_token = |seconds: i64| {
            let claims = json!({ "exp": jiff::Timestamp::now().as_second() + seconds });
            format!("e30.{}.x", URL_SAFE_NO_PAD.encode(claims.to_string()))
        };
        let minute = Some(Duration::from_secs(60));
        assert_eq!(compute_lifetime(&json!({ "expires_in": "60" }), "opaque"), minute);
        assert_eq!(compute_lifetime(&json!({ "expires_in": 60 }), &create_token(-5)), minute);
        assert!(compute_lifetime(&json!({ "expires_in": 9000 }), &create_token(3000)).unwrap().as_secs() <= 3000);
        assert_eq!(compute_lifetime(&json!({ "expires_in": 1e300 }), "opaque"), None);
    }
}
