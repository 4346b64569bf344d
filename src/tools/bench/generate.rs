//! Deterministically generates JSON records that contain the paths a pipeline reads.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::sample::{MIN_SAMPLE_BYTES, SampleBatch};
use crate::json::{Constant, Predicate, Segment};
use crate::process::{OutputConfig, Plan, Processor, StatefulKind, Step};
use crate::record::{Batch, Epoch, Field, Output, RecordOutcome, RecordPosition};

/// Field name suffixes that suggest a numeric type.
const NUMERIC_SUFFIXES: [&str; 10] =
    ["amount", "price", "total", "count", "qty", "quantity", "number", "size", "score", "cents"];
const TRIAL_RECORDS: usize = 32;
const MAX_TRIALS: usize = 128;
const MAX_GUESSES: usize = 12;
const MAX_ARRAY_INDEX: usize = 1000;
const WINDOW_KEY_COUNT: u32 = 1000;
const FIRST_TIMESTAMP: i64 = 1_780_000_000_000;

/// How the value of one field is generated.
#[derive(Clone)]
enum ValueGenerator {
    /// The field is omitted, because a condition requires it to be absent.
    Absent,
    /// One of these values 80% of the time, else a random string.
    OneOf(Vec<Value>),
    /// A number distributed symmetrically around this threshold.
    Around(f64),
    /// The record's timestamp in RFC 3339, for the `time` of a stateful step.
    EventTime,
    /// One of `WINDOW_KEY_COUNT` strings, so that a window has several events.
    WindowKey,
    /// The type is unknown and is guessed.
    Guess { is_number: bool },
}

#[derive(Clone)]
struct RecordTemplate(Vec<(Field, ValueGenerator)>);

/// Modules declare paths but not types, so type guesses are tried until the pipeline accepts the records.
pub fn generate_batch(plan: &Arc<Plan>, topic: &str, size: usize) -> anyhow::Result<SampleBatch> {
    let (mut processor, mut output) = (Processor::new(plan.clone())?, Output::default());
    let initial = RecordTemplate::from_plan(plan);
    let mut best = ((0, false), initial.clone());
    for template in initial.iter_variants() {
        processor.reset_offline_state();
        template.build_batch(plan, topic, TRIAL_RECORDS, 0).process(&mut processor, 0..TRIAL_RECORDS, &mut output)?;
        let score = (output.outcomes.len() - output.poisons.len(), output.outcomes.contains(&RecordOutcome::Emitted));
        if score > best.0 {
            best = (score, template);
        }
        if output.poisons.is_empty() && score.1 {
            break;
        }
    }
    Ok(best.1.build_batch(plan, topic, (MIN_SAMPLE_BYTES / size).clamp(4, 10_000), size))
}

impl RecordTemplate {
    fn from_plan(plan: &Plan) -> RecordTemplate {
        let mut plan_config = plan.config.clone();
        let steps = plan.config.steps.iter().filter_map(Step::get_condition);
        let conditions = steps.chain(plan.config.outputs.iter().map(OutputConfig::condition));
        let tested = conditions
            .flat_map(|condition| condition.list_sufficient_tests())
            .filter_map(|(field, test)| Some((field, ValueGenerator::from_test(test)?)));
        let declared = plan.iter_modules().flat_map(|(_, module)| module.declared_fields.iter().flatten());
        let referenced: Vec<_> = plan_config.iter_fields_mut().map(|field| field.clone()).collect();
        let guessed = declared.chain(&referenced).map(|field| (field, ValueGenerator::guess_type(field)));
        let stateful_steps = || plan.config.iter_stateful_steps().map(|(_, step)| step);
        let times = stateful_steps().filter_map(|step| Some((step.get_time_field()?, ValueGenerator::EventTime)));
        let windows = stateful_steps().filter(|step| matches!(step.kind, StatefulKind::Window(_)));
        let window_keys = windows.flat_map(|step| &step.key).map(|field| (field, ValueGenerator::WindowKey));
        let mut template = Vec::<(Field, ValueGenerator)>::new();
        for (field, generator) in times.chain(tested).chain(window_keys).chain(guessed) {
            let field = match field {
                // Resets the path binding, so that equal paths compare equal.
                Field::Value(path, _) if !path.is_empty() => {
                    Field::Value(path.clone(), crate::json::PathExtractor::ROOT)
                }
                Field::Key(_) | Field::Header(_) => field.clone(),
                _ => continue,
            };
            if template.iter().all(|existing| existing.0 != field) {
                template.push((field, generator));
            }
        }
        RecordTemplate(template)
    }

    /// Yields this template, then its variants in order of increasing number of inverted type guesses.
    fn iter_variants(&self) -> impl Iterator<Item = RecordTemplate> {
        let guess_count = self.0.iter().filter(|entry| matches!(entry.1, ValueGenerator::Guess { .. })).count();
        let mut masks: Vec<u32> = (0..1 << guess_count.min(MAX_GUESSES)).collect();
        masks.sort_by_key(|mask| mask.count_ones());
        masks.into_iter().take(MAX_TRIALS).map(move |mut mask| {
            let mut template = self.clone();
            for (_, generator) in &mut template.0 {
                if let ValueGenerator::Guess { is_number } = generator {
                    *is_number ^= mask & 1 == 1;
                    mask >>= 1;
                }
            }
            template
        })
    }

    fn build_batch(&self, plan: &Plan, topic: &str, count: usize, size: usize) -> SampleBatch {
        let (mut batch, rng) = (Batch::new(Epoch::allocate_next(), topic.into(), 0), &mut Rng::with_seed(1));
        let decodes_key = plan.config.decoders.get_for_topic(topic).key.is_some();
        for offset in 0..count as i64 {
            let (mut key, mut value, mut headers) = (Value::Null, json!({}), Vec::new());
            for (field, generator) in &self.0 {
                match (field, generator.generate_value(rng, FIRST_TIMESTAMP + offset)) {
                    (Field::Value(path, _), Some(leaf)) => set_path(&mut value, path, leaf),
                    (Field::Key(path), Some(leaf)) => set_path(&mut key, path, leaf),
                    (Field::Header(name), Some(leaf)) => headers.push((name, to_plain_text(leaf))),
                    _ => {}
                }
            }
            set_path(&mut key, &[], generate_string(rng, 8));
            pad_object(&mut value, size, rng);
            let (key, value) = (if decodes_key { key.to_string() } else { to_plain_text(key) }, value.to_string());
            let record_position = RecordPosition { offset, source_offset: offset };
            batch.push(record_position, Some(key.as_bytes()), Some(value.as_bytes()), Some(FIRST_TIMESTAMP + offset));
            headers.iter().for_each(|(name, text)| batch.messages.push_header(name.as_bytes(), Some(text.as_bytes())));
        }
        SampleBatch::new(batch, true, &plan.config)
    }
}

impl ValueGenerator {
    fn from_test(test: &Predicate) -> Option<ValueGenerator> {
        match test {
            Predicate::In(constants) => Some(ValueGenerator::OneOf(constants.iter().map(convert_constant).collect())),
            Predicate::Compare(_, constant) => convert_constant(constant).as_f64().map(ValueGenerator::Around),
            Predicate::Not(tests) => match tests.first()? {
                Predicate::Exists => Some(ValueGenerator::Absent),
                inner @ Predicate::Compare(..) => ValueGenerator::from_test(inner),
                _ => None,
            },
            Predicate::Matches(_) | Predicate::Exists => None,
        }
    }

    fn guess_type(field: &Field) -> ValueGenerator {
        let is_number = matches!(field, Field::Value(path, _) if matches!(path.last(), Some(Segment::Member(name))
            if NUMERIC_SUFFIXES.iter().any(|suffix| name.to_lowercase().ends_with(suffix))));
        ValueGenerator::Guess { is_number }
    }

    /// Generated numbers are integers, which a module that expects a float also accepts.
    fn generate_value(&self, rng: &mut Rng, timestamp: i64) -> Option<Value> {
        Some(match self {
            ValueGenerator::Absent => return None,
            ValueGenerator::OneOf(values) if rng.u8(..5) > 0 => rng.choice(values)?.clone(),
            ValueGenerator::Around(threshold) => {
                json!((threshold + (rng.f64() * 2.0 - 1.0) * threshold.abs().max(2.0)).round() as i64)
            }
            ValueGenerator::EventTime => json!(jiff::Timestamp::from_millisecond(timestamp).ok()?.to_string()),
            ValueGenerator::WindowKey => json!(format!("key-{}", rng.u32(..WINDOW_KEY_COUNT))),
            ValueGenerator::Guess { is_number: true } => json!(rng.u32(..2000)),
            ValueGenerator::OneOf(_) | ValueGenerator::Guess { .. } => generate_string(rng, 12),
        })
    }
}

fn convert_constant(constant: &Constant) -> Value {
    match constant {
        Constant::Text(text) => json!(text),
        Constant::Number(number) => number.parse().unwrap_or_default(),
        Constant::Bool(boolean) => json!(boolean),
        Constant::Time(time) => json!(time.to_string()),
        Constant::AnyOf(alternatives) => alternatives.first().map(convert_constant).unwrap_or_default(),
    }
}

fn generate_string(rng: &mut Rng, length: usize) -> Value {
    Value::String((0..length).map(|_| rng.lowercase()).collect())
}

/// Returns a string's contents, or the JSON text of any other value.
fn to_plain_text(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

/// If one path is a prefix of another, the longer path takes precedence.
fn set_path(target: &mut Value, path: &[Segment], leaf: Value) {
    match (path.split_first(), target) {
        (None, target @ Value::Null) => *target = leaf,
        (None, _) => {}
        (Some((Segment::Member(name), rest)), Value::Object(members)) => {
            set_path(members.entry(name.as_str()).or_insert(Value::Null), rest, leaf)
        }
        (Some((Segment::Element(index), rest)), Value::Array(elements)) => {
            let index = MAX_ARRAY_INDEX.min(*index);
            elements.resize(elements.len().max(index + 1), Value::Null);
            set_path(&mut elements[index], rest, leaf)
        }
        (Some((segment, _)), target) => {
            *target = if matches!(segment, Segment::Member(_)) { json!({}) } else { json!([]) };
            set_path(target, path, leaf)
        }
    }
}

/// Adds unused members until `value` serializes to about `size` bytes.
fn pad_object(value: &mut Value, size: usize, rng: &mut Rng) {
    let mut length = value.to_string().len();
    let Value::Object(members) = value else { return };
    while length < size {
        let name = format!("extra{}", members.len());
        let available_bytes = (size - length).saturating_sub(name.len() + r#","":"""#.len());
        let member = match members.len() % 4 {
            0 if available_bytes > 8 => json!(rng.u32(..1_000_000)),
            1 if available_bytes > 40 => json!({ "code": generate_string(rng, 6), "seen": [rng.u8(..), rng.bool()] }),
            _ => generate_string(rng, available_bytes.min(32)),
        };
        length += name.len() + r#","":"#.len() + member.to_string().len();
        members.insert(name, member);
    }
}
