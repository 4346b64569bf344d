//! Supplies clients with OAUTHBEARER tokens. One task per token source fetches them and pushes them to all of its
//! clients, so refresh does not depend on a client being polled.

use std::ffi::CString;
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use rdkafka::bindings as sys;

use super::oidc::{self, Oidc};
use super::unsecured::UnsecuredJwt;
use super::{METHOD, msk};
use crate::kafka::Properties;
use crate::net;
use crate::task::Backoff;

/// Bounds on a token's lifetime, so that an extreme value neither causes a busy loop nor prevents refresh.
const MIN_TOKEN_LIFETIME: Duration = Duration::from_secs(2);
const MAX_TOKEN_LIFETIME: Duration = Duration::from_secs(86_400);

static TOKEN_PROVIDERS: Mutex<Vec<Arc<TokenProvider>>> = Mutex::new(Vec::new());

/// Contains secrets, so it does not implement `Debug`.
#[derive(PartialEq)]
pub enum TokenSource {
    Oidc(Box<Oidc>),
    Msk { region: String },
    Unsecured(UnsecuredJwt),
}

/// A token for a connection that is not librdkafka's.
pub struct BearerToken {
    pub text: String,
    pub extensions: Vec<(String, String)>,
}

impl TokenSource {
    /// The caller prefixes the error message with the name of the source or sink.
    pub fn from_properties(properties: &Properties) -> anyhow::Result<Option<TokenSource>> {
        Ok(match properties.get(METHOD) {
            Some(oidc::NAME) => Some(TokenSource::Oidc(Box::new(Oidc::from_properties(properties)?))),
            Some(msk::NAME) => Some(TokenSource::Msk { region: msk::resolve_region(properties)? }),
            _ => UnsecuredJwt::from_properties(properties)?.map(TokenSource::Unsecured),
        })
    }

    /// Tokens are fetched only while a librdkafka client with the same source exists.
    pub fn get_current_token(&self) -> anyhow::Result<BearerToken> {
        let provider = TOKEN_PROVIDERS.lock().iter().find(|provider| provider.source == *self).cloned();
        let state = provider.as_ref().map(|provider| provider.state.lock());
        let to_text = |text: &CString| text.to_string_lossy().into_owned();
        let Some(token) = state.as_ref().and_then(|state| state.get_valid_token()) else {
            let failure = state.and_then(|state| state.failure.as_ref().map(to_text));
            anyhow::bail!(failure.unwrap_or_else(|| "no OAUTHBEARER token has been issued yet".into()));
        };
        let extensions = token.extensions.chunks_exact(2).map(|pair| (to_text(&pair[0]), to_text(&pair[1])));
        Ok(BearerToken { text: to_text(&token.text), extensions: extensions.collect() })
    }

    async fn fetch_token(&self) -> anyhow::Result<(Token, Duration)> {
        let requested_at = SystemTime::now();
        let ((text, lifetime), extensions) = match self {
            TokenSource::Oidc(oidc) => (oidc.fetch_token().await?, oidc.extensions.clone()),
            TokenSource::Msk { region } => (msk::generate_token(region).await?, Vec::new()),
            TokenSource::Unsecured(jwt) => (jwt.generate_token(), jwt.extensions.clone()),
        };
        let lifetime = lifetime.clamp(MIN_TOKEN_LIFETIME, MAX_TOKEN_LIFETIME);
        Ok((Token { text: CString::new(text)?, extensions, expires_at: requested_at + lifetime }, lifetime))
    }
}

struct Token {
    text: CString,
    /// Alternating names and values.
    extensions: Vec<CString>,
    expires_at: SystemTime,
}

struct TokenProvider {
    source: TokenSource,
    state: Mutex<ProviderState>,
}

#[derive(Default)]
struct ProviderState {
    clients: Vec<ClientHandle>,
    token: Option<Token>,
    /// The error of the latest fetch, if it failed.
    failure: Option<CString>,
    has_task: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct ClientHandle(*mut sys::rd_kafka_t);

// SAFETY: librdkafka's client handles are internally synchronized.
unsafe impl Send for ClientHandle {}
// SAFETY: as above.
unsafe impl Sync for ClientHandle {}

/// The client receives tokens until this is dropped.
pub struct TokenSubscription {
    provider: Arc<TokenProvider>,
    client: ClientHandle,
}

impl TokenSubscription {
    /// # Safety
    /// `client` is live, and outlives the returned subscription.
    pub unsafe fn new(source: TokenSource, client: *mut sys::rd_kafka_t) -> TokenSubscription {
        let (mut providers, client) = (TOKEN_PROVIDERS.lock(), ClientHandle(client));
        let provider = providers.iter().find(|provider| provider.source == source).cloned().unwrap_or_else(|| {
            let provider = Arc::new(TokenProvider { source, state: Mutex::default() });
            providers.push(provider.clone());
            provider
        });
        let mut state = provider.state.lock();
        state.clients.push(client);
        state.update_client(client);
        if !std::mem::replace(&mut state.has_task, true) {
            net::get_runtime().spawn(provider.clone().run_refresh_loop());
        }
        drop(state);
        TokenSubscription { provider, client }
    }
}

impl Drop for TokenSubscription {
    fn drop(&mut self) {
        self.provider.state.lock().clients.retain(|client| *client != self.client);
    }
}

impl TokenProvider {
    async fn run_refresh_loop(self: Arc<TokenProvider>) {
        let mut failure_count = 0;
        loop {
            let fetched = self.source.fetch_token().await;
            failure_count = if fetched.is_ok() { 0 } else { failure_count + 1 };
            // Refresh at half the lifetime, which leaves the other half for retries during an issuer outage.
            let delay = fetched.as_ref().map_or_else(
                |_| Backoff::default().compute_delay(failure_count + 2, &mut fastrand::Rng::new()),
                |(_, lifetime)| *lifetime / 2,
            );
            self.state.lock().publish_result(fetched.map(|(token, _)| token));
            tokio::time::sleep(delay).await;
            if self.state.lock().reset_if_unused() {
                return;
            }
        }
    }
}

impl ProviderState {
    fn get_valid_token(&self) -> Option<&Token> {
        self.token.as_ref().filter(|token| token.expires_at > SystemTime::now())
    }

    fn publish_result(&mut self, fetched: anyhow::Result<Token>) {
        match fetched {
            Ok(token) => (self.token, self.failure) = (Some(token), None),
            Err(error) => {
                if self.failure.is_none() && self.get_valid_token().is_some() {
                    tracing::warn!("Kafka: cannot refresh the OAUTHBEARER token, which is still valid: {error}");
                }
                self.failure = CString::new(error.to_string()).ok();
            }
        }
        self.clients.iter().for_each(|&client| self.update_client(client));
    }

    /// Resets the state if no client is left. Returns whether the refresh task must exit.
    fn reset_if_unused(&mut self) -> bool {
        if self.clients.is_empty() {
            *self = ProviderState::default();
        }
        !self.has_task
    }

    /// Sets the token on `client`, one of `clients`. Without a valid token, sets the failure, which the client reports
    /// as an error event.
    fn update_client(&self, client: ClientHandle) {
        if let Some(token) = self.get_valid_token() {
            let mut extensions: Vec<_> = token.extensions.iter().map(|text| text.as_ptr()).collect();
            let expires_at = token.expires_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
            // SAFETY: a client is live while it is in `clients`, and copies the strings. The principal is only logged.
            unsafe {
                sys::rd_kafka_oauthbearer_set_token(
                    client.0,
                    token.text.as_ptr(),
                    expires_at,
                    c"wasmweir".as_ptr(),
                    extensions.as_mut_ptr(),
                    extensions.len(),
                    ptr::null_mut(),
                    0,
                );
            }
        } else if let Some(failure) = &self.failure {
            // SAFETY: as above.
            unsafe { sys::rd_kafka_oauthbearer_set_token_failure(client.0, failure.as_ptr()) };
        }
    }
}
