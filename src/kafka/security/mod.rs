//! TLS and SASL configuration of Kafka clients, and the files that contain it.

mod connection_error;
mod files;
mod jaas;
mod java;
mod msk;
mod oidc;
mod protocol;
mod settings;
mod stores;
mod tokens;
mod tpm;
mod unsecured;

pub use connection_error::AuthenticationError;
pub(super) use connection_error::{ConnectionError, redact_secrets};
pub(super) use files::read_file;
pub(super) use protocol::resolve_protocol;
pub(super) use settings::{FILE_KEYS, Setting, Settings, is_overridden};
pub(super) use tokens::{BearerToken, TokenSource, TokenSubscription};
pub(super) use tpm::TpmGuard;

pub(super) const AWS_REGION: &str = "sasl.oauthbearer.aws.region";
pub(super) const METHOD: &str = "sasl.oauthbearer.method";
pub(super) const RELOGIN: &str = "sasl.kerberos.min.time.before.relogin";
const KEYTAB: &str = "sasl.kerberos.keytab";
const MECHANISM: &str = "sasl.mechanisms";
const PRINCIPAL: &str = "sasl.kerberos.principal";
const PROTOCOL: &str = "security.protocol";

const MECHANISMS: [&str; 5] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI"];
const PATH_PROPERTIES: [&str; 6] =
    ["ssl.ca.location", "ssl.certificate.location", "ssl.crl.location", "ssl.key.location", oidc::CA_FILE, KEYTAB];

/// Whether `name` is a TLS or SASL property.
pub(super) fn is_security_property(name: &str) -> bool {
    ["ssl.", "sasl.", "https.", "security."].iter().any(|prefix| name.starts_with(prefix))
}

/// Whether wasmweir handles `name` instead of librdkafka, which is built without curl and cannot fetch tokens.
pub(super) fn is_wasmweir_property(name: &str) -> bool {
    name.starts_with("https.") || name.starts_with("sasl.oauthbearer.") || name == unsecured::ENABLE
}

/// Returns the value of `setting` with enum values in canonical case and paths made absolute.
pub(super) fn normalize_value(name: &str, setting: &Setting) -> Option<String> {
    let value = setting.value.as_deref()?;
    let match_choice = |choices: &[&str]| match choices.iter().find(|choice| choice.eq_ignore_ascii_case(value.trim()))
    {
        Some(choice) => Some((*choice).to_owned()),
        None => setting.report_invalid(format!("must be one of {}", choices.join(", "))),
    };
    match name {
        PROTOCOL => match_choice(&["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"]),
        MECHANISM => match_choice(&MECHANISMS),
        METHOD => match_choice(&["default", oidc::NAME, msk::NAME]),
        "sasl.oauthbearer.grant.type" => match_choice(&["client_credentials"]),
        // For both properties, "probe" selects the system's root certificates, which are the default.
        "ssl.ca.location" | oidc::CA_FILE if value == "probe" => Some(String::new()),
        _ if PATH_PROPERTIES.contains(&name) => setting.resolve_path(),
        _ if name.contains(".assertion.") || name.contains(".metadata.authentication.") => {
            setting.report_invalid_with_help("is not supported", "use OIDC with a client ID and a client secret")
        }
        _ => Some(value.to_owned()),
    }
}
