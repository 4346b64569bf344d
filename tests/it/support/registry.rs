//! A mock schema registry on loopback, with the part of Confluent's REST API that its serializers use.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use uuid::Uuid;

use super::endpoint::{Endpoint, Pki, Reply, Request};

pub type Fault = fn() -> Reply;

pub struct Registry {
    pub endpoint: Endpoint,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Indexed by schema id minus 1.
    schemas: Vec<Value>,
    /// The schema id of each version, by subject.
    subjects: BTreeMap<String, Vec<u32>>,
    deleted: Vec<String>,
    authorization: Option<String>,
    fault: Option<Fault>,
}

/// Prefixes `body` with the magic byte `00` and the schema `id`.
pub fn frame_with_id(id: u32, body: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), body].concat()
}

/// Prefixes `body` with the magic byte `01` and the GUID of schema `id`.
pub fn frame_with_guid(id: u32, body: &[u8]) -> Vec<u8> {
    [&[1][..], create_guid(id).as_bytes(), body].concat()
}

fn create_guid(id: u32) -> Uuid {
    Uuid::from_fields(id, 0xABCD, 0x4000, &[0x80; 8])
}

/// Builds a response in the registry's error format.
pub fn create_error_reply(status: u16, code: u32) -> Reply {
    create_json_reply(status, &json!({ "error_code": code, "message": "refused" }))
}

fn create_json_reply(status: u16, body: &Value) -> Reply {
    Reply::from_status(status)
        .with_header("content-type", "application/vnd.schemaregistry.v1+json")
        .with_body(body.to_string())
}

impl Registry {
    pub fn start() -> Registry {
        Registry::start_with_tls(None)
    }

    pub fn start_with_tls(tls: Option<&Pki>) -> Registry {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        Registry {
            endpoint: Endpoint::start_with_tls(tls, move |request| shared.lock().handle_request(request)),
            state,
        }
    }

    pub fn get_url(&self) -> String {
        self.endpoint.get_url()
    }

    /// Registers a version with the fields of `schema`, such as `references` and `ruleSet`, and returns its id.
    pub fn add_version(&self, subject: &str, schema: &Value) -> u32 {
        self.state.lock().register_schema(subject, schema)
    }

    /// Registers a version of `subject` and returns its id. Each reference is `(name, subject)`, at version 1.
    pub fn add_schema(&self, subject: &str, schema_type: &str, schema: &str, references: &[(&str, &str)]) -> u32 {
        let references: Vec<_> = references
            .iter()
            .map(|(name, subject)| json!({ "name": name, "subject": subject, "version": 1 }))
            .collect();
        self.state
            .lock()
            .register_schema(subject, &json!({ "schema": schema, "schemaType": schema_type, "references": references }))
    }

    pub fn add_avro_schema(&self, subject: &str, schema: &Value) -> u32 {
        self.add_schema(subject, "AVRO", &schema.to_string(), &[])
    }

    /// Reassigns `id` to another Avro schema, as can happen when a registry is recreated.
    pub fn replace_schema(&self, id: u32, schema: &Value) {
        self.state.lock().schemas[id as usize - 1] = json!({ "schema": schema.to_string() });
    }

    /// Soft-deletes `subject`: only requests with `deleted=true` find it.
    pub fn delete_subject(&self, subject: &str) {
        self.state.lock().deleted.push(subject.to_owned());
    }

    /// Returns the schema id of each version of `subject`.
    pub fn get_version_ids(&self, subject: &str) -> Vec<u32> {
        self.state.lock().subjects.get(subject).cloned().unwrap_or_default()
    }

    /// Responds with 401 to requests without this `Authorization` header.
    pub fn require_authorization(&self, authorization: &str) {
        self.state.lock().authorization = Some(authorization.to_owned());
    }

    /// Responds to every request with `fault()` until `clear_fault` is called.
    pub fn inject_fault(&self, fault: Fault) {
        self.state.lock().fault = Some(fault);
    }

    pub fn clear_fault(&self) {
        self.state.lock().fault = None;
    }

    /// Returns the sorted paths of all requests, including query strings.
    pub fn get_request_paths(&self) -> Vec<String> {
        let mut paths: Vec<_> = self.endpoint.get_requests().into_iter().map(|request| request.path).collect();
        paths.sort();
        paths
    }
}

impl State {
    fn handle_request(&mut self, request: &Request) -> Reply {
        if let Some(fault) = self.fault {
            return fault();
        }
        if self.authorization.is_some() && self.authorization.as_deref() != request.get_header("authorization") {
            return create_error_reply(401, 401);
        }
        self.route_request(request)
            .map_or_else(|code| create_error_reply(404, code), |body| create_json_reply(200, &body))
    }

    /// The error is the `error_code` of a 404 response.
    fn route_request(&mut self, request: &Request) -> Result<Value, u32> {
        let (path, query) = request.path.split_once('?').unwrap_or((request.path.as_str(), ""));
        let segments: Vec<_> =
            path.split('/').skip(1).map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
        let segments: Vec<&str> = segments.iter().map(|segment| &**segment).collect();
        let include_deleted = query.split('&').any(|pair| pair.eq_ignore_ascii_case("deleted=true"));
        match (request.method.as_str(), &segments[..]) {
            ("GET", ["schemas", "ids", id]) => {
                let requested: i32 = id.parse().map_err(|_| 404_u32)?;
                self.find_schema(|id| id.cast_signed() == requested)
            }
            ("GET", ["schemas", "guids", requested]) => {
                self.find_schema(|id| create_guid(id).to_string() == *requested)
            }
            ("GET", ["subjects"]) => Ok(self.subjects.keys().cloned().collect()),
            ("GET", ["subjects", subject, "versions", requested]) => {
                let mut versions = self.describe_versions(subject, include_deleted)?.into_iter();
                versions
                    .rfind(|version| *requested == "latest" || version["version"].as_u64() == requested.parse().ok())
                    .ok_or(40402)
            }
            ("POST", ["subjects", subject, "versions"]) => {
                self.register_schema(subject, &request.parse_json());
                self.find_version(subject, &request.parse_json())
            }
            ("POST", ["subjects", subject]) => self.find_version(subject, &request.parse_json()),
            _ => Err(404),
        }
    }

    fn find_schema(&self, matches_id: impl Fn(u32) -> bool) -> Result<Value, u32> {
        self.schemas.iter().zip(1..).find(|(_, id)| matches_id(*id)).map(|(schema, _)| schema.clone()).ok_or(40403)
    }

    fn describe_versions(&self, subject: &str, include_deleted: bool) -> Result<Vec<Value>, u32> {
        let is_visible = include_deleted || self.deleted.iter().all(|deleted| deleted != subject);
        let ids = self.subjects.get(subject).filter(|_| is_visible).ok_or(40401_u32)?;
        let describe = |(index, &id): (usize, &u32)| {
            let mut version = self.schemas[id as usize - 1].clone();
            (version["subject"], version["version"]) = (json!(subject), json!(index + 1));
            (version["id"], version["guid"]) = (json!(id), json!(create_guid(id).to_string()));
            version
        };
        Ok(ids.iter().enumerate().map(describe).collect())
    }

    fn find_version(&self, subject: &str, posted: &Value) -> Result<Value, u32> {
        let id = self.find_id(&normalize_schema(posted)).ok_or(40403_u32)?;
        self.describe_versions(subject, false)?.into_iter().find(|version| version["id"] == id).ok_or(40403)
    }

    fn find_id(&self, schema: &Value) -> Option<u32> {
        self.schemas.iter().position(|known| known == schema).map(|index| index as u32 + 1)
    }

    /// Identical schemas share one id across subjects.
    fn register_schema(&mut self, subject: &str, posted: &Value) -> u32 {
        let schema = normalize_schema(posted);
        let id = self.find_id(&schema).unwrap_or_else(|| {
            self.schemas.push(schema);
            self.schemas.len() as u32
        });
        let ids = self.subjects.entry(subject.to_owned()).or_default();
        if !ids.contains(&id) {
            ids.push(id);
        }
        id
    }
}

/// Omits default fields as a real registry does: the `AVRO` schema type and empty `references`.
fn normalize_schema(posted: &Value) -> Value {
    let defaults = [Value::Null, json!("AVRO"), json!([])];
    let names =
        ["schema", "schemaType", "references", "ruleSet"].into_iter().filter(|&name| !defaults.contains(&posted[name]));
    names.map(|name| (name, posted[name].clone())).collect()
}
