//! A demo that needs no setup: an in-process broker, generated payments, a filter, a mapper, a hot swap and a window.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use console::style;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::observe::format_count;
use crate::pipeline::{self, Control, Spec};

const FILTER: &[u8] = include_bytes!("../../guests/prebuilt/large.wasm");
const FIRST_MAPPER: &[u8] = include_bytes!("../../guests/prebuilt/redact.wasm");
const SECOND_MAPPER: &[u8] = include_bytes!("../../guests/prebuilt/pseudonymize.wasm");
const MIN_CENTS: u64 = 100_000;
const EXAMPLE_COUNT: u64 = 4;
/// Number of payments sent before the swap, and again after it.
const PAYMENTS_PER_PHASE: u64 = 20_000;
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);

const PIPELINE: &str = r#"envelope = "value-only"

[kafka]
bootstrap.servers = "BROKER"

[source]
type = "kafka"
topics = ["payments"]

[[step]]
filter = "large.wasm"
config = { min = 1000 }

[[step]]
map = "redact.wasm"
config = { secret = "demo" }

[sink.large]
type = "kafka"
topic = "payments.large"
"#;

/// The in-process broker has no transactions, which state in Kafka requires.
const STATEFUL_PIPELINE: &str = r#"envelope = "value-only"

[source]
type = "file"
path = "payments.jsonl"

[[step]]
name = "seen-payments"
dedupe = "value.id"
time = "value.time"
ttl = "24h"

[[step]]
name = "per-merchant"
window = "tumbling"
size = "1m"
key = "value.merchant"
time = "value.time"
aggregate = { count = "count", total = { sum = "value.amount" } }

[sink.totals]
type = "file"
path = "totals.jsonl"
"#;

const MERCHANT_PAYMENTS: &str = r#"{"id":1,"merchant":"bakery","amount":0.10,"time":"2026-01-01T10:00:05Z"}
{"id":2,"merchant":"garage","amount":80.00,"time":"2026-01-01T10:00:20Z"}
{"id":1,"merchant":"bakery","amount":0.10,"time":"2026-01-01T10:00:05Z"}
{"id":3,"merchant":"bakery","amount":4.50,"time":"2026-01-01T10:01:10Z"}
{"id":4,"merchant":"bakery","amount":0.20,"time":"2026-01-01T10:00:55Z"}
"#;

fn compute_amount_cents(id: u64) -> u64 {
    (id * 117_331 + 125_000) % 200_000
}

fn generate_payment(id: u64) -> String {
    let (amount, card) = (
        format!("{}.{:02}", compute_amount_cents(id) / 100, compute_amount_cents(id) % 100),
        1000 + (id * 7919 + 3242) % 9000,
    );
    format!(r#"{{"id":{id},"amount":{amount},"card":"400000000000{card}","email":"user{}@example.com"}}"#, id % 997)
}

/// Produces payments to the broker and consumes the pipeline's output.
struct DemoWorkload {
    producer: BaseProducer,
    consumer: BaseConsumer,
    sent_count: u64,
    received: Vec<String>,
}

impl DemoWorkload {
    fn open(servers: &str) -> anyhow::Result<DemoWorkload> {
        let client_config = || ClientConfig::from_iter([("bootstrap.servers".to_owned(), servers.to_owned())]);
        let producer = client_config().set("compression.type", "lz4").set("enable.idempotence", "true").create()?;
        let consumer: BaseConsumer = client_config()
            .set("group.id", "demo")
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "10")
            .create()?;
        let mut output = TopicPartitionList::new();
        output.add_partition_offset("payments.large", 0, Offset::Offset(0))?;
        consumer.assign(&output)?;
        Ok(DemoWorkload { producer, consumer, sent_count: 0, received: Vec::new() })
    }

    /// Sends `count` payments and waits for the output of all those above `MIN_CENTS`.
    fn process_payments(&mut self, count: u64) -> anyhow::Result<()> {
        for id in self.sent_count..self.sent_count + count {
            self.producer
                .send(BaseRecord::<(), _>::to("payments").payload(&generate_payment(id)))
                .map_err(|(error, _)| error)?;
            self.producer.poll(Duration::ZERO);
        }
        self.sent_count += count;
        let (started, expected) = (Instant::now(), self.iter_large_payment_ids().count());
        while self.received.len() < expected {
            ensure!(
                started.elapsed() < PROGRESS_TIMEOUT,
                "only {} of {expected} payments were received",
                self.received.len()
            );
            if let Some(message) = self.consumer.poll(Duration::from_millis(50)) {
                self.received.push(String::from_utf8_lossy(message?.payload().unwrap_or_default()).into_owned());
            }
        }
        Ok(())
    }

    fn iter_large_payment_ids(&self) -> impl Iterator<Item = u64> + use<> {
        (0..self.sent_count).filter(|&id| compute_amount_cents(id) > MIN_CENTS)
    }

    fn write_example(&self, id: u64, out: &mut dyn Write) -> anyhow::Result<()> {
        writeln!(out, "  {}  {}", style("in ").cyan(), generate_payment(id))?;
        match self.received.iter().find(|event| parse_payment_id(event) == Some(id)) {
            Some(event) => writeln!(out, "  {}  {}\n", style("out").cyan(), style(event).green())?,
            None => writeln!(out, "  {}  {}\n", style("out").cyan(), style("filtered").yellow())?,
        }
        Ok(())
    }
}

fn parse_payment_id(event: &str) -> Option<u64> {
    serde_json::from_str::<serde_json::Value>(event).ok()?["id"].as_u64()
}

pub fn run_demo(out: &mut dyn Write) -> anyhow::Result<()> {
    let broker = MockCluster::new(1)?;
    ["payments", "payments.large"].iter().try_for_each(|topic| broker.create_topic(topic, 1, 1))?;
    let directory = tempfile::tempdir()?;
    let (file, mapper) = (directory.path().join("demo.toml"), directory.path().join("redact.wasm"));
    let config = PIPELINE.replace("BROKER", &broker.bootstrap_servers());
    fs::write(&file, &config)?;
    fs::write(directory.path().join("large.wasm"), FILTER)?;
    fs::write(&mapper, FIRST_MAPPER)?;

    writeln!(out, "{}\n", style("1. A Kafka broker is running inside this process, with this pipeline").bold())?;
    write_config(&config, out)?;
    let (spec, control) = (Spec::load(&file)?, Control::default());
    let pipeline_control = control.clone();
    let pipeline_thread = crate::task::spawn_thread("pipeline", move || pipeline::run(&spec, false, &pipeline_control));
    let scenario_result = run_scenario(DemoWorkload::open(&broker.bootstrap_servers())?, &mapper, &control, out);
    control.stop();
    pipeline_thread.join().ok().context("the pipeline panicked")??;
    scenario_result?;

    let status = control.status();
    let [total, emitted, filtered, poison] =
        [status.records_in, status.emitted, status.filtered, status.poison].map(format_count);
    writeln!(out, "{}\n", style("4. Every record is accounted for").bold())?;
    writeln!(out, "  {total} in = {emitted} emitted + {filtered} filtered + {poison} poison")?;
    writeln!(out, "  Each large payment was emitted once, in order, and the mapper changed at one offset.\n")?;
    run_stateful_pipeline(directory.path(), out)?;
    writeln!(out, "\nNow write your own, in Rust, Python, JavaScript, TypeScript, Go or C:\n")?;
    writeln!(out, "  {}", style("wasmweir new mine --lang python --kind mapper").bold())?;
    Ok(())
}

fn write_config(config: &str, out: &mut dyn Write) -> io::Result<()> {
    config.lines().filter(|line| !line.is_empty()).try_for_each(|line| writeln!(out, "  {}", style(line).dim()))
}

fn run_stateful_pipeline(directory: &Path, out: &mut dyn Write) -> anyhow::Result<()> {
    let file = directory.join("totals.toml");
    fs::write(&file, STATEFUL_PIPELINE)?;
    fs::write(directory.join("payments.jsonl"), MERCHANT_PAYMENTS)?;
    writeln!(
        out,
        "{}\n",
        style("5. Stateful steps drop duplicates, and sum each merchant's payments per minute").bold()
    )?;
    write_config(STATEFUL_PIPELINE, out)?;
    pipeline::run(&Spec::load(&file)?, false, &Control::default())?;
    writeln!(out)?;
    MERCHANT_PAYMENTS.lines().try_for_each(|line| writeln!(out, "  {}  {line}", style("in ").cyan()))?;
    for line in fs::read_to_string(directory.join("totals.jsonl"))?.lines() {
        writeln!(out, "  {}  {}", style("out").cyan(), style(line).green())?;
    }
    writeln!(
        out,
        "\n  Payment 1 arrived twice and counted once. Payment 4 arrived out of order, and is in its own minute."
    )?;
    Ok(())
}

fn run_scenario(
    mut workload: DemoWorkload,
    mapper: &Path,
    control: &Control,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    writeln!(
        out,
        "\n{}\n",
        style("2. A WebAssembly filter keeps payments over 1000, and a mapper masks the card number").bold()
    )?;
    workload.process_payments(EXAMPLE_COUNT)?;
    (0..EXAMPLE_COUNT).try_for_each(|id| workload.write_example(id, out))?;

    writeln!(
        out,
        "{}\n",
        style("3. While payments are processed, redact.wasm is overwritten with a module that hashes the email").bold()
    )?;
    workload.process_payments(PAYMENTS_PER_PHASE)?;
    fs::write(mapper, SECOND_MAPPER)?;
    let started = Instant::now();
    while control.status().swaps == 0 {
        ensure!(started.elapsed() < PROGRESS_TIMEOUT, "timed out waiting for the module swap");
        workload.process_payments(50)?;
    }
    workload.process_payments(PAYMENTS_PER_PHASE)?;

    let is_from_new_mapper = |event: &String| event.contains("\"customer\"");
    let swap_index = workload.received.partition_point(|event| !is_from_new_mapper(event));
    let in_order =
        workload.received.iter().map(|event| parse_payment_id(event)).eq(workload.iter_large_payment_ids().map(Some));
    if !in_order || !workload.received.iter().map(is_from_new_mapper).is_sorted() {
        bail!("payments were lost, duplicated or reordered");
    }
    workload.iter_large_payment_ids().skip(swap_index - 1).take(2).try_for_each(|id| workload.write_example(id, out))
}
