//! Measures the CPU time per record of a whole pipeline on 4 and on 1,000 partitions, without a broker.
//!
//!     cargo bench --bench partitions
//!
//! A generator returns batches at a fixed rate, from each partition in turn. The batches have the same size for both
//! partition counts, so the difference is the runtime's.

mod support;

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use wasmweir::connector::{Positions, Retention, Source, SourceEvent};
use wasmweir::pipeline::{self, Control, Spec};
use wasmweir::record::{Batch, Epoch, Partition, RecordPosition};
use wasmweir::task::{Waker, spawn_thread};

const PIPELINE: &str = "[source]\ntype = 'file'\npath = '-'\n[[step]]\nwhere = { 'value.amount' = { gt = 1000 } }\n[sink.out]\ntype = 'null'";
const RECORDS_PER_SECOND: u64 = 100_000;
const WAKE_INTERVAL: Duration = Duration::from_millis(1);

struct GeneratorSource {
    values: Vec<Vec<u8>>,
    epochs: Vec<Epoch>,
    batch_size: u64,
    batch_count: u64,
    next_batch: u64,
    started: Instant,
    events: Vec<SourceEvent>,
}

impl GeneratorSource {
    fn new(partition_count: i32, batch_size: u64, record_count: u64, waker: Waker) -> GeneratorSource {
        let mut rng = fastrand::Rng::with_seed(1);
        let values = (0..1000).map(|id| support::generate_order(&mut rng, id).to_string().into_bytes()).collect();
        let epochs: Vec<_> = (0..partition_count).map(|_| Epoch::allocate_next()).collect();
        let events = epochs.iter().zip(0..).map(|(&epoch, index)| SourceEvent::Assigned {
            epoch,
            partition: Partition { topic: "orders".into(), index },
            position: 0,
            is_committed: true,
        });
        let (events, started) = (events.collect(), Instant::now());
        spawn_thread("generator", move || {
            while started.elapsed() < Duration::from_secs_f64(record_count as f64 / RECORDS_PER_SECOND as f64) {
                std::thread::sleep(WAKE_INTERVAL);
                waker();
            }
        });
        GeneratorSource {
            values,
            epochs,
            batch_size,
            batch_count: record_count / batch_size,
            next_batch: 0,
            started,
            events,
        }
    }

    fn generate_batch(&mut self) -> Batch {
        let (round, partition) =
            (self.next_batch / self.epochs.len() as u64, self.next_batch as usize % self.epochs.len());
        let mut batch = Batch::new(self.epochs[partition], "orders".into(), partition as i32);
        for index in 0..self.batch_size {
            let offset = (round * self.batch_size + index) as i64;
            let value = &self.values[(self.next_batch * self.batch_size + index) as usize % self.values.len()];
            batch.push(RecordPosition { offset, source_offset: offset }, None, Some(value), None);
        }
        self.next_batch += 1;
        batch
    }
}

impl Source for GeneratorSource {
    fn poll_events(&mut self, max_bytes: usize, events: &mut Vec<SourceEvent>) -> anyhow::Result<bool> {
        events.append(&mut self.events);
        let due_records = (self.started.elapsed().as_secs_f64() * RECORDS_PER_SECOND as f64) as u64;
        let due_batches = self.batch_count.min(due_records / self.batch_size);
        if max_bytes > 0 && self.next_batch < due_batches {
            events.push(SourceEvent::Records(self.generate_batch()));
            if self.next_batch == self.batch_count {
                events.extend(self.epochs.iter().copied().map(SourceEvent::EndOfPartition));
            }
        }
        Ok(self.next_batch < due_batches)
    }

    fn start_commit(&mut self, _positions: Positions) {
        self.events.push(SourceEvent::Committed(Ok(())));
    }

    fn stop_reading(&mut self) {}

    fn get_end_position(&self, _epoch: Epoch) -> Option<i64> {
        None
    }

    fn retention(&self) -> Retention {
        Retention::NextRun
    }
}

fn read_cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn measure_nanoseconds_per_record(
    spec: &Spec,
    partition_count: i32,
    batch_size: u64,
    record_count: u64,
) -> anyhow::Result<f64> {
    let (control, cpu_seconds) = (Control::default(), read_cpu_seconds());
    pipeline::run_with_source(spec, true, &control, &|_, options| {
        Ok(Box::new(GeneratorSource::new(partition_count, batch_size, record_count, options.waker)))
    })?;
    anyhow::ensure!(control.status().records_in == record_count, "some records were not completed");
    Ok((read_cpu_seconds() - cpu_seconds) * 1e9 / record_count as f64)
}

fn main() -> anyhow::Result<()> {
    // `cargo test` runs one short round.
    let (round_count, record_count) =
        if std::env::args().any(|argument| argument == "--bench") { (3, 300_000) } else { (1, 2000) };
    let spec = Spec::from_text("partitions.toml".as_ref(), PIPELINE)?;
    println!("| records per batch | ns per record on 4 partitions | on 1,000 | ratio |\n|---|---|---|---|");
    for batch_size in [1, 10, 100] {
        let mut results = [Vec::new(), Vec::new()];
        for _ in 0..round_count {
            for (results, partition_count) in results.iter_mut().zip([4, 1000]) {
                results.push(measure_nanoseconds_per_record(&spec, partition_count, batch_size, record_count)?);
            }
        }
        let [few, many] = results.map(|mut results| {
            results.sort_by(f64::total_cmp);
            results[round_count / 2]
        });
        println!("| {batch_size} | {few:.0} | {many:.0} | {:.2} |", many / few);
    }
    Ok(())
}
