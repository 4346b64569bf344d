//! Renders a [`Status`] in the OpenMetrics text format for Prometheus.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::{PartitionState, StateStatus, Status, process};

type Labels = Vec<(&'static str, String)>;

/// The commit, which `dev/release` sets.
const REVISION: Option<&str> = option_env!("WASMWEIR_REVISION");

pub fn render_metrics(status: Status) -> String {
    let mut registry = Registry::default();
    register_process_metrics(&mut registry);
    registry.sub_registry_with_prefix("wasmweir").register_collector(Box::new(status));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("writing to memory cannot fail");
    text
}

/// These have the names that Prometheus's client libraries use, so that existing dashboards find them.
fn register_process_metrics(registry: &mut Registry) {
    registry.register(
        "process_cpu_seconds",
        "User and system CPU time",
        ConstCounter::new(process::read_cpu_seconds()),
    );
    if let Some(bytes) = process::read_memory_bytes("VmRSS") {
        registry.register("process_resident_memory_bytes", "Resident set size", ConstGauge::new(bytes as i64));
    }
}

/// Escapes label values, which contain user-defined names and which the encoder writes verbatim.
fn build_labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    let escape = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    pairs.into_iter().map(|(name, value)| (name, escape(value))).collect()
}

fn build_partition_labels(topic: &str, index: i32) -> Labels {
    build_labels([("topic", topic), ("partition", &index.to_string())])
}

fn encode_family<M: EncodeMetric>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (Labels, M)>,
) -> fmt::Result {
    let mut samples = samples.into_iter().peekable();
    let Some((_, first)) = samples.peek() else { return Ok(()) };
    let mut encoder = encoder.encode_descriptor(name, help, None, first.metric_type())?;
    samples.try_for_each(|(labels, metric)| metric.encode(encoder.encode_family(&labels)?))
}

impl Collector for Status {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut encoder;
        let build = build_labels([("version", env!("CARGO_PKG_VERSION")), ("revision", REVISION.unwrap_or("unknown"))]);
        encode_family(out, "build_info", "The version of the binary.", [(build, ConstGauge::new(1i64))])?;
        for (name, help, count) in [
            ("records_in", "Completed records.", self.records_in),
            ("bytes_in", "Key and value bytes of completed records.", self.bytes_in),
            ("stalls", "Times that a partition stalled on an external dependency.", self.stalls),
            ("rebalances", "Times that partitions were revoked.", self.rebalances),
            ("offsets_out_of_range", "Fetch offsets that were out of range.", self.offsets_out_of_range),
            ("failed_commits", "Commits and transactions that had to be retried.", self.failed_commits),
        ] {
            let counter = ConstCounter::new(count);
            counter.encode(out.encode_descriptor(name, help, None, counter.metric_type())?)?;
        }
        let buffered = ConstGauge::new(self.buffered_bytes as i64);
        buffered.encode(out.encode_descriptor(
            "buffered_bytes",
            "Bytes of `runtime.buffer` in use.",
            None,
            buffered.metric_type(),
        )?)?;

        let swaps = [("done", self.swaps), ("refused", self.refused_swaps), ("rolled_back", self.rolled_back_swaps)];
        let swaps = swaps.map(|(result, count)| (build_labels([("result", result)]), ConstCounter::new(count)));
        encode_family(out, "swaps", "Changes of modules or steps.", swaps)?;

        let completed = self.stages.iter().flat_map(|(name, stage)| {
            [("filtered", name.as_str(), stage.filtered), ("poison", name.as_str(), stage.poison)]
        });
        let unconfirmed = (self.unconfirmed > 0).then_some(("unconfirmed", "output", self.unconfirmed));
        let completed =
            completed.chain([("emitted", "output", self.emitted)]).chain(unconfirmed).map(|(outcome, stage, count)| {
                (build_labels([("outcome", outcome), ("stage", stage)]), ConstCounter::new(count))
            });
        encode_family(out, "records", "Completed records by outcome and stage.", completed)?;

        let stages = || self.stages.iter().map(|(name, stage)| (build_labels([("stage", name)]), stage));
        let seconds = stages().map(|(labels, stage)| (labels, ConstCounter::new(stage.seconds)));
        encode_family(out, "stage_seconds", "Time that workers spent in each stage.", seconds)?;
        let sinks = || stages().filter(|(_, stage)| stage.events_out > 0);
        let events = sinks().map(|(labels, stage)| (labels, ConstCounter::new(stage.events_out)));
        encode_family(out, "events_out", "Events that each sink has acknowledged.", events)?;
        let bytes = sinks().map(|(labels, stage)| (labels, ConstCounter::new(stage.bytes_out)));
        encode_family(out, "bytes_out", "Bytes that each sink has acknowledged.", bytes)?;
        let latencies =
            self.sink_latencies.iter().map(|(name, histogram)| (build_labels([("stage", name)]), histogram.clone()));
        encode_family(out, "sink_latency_seconds", "Time from a sink request to its acknowledgement.", latencies)?;

        let modules = self.modules.iter().map(|module| {
            (
                build_labels([("stage", &module.stage), ("file", &module.file), ("digest", &module.digest)]),
                ConstGauge::new(1i64),
            )
        });
        encode_family(out, "module_info", "The modules that are running.", modules)?;

        let tables = || self.tables.iter().map(|(name, table)| (build_labels([("table", name)]), table));
        let rows = tables().map(|(labels, table)| (labels, ConstGauge::new(table.rows as i64)));
        encode_family(out, "table_rows", "Rows in each lookup table.", rows)?;
        let errors = tables().map(|(labels, table)| (labels, ConstCounter::new(table.errors)));
        encode_family(out, "table_errors", "Failed reloads and invalid records of each lookup table.", errors)?;

        let states = || self.state.iter().map(|(name, state)| (build_labels([("step", name)]), state));
        type GetValue = fn(&StateStatus) -> u64;
        let gauges: [(_, _, GetValue); 3] = [
            ("state_entries", "Entries in the state of each step.", |state| state.entries),
            ("state_bytes", "Key and value bytes in the state of each step.", |state| state.bytes),
            ("state_restore_remaining", "Changelog offsets that are still to be read.", |state| {
                state.restore_remaining
            }),
        ];
        for (name, help, get_value) in gauges {
            let values = states().map(|(labels, state)| (labels, ConstGauge::new(get_value(state) as i64)));
            encode_family(out, name, help, values)?;
        }
        let restored = states().map(|(labels, state)| (labels, ConstCounter::new(state.restored_records)));
        encode_family(out, "state_restored_records", "Changelog records that have been restored.", restored)?;
        let late = states().map(|(labels, state)| (labels, ConstCounter::new(state.late_records)));
        encode_family(out, "late_records", "Records for a window that had closed.", late)?;
        let watermarks =
            states().filter_map(|(labels, state)| Some((labels, ConstGauge::new(state.watermark? as f64 / 1000.0))));
        encode_family(out, "watermark_seconds", "The lowest watermark of each step, as a Unix time.", watermarks)?;

        let lags = self.lag_seconds.iter().map(|(partition, seconds)| {
            (build_partition_labels(&partition.topic, partition.index), ConstGauge::new(*seconds))
        });
        encode_family(out, "partition_lag_seconds", "Estimated wait of the oldest uncompleted record.", lags)?;
        let partitions =
            || self.partitions.iter().map(|status| (build_partition_labels(&status.topic, status.partition), status));
        let lags =
            partitions().filter_map(|(labels, partition)| Some((labels, ConstGauge::new(partition.lag? as i64))));
        encode_family(out, "partition_lag", "Offsets between the last completed record and the end of the log.", lags)?;
        let states = partitions().flat_map(|(labels, partition)| {
            [
                ("restoring", PartitionState::Restoring),
                ("running", PartitionState::Running),
                ("stalled", PartitionState::Stalled),
                ("halted", PartitionState::Halted),
            ]
            .map(|(name, state)| {
                let labels = labels.iter().cloned().chain([("state", name.to_owned())]).collect();
                (labels, ConstGauge::new(i64::from(partition.state == state)))
            })
        });
        encode_family(out, "partition_state", "1 for the state that a partition is in.", states)
    }
}
