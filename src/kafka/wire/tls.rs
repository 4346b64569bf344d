//! TLS with librdkafka's `ssl.*` properties, which librdkafka has already validated.

use std::net::IpAddr;
use std::path::Path;
use std::pin::Pin;

use anyhow::{Context, anyhow};
use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslContext, SslContextBuilder, SslMethod, SslMode, SslOptions, SslVerifyMode};
use openssl::x509::X509;
use openssl::x509::verify::X509VerifyFlags;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use crate::kafka::Properties;
use crate::kafka::security::{TpmGuard, read_file};

pub struct TlsConnector {
    context: TpmGuard<SslContext>,
    verifies_host: bool,
}

impl TlsConnector {
    pub fn new(properties: &Properties) -> anyhow::Result<TlsConnector> {
        let values = properties.resolve_defaults()?;
        let verifies_peer = values.get_parsed("enable.ssl.certificate.verification");
        let context = TpmGuard::new(properties, || build_context(properties, verifies_peer));
        Ok(TlsConnector {
            context: context.context("cannot load the TLS settings")?,
            verifies_host: values.get_text("ssl.endpoint.identification.algorithm") != "none",
        })
    }

    pub async fn start_session(&self, socket: TcpStream, host: &str) -> anyhow::Result<SslStream<TcpStream>> {
        let (mut session, host) = (Ssl::new(&self.context)?, host.trim_end_matches('.'));
        match host.parse::<IpAddr>() {
            Ok(ip) if self.verifies_host => session.param_mut().set_ip(ip)?,
            Ok(_) => {}
            Err(_) => {
                session.set_hostname(host)?;
                if self.verifies_host {
                    session.param_mut().set_host(host)?;
                }
            }
        }
        let mut stream = SslStream::new(session, socket)?;
        Pin::new(&mut stream).connect().await.map_err(|error| anyhow!("the TLS handshake failed: {error}"))?;
        Ok(stream)
    }
}

fn build_context(properties: &Properties, verifies_peer: bool) -> anyhow::Result<SslContext> {
    let mut builder = SslContext::builder(SslMethod::tls_client())?;
    builder.set_options(SslOptions::NO_SSLV3);
    builder.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
    builder.set_verify(if verifies_peer { SslVerifyMode::PEER } else { SslVerifyMode::NONE });
    properties.get("ssl.cipher.suites").map(|list| builder.set_cipher_list(list)).transpose()?;
    properties.get("ssl.curves.list").map(|list| builder.set_groups_list(list)).transpose()?;
    properties.get("ssl.sigalgs.list").map(|list| builder.set_sigalgs_list(list)).transpose()?;
    load_roots(&mut builder, properties)?;

    let read_pem = |name: &str| match properties.get(&format!("ssl.{name}.pem")) {
        Some(text) => Ok(Some(text.as_bytes().to_vec())),
        None => properties.get(&format!("ssl.{name}.location")).map(read_file).transpose(),
    };
    if let (Some(chain), Some(key)) = (read_pem("certificate")?, read_pem("key")?) {
        let mut chain = X509::stack_from_pem(&chain)?.into_iter();
        builder.set_certificate(&*chain.next().context("the client's certificate chain is empty")?)?;
        chain.try_for_each(|certificate| builder.add_extra_chain_cert(certificate))?;
        let password = properties.get("ssl.key.password").unwrap_or_default();
        builder.set_private_key(&*PKey::private_key_from_pem_passphrase(&key, password.as_bytes())?)?;
    }
    Ok(builder.build())
}

fn load_roots(builder: &mut SslContextBuilder, properties: &Properties) -> anyhow::Result<()> {
    match (properties.get("ssl.ca.location").map(Path::new), properties.get("ssl.ca.pem")) {
        (Some(directory), _) if directory.is_dir() => builder.load_verify_locations(None, Some(directory))?,
        (Some(file), _) => builder.set_ca_file(file)?,
        (None, None) => builder.set_default_verify_paths()?,
        (None, Some(_)) => {}
    }
    if let Some(pem) = properties.get("ssl.ca.pem") {
        X509::stack_from_pem(pem.as_bytes())?
            .into_iter()
            .try_for_each(|root| builder.cert_store_mut().add_cert(root))?;
    }
    if let Some(file) = properties.get("ssl.crl.location") {
        builder.set_ca_file(file)?;
        builder.cert_store_mut().set_flags(X509VerifyFlags::CRL_CHECK)?;
    }
    Ok(())
}
