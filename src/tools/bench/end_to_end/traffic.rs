//! Produces the sample to the input topics and measures the latency of the output events.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use crossbeam_channel::Receiver;

use super::{BenchEnvironment, PROGRESS_TIMEOUT, check_interruption};
use crate::connector::{Source, SourceEvent};
use crate::kafka::{DeliveryReport, OffsetSpec, Producer};
use crate::record::{Batch, Events, Guarantee};
use crate::source::{KafkaConfig, OffsetStore, OpenOptions, SourceConfig, Subscription};
use crate::tools::bench::Sample;
use crate::tools::bench::report::{Latency, LatencyRecorder};

/// Send time in microseconds since the start of the run. Events inherit the header from their record.
const SENT_HEADER: &[u8] = b"wasmweir.bench.sent";
const MAX_IN_FLIGHT_BYTES: usize = 32 << 20;
const READ_BYTES: usize = 4 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub struct LoadGenerator<'a> {
    producer: Producer,
    sample: &'a Sample,
    /// Maps each source topic to its benchmark input topic.
    topics: HashMap<&'a str, String>,
    partitions: u32,
    /// Start of the run. If set, records get `SENT_HEADER`.
    start_time: Option<Instant>,
    /// Batch index and record index of the next record to send.
    next_position: (usize, usize),
    correlation_id: u32,
    /// Size in bytes of each unacknowledged request, by correlation ID.
    in_flight: HashMap<u32, usize>,
    pub sent_count: u64,
}

impl<'a> LoadGenerator<'a> {
    pub fn new(
        environment: &'a BenchEnvironment,
        sample: &'a Sample,
        start_time: Option<Instant>,
    ) -> anyhow::Result<LoadGenerator<'a>> {
        // Producer linger time would be counted as pipeline latency.
        let properties = environment.properties.clone().with("linger.ms", if start_time.is_some() { 0 } else { 20 });
        Ok(LoadGenerator {
            producer: Producer::new(&Producer::build_properties(&properties, Guarantee::AtLeastOnce), Arc::new(|| ()))?,
            sample,
            topics: environment.layout.list_input_topics().collect(),
            partitions: environment.layout.partition_count(),
            start_time,
            next_position: (0, 0),
            correlation_id: 0,
            in_flight: HashMap::new(),
            sent_count: 0,
        })
    }

    /// Sends `count` records and waits until the brokers acknowledge them.
    pub fn produce_backlog(mut self, count: u64) -> anyhow::Result<()> {
        self.send_up_to(count)?;
        self.wait_for_capacity(0)
    }

    /// Cycles through the sample until `total` records have been sent, choosing partitions round-robin.
    pub fn send_up_to(&mut self, total: u64) -> anyhow::Result<()> {
        while self.sent_count < total {
            self.wait_for_capacity(MAX_IN_FLIGHT_BYTES)?;
            let (topic, events) = self.take_records(total - self.sent_count);
            self.correlation_id = self.correlation_id.wrapping_add(1);
            let (topic, partition) = (self.topics[topic].as_str(), (self.correlation_id % self.partitions) as i32);
            let (_, send_error) =
                self.producer.send(self.correlation_id, &events, 0..events.len(), |_| topic, Some(partition));
            if let Some(error) = send_error {
                bail!("cannot produce to the input topic: {error}");
            }
            self.in_flight.insert(self.correlation_id, events.size_bytes());
            self.sent_count += events.len() as u64;
        }
        Ok(())
    }

    /// Returns the source topic and up to `max_records` next records of one batch.
    fn take_records(&mut self, max_records: u64) -> (&'a str, Arc<Events>) {
        let (sample, (batch_index, start)) = (self.sample, self.next_position);
        let batch = &sample.batches[batch_index].batch;
        let end = start + max_records.min((batch.len() - start) as u64) as usize;
        self.next_position =
            if end < batch.len() { (batch_index, end) } else { ((batch_index + 1) % sample.batches.len(), 0) };
        let (mut events, send_time) =
            (Events::new(0), self.start_time.map(|start_time| start_time.elapsed().as_micros().to_string()));
        for index in start..end {
            let record = batch.messages.get(index);
            // The original timestamp is omitted, because retention could delete an old record immediately.
            events.messages.push(record.key(), record.value(), None);
            let send_time = send_time.as_ref().map(|send_time| (SENT_HEADER, Some(send_time.as_bytes())));
            record.headers().chain(send_time).for_each(|(name, value)| events.messages.push_header(name, value));
            events.records.push(index as u32);
        }
        (&*batch.topic, Arc::new(events))
    }

    fn wait_for_capacity(&mut self, max_in_flight_bytes: usize) -> anyhow::Result<()> {
        let started = Instant::now();
        loop {
            self.poll_deliveries()?;
            if self.in_flight.values().sum::<usize>() <= max_in_flight_bytes {
                return Ok(());
            }
            ensure!(
                started.elapsed() < PROGRESS_TIMEOUT,
                "Kafka did not acknowledge the input records within {PROGRESS_TIMEOUT:?}"
            );
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Processes delivery reports, and fails if a delivery failed.
    pub fn poll_deliveries(&mut self) -> anyhow::Result<()> {
        let mut failure = None;
        self.producer.poll(|correlation_id, report| match report {
            DeliveryReport::Failed { error, .. } => failure = Some(error),
            DeliveryReport::Finished => _ = self.in_flight.remove(&correlation_id),
        });
        match failure {
            Some(error) => bail!("cannot produce to the input topic: {error}"),
            None => check_interruption(),
        }
    }
}

pub struct OutputReader {
    source: Box<dyn Source>,
    wake_receiver: Receiver<()>,
    start_time: Instant,
    /// Records sent during the warm-up are excluded from the latency.
    warm_up: Duration,
    latencies: LatencyRecorder,
    pub received_count: u64,
}

impl OutputReader {
    pub fn new(environment: &BenchEnvironment, start_time: Instant, warm_up: Duration) -> anyhow::Result<OutputReader> {
        let (wake_sender, wake_receiver) = crossbeam_channel::bounded(1);
        let config = SourceConfig::Kafka(KafkaConfig {
            properties: environment.properties.clone(),
            subscription: Subscription::Topics(vec![environment.layout.get_output_topic()]),
            start: OffsetSpec::Earliest,
            offset_store: OffsetStore::Discard,
            reads_dead_letters: false,
        });
        let waker = Arc::new(move || _ = wake_sender.try_send(()));
        Ok(OutputReader {
            source: config.open(OpenOptions::for_reader(false, waker))?,
            wake_receiver,
            start_time,
            warm_up,
            latencies: LatencyRecorder::default(),
            received_count: 0,
        })
    }

    /// Waits up to `POLL_INTERVAL` for events, and records their latency.
    pub fn poll_events(&mut self) -> anyhow::Result<()> {
        let _ = self.wake_receiver.recv_timeout(POLL_INTERVAL);
        let mut events = Vec::new();
        self.source.poll_events(READ_BYTES, &mut events)?;
        for event in events {
            if let SourceEvent::EncodedRecords(encoded) = event {
                encoded.decode_all(READ_BYTES, |batch| {
                    self.record_latencies(&batch);
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    fn record_latencies(&mut self, batch: &Batch) {
        self.received_count += batch.len() as u64;
        let now = self.start_time.elapsed();
        let send_times = (0..batch.len()).filter_map(|index| {
            let send_time = batch.messages.get(index).headers().rfind(|header| header.0 == SENT_HEADER)?.1?;
            str::from_utf8(send_time).ok()?.parse().ok().map(Duration::from_micros)
        });
        for sent_at in send_times.filter(|&sent_at| sent_at >= self.warm_up) {
            self.latencies.record(now.saturating_sub(sent_at));
        }
    }

    pub fn summarize_latency(&self) -> Option<Latency> {
        self.latencies.summarize("a record, from producing it to consuming its event")
    }
}
