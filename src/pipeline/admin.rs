//! The read-only HTTP endpoints of `[admin]`.

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;

use crate::net::server::{Limits, Server};
use crate::observe::{Monitor, render_metrics};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const LIMITS: Limits =
    Limits { max_connections: 256, descriptor_percent: 10, request_timeout: Duration::from_secs(75) };

/// Serves until it is dropped.
pub struct AdminServer {
    _server: Server,
}

impl AdminServer {
    pub fn start(listen: &str, monitor: Monitor) -> anyhow::Result<AdminServer> {
        let get_status = |State(monitor): State<Monitor>| monitor.lock().clone();
        let respond_ready = |is_ready| {
            if is_ready { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
        };
        let routes = Router::new()
            .route(
                "/metrics",
                get(async move |state| ([(header::CONTENT_TYPE, OPEN_METRICS)], render_metrics(get_status(state)))),
            )
            .route("/status", get(async move |state| axum::Json(get_status(state))))
            .route("/healthz", get(async || "alive\n"))
            .route("/readyz", get(async move |state| respond_ready(get_status(state).ready)))
            .with_state(monitor);
        let server = Server::start(listen, routes, LIMITS)?;
        tracing::info!("serving /metrics, /status, /healthz and /readyz on http://{}", server.address);
        Ok(AdminServer { _server: server })
    }
}
