//! Evaluates a plan and returns a serializable outcome for each record.

use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;

use crate::process::{Plan, Processor, StateContext};
use crate::record::resume::EntryKind;
use crate::record::stored::Bytes;
use crate::record::{Batch, Output, RecordOutcome, Stage, StageTrace};
use crate::sink::{RowPreview, SinkConfig};

/// Processes records without sending or committing.
pub struct Evaluator {
    processor: Processor,
    sinks: Vec<SinkConfig>,
}

#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// Set for a window result or a timer, whose coordinates are those of no source record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generated: Option<Generated>,
    /// `emitted`, `filtered` or `poison`.
    pub outcome: &'static str,
    /// The stage at which the record was filtered or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The record after each stage that it passed, from decoding on.
    pub stages: Vec<StageView>,
    pub events: Vec<Event>,
}

/// Identifies a window result or a timer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Generated {
    /// `window` or `timer`.
    pub kind: &'static str,
    pub step: String,
    pub key: String,
    /// The window's end or the timer's time, in milliseconds since the Unix epoch.
    pub time: i64,
}

#[derive(Debug, Serialize)]
pub struct StageView {
    pub stage: String,
    pub envelopes: Vec<Box<RawValue>>,
}

#[derive(Debug, Serialize)]
pub struct Event {
    /// The wrapped envelope, with `id`, `name` and `tags`.
    pub envelope: Box<RawValue>,
    pub tombstone: bool,
    pub deliveries: Vec<Delivery>,
}

/// The exact bytes that one sink would receive.
#[derive(Debug, PartialEq, Serialize)]
pub struct Delivery {
    pub sink: String,
    /// Present only if the topic is a template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// Present only for a Postgres sink, whose row is `value`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<RowPreview>,
    pub key: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
    pub timestamp: Option<i64>,
    pub value: Option<Bytes>,
}

impl Evaluator {
    /// `sinks` are in the order of the plan's outputs.
    pub fn new(plan: Plan, sinks: &[SinkConfig]) -> anyhow::Result<Evaluator> {
        Ok(Evaluator { processor: Processor::new(Arc::new(plan.with_tracing()))?, sinks: sinks.to_vec() })
    }

    pub fn plan(&self) -> &Plan {
        self.processor.plan()
    }

    /// One outcome for each record.
    pub fn evaluate_batch(&mut self, batch: &Batch) -> anyhow::Result<Vec<Outcome>> {
        self.evaluate_batch_as(batch, false)
    }

    /// With `is_predecoded`, the records are already the JSON that a schema decoder would produce.
    pub fn evaluate_batch_as(&mut self, batch: &Batch, is_predecoded: bool) -> anyhow::Result<Vec<Outcome>> {
        let (plan, mut outcomes) = (self.processor.plan().clone(), Vec::new());
        let mut output = Output { traces: Some(Vec::new()), is_predecoded, ..Output::default() };
        self.processor.process_batch(batch, &mut output, |output| {
            outcomes.extend(build_outcomes(&plan, &self.sinks, batch, output));
        })?;
        Ok(outcomes)
    }

    /// The state of the stateful steps. Nothing stores it.
    pub fn get_state_mut(&mut self) -> &mut StateContext {
        self.processor.offline_state_mut()
    }

    /// Advances the watermarks as if the input had been idle for `millis`.
    pub fn advance_time(&mut self, millis: i64) {
        let plan = self.processor.plan().clone();
        self.get_state_mut().advance_time(&plan.config, millis);
    }

    /// One outcome for each window and timer that is due, or for all of them if `has_reached_end`.
    pub fn fire_timers(&mut self, has_reached_end: bool) -> anyhow::Result<Vec<Outcome>> {
        self.fire_timers_where(has_reached_end, |_| true)
    }

    /// As [`Evaluator::fire_timers`], but returns only the outcomes for which `is_included` returns true.
    pub fn fire_timers_where(
        &mut self,
        has_reached_end: bool,
        is_included: impl Fn(&Generated) -> bool,
    ) -> anyhow::Result<Vec<Outcome>> {
        let (plan, mut outcomes) = (self.processor.plan().clone(), Vec::new());
        let mut output = Output { traces: Some(Vec::new()), ..Output::default() };
        if plan.config.is_stateful() {
            self.processor.fire_timers(has_reached_end, &mut output, |batch, output| {
                let all = build_outcomes(&plan, &self.sinks, batch, output).into_iter();
                outcomes.extend(all.filter(|outcome| outcome.generated.as_ref().is_none_or(&is_included)));
            })?;
        }
        Ok(outcomes)
    }
}

fn build_outcomes(plan: &Plan, sinks: &[SinkConfig], batch: &Batch, output: &Output) -> Vec<Outcome> {
    let mut traces: Vec<_> = output.traces.iter().flatten().collect();
    traces.sort_by_key(|trace| trace.record);
    let find_first_trace = |record| traces.partition_point(|trace| trace.record < record);
    let outcomes = output.range.clone().map(|record| {
        let traces = &traces[find_first_trace(record)..find_first_trace(record + 1)];
        build_outcome(plan, sinks, batch, output, record, traces)
    });
    outcomes.collect()
}

fn identify_generated(batch: &Batch, record: usize) -> Option<Generated> {
    let (entry, message) = (batch.entry.as_ref()?, batch.messages.get(record));
    let (kind, time) = match entry.kind {
        // A result's timestamp is the last millisecond of its window.
        EntryKind::WindowResult => ("window", message.timestamp()? + 1),
        EntryKind::Timer => ("timer", message.timestamp()?),
        _ => return None,
    };
    Some(Generated {
        kind,
        step: entry.step.to_string(),
        key: String::from_utf8_lossy(message.key()?).into_owned(),
        time,
    })
}

fn build_outcome(
    plan: &Plan,
    sinks: &[SinkConfig],
    batch: &Batch,
    output: &Output,
    record: usize,
    traces: &[&StageTrace],
) -> Outcome {
    let compact_envelope = |trace: &StageTrace| {
        let mut compact = Vec::new();
        crate::json::write_compact(&mut compact, &trace.envelope);
        serde_json::from_slice(&compact).expect("an envelope is JSON")
    };
    let (outcome, stage) = match output.get_outcome(record) {
        RecordOutcome::Emitted | RecordOutcome::Unconfirmed | RecordOutcome::Repartitioned => ("emitted", None),
        RecordOutcome::Filtered(stage) => ("filtered", Some(stage)),
        RecordOutcome::Poison(stage) => ("poison", Some(stage)),
    };
    // A step that runs before decoding has no value to show.
    let decode_index = match batch.is_generated() {
        true => 0,
        false => traces.iter().position(|trace| trace.stage == Stage::Decode).unwrap_or(traces.len()),
    };
    let stages =
        traces[decode_index..].chunk_by(|a, b| a.stage == b.stage).filter(|group| Some(group[0].stage) != stage);
    let stages = stages.map(|group| StageView {
        stage: plan.get_stage_label(group[0].stage),
        envelopes: group.iter().map(|trace| compact_envelope(trace)).collect(),
    });

    let mut next_indexes: Vec<_> = output.events.iter().map(|events| events.count_before_record(record)).collect();
    let mut rejection = None;
    let events = traces.iter().filter(|trace| stage.is_none() && !trace.sinks.is_empty()).map(|trace| {
        let deliveries = trace.sinks.iter().map(|&sink| {
            let (events, index) = (&output.events[sink], next_indexes[sink]);
            let message = events.messages.get(index);
            next_indexes[sink] += 1;
            let mask_header = |(name, value): (&[u8], Option<&[u8]>)| {
                let value =
                    if plan.config.outputs[sink].is_sensitive_header(name) { Some(&b"(hidden)"[..]) } else { value };
                (Bytes::new(name), value.map(Bytes::new))
            };
            let topic = events.get_topic(index);
            let row = match &sinks[sink] {
                SinkConfig::Postgres(config) => config
                    .preview_row(message, topic)
                    .map_err(|reason| _ = rejection.get_or_insert((Stage::Sink(sink as u16), reason)))
                    .ok(),
                _ => None,
            };
            Delivery {
                sink: plan.config.outputs[sink].name.clone(),
                topic: topic.filter(|_| row.is_none()).map(str::to_owned),
                row,
                key: message.key().map(Bytes::new),
                headers: message.headers().map(mask_header).collect(),
                timestamp: message.timestamp(),
                value: message.value().map(Bytes::new),
            }
        });
        Event { envelope: compact_envelope(trace), tombstone: trace.is_tombstone, deliveries: deliveries.collect() }
    });
    let events: Vec<Event> = events.collect();
    let reason = output.poisons.iter().find(|poison| poison.record == record).map(|poison| poison.reason.clone());
    let (outcome, stage, reason, events) = match rejection {
        Some((sink_stage, reason)) => ("poison", Some(sink_stage), Some(reason), Vec::new()),
        None => (outcome, stage, reason, events),
    };
    Outcome {
        topic: batch.topic.to_string(),
        partition: batch.partition,
        offset: batch.positions[record].offset,
        generated: identify_generated(batch, record),
        outcome,
        stage: stage.map(|stage| plan.get_stage_label(stage)),
        reason,
        stages: stages.collect(),
        events,
    }
}

impl Outcome {
    /// An outcome without a record and without events.
    pub fn create_empty() -> Outcome {
        Outcome { outcome: "filtered", ..Outcome::default() }
    }

    /// Appends the events of `other`. The result is poison if either is, and otherwise emitted if either is.
    pub fn merge_outcome(&mut self, other: Outcome) {
        if self.outcome != "poison" && other.outcome != "filtered" {
            (self.outcome, self.stage, self.reason) = (other.outcome, other.stage, other.reason);
        }
        self.events.extend(other.events);
    }

    pub fn format_coordinates(&self) -> String {
        let Some(Generated { kind, step, key, time }) = &self.generated else {
            return format!("{}[{}] at offset {}", self.topic.escape_debug(), self.partition, self.offset);
        };
        let time =
            jiff::Timestamp::from_millisecond(*time).map_or_else(|_| format!("{time} ms"), |time| time.to_string());
        let (key, relation) = (super::truncate_for_terminal(key), if *kind == "window" { "ending at" } else { "at" });
        format!("{kind} of {step} for key {key} {relation} {time}")
    }

    /// Returns one line for each row that a Postgres sink would write or delete.
    pub fn format_rows(&self) -> Vec<String> {
        let deliveries = self.events.iter().flat_map(|event| &event.deliveries);
        deliveries.filter_map(|delivery| Some(format!("sink.{}: {}", delivery.sink, delivery.format_row()?))).collect()
    }

    /// Returns, for example, `2 events`, `filtered by step 1 (where)` or `poison at decode: …`.
    pub fn format_summary(&self) -> String {
        match (self.stage.as_deref(), &self.reason) {
            (Some(stage), Some(reason)) => format!("poison at {stage}: {}", super::truncate_for_terminal(reason)),
            (Some("output"), None) => "filtered, as no sink matches it".to_owned(),
            (Some(stage), None) => format!("filtered by {stage}"),
            (None, _) if self.events.len() == 1 => "1 event".to_owned(),
            (None, _) => format!("{} events", self.events.len()),
        }
    }
}

impl Delivery {
    /// Returns, for example, `upsert orders, key {"id":1}, row {"id":1,"total":5}`. `None` unless the sink is Postgres.
    pub fn format_row(&self) -> Option<String> {
        let RowPreview { operation, table, key } = self.row.as_ref()?;
        let key = key.as_ref().map(|key| format!(", key {}", super::truncate_for_terminal(key))).unwrap_or_default();
        let row = self.value.as_ref().map(|_| format!(", row {}", self.format_value())).unwrap_or_default();
        Some(format!("{operation} {}{key}{row}", super::truncate_for_terminal(table)))
    }

    /// Formats the value for a terminal.
    pub fn format_value(&self) -> String {
        match &self.value {
            None => "a tombstone".to_owned(),
            Some(Bytes::Text(text)) => super::truncate_for_terminal(text),
            Some(Bytes::Binary { base64 }) => format!("bytes, in base64 {}", super::truncate_for_terminal(base64)),
        }
    }
}
