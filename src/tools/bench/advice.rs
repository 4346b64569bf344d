//! Derives measurement caveats and optimization advice from a report.

use super::Bench;
use super::report::{Report, StageCost};
use super::sample::Origin;
use super::text::{format_duration, format_percent};
use crate::guest::{Kind, Module};
use crate::observe::format_count;
use crate::process::Plan;
use crate::record::{Field, Stage};

/// Minimum fraction of its input that a stage must filter for reordering to be suggested.
const MIN_FILTER_RATIO: f64 = 0.1;
/// Minimum ratio of measured throughput to `--rate` for the run to count as sustaining that rate.
const MIN_RATE_RATIO: f64 = 0.9;
/// Below this record count, resetting the state is a large part of a pass.
const MIN_STATEFUL_RECORDS: u64 = 1000;

pub fn collect_caveats(bench: &Bench, report: &Report) -> Vec<String> {
    let mut caveats = Vec::new();
    let mut add_caveat = |applies: bool, text: &str| caveats.extend(applies.then(|| text.to_owned()));
    let (setup, capture_hint) =
        (&report.setup, "To use real records, save them with `wasmweir capture` and pass --input.");
    add_caveat(
        cfg!(debug_assertions),
        "This is a debug build of wasmweir, which is many times slower than a release build.",
    );
    add_caveat(setup.input.origin == Origin::Generated, &format!("The records are synthetic. {capture_hint}"));
    add_caveat(
        setup.input.origin == Origin::Cases,
        &format!("The records are the pipeline's test cases. {capture_hint}"),
    );
    add_caveat(
        bench.sample.is_predecoded(),
        "The records are JSON instead of schema-encoded bytes, so the `decode` cost is not representative.",
    );
    if let Some(worst) = report.stages.iter().filter(|stage| stage.poison > 0).max_by_key(|stage| stage.poison) {
        let share = format_percent(worst.poison as f64 / report.records_in as f64);
        add_caveat(
            true,
            &format!("{share} of the records are poison at {}, so the timings include failures.", worst.stage),
        );
    }
    let is_stateful = bench.plan.config.is_stateful();
    add_caveat(
        is_stateful && !setup.end_to_end && setup.input.records < MIN_STATEFUL_RECORDS,
        "The state is reset after each pass over the records, and they are too few to fill a batch. Pass a \
         larger --input.",
    );
    add_caveat(
        is_stateful && setup.end_to_end,
        "The load repeats the records, so `dedupe` drops the repeats, and a window with a `time` field may \
         find them late.",
    );
    // Window results and timers reach the output without counting as emitted records.
    let has_output_time = |cost: &StageCost| cost.id == Some(Stage::Output) && cost.nanoseconds_per_record > 0.0;
    add_caveat(
        report.emitted == 0 && !(is_stateful && report.stages.iter().any(has_output_time)),
        "No record was emitted, so the stages after the last one reached were not measured.",
    );
    let reads_topic = bench.plan.config.clone().iter_fields_mut().any(|field| *field == Field::Topic)
        || bench
            .plan
            .iter_modules()
            .any(|(_, module)| module.declared_fields.iter().flatten().any(|field| *field == Field::Topic));
    add_caveat(setup.end_to_end && reads_topic, "The pipeline reads `topic`, which in this run is a benchmark topic.");
    let is_too_short = setup.end_to_end && setup.rate.is_none() && report.seconds < 1.0;
    add_caveat(
        is_too_short,
        "The measurement lasted under a second, so the results are imprecise. Increase --records or --duration.",
    );
    if let Some(rate) = setup.rate {
        let is_below_rate = report.records_per_second < rate as f64 * MIN_RATE_RATIO;
        add_caveat(is_below_rate, "Throughput was below --rate, so the latency may be dominated by a growing backlog.");
        let lacks_latency = report.end_to_end_latency.is_none();
        add_caveat(lacks_latency, "No output event had the send-time header, so end-to-end latency was not measured.");
    }
    caveats
}

pub fn collect_advice(plan: &Plan, report: &Report) -> Vec<String> {
    let slowest = report.stages.iter().max_by(|a, b| a.share.total_cmp(&b.share));
    let mut advice = Vec::from_iter(slowest.map(|cost| describe_bottleneck(plan, cost)));
    for cost in &report.stages {
        advice.extend(suggest_path_declaration(plan, cost));
        advice.extend(suggest_earlier_filter(plan, cost));
    }
    advice
}

fn is_stateful_stage(plan: &Plan, stage: Stage) -> bool {
    plan.config.iter_stateful_steps().any(|(other, _)| other == stage)
}

fn describe_bottleneck(plan: &Plan, cost: &StageCost) -> String {
    let hint = match cost.id {
        None => "Tune compression and batching in [kafka] before optimizing the steps.",
        Some(stage) if plan.get_module(stage).is_some() => "Optimize that module first.",
        Some(Stage::Decode) => "A first `where` on the key, a header or the topic drops records without decoding them.",
        Some(stage) if is_stateful_stage(plan, stage) => {
            "Its cost grows with the number of keys, windows and aggregates."
        }
        Some(Stage::Step(_)) => "Its predicates run in order, so put the most selective first and patterns last.",
        Some(_) => "The fastest encoder is `original`, followed by `json` with `envelope = \"value-only\"`.",
    };
    let time_per_record = format_duration(cost.nanoseconds_per_record);
    format!(
        "{} is the slowest stage: {} of the time, {time_per_record} per record. {hint}",
        cost.stage,
        format_percent(cost.share)
    )
}

fn suggest_path_declaration(plan: &Plan, cost: &StageCost) -> Option<String> {
    let (module, bytes) = (plan.get_module(cost.id?)?, format_count(cost.envelope_bytes?));
    let is_entire_value = |field: &Field| matches!(field, Field::Value(path, _) if path.is_empty());
    let description = match &module.declared_fields {
        None => format!("declares no paths, so it receives all {bytes} bytes of each envelope"),
        Some(reads) if reads.iter().any(is_entire_value) => {
            format!("receives the entire value, in an envelope of {bytes} bytes")
        }
        Some(_) => return None,
    };
    Some(format!("{} {description}. If it needs only some fields, declare their paths.", cost.stage))
}

/// Applies to a stage that filters records for which a module has already been called.
fn suggest_earlier_filter(plan: &Plan, cost: &StageCost) -> Option<String> {
    let (stage, filter_ratio) = (cost.id?, cost.filtered as f64 / cost.records_in.max(1) as f64);
    // Dropping a record before a stateful step would change that step's state.
    if plan.config.iter_stateful_steps().any(|(other, _)| other <= stage) {
        return None;
    }
    let called = plan.iter_modules().filter(|(other, _)| *other != Stage::Decode && *other <= stage);
    let called: Vec<&Module> = called.map(|(_, module)| &**module).collect();
    let first_module = called.first().filter(|_| filter_ratio >= MIN_FILTER_RATIO)?.label();
    let suggestion = match (stage, plan.get_module(stage)) {
        (Stage::Step(_), None) if called.iter().all(|module| module.config.kind == Kind::Filter) => {
            format!("Move it before {first_module}, which would then be called for fewer records.")
        }
        (Stage::Step(_), None) => format!("Unless it tests what a mapper writes, move it before {first_module}."),
        _ => format!("If a `where` can identify them, add one before {first_module} to avoid those calls."),
    };
    Some(format!("{} drops {} of the records that reach it. {suggestion}", cost.stage, format_percent(filter_ratio)))
}
