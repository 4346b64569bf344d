//! Tokens for Amazon MSK's IAM access control: a presigned URL for the action `kafka-cluster:Connect`.

use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqsign_aws_v4::{EMPTY_STRING_SHA256, PayloadHash, RequestSigner};

use super::AWS_REGION;
use super::connection_error::HINT_SEPARATOR;
use crate::kafka::Properties;
use crate::net::aws::{self, Signer};

pub const NAME: &str = "aws_msk_iam";
const SERVICE: &str = "kafka-cluster";
const TOKEN_LIFETIME_SECONDS: i64 = 900;

pub fn resolve_region(properties: &Properties) -> anyhow::Result<String> {
    let configured = properties.get(AWS_REGION).or_else(|| parse_region(properties.get_servers())).map(str::to_owned);
    let is_region = |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let region = configured.or_else(aws::get_default_region).filter(is_region).map(|name| name.to_lowercase());
    region.with_context(|| format!("needs a region such as \"eu-west-1\" in `{AWS_REGION}`, or in AWS_REGION"))
}

fn parse_region(servers: &str) -> Option<&str> {
    let mut labels = servers.split_once(".amazonaws.com")?.0.rsplit('.');
    labels.next().filter(|_| labels.next().is_some_and(|service| service.starts_with("kafka")))
}

/// Returns a token and its lifetime.
pub async fn generate_token(region: &str) -> anyhow::Result<(String, Duration)> {
    sign_token(&aws::create_signer(RequestSigner::new(SERVICE, region))?, region).await
}

async fn sign_token(signer: &Signer, region: &str) -> anyhow::Result<(String, Duration)> {
    let credential = signer.credential_for(None).await.map_err(|_| {
        anyhow!("no AWS credentials found for MSK{HINT_SEPARATOR}AWS_ACCESS_KEY_ID, AWS_PROFILE or this machine's role")
    })?;
    // A signature must not outlive its credentials.
    let remaining_seconds =
        credential.expires_in.map(|expires_at| expires_at.as_second() - jiff::Timestamp::now().as_second() - 5);
    let lifetime = Duration::from_secs(
        remaining_seconds.unwrap_or(TOKEN_LIFETIME_SECONDS).clamp(1, TOKEN_LIFETIME_SECONDS) as u64,
    );
    let url = format!("https://kafka.{region}.amazonaws.com/?Action={SERVICE}%3AConnect");
    let mut request =
        http::Request::get(url).extension(PayloadHash::new(EMPTY_STRING_SHA256)?).body(())?.into_parts().0;
    signer.sign_with_credential(&mut request, &credential, Some(lifetime)).await?;
    let url = format!("{}&User-Agent=wasmweir%2F{}", request.uri, env!("CARGO_PKG_VERSION"));
    Ok((URL_SAFE_NO_PAD.encode(url), lifetime))
}

#[cfg(test)]
mod tests {
    use reqsign_aws_v4::StaticCredentialProvider;

    use super::*;

    /// The expected signature is from `tests/peers/msk_token.py eu-west-1 20260729T100000Z` with these credentials.
    #[test]
    fn signature_matches_reference_signer() {
        let request_signer =
            RequestSigner::new(SERVICE, "eu-west-1").with_time("2026-07-29T10:00:00Z".parse().unwrap());
        let credentials = StaticCredentialProvider::new("AKIDTEST", "aws-secret").with_session_token("session+/=");
        let signer = aws::create_signer(request_signer).unwrap().with_credential_provider(credentials);
        let (token, lifetime) = crate::net::get_runtime().block_on(sign_token(&signer, "eu-west-1")).unwrap();
        let url = String::from_utf8(URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
        assert!(
            url.contains("X-Amz-Signature=75aba88f9ceb5845e229bae1e772c62175e768a6a925fe4879fa89c87a05e8df"),
            "{url}"
        );
        assert_eq!(lifetime.as_secs(), 900);
    }

    #[test]
    fn parses_region_from_broker_host_name() {
        assert_eq!(parse_region("b-1.a.b.c2.kafka.us-east-1.amazonaws.com:9098,b-2"), Some("us-east-1"));
        assert_eq!(parse_region("boot-a.c1.kafka-serverless.cn-north-1.amazonaws.com.cn:9098"), Some("cn-north-1"));
        assert_eq!(parse_region("a.us-east-1.elb.amazonaws.com:9098"), None);
    }
}
