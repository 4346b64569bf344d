//! Validates a client's security settings together, and derives the implied properties.

use std::sync::Once;

use anyhow::{Context, bail, ensure};

use super::{KEYTAB, MECHANISM, MECHANISMS, METHOD, PRINCIPAL, PROTOCOL, RELOGIN, TokenSource, files, oidc, tpm};
use crate::kafka::Properties;

const TLS_CREDENTIALS: [&str; 6] = [
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.key.location",
    "ssl.key.pem",
];
const SASL_CREDENTIALS: [&str; 7] =
    ["sasl.username", "sasl.password", METHOD, oidc::ENDPOINT, oidc::CLIENT_SECRET, KEYTAB, PRINCIPAL];
/// The providers included in a bundled OpenSSL.
const BUILT_IN_PROVIDERS: [&str; 3] = ["default", "base", "legacy"];

fn find_first_set(properties: &Properties, names: &[&'static str]) -> Option<&'static str> {
    names.iter().copied().find(|name| properties.get(name).is_some())
}

/// The caller prefixes the error message with the name of the source or sink.
pub fn resolve_protocol(mut properties: Properties, credentials_use_tls: Option<bool>) -> anyhow::Result<Properties> {
    if properties.get(METHOD) == Some("default") {
        properties = properties.without(METHOD);
    }
    let (tls_property, sasl_property) =
        (find_first_set(&properties, &TLS_CREDENTIALS), find_first_set(&properties, &SASL_CREDENTIALS));
    let has_sasl_settings = sasl_property.is_some() || properties.get(MECHANISM).is_some();
    let protocol = match (
        properties.get(PROTOCOL),
        has_sasl_settings,
        tls_property.is_some() || credentials_use_tls == Some(true),
    ) {
        (Some(configured), ..) => configured,
        (None, false, false) => return Ok(properties),
        (None, false, true) => "ssl",
        (None, true, false) if credentials_use_tls == Some(false) => select_plaintext_protocol(&properties)?,
        (None, true, _) => "sasl_ssl",
    };
    let (uses_sasl, uses_tls, protocol) =
        (protocol.starts_with("sasl"), protocol.ends_with("ssl"), protocol.to_owned());
    if let Some(unused) = sasl_property.filter(|_| !uses_sasl).or(tls_property.filter(|_| !uses_tls)) {
        let required = if uses_sasl || sasl_property.is_some() { "sasl_ssl" } else { "ssl" };
        bail!("has a `{PROTOCOL}` that leaves `{unused}` unused: set it to \"{required}\"");
    }
    if uses_sasl {
        properties = configure_sasl(properties)?;
    }
    if uses_tls {
        properties = configure_providers(configure_root_certificates(properties))?;
    }
    Ok(properties.with(PROTOCOL, protocol))
}

/// Returns the protocol for a credentials file that has only a `sasl` block.
fn select_plaintext_protocol(properties: &Properties) -> anyhow::Result<&'static str> {
    static WARNING: Once = Once::new();
    ensure!(
        properties.get(MECHANISM).is_some_and(|mechanism| mechanism.starts_with("SCRAM")),
        "would authenticate without TLS: add an `ssl` block to `credentials_file`, or set its `security_protocol`"
    );
    WARNING.call_once(|| {
        tracing::warn!(
            "`credentials_file` has no `ssl` block or `security_protocol`, so Kafka connections do not use TLS"
        );
    });
    Ok("sasl_plaintext")
}

fn configure_sasl(mut properties: Properties) -> anyhow::Result<Properties> {
    if properties.get(oidc::ENDPOINT).is_some() {
        properties = properties.with_default(METHOD, oidc::NAME);
    }
    let implied = find_first_set(&properties, &[METHOD]).map(|_| "OAUTHBEARER");
    let implied =
        implied.or(find_first_set(&properties, &[KEYTAB, PRINCIPAL, "sasl.kerberos.service.name"]).map(|_| "GSSAPI"));
    let mechanism = properties.get(MECHANISM).or(implied).map(str::to_owned);
    let mechanism = mechanism.with_context(|| format!("needs `sasl.mechanism`: one of {}", MECHANISMS.join(", ")))?;
    match mechanism.as_str() {
        "GSSAPI" => properties = configure_kerberos(properties)?,
        "OAUTHBEARER" => ensure!(
            TokenSource::from_properties(&properties)?.is_some(),
            "needs `{METHOD}`, \"oidc\" or \"aws_msk_iam\", to obtain tokens"
        ),
        _ => {
            for name in ["sasl.username", "sasl.password"] {
                ensure!(properties.get(name).is_some(), "needs `{name}` for {mechanism}");
            }
        }
    }
    ensure!(
        mechanism == "OAUTHBEARER" || properties.get(METHOD).is_none(),
        "has a `sasl.mechanism` that leaves `{METHOD}` unused: set it to \"OAUTHBEARER\""
    );
    Ok(properties.with(MECHANISM, mechanism))
}

fn configure_kerberos(properties: Properties) -> anyhow::Result<Properties> {
    const COMMAND: &str = "sasl.kerberos.kinit.cmd";
    if cfg!(not(feature = "kerberos")) {
        bail!(
            "requires Kerberos (GSSAPI), which this build does not support: build wasmweir with `--features kerberos`"
        );
    }
    // librdkafka's default command passes both values to the shell unquoted, and writes to stderr on every attempt.
    let shell_quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''").replace("%{", "%''{"));
    let command = match (properties.get(KEYTAB), properties.get(PRINCIPAL)) {
        _ if properties.get(COMMAND).is_some() => return Ok(properties),
        (Some(keytab), Some(principal)) => {
            format!("kinit -k -t {} -- {} >/dev/null 2>&1", shell_quote(keytab), shell_quote(principal))
        }
        (Some(_), None) => bail!("needs `{PRINCIPAL}` together with `{KEYTAB}`"),
        // Without a keytab, an external process maintains the ticket cache.
        (None, _) => return Ok(properties.with(RELOGIN, 0)),
    };
    Ok(properties.with(COMMAND, command))
}

/// A bundled OpenSSL does not know the location of the system's root certificates.
fn configure_root_certificates(properties: Properties) -> Properties {
    if find_first_set(&properties, &["ssl.ca.location", "ssl.ca.pem"]).is_some() {
        return properties;
    }
    let system = openssl_probe::probe();
    let prefers_directory = std::env::var_os("SSL_CERT_DIR").is_some() && std::env::var_os("SSL_CERT_FILE").is_none();
    match system.cert_file.filter(|_| !prefers_directory).or(system.cert_dir.into_iter().next()) {
        Some(roots) => properties.with("ssl.ca.location", roots.display()),
        None => properties,
    }
}

fn configure_providers(mut properties: Properties) -> anyhow::Result<Properties> {
    let key = properties.get("ssl.key.location").and_then(|file| files::read_file(file).ok());
    let key = key.as_deref().or(properties.get("ssl.key.pem").map(str::as_bytes));
    if key.is_some_and(|key| memchr::memmem::find(key, b"BEGIN TSS2 PRIVATE KEY").is_some()) {
        properties = properties.with_default(tpm::PROVIDERS, "default,tpm2");
    }
    if cfg!(feature = "bundled-openssl")
        && tpm::list_providers(&properties).any(|name| !BUILT_IN_PROVIDERS.contains(&name))
    {
        bail!(
            "uses a TPM key or an external provider in `ssl.providers`, which the bundled OpenSSL cannot load: \
             build wasmweir with `--no-default-features`"
        );
    }
    Ok(properties)
}
