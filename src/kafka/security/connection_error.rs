//! Distinguishes authentication and certificate errors from transient errors, and names the properties to check.

use super::{KEYTAB, MECHANISM, METHOD, PRINCIPAL, PROTOCOL, msk};
use crate::kafka::{ErrorCode, Properties};

/// Precedes the hint in an authentication error. It also identifies a token fetch failure as an authentication error
/// after librdkafka has relayed the message.
pub const HINT_SEPARATOR: &str = "; check ";

/// Rejected credentials, certificate or protocol. Persists until the client or cluster configuration is fixed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AuthenticationError(pub String);

#[derive(Clone, Debug, PartialEq)]
pub enum ConnectionError {
    Transient(String),
    /// The broker closed the connection, which happens both on shutdown and on a protocol mismatch.
    Disconnected(String),
    Authentication(String),
}

impl ConnectionError {
    /// Classifies a librdkafka error event.
    pub fn from_event(code: ErrorCode, text: String, properties: &Properties) -> ConnectionError {
        if let Some((_, reason)) = text.split_once("Failed to acquire SASL OAUTHBEARER token: ") {
            return if reason.contains(HINT_SEPARATOR) {
                ConnectionError::Authentication(reason.to_owned())
            } else {
                ConnectionError::Transient(reason.to_owned())
            };
        }
        let contains = |part: &str| text.contains(part);
        if contains("Disconnected") {
            return ConnectionError::Disconnected(text);
        }
        // Strip the broker name prefix and the duration suffix.
        let detail = text.split_once(": ").map_or(text.as_str(), |(_, detail)| detail);
        let detail = detail.rsplit_once(" (after ").map_or(detail, |(detail, _)| detail);
        let description = if contains("certificate verify failed") || contains("verify broker certificate") {
            format!(
                "has a certificate that cannot be verified{HINT_SEPARATOR}that `ssl.ca.location` contains its CA, \
                 that it matches the host name, and that it has not expired"
            )
        } else if contains("alert") && (contains("certificate") || contains("unknown ca")) {
            format!(
                "requires a trusted client certificate{HINT_SEPARATOR}`ssl.certificate.location` and `ssl.key.location`"
            )
        } else if contains("alert handshake failure") || contains("alert protocol version") {
            format!(
                "rejected the TLS handshake ({detail}){HINT_SEPARATOR}`ssl.certificate.location` \
                 and `ssl.cipher.suites`"
            )
        } else if code != ErrorCode::Authentication || contains("Local: ") {
            return ConnectionError::Transient(text);
        } else if contains("not valid in current SASL state") {
            format!("does not expect SASL authentication on this port{HINT_SEPARATOR}`{PROTOCOL}`")
        } else if let Some((_, mechanisms)) = detail.split_once("supported mechanisms: ") {
            format!("supports only the SASL mechanisms {mechanisms}{HINT_SEPARATOR}`sasl.mechanism`")
        } else {
            format!("rejected authentication ({detail}){HINT_SEPARATOR}{}", format_credentials_hint(properties))
        };
        ConnectionError::Authentication(format!("Kafka at {} {description}", properties.get_servers()))
    }
}

impl AuthenticationError {
    /// The error for a cluster that has closed every connection so far.
    pub(in crate::kafka) fn from_protocol_mismatch(properties: &Properties) -> AuthenticationError {
        let (servers, protocol) = (properties.get_servers(), properties.get(PROTOCOL).unwrap_or("plaintext"));
        AuthenticationError(format!(
            "Kafka at {servers} closes every connection{HINT_SEPARATOR}the port, and `{PROTOCOL}`, which is {protocol}"
        ))
    }
}

fn format_credentials_hint(properties: &Properties) -> String {
    match properties.get(MECHANISM) {
        Some("GSSAPI") => format!("`{PRINCIPAL}`, `{KEYTAB}` and `sasl.kerberos.service.name`, and that kinit works"),
        Some("OAUTHBEARER") if properties.get(METHOD) == Some(msk::NAME) => {
            "the region, and that the AWS identity is allowed `kafka-cluster:Connect`".to_owned()
        }
        Some("OAUTHBEARER") => "the token's issuer, audience and scope, and `sasl.oauthbearer.extensions`".to_owned(),
        _ => "`sasl.username`, `sasl.password` and `sasl.mechanism`".to_owned(),
    }
}

/// librdkafka's log redacts passwords and keys, but not a kinit command or certificate PEM, which may contain them.
pub fn redact_secrets(line: &str) -> &str {
    let markers = ["ssl.certificate.pem", "kinit.cmd", "Kerberos ticket with command", "Kerberos ticket refresh"];
    &line[..markers.iter().find_map(|marker| Some(line.find(marker)? + marker.len())).unwrap_or(line.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transport_failure_during_authentication_is_transient() {
        let classify = |text: &str| {
            ConnectionError::from_event(ErrorCode::Authentication, text.to_owned(), &Properties::default())
        };
        assert!(matches!(
            classify("b: SASL authentication error: Local: Broker transport failure"),
            ConnectionError::Transient(_)
        ));
        assert!(matches!(
            classify("Failed to acquire SASL OAUTHBEARER token: Connection refused"),
            ConnectionError::Transient(_)
        ));
        assert!(matches!(
            classify("b: SASL authentication error: Invalid username or password"),
            ConnectionError::Authentication(_)
        ));
    }

    #[test]
    fn redacts_kinit_command() {
        assert_eq!(redact_secrets("  sasl.kerberos.kinit.cmd = echo hunter2 | kinit"), "  sasl.kerberos.kinit.cmd");
        assert_eq!(redact_secrets("Kerberos ticket refresh failed: echo hunter2"), "Kerberos ticket refresh");
    }
}
