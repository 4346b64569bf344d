//! TLS client settings: trusted roots and the client certificate.

use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslMethod};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;

use crate::config::{Item, Table};

/// Certificates are always verified: against `ca_file` if it is set, otherwise against the system's roots.
#[derive(Clone, Default)]
pub struct Tls {
    roots: Vec<X509>,
    /// The certificate chain, leaf first, and its private key.
    identity: Option<(Vec<X509>, PKey<Private>)>,
}

impl Tls {
    /// Reads `ca_file`, `cert_file` and `key_file`, which are PEM.
    pub fn from_table(table: &Table) -> Tls {
        let roots = table.read_optional("ca_file", read_certificates).unwrap_or_default();
        let identity = match (table.get("cert_file"), table.get("key_file")) {
            (Some(chain), Some(key)) => read_certificates(&chain).zip(read_private_key(&key)),
            (Some(item), None) => item.report_invalid("requires `key_file`"),
            (None, Some(item)) => item.report_invalid("requires `cert_file`"),
            (None, None) => None,
        };
        Tls { roots, identity }
    }

    /// Uses the certificates in `pem` as the trusted roots. Returns `None` if it contains none.
    pub fn from_root_pem(pem: &[u8]) -> Option<Tls> {
        Some(Tls { roots: X509::stack_from_pem(pem).ok().filter(|roots| !roots.is_empty())?, identity: None })
    }

    /// Replaces the trusted roots with those of `other`, and keeps the client certificate.
    pub fn with_roots_of(self, other: Tls) -> Tls {
        Tls { roots: other.roots, ..self }
    }

    /// Builds the TLS connector that the HTTP and Postgres clients use.
    pub fn build_connector(&self) -> Result<SslConnectorBuilder, ErrorStack> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        if self.roots.is_empty() {
            // A bundled OpenSSL does not know the path of the system's roots.
            let system = openssl_probe::probe();
            system.cert_file.iter().try_for_each(|file| builder.set_ca_file(file))?;
            system.cert_dir.iter().try_for_each(|directory| builder.load_verify_locations(None, Some(directory)))?;
        } else {
            let mut store = X509StoreBuilder::new()?;
            self.roots.iter().try_for_each(|root| store.add_cert(root.clone()))?;
            builder.set_cert_store(store.build());
        }
        if let Some((chain, key)) = &self.identity {
            builder.set_certificate(&chain[0])?;
            chain[1..].iter().try_for_each(|certificate| builder.add_extra_chain_cert(certificate.clone()))?;
            builder.set_private_key(key)?;
        }
        Ok(builder)
    }
}

fn read_certificates(item: &Item) -> Option<Vec<X509>> {
    let certificates = Tls::from_root_pem(&item.read_file_bytes()?).map(|tls| tls.roots);
    certificates.or_else(|| item.report_invalid("names a file that contains no PEM certificate"))
}

fn read_private_key(item: &Item) -> Option<PKey<Private>> {
    // Without a passphrase argument, OpenSSL would prompt on the terminal.
    let key = PKey::private_key_from_pem_passphrase(&item.read_file_bytes()?, b"");
    key.ok().or_else(|| item.report_invalid("names a file that contains no unencrypted PEM key"))
}
