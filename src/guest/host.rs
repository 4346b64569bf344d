//! The host interface of a module: WASI 0.2 without files, network or environment, a log, hashes, lookup tables and
//! bounded memory.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use sha2::{Digest, Sha256};
use wasmtime::ResourceLimiter;
use wasmtime::component::{HasSelf, Linker, Resource, ResourceTable};
use wasmtime_wasi::clocks::WasiClocksView;
use wasmtime_wasi::p2::DynPollable;
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::HmacKey;
use super::bindings::wasmweir::guest::{crypto, logging, tables, types};
use super::console::Console;
use crate::table::LookupTable;

/// Resource handles use host memory, which the module's `memory` limit does not cover.
const MAX_HANDLES: usize = 10_000;
const MAX_RANDOM_BYTES: u64 = 1 << 20;

pub struct Host {
    wasi: WasiCtx,
    table: ResourceTable,
    pub console: Console,
    pub memory: MemoryLimiter,
    /// The deadline of the running call.
    pub deadline: Instant,
    /// Set by another thread to interrupt the running call.
    pub cancelled: Option<Arc<AtomicBool>>,
    /// The tables that the step lists. `None` until `setup.init` has returned.
    pub lookup_tables: Option<Vec<Arc<LookupTable>>>,
}

impl Host {
    pub fn new(console: Console, memory_limit: usize) -> Host {
        let wasi = WasiCtx::builder()
            .stdout(console.open_stream(logging::Level::Info))
            .stderr(console.open_stream(logging::Level::Warn))
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .max_random_size(MAX_RANDOM_BYTES)
            .build();
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        Host {
            wasi,
            table,
            console,
            memory: MemoryLimiter { used: 0, limit: memory_limit },
            deadline: Instant::now(),
            cancelled: None,
            lookup_tables: None,
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed))
    }
}

pub fn add_to_linker(linker: &mut Linker<Host>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_sync(linker)?;
    linker.allow_shadowing(true);
    monotonic_clock::add_to_linker::<_, HasSelf<Host>>(linker, |host| host)?;
    crypto::add_to_linker::<_, HasSelf<Host>>(linker, |host| host)?;
    tables::add_to_linker::<_, HasSelf<Host>>(linker, |host| host)?;
    types::add_to_linker::<_, HasSelf<Host>>(linker, |host| host)?;
    logging::add_to_linker::<_, HasSelf<Host>>(linker, |host| host)
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl types::Host for Host {}

impl crypto::Host for Host {
    fn sha256(&mut self, message: types::Data) -> String {
        hex::encode(Sha256::digest(message.as_bytes()))
    }

    fn hmac_sha256(&mut self, secret: types::Data, message: types::Data) -> String {
        String::from_utf8_lossy(&HmacKey::new(secret.as_bytes()).compute_hex_digest(message.as_bytes())).into_owned()
    }
}

impl tables::Host for Host {
    fn get(&mut self, table_name: String, key: String) -> Result<Option<String>, String> {
        let lookup_tables = self.lookup_tables.as_ref().ok_or(
            "a table cannot be read during initialization, because its rows are loaded later and may change; \
             read it while processing a record",
        )?;
        let table = lookup_tables
            .iter()
            .find(|table| table.name == table_name)
            .ok_or_else(|| format!("the step does not list the table {table_name:?}; add it to the step's `tables`"))?;
        // The row is copied, because lowering it calls the module's allocator, which must not run under the read lock.
        let row = table.open_reader().get_row(key.as_bytes())?.map(Cow::into_owned);
        Ok(row.map(|json| String::from_utf8(json).expect("a row is valid JSON")))
    }
}

impl logging::Host for Host {
    fn log(&mut self, level: logging::Level, message: String) {
        self.console.log_message(level, &message);
    }
}

/// The engine cannot interrupt a sleeping module, so timers expire at most one epoch tick after the call's deadline.
impl monotonic_clock::Host for Host {
    fn now(&mut self) -> wasmtime::Result<u64> {
        monotonic_clock::Host::now(&mut self.clocks())
    }

    fn resolution(&mut self) -> wasmtime::Result<u64> {
        monotonic_clock::Host::resolution(&mut self.clocks())
    }

    fn subscribe_instant(&mut self, when: u64) -> wasmtime::Result<Resource<DynPollable>> {
        let now = self.now()?;
        self.subscribe_duration(when.saturating_sub(now))
    }

    fn subscribe_duration(&mut self, nanos: u64) -> wasmtime::Result<Resource<DynPollable>> {
        let remaining = self.deadline.saturating_duration_since(Instant::now()) + super::engine::EPOCH_TICK;
        self.clocks().subscribe_duration(nanos.min(remaining.as_nanos() as u64))
    }
}

/// One limit for all of an instance's memories and tables.
pub struct MemoryLimiter {
    pub used: usize,
    pub limit: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("out of memory")]
pub struct OutOfMemory;

impl MemoryLimiter {
    /// Traps instead of returning false at `limit`: not every language runtime checks that an allocation succeeded.
    fn reserve_growth(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
        unit_bytes: usize,
    ) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.used = self.used.saturating_add((desired - current).saturating_mul(unit_bytes));
        if self.used > self.limit { Err(OutOfMemory.into()) } else { Ok(true) }
    }
}

impl ResourceLimiter for MemoryLimiter {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.reserve_growth(current, desired, maximum, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.reserve_growth(current, desired, maximum, size_of::<usize>())
    }
}
