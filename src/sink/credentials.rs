//! Which settings of each sink type are its credentials.

use super::SinkConfig;

impl SinkConfig {
    /// Takes the credentials of `new`. Blocks to test them, unless the protocol has no login apart from its requests.
    pub fn rotate_credentials(&mut self, new: &SinkConfig) -> anyhow::Result<()> {
        match (self, new) {
            (SinkConfig::Kafka(own), SinkConfig::Kafka(new)) => own.properties.rotate_credentials(&new.properties)?,
            (SinkConfig::Postgres(own), SinkConfig::Postgres(new)) => own.rotate_credentials(new)?,
            (SinkConfig::Http(own), SinkConfig::Http(new)) => own.rotate_credentials(new),
            (SinkConfig::Otlp(own), SinkConfig::Otlp(new)) => own.rotate_credentials(new),
            _ => {}
        }
        Ok(())
    }
}
