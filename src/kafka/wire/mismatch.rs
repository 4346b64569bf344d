//! Distinguishes a wrong `security.protocol` from an outage: in both, a broker closes every connection.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;

use super::connection::run_with_timeout;
use super::sasl::send_handshake;
use super::tls::TlsConnector;
use super::{Address, Connection, Connector};
use crate::kafka::{AuthenticationError, Properties};
use crate::net;

const PROBE_TIMEOUT: Duration = Duration::from_secs(4);

/// Returns an error only if a bootstrap server responds in another protocol. It sends no SASL credentials. Blocks.
pub fn find_protocol_mismatch(properties: &Properties) -> Option<AuthenticationError> {
    let (connector, addresses) =
        (Arc::new(Connector::new(properties).ok()?), Address::parse_list(properties.get_servers()));
    let probes = addresses.iter().map(|address| run_with_timeout(PROBE_TIMEOUT, probe_listener(&connector, address)));
    let has_mismatch = net::get_runtime().block_on(join_all(probes)).iter().any(|result| matches!(result, Ok(true)));
    has_mismatch.then(|| AuthenticationError::from_protocol_mismatch(properties))
}

/// Returns whether the listener uses another protocol than `connector`.
async fn probe_listener(connector: &Arc<Connector>, address: &Address) -> anyhow::Result<bool> {
    match Connection::open_anonymous(connector, address, connector.tls.as_ref()).await {
        // A listener without SASL returns another error.
        Ok(mut connection) => Ok(connector.sasl.is_none()
            && send_handshake(&mut connection, "NONE").await?.error_code
                == ResponseError::UnsupportedSaslMechanism.code()),
        Err(_) if connector.tls.is_some() => Ok(Connection::open_anonymous(connector, address, None).await.is_ok()),
        Err(_) => {
            // Nothing is sent in this session, so its peer need not be verified.
            let tls = TlsConnector::new(&Properties::default().with("enable.ssl.certificate.verification", false))?;
            let handshake = tls.start_session(connector.open_socket(address).await?, &address.host).await;
            Ok(handshake.map_or_else(|error| error.to_string().contains("alert"), |_| true))
        }
    }
}
