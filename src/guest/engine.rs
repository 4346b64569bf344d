//! The process-wide WebAssembly engine, with its compile cache and epoch thread.

use std::sync::LazyLock;
use std::time::Duration;

use wasmtime::component::Linker;
use wasmtime::{Cache, CacheConfig, Config, Engine};

use super::host::{self, Host};

/// The interval between deadline checks of running modules. Each tick also wakes an idle process.
pub const EPOCH_TICK: Duration = Duration::from_millis(100);

/// Wasmtime deletes unrecognized files in its cache directory, so no other program may use this name.
const CACHE_DIRECTORY_NAME: &str = "wasmweir-compile-cache";

pub static LINKER: LazyLock<Linker<Host>> = LazyLock::new(|| {
    let mut config = Config::new();
    config.epoch_interruption(true).concurrency_support(false).max_wasm_stack(1 << 20).cache(open_compile_cache());
    let engine = Engine::new(&config).expect("the engine's settings are valid");
    let mut linker = Linker::new(&engine);
    host::add_to_linker(&mut linker).expect("each import is defined once");
    let run_epoch_loop = move || {
        loop {
            std::thread::sleep(EPOCH_TICK);
            engine.increment_epoch();
        }
    };
    crate::task::spawn_thread("module-clock", run_epoch_loop);
    linker
});

/// Returns `None` if there is no writable cache directory. Modules are then compiled at every start.
fn open_compile_cache() -> Option<Cache> {
    let directory = crate::files::find_cache_directory()?;
    let mut config = CacheConfig::new();
    // By default, Wasmtime spends many seconds of CPU time on recompressing frequently used entries.
    config
        .with_directory(directory.join(CACHE_DIRECTORY_NAME))
        .with_baseline_compression_level(1)
        .with_optimized_compression_level(1);
    Cache::new(config).inspect_err(|error| tracing::debug!("no compile cache: {error}")).ok()
}
