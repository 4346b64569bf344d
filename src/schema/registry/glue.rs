//! A client for AWS Glue's `GetSchemaVersion`.

use std::fmt;

use futures_util::future::BoxFuture;
use reqsign_aws_v4::RequestSigner;
use serde::Deserialize;
use url::Url;
use uuid::Uuid;

use super::{FetchedSchema, MAX_RESPONSE_BYTES, Query, SchemaResolver};
use crate::config::Table;
use crate::net::aws;
use crate::net::http::{self as client, Body, Client};

pub struct GlueClient {
    url: Url,
    client: Client,
    signer: aws::Signer,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SchemaVersion {
    schema_definition: String,
    data_format: String,
}

impl GlueClient {
    pub fn from_config(table: &Table, client: Option<Client>) -> Option<GlueClient> {
        let is_region_name =
            |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let region = table.read_required("region", |item| {
            item.read_parsed("a region such as \"eu-west-1\"", |text| is_region_name(text).then(|| text.to_lowercase()))
        })?;
        let url = match table.get("endpoint") {
            Some(item) => client::read_url(&item)?,
            None => {
                let domain_suffix = if region.starts_with("cn-") { ".cn" } else { "" };
                Url::parse(&format!("https://glue.{region}.amazonaws.com{domain_suffix}")).ok()?
            }
        };
        let signer = aws::create_signer(RequestSigner::new("glue", &region));
        let signer = signer.map_or_else(|error| table.item().report_invalid(format!("is invalid: {error:#}")), Some)?;
        Some(GlueClient { url, client: client?, signer })
    }

    /// Returns `None` if Glue reports that no schema version has the queried ID.
    async fn fetch_version(&self, query: &Query) -> Result<Option<FetchedSchema>, String> {
        let Query::Glue(id) = query else { unreachable!("the Glue client receives only Query::Glue") };
        let body = format!(r#"{{"SchemaVersionId":"{id}"}}"#);
        let request = http::Request::post(client::build_uri(&self.url).map_err(|error| error.to_string())?)
            .header("content-type", "application/x-amz-json-1.1")
            .header("x-amz-target", "AWSGlue.GetSchemaVersion")
            .header("x-amz-content-sha256", aws::hash_payload(body.as_bytes()));
        let (mut head, ()) = request.body(()).map_err(|error| error.to_string())?.into_parts();
        self.signer.sign(&mut head, None).await.map_err(|error| format!("no AWS credentials: {error}"))?;
        let response =
            self.client.fetch_response(http::Request::from_parts(head, Body::new(body)), MAX_RESPONSE_BYTES).await;
        let (head, body) = response.map_err(|error| error.to_string())?;
        let (status, type_header) = (head.status, head.headers.get("x-amzn-errortype"));
        if status.is_success() {
            let version: SchemaVersion =
                serde_json::from_slice(&body).map_err(|_| "the response is not a valid Glue response")?;
            return Ok(Some(FetchedSchema {
                id: 0,
                format: version.data_format,
                text: version.schema_definition,
                references: Vec::new(),
                rules: Default::default(),
            }));
        }
        // The error type is in a header or in `__type`, and may have a namespace prefix and a URL suffix.
        let error_body = serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();
        let name =
            type_header.and_then(|name| name.to_str().ok()).or(error_body["__type"].as_str()).unwrap_or_default();
        match name.split(':').next().and_then(|name| name.rsplit('#').next()).unwrap_or_default() {
            "EntityNotFoundException" => Ok(None),
            name => Err(format!("the server returned {status} {name:.80}").trim_end().to_owned()),
        }
    }
}

impl SchemaResolver for GlueClient {
    fn fetch_schema<'a>(&'a self, query: &'a Query) -> BoxFuture<'a, Result<Option<FetchedSchema>, String>> {
        Box::pin(self.fetch_version(query))
    }

    fn check_connection(&self) -> BoxFuture<'_, Result<(), String>> {
        // A "not found" response for the nil ID shows that Glue accepts the credentials.
        Box::pin(async move { self.fetch_version(&Query::Glue(Uuid::nil())).await.map(drop) })
    }
}

impl fmt::Display for GlueClient {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Glue at {}", client::format_origin(&self.url))
    }
}
