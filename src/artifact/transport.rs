//! Restricts plain HTTP to loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, ensure};
use http::StatusCode;
use hyper_util::client::proxy::matcher::Matcher;
use oci_client::client::{ClientConfig, ClientProtocol};
use tokio::net::TcpListener;
use tokio::sync::OnceCell;
use url::{Host, Url};

use crate::net::http::build_uri;

pub const PLAIN_HTTP_ERROR: &str = "plain HTTP is allowed only for loopback; use HTTPS";
/// Bounds the wait for a response to start, and so the delay of a start during an outage.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);
/// Bounds the transfer of a whole module.
pub const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Fails unless `url` is HTTPS, or plain HTTP to loopback.
pub fn check_scheme(url: &Url) -> anyhow::Result<()> {
    ensure!(url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)), "{PLAIN_HTTP_ERROR}");
    Ok(())
}

/// Whether the environment's proxy settings apply to `url`.
pub fn is_proxied(url: &Url) -> bool {
    build_uri(url).is_ok_and(|uri| Matcher::from_env().intercept(&uri).is_some())
}

/// Returns the protocol and proxy settings for `registry`, which is a host with an optional port.
pub async fn build_client_config(registry: &str) -> anyhow::Result<ClientConfig> {
    let url = Url::parse(&format!("https://{registry}")).context("invalid registry host")?;
    let https_proxy = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
    Ok(ClientConfig {
        protocol: if is_loopback(&url) { ClientProtocol::Http } else { ClientProtocol::Https },
        // `no_proxy` exempts a host from both proxies, so NO_PROXY is evaluated here, for the registry only.
        https_proxy: https_proxy.filter(|_| is_proxied(&url)),
        http_proxy: Some(format!("http://{}", get_rejecting_proxy().await?)),
        no_proxy: Some("localhost,127.0.0.0/8,::1".to_owned()),
        connect_timeout: Some(RESPONSE_TIMEOUT),
        ..ClientConfig::default()
    })
}

/// Returns the address of an in-process proxy that rejects every request. oci-client follows redirects, token realms
/// and upload locations with any scheme, and its proxy setting is the only way to intercept those requests.
async fn get_rejecting_proxy() -> anyhow::Result<SocketAddr> {
    static ADDRESS: OnceCell<SocketAddr> = OnceCell::const_new();
    ADDRESS.get_or_try_init(start_rejecting_proxy).await.copied().context("cannot listen on loopback")
}

async fn start_rejecting_proxy() -> std::io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let router: axum::Router = axum::Router::new().fallback(|| async { (StatusCode::FORBIDDEN, PLAIN_HTTP_ERROR) });
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(address)
}
