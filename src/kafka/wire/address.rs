//! A broker's host and port.

use std::fmt;

const DEFAULT_PORT: u16 = 9092;

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Parses `bootstrap.servers` as librdkafka does: the scheme and the port of each entry are optional.
    pub fn parse_list(servers: &str) -> Vec<Address> {
        let parse_entry = |entry: &str| {
            let entry = entry.split_once("://").map_or(entry, |(_, rest)| rest);
            let entry = entry.split('/').next().unwrap_or(entry);
            let (host, port) = match entry.rsplit_once(':') {
                Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, port.parse().ok()?),
                _ => (entry, DEFAULT_PORT),
            };
            let host = host.trim_matches(['[', ']']);
            Some(Address { host: if host.is_empty() { "localhost" } else { host }.to_owned(), port })
        };
        servers.split([',', ' ']).filter(|entry| !entry.is_empty()).filter_map(parse_entry).collect()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(formatter, "[{}]:{}", self.host, self.port),
            false => write!(formatter, "{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn parses_optional_schemes_ports_and_ipv6() {
        let addresses = Address::parse_list("a:1, SASL_SSL://b:2/,c,[::1]:3,[::1],::1,:4");
        let texts: Vec<_> = addresses.iter().map(Address::to_string).collect();
        assert_eq!(texts, ["a:1", "b:2", "c:9092", "[::1]:3", "[::1]:9092", "[::1]:9092", "localhost:4"]);
    }
}
