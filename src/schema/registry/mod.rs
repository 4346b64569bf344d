//! Caches the schemas of a registry. A lookup never blocks: a cache miss starts a fetch, and stalls until it completes.

mod confluent;
mod glue;
mod rules;

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use confluent::ConfluentClient;
use futures_util::future::BoxFuture;
use glue::GlueClient;
use parking_lot::Mutex;
pub use rules::RuleMode;
use rules::RuleSet;
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::{TranscodeError, avro, protobuf};
use crate::config::{Item, Table};
use crate::net::{self, Tls};
use crate::task::{PendingSchema, Stall};

const DEFAULT_TTL: Duration = Duration::from_secs(300);
const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A lagging replica returns "not found" for a new ID, so that response is final only after this timeout.
const DEFAULT_NOT_FOUND_TIMEOUT: Duration = Duration::from_secs(10);
/// The TTL of a "not found" result. The ID may be registered at any time, or already exist on another replica.
const NOT_FOUND_TTL: Duration = Duration::from_secs(5);
/// The TTL until a "not found" result is first read, which starts `NOT_FOUND_TTL`. The caller's backoff may be longer
/// than that.
const UNREAD_NOT_FOUND_TTL: Duration = Duration::from_secs(600);
/// The minimum delay before a failed query is retried. Per-partition backoff alone would overload a failing registry.
const RETRY_BACKOFF: Duration = Duration::from_millis(250);
const MAX_SCHEMAS: usize = 20_000;
const MAX_CONCURRENT_REQUESTS: usize = 8;
const MAX_RESPONSE_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    Id(u32),
    Guid(Uuid),
    Glue(Uuid),
    /// The latest version of a subject.
    Latest(Arc<str>),
    /// The ID of an Avro schema under `subject`. A new schema is registered.
    Register {
        subject: Arc<str>,
        schema: Arc<str>,
    },
}

pub struct RegisteredSchema {
    /// Zero if the registry's response has no ID.
    pub id: u32,
    pub schema: Schema,
    rules: RuleSet,
    /// The hash of the `FetchedSchema`.
    digest: u64,
}

pub enum Schema {
    Avro(avro::Schema),
    Protobuf(protobuf::Schema),
    /// Values are not validated against a JSON Schema.
    Json,
}

/// An unparsed schema from a registry.
#[derive(Hash)]
struct FetchedSchema {
    id: u32,
    format: String,
    text: String,
    /// Names and texts, dependencies first.
    references: Vec<(String, String)>,
    rules: RuleSet,
}

pub struct Registry {
    resolver: Mutex<Arc<dyn SchemaResolver>>,
    ttl: Duration,
    not_found_timeout: Duration,
    entries: Mutex<HashMap<Query, CacheEntry>>,
    request_permits: Semaphore,
}

/// A client for one registry API. `Display` names the registry in messages, without credentials.
trait SchemaResolver: fmt::Display + Send + Sync {
    /// Returns `None` if the registry reports that no schema has the queried ID.
    fn fetch_schema<'a>(&'a self, query: &'a Query) -> BoxFuture<'a, Result<Option<FetchedSchema>, String>>;

    /// Verifies that the registry responds and accepts the credentials.
    fn check_connection(&self) -> BoxFuture<'_, Result<(), String>>;
}

#[derive(Default)]
struct CacheEntry {
    /// The schema, or `None` if the registry does not have it, and the expiry time.
    cached: Option<(Option<Arc<RegisteredSchema>>, Instant)>,
    fetching_since: Option<Instant>,
    failure: Option<(String, Instant)>,
    /// When the registry first returned "not found".
    missing_since: Option<Instant>,
    /// Whether `failure` is a "not found" that is not final yet.
    is_not_found_pending: bool,
}

/// The registries that `[schema_registry]` configures. A field is `Some(None)` if its settings are invalid.
#[derive(Default)]
pub struct Registries {
    confluent: Option<Option<Arc<Registry>>>,
    glue: Option<Option<Arc<Registry>>>,
}

impl Registries {
    pub fn from_config(table: &Table) -> Registries {
        let ttl = table.read_optional("ttl", Item::read_duration).unwrap_or(DEFAULT_TTL);
        let not_found_timeout =
            table.read_optional("not_found_timeout", Item::read_duration).unwrap_or(DEFAULT_NOT_FOUND_TIMEOUT);
        let (tls, timeout) = (
            Tls::from_table(table),
            table.read_optional("timeout", Item::read_duration).unwrap_or(DEFAULT_REQUEST_TIMEOUT),
        );
        let client = net::http::Client::new(&tls, timeout, false);
        let client = client.map_or_else(|error| table.item().report_invalid(format!("is invalid: {error:#}")), Some);
        let create_registry = |resolver: Arc<dyn SchemaResolver>| {
            let (entries, request_permits) = (Mutex::default(), Semaphore::new(MAX_CONCURRENT_REQUESTS));
            Arc::new(Registry { resolver: Mutex::new(resolver), ttl, not_found_timeout, entries, request_permits })
        };
        let (url, is_glue) = (table.get("url"), table.get("region").or(table.get("endpoint")).is_some());
        let is_confluent = url.is_some() || !is_glue;
        Registries {
            confluent: is_confluent.then(|| {
                ConfluentClient::from_config(table, client.clone()).map(|resolver| create_registry(Arc::new(resolver)))
            }),
            glue: is_glue
                .then(|| GlueClient::from_config(table, client).map(|resolver| create_registry(Arc::new(resolver)))),
        }
    }

    /// `item` is the setting that requires the registry.
    pub fn require_confluent(&self, item: &Item) -> Option<Arc<Registry>> {
        self.confluent.clone().or_else(|| item.report_invalid("requires a [schema_registry] table with a `url`"))?
    }

    pub fn require_glue(&self, item: &Item) -> Option<Arc<Registry>> {
        self.glue.clone().or_else(|| item.report_invalid("requires a [schema_registry] table with a `region`"))?
    }

    pub fn list_configured(&self) -> Vec<Arc<Registry>> {
        [&self.confluent, &self.glue].into_iter().flatten().flatten().cloned().collect()
    }
}

impl Registry {
    /// An expired schema is still returned while it is refreshed.
    pub(super) fn get_schema(self: &Arc<Self>, query: &Query) -> Result<Arc<RegisteredSchema>, TranscodeError> {
        let (now, mut entries) = (Instant::now(), self.entries.lock());
        if entries.len() >= MAX_SCHEMAS && !entries.contains_key(query) {
            // Unframed values that resemble framing yield unboundedly many IDs, so entries without a schema are evicted
            // first.
            entries.retain(|_, entry| entry.fetching_since.is_some() || matches!(entry.cached, Some((Some(_), _))));
            let excess = entries.len().saturating_sub(MAX_SCHEMAS / 2);
            entries.extract_if(|_, entry| entry.fetching_since.is_none()).take(excess).for_each(drop);
        }
        let entry = entries.entry(query.clone()).or_default();
        let is_fresh = entry.cached.as_ref().is_some_and(|cached| now < cached.1);
        let is_backing_off = entry.failure.as_ref().is_some_and(|failure| now < failure.1 + RETRY_BACKOFF);
        if !is_fresh && !is_backing_off && entry.fetching_since.is_none() {
            entry.fetching_since = Some(now);
            net::get_runtime().spawn(self.clone().refresh_entry(query.clone()));
        }
        match (&mut entry.cached, entry.fetching_since, &entry.failure) {
            (Some((Some(schema), _)), ..) => Ok(schema.clone()),
            (Some((None, expires_at)), ..) if is_fresh => {
                *expires_at = (*expires_at).min(now + NOT_FOUND_TTL);
                Err(TranscodeError::Poison(format!("the registry does not have {query}")))
            }
            (_, _, Some((reason, _))) if entry.is_not_found_pending => {
                let pending = PendingSchema { since: entry.missing_since.unwrap_or(now), reason: reason.clone() };
                Err(TranscodeError::Stall(Stall::SchemaPending(pending)))
            }
            (_, None, Some((reason, _))) => Err(TranscodeError::Stall(Stall::Transient(reason.clone()))),
            (_, since, _) => {
                let reason = "the schema registry does not respond".into();
                Err(TranscodeError::Stall(Stall::SchemaPending(PendingSchema { since: since.unwrap_or(now), reason })))
            }
        }
    }

    async fn refresh_entry(self: Arc<Self>, query: Query) {
        let result = self.fetch_schema(&query).await;
        let (now, mut entries) = (Instant::now(), self.entries.lock());
        let entry = entries.entry(query.clone()).or_default();
        let is_cached = matches!(entry.cached, Some((Some(_), _)));
        (entry.fetching_since, entry.is_not_found_pending) = (None, false);
        let reason = match result {
            Ok(Some(schema)) => return entry.store_result(Some(schema), now + self.ttl),
            Ok(None) if !is_cached && now >= *entry.missing_since.get_or_insert(now) + self.not_found_timeout => {
                return entry.store_result(None, now + UNREAD_NOT_FOUND_TTL);
            }
            Ok(None) => {
                entry.is_not_found_pending = true;
                format!("{self} does not have {query}")
            }
            Err(reason) => reason,
        };
        // No partition stalls while the cached schema is in use, so only this line reports the failure.
        if entry.failure.is_none() && is_cached {
            tracing::warn!("{reason}; the cached schema remains in use");
        }
        entry.failure = Some((reason, now));
    }

    async fn fetch_schema(&self, query: &Query) -> Result<Option<RegisteredSchema>, String> {
        let _permit = self.request_permits.acquire().await;
        let format_error = |reason: String| {
            format!("cannot get {query} from {self}: {}", crate::observe::escape_control_chars(&reason))
        };
        let resolver = self.get_resolver();
        let Some(fetched) = resolver.fetch_schema(query).await.map_err(format_error)? else { return Ok(None) };
        let parsed = tokio::task::spawn_blocking(move || fetched.parse()).await;
        parsed.expect("the Tokio runtime is never shut down").map(Some).map_err(format_error)
    }

    /// Verifies that the registry responds and accepts the credentials. Blocks.
    pub fn check_connection(&self) -> anyhow::Result<()> {
        net::get_runtime().block_on(self.get_resolver().check_connection()).map_err(anyhow::Error::msg)
    }

    /// Fails if the registry rejects the credentials of `new` but accepts the current ones. If it rejects both, they
    /// may only lack the permission for this check. Blocks.
    pub fn verify_client_of(&self, new: &Registry) -> anyhow::Result<()> {
        new.check_connection().or_else(|error| if self.check_connection().is_ok() { Err(error) } else { Ok(()) })
    }

    /// Takes the address, credentials and certificates of `new`, and keeps the cache.
    pub fn replace_client(&self, new: &Registry) {
        let resolver = new.get_resolver();
        *self.resolver.lock() = resolver;
    }

    fn get_resolver(&self) -> Arc<dyn SchemaResolver> {
        self.resolver.lock().clone()
    }

    /// Like [`Registry::get_schema`], but blocks and bypasses the cache.
    pub(super) fn fetch_blocking(&self, query: &Query) -> anyhow::Result<Option<RegisteredSchema>> {
        net::get_runtime().block_on(self.fetch_schema(query)).map_err(anyhow::Error::msg)
    }
}

impl CacheEntry {
    /// An unchanged schema keeps its `Arc`. Otherwise each worker would accumulate readers for every copy.
    fn store_result(&mut self, schema: Option<RegisteredSchema>, expires_at: Instant) {
        let previous = self.cached.take().and_then(|cached| cached.0);
        let schema = schema.map(|new| previous.filter(|old| old.digest == new.digest).unwrap_or_else(|| Arc::new(new)));
        (self.cached, self.failure) = (Some((schema, expires_at)), None);
    }
}

impl RegisteredSchema {
    /// Wraps a schema from a local file.
    pub fn from_local(schema: Schema) -> Arc<RegisteredSchema> {
        Arc::new(RegisteredSchema { id: 0, schema, rules: RuleSet::default(), digest: 0 })
    }

    /// Fails if the schema, which `query` returned, has a rule that applies in `mode`.
    pub fn check_rules(&self, mode: RuleMode, query: &Query) -> Result<(), String> {
        self.rules.check_mode(mode).map_err(|reason| format!("{query} {reason}"))
    }
}

impl FetchedSchema {
    fn parse(&self) -> Result<RegisteredSchema, String> {
        let references: Vec<_> = self.references.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
        let schema = match self.format.to_uppercase().as_str() {
            "AVRO" => avro::Schema::parse(&self.text, &references.iter().map(|(_, text)| *text).collect::<Vec<_>>())
                .map(Schema::Avro),
            "PROTOBUF" => protobuf::Schema::parse(&self.text, &references).map(Schema::Protobuf),
            "JSON" => Ok(Schema::Json),
            other => Err(format!("unsupported format {other}")),
        };
        let schema = schema.map_err(|reason| format!("the schema is invalid: {reason}"))?;
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(self);
        Ok(RegisteredSchema { id: self.id, schema, rules: self.rules.clone(), digest })
    }
}

impl Schema {
    pub fn get_format_name(&self) -> &'static str {
        match self {
            Schema::Avro(_) => "Avro",
            Schema::Protobuf(_) => "Protobuf",
            Schema::Json => "JSON Schema",
        }
    }
}

impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.get_resolver(), f)
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Query::Id(id) => write!(f, "schema {}", id.cast_signed()),
            Query::Guid(id) | Query::Glue(id) => write!(f, "schema {id}"),
            Query::Latest(subject) => write!(f, "the latest schema of subject {}", subject.escape_debug()),
            Query::Register { subject, .. } => write!(f, "an ID for the schema of subject {}", subject.escape_debug()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refreshed_schema_is_replaced_only_if_changed() {
        let mut entry = CacheEntry::default();
        let mut store_schema = |id, text: &str| {
            let fetched = FetchedSchema {
                id,
                format: "AVRO".into(),
                text: text.into(),
                references: Vec::new(),
                rules: RuleSet::default(),
            };
            entry.store_result(Some(fetched.parse().unwrap()), Instant::now());
            entry.cached.clone().unwrap().0.unwrap()
        };
        let schemas = [
            store_schema(1, r#""int""#),
            store_schema(1, r#""int""#),
            store_schema(1, r#""long""#),
            store_schema(2, r#""long""#),
        ];
        let is_reused: Vec<_> = schemas.windows(2).map(|pair| Arc::ptr_eq(&pair[0], &pair[1])).collect();
        assert_eq!(is_reused, [true, false, false]);
    }
}
