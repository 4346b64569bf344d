//! A Postgres server's address, credentials and TLS settings, and a connection to it.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use openssl::error::ErrorStack;
use percent_encoding::percent_decode_str;
use postgres_openssl::MakeTlsConnector;
use tokio::task::JoinHandle;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config, Error};

use super::errors::describe_connect_error;
use super::session::block_on_with_timeout;
use crate::config::{Item, Table};
use crate::net::{Tls, get_runtime};
use crate::observe::escape_control_chars;

/// Applies to each host, unless the URL has a `connect_timeout`.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Includes authentication, which the URL's `connect_timeout` does not.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Server {
    pub config: Config,
    pub tls: MakeTlsConnector,
    /// The hosts and ports, which are the only part of the URL that a message may include.
    pub address: String,
}

/// Dropping it closes the connection, which rolls back an uncommitted transaction.
pub struct Connection {
    pub client: Client,
    task: JoinHandle<Result<(), Error>>,
}

impl Server {
    /// Parses `url`, `password` and the TLS files.
    pub fn from_table(table: &Table) -> Option<Server> {
        let (password, tls_files) = (table.read_optional("password", Item::read_string), Tls::from_table(table));
        let (mut config, tls) = table.read_required("url", |item| read_url(item, table, &tls_files))?;
        if let Some(password) = password {
            config.password(password);
        }
        Some(Server { address: format_address(&config), config, tls })
    }

    pub async fn connect(&self) -> Result<Connection, String> {
        match self.config.connect(self.tls.clone()).await {
            Ok((client, connection)) => Ok(Connection { client, task: get_runtime().spawn(connection) }),
            Err(error) => Err(format!("cannot connect to {}: {}", self.address, describe_connect_error(&error))),
        }
    }

    pub fn connect_blocking(&self) -> Result<Connection, String> {
        block_on_with_timeout(LOGIN_TIMEOUT, self.connect())
            .unwrap_or_else(|| Err(format!("cannot connect to {} within {LOGIN_TIMEOUT:?}", self.address)))
    }

    /// Takes the settings of `new`, if a connection with them succeeds. Blocks.
    pub fn rotate_credentials(&mut self, new: &Server) -> anyhow::Result<()> {
        new.connect_blocking().map_err(anyhow::Error::msg)?;
        self.clone_from(new);
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Errors do not quote the URL, because an unescaped password can be parsed as any part of it.
fn read_url(item: &Item, table: &Table, tls_files: &Tls) -> Option<(Config, MakeTlsConnector)> {
    let text = item.read_url_text()?;
    let url = text.trim();
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        return item.report_invalid("must be a URL such as postgres://user@host:5432/database");
    }
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    if base.matches('@').count() > 1 || query.contains('@') {
        let help = "write `@` as %40 and `?` as %3F, or give the password in `password`";
        return item.report_invalid_with_help("has a character that needs escaping", help);
    }
    // The client library supports only some of libpq's TLS parameters.
    let (mut mode, mut root_file, mut other_parameters) = (None, None, Vec::new());
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        match parameter.split_once('=') {
            Some(("sslmode", value)) => mode = Some(value.to_ascii_lowercase()),
            Some(("sslrootcert", value)) => root_file = Some(percent_decode_str(value).decode_utf8_lossy()),
            Some(("sslcert" | "sslkey", _)) => {
                return item
                    .report_invalid_with_help("cannot specify a client certificate", "use `cert_file` and `key_file`");
            }
            // GSSAPI encryption is not supported, and the connection always uses UTF-8.
            Some(("gssencmode", "disable" | "prefer") | ("sslcompression" | "krbsrvname" | "gsslib", _)) => {}
            Some(("client_encoding", value))
                if ["utf8", "utf-8", "unicode", "auto"].contains(&&*value.to_lowercase()) => {}
            Some(("gssencmode", _)) => return item.report_invalid("must have a gssencmode of disable or prefer"),
            Some(("client_encoding", _)) => return item.report_invalid("must have a client_encoding of utf8"),
            _ if format!("postgres://?{parameter}").parse::<Config>().is_ok() => other_parameters.push(parameter),
            // After `password=`, this could be the remainder of the password.
            Some((name, _)) if !other_parameters.iter().any(|other| other.starts_with("password=")) => {
                return item.report_invalid(format!(
                    "has the parameter `{}`, which is unknown or has an invalid value",
                    escape_control_chars(name)
                ));
            }
            _ => return item.report_invalid("has a parameter that is unknown or has an invalid value"),
        }
    }
    let Ok(mut server) = format!("{base}?{}", other_parameters.join("&")).parse::<Config>() else {
        return item.report_invalid("has an invalid host or port");
    };
    if server.get_hosts().is_empty() {
        return item.report_invalid_with_help("needs a host", "for a Unix socket, add ?host=/var/run/postgresql");
    }
    let has_files = root_file.is_some() || table.get("ca_file").is_some() || table.get("cert_file").is_some();
    let mode = match mode.as_deref() {
        // A default installation has a self-signed certificate, and local traffic cannot be intercepted on the network.
        None if !has_files && is_local(&server) => SslMode::Disable,
        None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
        Some("prefer") => SslMode::Prefer,
        Some("disable") => SslMode::Disable,
        Some(_) => {
            return item.report_invalid("must have an sslmode of disable, prefer, require, verify-ca or verify-full");
        }
    };
    let only_sockets =
        server.get_hostaddrs().is_empty() && server.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));
    server.ssl_mode(if only_sockets { SslMode::Disable } else { mode });
    if server.get_application_name().is_none() {
        server.application_name("wasmweir");
    }
    if server.get_connect_timeout().is_none() {
        server.connect_timeout(CONNECT_TIMEOUT);
    }
    let tls = match root_file.as_deref() {
        Some(_) if table.get("ca_file").is_some() => {
            return item.report_invalid("cannot have an sslrootcert together with `ca_file`");
        }
        None | Some("system") => tls_files.clone(),
        Some(file) => tls_files.clone().with_roots_of(read_roots(item, file)?),
    };
    let tls =
        create_connector(&tls).map_or_else(|error| item.report_invalid(format!("cannot use TLS: {error}")), Some)?;
    Some((server, tls))
}

fn read_roots(item: &Item, file: &str) -> Option<Tls> {
    match std::fs::read(item.track_file(item.get_location().file.parent().unwrap_or(Path::new("")).join(file))) {
        Ok(pem) => {
            Tls::from_root_pem(&pem).or_else(|| item.report_invalid("has an sslrootcert with no PEM certificate in it"))
        }
        Err(error) => item.report_invalid(format!("has an sslrootcert that cannot be read: {error}")),
    }
}

fn create_connector(tls: &Tls) -> Result<MakeTlsConnector, ErrorStack> {
    let mut builder = tls.build_connector()?;
    postgres_openssl::set_postgresql_alpn(&mut builder)?;
    Ok(MakeTlsConnector::new(builder.build()))
}

fn is_local(server: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
        }
        Host::Unix(_) => true,
    };
    server.get_hosts().iter().all(is_local) && server.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

fn format_address(server: &Config) -> String {
    let ports = server.get_ports();
    let hosts = server.get_hosts().iter().enumerate().map(|(index, host)| {
        let port = ports.get(index).or(ports.first()).copied().unwrap_or(5432);
        match host {
            Host::Tcp(name) if name.contains(':') => format!("[{name}]:{port}"),
            Host::Tcp(name) => format!("{name}:{port}"),
            Host::Unix(directory) => format!("{}:{port}", directory.display()),
        }
    });
    escape_control_chars(&hosts.collect::<Vec<_>>().join(",")).into_owned()
}
