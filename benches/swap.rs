//! Measures record latency during a hot swap, and start-up time with a cold and a warm compile cache.
//!
//!     cargo bench --bench swap -- [MAPPER.wasm]
//!
//! The mapper must accept the orders of `config/orders.toml`. Each swap installs a module that is not in the cache.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

const SWAP_COUNT: usize = 5;
const ORDER: &[u8] =
    b"{\"order_id\":1,\"amount\":1500,\"currency\":\"EUR\",\"customer\":{\"id\":\"c\",\"country\":\"DE\"}}\n";

/// Returns `module` with a custom section containing `version`, which changes its digest.
fn append_custom_section(module: &[u8], version: usize) -> Vec<u8> {
    [module, &[0, 3, 1, b'v', version as u8]].concat()
}

fn main() -> anyhow::Result<()> {
    let default_path = Path::new(env!("CARGO_MANIFEST_DIR")).join("guests/prebuilt/orders.wasm");
    let module = std::fs::read(
        std::env::args().skip(1).find(|argument| !argument.starts_with('-')).map_or(default_path, Into::into),
    )?;
    let directory = tempfile::tempdir()?;
    let install_module = |version| {
        std::fs::write(directory.path().join("next"), append_custom_section(&module, version))?;
        std::fs::rename(directory.path().join("next"), directory.path().join("m.wasm"))
    };
    let pipeline =
        "[source]\ntype = 'file'\npath = '-'\n[[step]]\nmap = 'm.wasm'\n[sink.out]\ntype = 'file'\npath = '-'";
    std::fs::write(directory.path().join("p.toml"), pipeline)?;
    install_module(0)?;

    let mut running_pipeline = None;
    for cache_state in ["cold", "warm"] {
        let start_time = Instant::now();
        let mut command = Command::new(env!("CARGO_BIN_EXE_wasmweir"));
        command.args(["run", "p.toml"]).current_dir(&directory).env("WASMWEIR_CACHE", directory.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (mut input, mut output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        // One record is in flight at a time, so any pause in processing appears as round-trip latency.
        let mut time_round_trip = move || {
            let send_time = Instant::now();
            input.write_all(ORDER)?;
            anyhow::ensure!(output.read_line(&mut String::new())? > 0, "the pipeline closed its stdout");
            Ok(send_time.elapsed())
        };
        time_round_trip()?;
        println!("start to first event, {cache_state} cache: {:.0?}", start_time.elapsed());
        running_pipeline = Some((child, time_round_trip));
    }
    let (mut child, mut time_round_trip) = running_pipeline.unwrap();
    let completed_swaps = Arc::new(AtomicUsize::new(0));
    let (log, counter) = (BufReader::new(child.stderr.take().unwrap()), completed_swaps.clone());
    std::thread::spawn(move || {
        log.lines()
            .map_while(Result::ok)
            .filter(|line| line.contains("swapped"))
            .for_each(|_| _ = counter.fetch_add(1, Relaxed))
    });

    let mut measure_while = |latencies: &mut Vec<Duration>, should_continue: &dyn Fn() -> bool| {
        while should_continue() {
            latencies.push(time_round_trip()?);
            std::thread::sleep(Duration::from_micros(500));
        }
        anyhow::Ok(())
    };
    let create_timer = |duration| {
        let deadline = Instant::now() + duration;
        move || Instant::now() < deadline
    };
    let (mut steady_latencies, mut swap_latencies) = (Vec::new(), Vec::new());
    measure_while(&mut steady_latencies, &create_timer(Duration::from_secs(3)))?;
    let start_time = Instant::now();
    for version in 1..=SWAP_COUNT {
        install_module(version)?;
        measure_while(&mut swap_latencies, &|| completed_swaps.load(Relaxed) < version)?;
        // Keep measuring until the old module has been dropped.
        measure_while(&mut swap_latencies, &create_timer(Duration::from_millis(300)))?;
    }
    println!("{SWAP_COUNT} swaps in {:.1?}", start_time.elapsed());
    for (name, latencies) in [("steady", &mut steady_latencies), ("while swapping", &mut swap_latencies)] {
        latencies.sort();
        let get_quantile = |quantile: f64| latencies[((latencies.len() - 1) as f64 * quantile) as usize];
        println!(
            "round trip, {name}: median {:.2?}, p99 {:.2?}, max {:.2?}, {} samples",
            get_quantile(0.5),
            get_quantile(0.99),
            get_quantile(1.0),
            latencies.len()
        );
    }
    Ok(child.kill()?)
}
