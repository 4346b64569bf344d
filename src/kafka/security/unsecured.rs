//! The unsigned tokens of `enable.sasl.oauthbearer.unsecure.jwt`, which only a development broker accepts.

use std::ffi::CString;
use std::time::Duration;

use anyhow::{Context, bail};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Map, Value};

use crate::kafka::Properties;

pub const ENABLE: &str = "enable.sasl.oauthbearer.unsecure.jwt";
const CONFIG: &str = "sasl.oauthbearer.config";

#[derive(PartialEq)]
pub struct UnsecuredJwt {
    claims: Map<String, Value>,
    lifetime: Duration,
    pub extensions: Vec<CString>,
}

impl UnsecuredJwt {
    /// Reads `sasl.oauthbearer.config`, in librdkafka's syntax. Returns `None` unless these tokens are enabled.
    pub fn from_properties(properties: &Properties) -> anyhow::Result<Option<UnsecuredJwt>> {
        let is_enabled =
            properties.get(ENABLE).is_some_and(|value| ["true", "t", "1"].contains(&&*value.to_lowercase()));
        if !is_enabled || properties.get(super::MECHANISM) != Some("OAUTHBEARER") {
            return Ok(None);
        }
        let (mut principal_claim, mut scope_claim, mut principal, mut scope) = ("sub", "scope", None, None);
        let (mut seconds, mut extensions) = (3600, Vec::new());
        for entry in properties.get(CONFIG).unwrap_or_default().split_whitespace() {
            match entry.split_once('=').unwrap_or_default() {
                ("principalClaimName", name) => principal_claim = name,
                ("scopeClaimName", name) => scope_claim = name,
                ("principal", name) => principal = Some(name),
                ("scope", list) => scope = Some(list.split(',').filter(|name| !name.is_empty()).collect::<Value>()),
                ("lifeSeconds", text) => seconds = text.parse::<u32>().context("has an invalid `lifeSeconds`")?,
                (name, value) => match name.strip_prefix("extension_") {
                    Some(name) => extensions.extend([CString::new(name)?, CString::new(value)?]),
                    None => bail!("has an unknown entry in `{CONFIG}`"),
                },
            }
        }
        let principal = principal.with_context(|| format!("needs `principal=` in `{CONFIG}`"))?;
        let claims = [(principal_claim.to_owned(), principal.into())].into_iter();
        let claims = claims.chain(scope.map(|scope| (scope_claim.to_owned(), scope))).collect();
        Ok(Some(UnsecuredJwt { claims, lifetime: Duration::from_secs(seconds.into()), extensions }))
    }

    pub fn generate_token(&self) -> (String, Duration) {
        let (mut claims, now) = (self.claims.clone(), jiff::Timestamp::now().as_second());
        claims.extend([("iat".into(), now.into()), ("exp".into(), (now + self.lifetime.as_secs() as i64).into())]);
        let [header, payload] = [r#"{"alg":"none"}"#.to_owned(), Value::Object(claims).to_string()]
            .map(|part| URL_SAFE_NO_PAD.encode(part));
        (format!("{header}.{payload}."), self.lifetime)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn token_has_the_configured_claims() {
        let properties = Properties::default().with(ENABLE, true).with("sasl.mechanism", "OAUTHBEARER");
        let properties = properties.with(CONFIG, "principal=alice scope=a,b lifeSeconds=60 extension_x=1");
        let jwt = UnsecuredJwt::from_properties(&properties).unwrap().unwrap();
        let payload = URL_SAFE_NO_PAD.decode(jwt.generate_token().0.split('.').nth(1).unwrap()).unwrap();
        let claims: Value = serde_json::from_slice(&payload).unwrap();
        assert_eq!((&claims["sub"], &claims["scope"]), (&"alice".into(), &serde_json::json!(["a", "b"])));
        assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), 60);
        assert_eq!(jwt.extensions, [c"x", c"1"]);
    }
}
