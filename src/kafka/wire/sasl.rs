//! SASL authentication of a connection.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest, SaslHandshakeResponse};
use rsasl::callback::{Context, Request, SessionCallback, SessionData};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig, SessionError};
use rsasl::property::{AuthId, OAuthBearerKV, OAuthBearerToken, Password};

use super::{Connection, check_error_code};
use crate::kafka::Properties;
use crate::kafka::security::{BearerToken, TokenSource};

/// Contains secrets, so it does not implement `Debug`.
pub struct SaslSettings {
    properties: Properties,
    mechanism: String,
    token_source: Option<TokenSource>,
}

enum Credentials {
    Password { username: String, password: String },
    Token(BearerToken),
}

/// The SASL messages of one authentication.
pub(super) struct Exchange<'a> {
    connection: &'a mut Connection,
    session_lifetime: Option<Duration>,
}

impl SaslSettings {
    pub fn new(properties: &Properties) -> anyhow::Result<SaslSettings> {
        Ok(SaslSettings {
            properties: properties.clone(),
            mechanism: properties.resolve_defaults()?.get_text("sasl.mechanisms"),
            token_source: TokenSource::from_properties(properties)?,
        })
    }

    /// Returns the session's lifetime, if the broker limits it.
    pub async fn authenticate(&self, connection: &mut Connection) -> anyhow::Result<Option<Duration>> {
        let handshake = send_handshake(connection, &self.mechanism).await?;
        check_error_code(handshake.error_code)?;
        let host = connection.host.clone();
        let mut exchange = Exchange { connection, session_lifetime: None };
        match self.mechanism.as_str() {
            #[cfg(feature = "kerberos")]
            "GSSAPI" => {
                let service = self.properties.resolve_defaults()?.get_text("sasl.kerberos.service.name");
                super::kerberos::authenticate(&mut exchange, &service, &host).await?
            }
            _ => self.run_mechanism(&mut exchange).await.with_context(|| format!("{} on {host}", self.mechanism))?,
        }
        Ok(exchange.session_lifetime)
    }

    async fn run_mechanism(&self, exchange: &mut Exchange<'_>) -> anyhow::Result<()> {
        let get_property = |name| self.properties.get(name).unwrap_or_default().to_owned();
        let credentials = match &self.token_source {
            Some(source) => Credentials::Token(source.get_current_token()?),
            None => Credentials::Password {
                username: get_property("sasl.username"),
                password: get_property("sasl.password"),
            },
        };
        let is_bearer = matches!(credentials, Credentials::Token(_));
        let config = SASLConfig::builder().with_defaults().with_callback(credentials)?;
        let mut session = SASLClient::new(config).start_suggested(&[Mechname::parse(self.mechanism.as_bytes())?])?;
        let mut challenge = None::<Bytes>;
        loop {
            let mut message = Vec::new();
            let state = session.step(challenge.as_deref(), &mut message)?;
            if state.has_sent_message() {
                let response = exchange.send_message(message).await?;
                // The broker rejects a token with a challenge that describes the error (RFC 7628).
                ensure!(!is_bearer || response.is_empty(), "the token was rejected: {}", response.escape_ascii());
                challenge = Some(response);
            }
            if state.is_finished() {
                return Ok(());
            }
        }
    }
}

pub(super) async fn send_handshake(
    connection: &mut Connection,
    mechanism: &str,
) -> anyhow::Result<SaslHandshakeResponse> {
    let version = connection.select_version::<SaslHandshakeRequest>(1..=1)?;
    connection
        .exchange_messages(&SaslHandshakeRequest::default().with_mechanism(mechanism.to_owned().into()), version)
        .await
}

impl Exchange<'_> {
    /// Returns the broker's next challenge.
    pub async fn send_message(&mut self, message: Vec<u8>) -> anyhow::Result<Bytes> {
        let version = self.connection.select_version::<SaslAuthenticateRequest>(0..=1)?;
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let response = self.connection.exchange_messages(&request, version).await?;
        if let Err(error) = check_error_code(response.error_code) {
            bail!("{error}: {}", response.error_message.unwrap_or_default());
        }
        self.session_lifetime =
            u64::try_from(response.session_lifetime_ms).ok().filter(|&millis| millis > 0).map(Duration::from_millis);
        Ok(response.auth_bytes)
    }
}

impl SessionCallback for Credentials {
    fn callback(&self, _: &SessionData, _: &Context, request: &mut Request) -> Result<(), SessionError> {
        match self {
            Credentials::Password { username, password } => {
                request.satisfy::<AuthId>(username)?.satisfy::<Password>(password.as_bytes())?;
            }
            Credentials::Token(BearerToken { text, extensions }) => {
                let extensions: Vec<_> = extensions.iter().map(|(name, value)| (&**name, &**value)).collect();
                request.satisfy::<OAuthBearerToken>(text)?.satisfy::<OAuthBearerKV>(&extensions)?;
            }
        }
        Ok(())
    }
}
