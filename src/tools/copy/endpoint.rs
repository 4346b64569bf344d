//! Converts one of `copy`'s two URLs to the equivalent source or sink config table.
//!
//! Error messages never include a value, or text that an unescaped `&` or `?` may have split from a password.

use percent_encoding::percent_decode_str;
use toml::{Table, Value};
use url::Url;

use crate::config::{ConfigError, Location, suggest_name};

const SCHEMES: [&str; 6] = ["kafka", "file", "http", "https", "postgres", "postgresql"];
const KAFKA_CLIENT_PARAMETERS: [&str; 2] = ["properties_file", "credentials_file"];
const KAFKA_SOURCE_PARAMETERS: [&str; 6] = ["topic", "group_id", "start", "offsets_file", "decoder", "charset"];
const KAFKA_SINK_PARAMETERS: [&str; 4] = ["topic", "create_topic", "partitions", "partition"];
const FILE_SOURCE_PARAMETERS: [&str; 4] = ["format", "offsets_file", "decoder", "charset"];
const HTTP_SOURCE_PARAMETERS: [&str; 11] = [
    "token",
    "token_file",
    "allow_anonymous",
    "method",
    "key_header",
    "headers",
    "max_body",
    "max_requests",
    "timeout",
    "decoder",
    "charset",
];
const HTTP_SINK_PARAMETERS: [&str; 5] = ["token", "token_file", "timeout", "batch", "concurrency"];
const POSTGRES_PARAMETERS: [&str; 3] = ["table", "key", "password_file"];

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    From,
    To,
}

pub struct Endpoint {
    direction: Direction,
    /// Whether the URL may contain a secret. If so, an unknown parameter name may be a fragment of that secret.
    pub has_secret: bool,
    pub table: Table,
    pub errors: Vec<ConfigError>,
}

impl Direction {
    /// Returns `FROM` or `TO` as the error location, instead of a file and line.
    pub fn to_location(self) -> Location {
        Location { file: if self == Direction::From { "FROM" } else { "TO" }.into(), line: 0 }
    }
}

impl Endpoint {
    pub fn parse(direction: Direction, text: &str) -> Endpoint {
        let has_secret =
            ["password", "secret", "token", "jaas", "@"].iter().any(|marker| text.to_lowercase().contains(marker));
        let mut endpoint = Endpoint { direction, has_secret, table: Table::new(), errors: Vec::new() };
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        match scheme.to_lowercase().as_str() {
            "kafka" => endpoint.parse_kafka_url(rest),
            "file" => endpoint.parse_file_url(rest),
            "http" | "https" => endpoint.parse_http_url(text),
            "postgres" | "postgresql" => endpoint.parse_postgres_url(rest),
            other if rest.starts_with("//") => {
                let help = format_suggestion(other, &SCHEMES, "schemes");
                endpoint.report_error_with_help("unknown URL scheme", help);
            }
            _ if text.starts_with("-?") => endpoint.parse_file_url(text),
            _ => {
                endpoint.set("type", "file");
                endpoint.set("path", text);
            }
        }
        endpoint
    }

    pub fn has_type(&self, kind: &str) -> bool {
        self.table.get("type").and_then(Value::as_str) == Some(kind)
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.table.insert(key.to_owned(), value.into());
    }

    fn report_error(&mut self, message: impl Into<String>) {
        self.errors.push(ConfigError { location: self.direction.to_location(), message: message.into(), help: None });
    }

    fn report_error_with_help(&mut self, message: impl Into<String>, help: impl Into<String>) {
        self.errors.push(ConfigError {
            location: self.direction.to_location(),
            message: message.into(),
            help: Some(help.into()),
        });
    }

    fn parse_kafka_url(&mut self, rest: &str) {
        let (servers, query) = rest.split_once('?').unwrap_or((rest, ""));
        let servers = servers.strip_prefix("//").map(|servers| servers.trim_end_matches('/'));
        let Some(servers) = servers.filter(|servers| !servers.contains(['/', '@'])) else {
            let help = "set credentials in `sasl.username` and `sasl.password`, or in a `properties_file`";
            return self
                .report_error_with_help("expected a URL such as kafka://host:9092,host2:9092?topic=orders", help);
        };
        self.set("type", "kafka");
        let endpoint_parameters: &[&str] =
            if self.direction == Direction::From { &KAFKA_SOURCE_PARAMETERS } else { &KAFKA_SINK_PARAMETERS };
        let servers = (!servers.is_empty()).then(|| ("bootstrap.servers".to_owned(), servers.to_owned()));
        let mut client = Table::new();
        for (name, value) in servers
            .into_iter()
            .chain(self.parse_parameters(query, &[endpoint_parameters, &KAFKA_CLIENT_PARAMETERS[..]].concat()))
        {
            match name.as_str() {
                "topic" if self.direction == Direction::From => self.set("topics", split_list(&value)),
                "topic" => self.set("topic", escape_template(&value)),
                name if name != "group_id" && endpoint_parameters.contains(&name) => self.set(name, value),
                name => {
                    let name = if name == "group_id" { "group.id" } else { name };
                    if client.insert(name.to_owned(), value.into()).is_some() {
                        self.report_error(format!("`{name}` is specified twice"));
                    }
                }
            }
        }
        self.set("kafka", client);
        if !self.has_key("topic") && !self.has_key("topics") && self.errors.is_empty() {
            self.report_error("missing parameter `topic`, as in kafka://host:9092?topic=orders");
        }
    }

    /// `rest` is the text after `file:`.
    fn parse_file_url(&mut self, rest: &str) {
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let path = match path.strip_prefix("//") {
            Some(after) => Some(after.strip_prefix("localhost").unwrap_or(after)).filter(|path| path.starts_with('/')),
            None => Some(path),
        };
        let Some(path) = path.and_then(percent_decode) else {
            return self.report_error("expected a URL such as file:///absolute/path or file:relative/path");
        };
        self.set("type", "file");
        self.set("path", path);
        let known: &[&str] = if self.direction == Direction::From { &FILE_SOURCE_PARAMETERS } else { &["format"] };
        for (name, value) in self.parse_parameters(query, known) {
            match (self.direction, value.to_lowercase().as_str()) {
                (Direction::From, _) => self.set(&name, value),
                (Direction::To, "lines") => {}
                (Direction::To, "envelopes") => self.set("encoder", "json"),
                (Direction::To, _) => self.report_error_with_help(
                    "`format` must be \"lines\" or \"envelopes\"",
                    "`wasmweir capture` writes the records format",
                ),
            }
        }
    }

    fn parse_http_url(&mut self, text: &str) {
        let (address, fragment) = text.split_once('#').unwrap_or((text, ""));
        self.set("type", "http");
        let parameters = match (self.direction, Url::parse(address)) {
            (_, Err(error)) => return self.report_error(format!("invalid URL: {error}")),
            // The query belongs to the target URL. Parameters are in the fragment, which is never sent.
            (Direction::To, Ok(_)) => {
                self.set("url", address);
                self.parse_parameters(fragment, &HTTP_SINK_PARAMETERS)
            }
            (Direction::From, Ok(url)) if url.scheme() == "https" => {
                return self.report_error_with_help(
                    "the HTTP source does not support TLS",
                    "use http:// behind a TLS-terminating proxy",
                );
            }
            (Direction::From, Ok(url)) if url.authority().contains('@') => {
                return self.report_error_with_help(
                    "the URL must not contain a user or password",
                    "authenticate clients with `token`",
                );
            }
            (Direction::From, Ok(url)) => {
                self.set("listen", format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80)));
                self.set("path", url.path());
                self.parse_parameters(text.split_once('?').unwrap_or_default().1, &HTTP_SOURCE_PARAMETERS)
            }
        };
        for (name, value) in parameters {
            match name.as_str() {
                "token" => self.set_token(&value),
                "token_file" => self.read_secret_file(&name, &value, Endpoint::set_token),
                "headers" => self.set("headers", split_list(&value)),
                name => self.set(name, value),
            }
        }
    }

    fn read_secret_file(&mut self, name: &str, file: &str, apply_secret: impl FnOnce(&mut Endpoint, &str)) {
        match std::fs::read_to_string(file) {
            Ok(text) => apply_secret(self, text.trim_start_matches('\u{feff}').trim()),
            Err(error) => self.report_error(format!("cannot read the file in `{name}`: {error}")),
        }
    }

    fn set_token(&mut self, token: &str) {
        match self.direction {
            direction if self.has_key(if direction == Direction::From { "token" } else { "headers" }) => {
                self.report_error("`token` and `token_file` are mutually exclusive")
            }
            Direction::From => self.set("token", token),
            Direction::To => {
                let header = ("authorization".to_owned(), Value::from(format!("Bearer {}", escape_template(token))));
                self.set("headers", Table::from_iter([header]));
            }
        }
    }

    fn parse_postgres_url(&mut self, rest: &str) {
        if self.direction == Direction::From {
            return self.report_error("Postgres is supported only as a sink");
        }
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        // Names equal or similar to one in `POSTGRES_PARAMETERS` are handled here. The sink validates the others.
        let (copy_parameters, sink_parameters): (Vec<_>, Vec<_>) = split_query(query).partition(|parameter| {
            suggest_name(parameter.split_once('=').map_or(*parameter, |(name, _)| name), POSTGRES_PARAMETERS).is_some()
        });
        let separator = if sink_parameters.is_empty() { "" } else { "?" };
        self.set("type", "postgres");
        self.set("url", format!("postgres:{address}{separator}{}", sink_parameters.join("&")));
        for (name, value) in self.parse_parameters(&copy_parameters.join("&"), &POSTGRES_PARAMETERS) {
            match name.as_str() {
                "password_file" => {
                    self.read_secret_file(&name, &value, |endpoint, password| endpoint.set("password", password))
                }
                "key" if value.contains(',') => self.set(&name, split_list(&value)),
                _ => self.set(&name, value),
            }
        }
    }

    /// Returns the parameters of `query` that are in `known` or are Kafka client properties. `+` is not decoded to a
    /// space, because passwords contain it.
    fn parse_parameters(&mut self, query: &str, known: &[&str]) -> Vec<(String, String)> {
        let mut parameters = Vec::<(String, String)>::new();
        for (parameter, number) in split_query(query).zip(1..) {
            let is_valid_name =
                |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
            let pair = parameter.split_once('=').filter(|&(name, _)| is_valid_name(name));
            let Some((name, value)) = pair.and_then(|(name, value)| Some((name, percent_decode(value)?))) else {
                let help = "write name=value, with %26 for & and %25 for % in a value";
                self.report_error_with_help(format!("parameter number {number} is malformed"), help);
                continue;
            };
            let may_be_secret = self.has_secret && suggest_name(name, known.iter().copied()).is_none();
            let subject = if may_be_secret { format!("number {number}") } else { format!("`{name}`") };
            if parameters.iter().any(|existing| existing.0 == name) {
                self.report_error(format!("parameter {subject} is specified twice"));
            } else if known.contains(&name) || self.has_type("kafka") && name.contains('.') {
                parameters.push((name.to_owned(), value));
            } else {
                self.report_error_with_help(
                    format!("unknown parameter {subject}"),
                    format_suggestion(name, known, "parameters"),
                );
            }
        }
        parameters
    }
}

fn split_query(query: &str) -> impl Iterator<Item = &str> {
    query.split('&').filter(|parameter| !parameter.is_empty())
}

fn percent_decode(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(String::from)
}

fn split_list(text: &str) -> Value {
    Value::Array(text.split(',').map(Value::from).collect())
}

fn escape_template(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}

fn format_suggestion(input: &str, known: &[&str], plural: &str) -> String {
    match suggest_name(input, known.iter().copied()) {
        Some(suggestion) => format!("did you mean `{suggestion}`?"),
        None => format!("supported {plural}: {}", known.join(", ")),
    }
}
