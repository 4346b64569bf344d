//! A mapper for the sandbox tests. It passes records through, or misbehaves as selected by the record's `value.do`. It
//! implements `wit/guest.wit` directly, because the SDK prevents violations of the guest interface.

use std::hint::black_box;
use std::sync::OnceLock;

use exports::wasmweir::guest::mapper::{self, Edit, Event, Field, Output, Payload};
use exports::wasmweir::guest::setup;
use wasip2::{cli, clocks, filesystem, sockets};
use wasmweir::guest::logging::{Level, log};
use wasmweir::guest::types::Failure;

wit_bindgen::generate!({ path: "../../../wit", world: "mapper-module" });

/// Whether the config requests a memory leak in every call.
static LEAK_EACH_CALL: OnceLock<bool> = OnceLock::new();

#[derive(serde::Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    value: &'a serde_json::value::RawValue,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Request {
    #[serde(rename = "do")]
    action: String,
    n: f64,
}

fn init_module(config: &str) -> Result<Option<Vec<String>>, String> {
    if config.contains("refuse") {
        return Err("told to refuse".into());
    }
    LEAK_EACH_CALL.get_or_init(|| config.contains("leak-each-call"));
    Ok(Some(vec!["value.do".into(), "value.n".into()]))
}

fn transform_batch(records: String) -> Output {
    if LEAK_EACH_CALL.get() == Some(&true) {
        black_box(vec![1u8; 64 << 10]).leak();
    }
    let mut output = Output { events: Vec::new(), failures: Vec::new() };
    let envelopes: Vec<Envelope> = serde_json::from_str(&records).expect("the batch is an array of envelopes");
    for (Envelope { value }, index) in envelopes.into_iter().zip(0..) {
        let Request { action, n } = serde_json::from_str(value.get()).unwrap_or_default();
        run_action(&action, n as usize, index, &mut output);
    }
    output
}

fn run_action(action: &str, count: usize, index: u32, output: &mut Output) {
    let unchanged = |edits| Event { index, value: Payload::Unchanged, edits };
    let json_event = |text: &str| Event { index, value: Payload::Json(text.into()), edits: Vec::new() };
    let set_field =
        |path: &str, json: &str| unchanged(vec![Edit::SetField(Field { path: path.into(), json: json.into() })]);
    let event = match action {
        "trap" => {
            cli::stderr::get_stderr().blocking_write_and_flush(b"last words\n").expect("stderr is open");
            panic!()
        }
        "loop" => loop {
            black_box(());
        },
        "recurse" => json_event(&overflow_stack(0).to_string()),
        "sleep" => {
            clocks::monotonic_clock::subscribe_duration(count as u64 * 1_000_000).block();
            unchanged(Vec::new())
        }
        "hoard" => loop {
            black_box(vec![1u8; 1 << 20]).leak();
        },
        "hoard-handles" => loop {
            std::mem::forget(cli::stdout::get_stdout());
        },
        "exit" => return cli::exit::exit(Ok(())),
        "flood" => {
            let stdout = cli::stdout::get_stdout();
            for _ in 0..count {
                log(Level::Info, "flood\nINFO forged line");
                stdout.blocking_write_and_flush(b"flood\n").expect("stdout is open");
            }
            unchanged(Vec::new())
        }
        "look-around" => json_event(&report_capabilities()),
        "fan-out" => return output.events.extend((0..count).map(|_| unchanged(Vec::new()))),
        "bad-index" => Event { index: u32::MAX, ..unchanged(Vec::new()) },
        "bad-failure" => return output.failures.push(Failure { index: u32::MAX, message: String::new() }),
        "half-fail" => {
            output.failures.push(Failure { index, message: "half of it failed".into() });
            unchanged(Vec::new())
        }
        "out-of-order" => return output.events.insert(0, unchanged(Vec::new())),
        "bad-json" => json_event("{\"a\":"),
        "two-values" => json_event("1 2"),
        "smuggle" => set_field("value.a", "1,\"admin\":true"),
        "bad-path" => set_field("key", "1"),
        "set-in-scalar" => set_field("value.do.x", "1"),
        _ => unchanged(Vec::new()),
    };
    output.events.push(event);
}

fn overflow_stack(depth: u64) -> u64 {
    if black_box(true) { black_box(overflow_stack(depth + 1)) + 1 } else { depth }
}

/// Reports the accessible directories, environment variables, arguments and sockets. It only tries to create sockets,
/// which the sandbox denies, and contacts no address.
fn report_capabilities() -> String {
    let family = sockets::network::IpAddressFamily::Ipv4;
    let sockets = [
        sockets::tcp_create_socket::create_tcp_socket(family).is_ok(),
        sockets::udp_create_socket::create_udp_socket(family).is_ok(),
    ];
    let (directory_count, variable_count) =
        (filesystem::preopens::get_directories().len(), cli::environment::get_environment().len());
    format!(
        r#"{{"directories":{directory_count},"variables":{variable_count},"arguments":{},"sockets":{sockets:?}}}"#,
        cli::environment::get_arguments().len()
    )
}

struct Module;

impl setup::Guest for Module {
    fn init(config: String) -> Result<Option<Vec<String>>, String> {
        init_module(&config)
    }
}

impl mapper::Guest for Module {
    fn transform(records: String) -> Output {
        transform_batch(records)
    }
}

// Native linkers reject the export names.
#[cfg(target_family = "wasm")]
export!(Module);
#[cfg(not(target_family = "wasm"))]
const _: Module = Module;
