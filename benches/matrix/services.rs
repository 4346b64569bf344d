//! The services that decoders and sinks connect to, and CPU accounting that excludes the mock server.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::any;
use parking_lot::Mutex;
use serde_json::json;
use tokio::runtime::{Builder, Runtime};

/// A loopback server that accepts every HTTP and gRPC request, and serves a schema registry under `/registry`.
pub struct MockServer {
    pub url: String,
    registry_response: Arc<Mutex<String>>,
    /// Has one worker thread, so that its CPU time can be subtracted from the process's.
    runtime: Runtime,
}

impl MockServer {
    pub fn start() -> MockServer {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, registry_response) =
            (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(String::new())));
        let router = axum::Router::new()
            .route("/registry/{*path}", any(handle_registry_request))
            .fallback(handle_sink_request)
            .layer(DefaultBodyLimit::disable())
            .with_state(registry_response.clone());
        runtime.spawn(async move { axum::serve(listener, router).await.unwrap() });
        MockServer { url, registry_response, runtime }
    }

    /// Serves `schema_text` for every schema id, in a response that is valid for both Confluent and Glue clients.
    pub fn set_schema(&self, schema_type: &str, schema_text: &str) {
        let response = json!({
            "schemaType": schema_type, "schema": schema_text,
            "DataFormat": schema_type, "SchemaDefinition": schema_text,
        });
        *self.registry_response.lock() = response.to_string();
    }

    /// Returns the CPU time of this process, excluding the server's thread.
    pub fn get_pipeline_cpu_time(&self) -> Duration {
        let server_cpu_time =
            self.runtime.block_on(self.runtime.spawn(async { read_clock(libc::CLOCK_THREAD_CPUTIME_ID) })).unwrap();
        read_clock(libc::CLOCK_PROCESS_CPUTIME_ID).saturating_sub(server_cpu_time)
    }
}

async fn handle_registry_request(State(registry_response): State<Arc<Mutex<String>>>, _request: Bytes) -> String {
    registry_response.lock().clone()
}

async fn handle_sink_request(_request: Bytes) -> [(&'static str, &'static str); 1] {
    [("grpc-status", "0")]
}

#[allow(unsafe_code, reason = "std has no CPU clocks")]
fn read_clock(clock_id: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `clock_gettime` writes only to `time`.
    let result = unsafe { libc::clock_gettime(clock_id, &raw mut time) };
    assert_eq!(result, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// A temporary table, dropped with this value.
pub struct PostgresTable {
    pub url: String,
    pub table: String,
}

impl PostgresTable {
    pub fn create(url: String) -> PostgresTable {
        let postgres = PostgresTable { url, table: format!("matrix_{:08x}", fastrand::u32(..)) };
        assert!(
            postgres.execute_sql(&format!("CREATE TABLE {} (id bigint, body jsonb)", postgres.table)),
            "psql failed to create the table"
        );
        postgres
    }

    fn execute_sql(&self, statement: &str) -> bool {
        Command::new("psql")
            .args(["-Xq", self.url.as_str(), "-c", statement])
            .status()
            .is_ok_and(|status| status.success())
    }
}

impl Drop for PostgresTable {
    fn drop(&mut self) {
        self.execute_sql(&format!("DROP TABLE IF EXISTS {}", self.table));
    }
}
