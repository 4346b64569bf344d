//! A client for the REST API of Confluent's Schema Registry and compatible registries.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use ::http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use ::http::{HeaderValue, Method, StatusCode};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::{FetchedSchema, MAX_RESPONSE_BYTES, Query, RuleMode, RuleSet, SchemaResolver};
use crate::config::{Item, Table};
use crate::net::http::{self, Body, Client};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const SCHEMA_NOT_FOUND: u32 = 40403;
const MAX_REFERENCES: usize = 1000;

pub struct ConfluentClient {
    /// The nodes of one registry.
    urls: Vec<Url>,
    /// The index in `urls` of the node that responded last.
    current_index: AtomicUsize,
    client: Client,
    /// Overrides credentials in the URL.
    authorization: Option<HeaderValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaVersion {
    id: Option<u32>,
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
    rule_set: Option<RuleSet>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

struct RequestError {
    reason: String,
    /// `None` if there was no valid response.
    status: Option<StatusCode>,
    /// The `error_code` of a 404 response.
    code: Option<u32>,
}

impl From<String> for RequestError {
    fn from(reason: String) -> RequestError {
        RequestError { reason, status: None, code: None }
    }
}

impl ConfluentClient {
    pub fn from_config(table: &Table, client: Option<Client>) -> Option<ConfluentClient> {
        let urls = table.read_required("url", http::read_url_list);
        let read_token = |item: &Item| {
            item.read_parsed("one line of ASCII", |text| {
                text.bytes()
                    .all(|byte| byte.is_ascii_graphic())
                    .then(|| http::build_sensitive_header(&format!("Bearer {text}")))?
            })
        };
        let authorization = match (table.get("username"), table.get("password"), table.get("token")) {
            (None, None, None) => None,
            (Some(name), Some(password), None) => Some(
                name.read_scalar()
                    .zip(password.read_scalar())
                    .map(|(name, password)| http::encode_basic_auth(name, password))?,
            ),
            (None, None, Some(item)) => Some(read_token(&item)?),
            (.., Some(item)) => return item.report_invalid("cannot be combined with `username` and `password`"),
            (Some(item), ..) => return item.report_invalid("requires `password`"),
            (_, Some(item), _) => return item.report_invalid("requires `username`"),
        };
        Some(ConfluentClient { urls: urls?, current_index: AtomicUsize::new(0), client: client?, authorization })
    }

    /// Returns `None` if the registry reports that no schema has the queried ID.
    async fn fetch_version(&self, query: &Query) -> Result<Option<FetchedSchema>, String> {
        let version = match query {
            // IDs are signed. An overflowing ID gets a generic 404, which would stall, instead of "schema not found".
            Query::Id(id) => {
                self.send_with_failover(&["schemas", "ids", &id.cast_signed().to_string()], None, None).await
            }
            Query::Guid(id) | Query::Glue(id) => {
                self.send_with_failover(&["schemas", "guids", &id.to_string()], None, None).await
            }
            Query::Latest(subject) => {
                self.send_with_failover(&["subjects", subject, "versions", "latest"], None, None).await
            }
            Query::Register { subject, schema } => self.register_schema(subject, schema).await,
        };
        let is_by_id = matches!(query, Query::Id(_) | Query::Guid(_));
        let SchemaVersion { id, schema, schema_type, references, rule_set } = match version {
            Err(RequestError { code: Some(SCHEMA_NOT_FOUND), .. }) if is_by_id => return Ok(None),
            // A registry that responds, but has no /schemas/guids endpoint, has issued no GUID.
            Err(RequestError { status: Some(status), .. })
                if matches!((query, status.as_u16()), (Query::Guid(_), 404 | 405 | 501))
                    && self.check_subjects_endpoint().await.is_ok() =>
            {
                return Ok(None);
            }
            Err(error) => return Err(error.reason),
            Ok(SchemaVersion { id: None, .. }) if !is_by_id => return Err("the response has no schema ID".into()),
            Ok(version) => version,
        };
        let (format, rules) = (schema_type.unwrap_or("AVRO".into()), rule_set.unwrap_or_default());
        let references = self.resolve_references(references.unwrap_or_default()).await?;
        Ok(Some(FetchedSchema { id: id.unwrap_or(0), format, text: schema, references, rules }))
    }

    async fn check_subjects_endpoint(&self) -> Result<(), String> {
        let subjects =
            self.send_with_failover::<Vec<serde::de::IgnoredAny>>(&["subjects"], Some("limit=1"), None).await;
        subjects.map(drop).map_err(|error| error.reason)
    }

    /// If `schema` is already registered, the registry returns its existing ID.
    async fn register_schema(&self, subject: &str, schema: &str) -> Result<SchemaVersion, RequestError> {
        #[derive(Deserialize)]
        struct Registration {
            id: u32,
        }
        // A new version inherits the rules of the latest one, so those are checked before anything is registered.
        match self.send_with_failover::<SchemaVersion>(&["subjects", subject, "versions", "latest"], None, None).await {
            Ok(latest) => {
                let rules = latest.rule_set.unwrap_or_default();
                rules.check_mode(RuleMode::Write).map_err(|reason| format!("the subject {reason}"))?;
            }
            Err(RequestError { status: Some(StatusCode::NOT_FOUND), .. }) => {}
            Err(error) => return Err(error),
        }
        let body = serde_json::json!({ "schema": schema }).to_string();
        let Registration { id } = self.send_with_failover(&["subjects", subject, "versions"], None, Some(body)).await?;
        // The registry may have added its default rules, or matched an older version that has rules.
        let SchemaVersion { rule_set, .. } =
            self.send_with_failover(&["schemas", "ids", &id.to_string()], None, None).await?;
        Ok(SchemaVersion { id: Some(id), schema: schema.to_owned(), schema_type: None, references: None, rule_set })
    }

    /// Fetches `references` recursively, and returns names and texts with dependencies first. As in Confluent's
    /// `AbstractSchemaProvider`, the first reference to a name, depth first, decides its version.
    async fn resolve_references(&self, references: Vec<Reference>) -> Result<Vec<(String, String)>, String> {
        let (mut seen, mut resolved, mut total_bytes) = (HashSet::new(), Vec::new(), 0);
        // The depth-first traversal stack: each schema with its remaining references.
        let mut stack = vec![(None, references.into_iter())];
        while let Some((_, remaining)) = stack.last_mut() {
            let Some(Reference { name, subject, version }) = remaining.next() else {
                resolved.extend(stack.pop().and_then(|frame| frame.0));
                continue;
            };
            if !seen.insert(name.clone()) {
                continue;
            }
            let path = ["subjects", &subject, "versions", &version.to_string()];
            let referenced: SchemaVersion = self.send_with_failover(&path, Some("deleted=true"), None).await.map_err(
                |RequestError { reason, .. }| {
                    format!(
                        "cannot fetch the referenced version {version} of subject {}: {reason}",
                        subject.escape_debug()
                    )
                },
            )?;
            total_bytes += referenced.schema.len();
            if seen.len() > MAX_REFERENCES || total_bytes > MAX_RESPONSE_BYTES {
                let max_size = bytesize::ByteSize(MAX_RESPONSE_BYTES as u64);
                return Err(format!("the references exceed {MAX_REFERENCES} schemas or {max_size} in total"));
            }
            stack.push((Some((name, referenced.schema)), referenced.references.unwrap_or_default().into_iter()));
        }
        Ok(resolved)
    }

    /// Tries each node once, starting with the one that responded last, until the result is not a connection or 5xx
    /// error.
    async fn send_with_failover<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: Option<&str>,
        body: Option<String>,
    ) -> Result<T, RequestError> {
        let first = self.current_index.load(Ordering::Relaxed);
        let mut index = first;
        loop {
            let result = self.send_request(self.urls[index].clone(), path, query, body.clone()).await;
            let next = (index + 1) % self.urls.len();
            let is_node_failure = |error: &RequestError| error.status.is_none_or(|status| status.is_server_error());
            if next == first || !result.as_ref().is_err_and(is_node_failure) {
                self.current_index.store(index, Ordering::Relaxed);
                return result;
            }
            index = next;
        }
    }

    async fn send_request<T: DeserializeOwned>(
        &self,
        mut url: Url,
        path: &[&str],
        query: Option<&str>,
        body: Option<String>,
    ) -> Result<T, RequestError> {
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        url.set_query(query);
        let format_error = |error: http::Error| error.to_string();
        let (method, media_type) = if body.is_some() { (Method::POST, Some(MEDIA_TYPE)) } else { (Method::GET, None) };
        let mut request =
            http::build_request(method, &url, body.map(Body::new).unwrap_or_default()).map_err(format_error)?;
        let headers = request.headers_mut();
        headers.insert(
            ACCEPT,
            HeaderValue::try_from(format!("{MEDIA_TYPE}, application/json")).expect("MEDIA_TYPE is ASCII"),
        );
        if let Some(authorization) = &self.authorization {
            headers.insert(AUTHORIZATION, authorization.clone());
        }
        headers.extend(media_type.map(|media_type| (CONTENT_TYPE, HeaderValue::from_static(media_type))));
        let (head, body) = self.client.fetch_response(request, MAX_RESPONSE_BYTES).await.map_err(format_error)?;
        if !head.status.is_success() {
            return Err(build_status_error(head.status, &body));
        }
        serde_json::from_slice(&body)
            .map_err(|_| "the response is not a valid schema registry response".to_owned().into())
    }
}

impl SchemaResolver for ConfluentClient {
    fn fetch_schema<'a>(&'a self, query: &'a Query) -> BoxFuture<'a, Result<Option<FetchedSchema>, String>> {
        Box::pin(self.fetch_version(query))
    }

    fn check_connection(&self) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(self.check_subjects_endpoint())
    }
}

impl fmt::Display for ConfluentClient {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let url = &self.urls[self.current_index.load(Ordering::Relaxed)];
        write!(f, "the schema registry at {}", http::format_origin(url))
    }
}

/// Omits the message in `body`, because a proxy may have echoed the credentials in it.
fn build_status_error(status: StatusCode, body: &[u8]) -> RequestError {
    #[derive(Deserialize)]
    struct ErrorResponse {
        error_code: u32,
    }
    let code = serde_json::from_slice(body).ok().map(|response: ErrorResponse| response.error_code);
    let detail = match (status.as_u16(), code) {
        (300..=399, _) => ", and redirects are not followed",
        (401 | 403, _) => ": check the credentials in [schema_registry]",
        (404, Some(40401)) => ": subject not found",
        (404, Some(40402)) => ": version not found",
        (404, Some(SCHEMA_NOT_FOUND)) => ": schema not found",
        (404, _) => ": check `url` in [schema_registry]",
        (409, _) => ": the schema is not compatible with the subject's earlier versions",
        (422, Some(42201)) => ": the schema is invalid",
        _ => "",
    };
    let code = code.filter(|_| status == StatusCode::NOT_FOUND);
    RequestError { reason: format!("the server returned {status}{detail}"), status: Some(status), code }
}
