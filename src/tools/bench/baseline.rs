//! Compares a run with a previously saved report.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::report::{Report, VERSION};

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// Records per second: the only unit for which a higher value is better.
    Records,
    Nanoseconds,
    Bytes,
}

/// Name, JSON pointer and unit of each compared metric, and whether a regression in it fails the run. The last two are
/// too noisy to fail a run.
const COMPARED_METRICS: [(&str, &str, Unit, bool); 5] = [
    ("records a second", "/records_per_second", Unit::Records, true),
    ("records per CPU-second", "/records_per_cpu_second", Unit::Records, true),
    ("end-to-end p99", "/end_to_end_latency/p99", Unit::Nanoseconds, true),
    ("processing p99", "/processing_latency/p99", Unit::Nanoseconds, false),
    ("peak memory", "/peak_memory_bytes", Unit::Bytes, false),
];

pub struct Baseline(Value);

#[derive(Serialize)]
pub struct Comparison {
    pub tolerance: f64,
    pub regressed: bool,
    pub changes: Vec<Change>,
}

#[derive(Serialize)]
pub struct Change {
    pub figure: &'static str,
    #[serde(skip)]
    pub unit: Unit,
    pub before: f64,
    pub now: f64,
    pub regressed: bool,
}

impl Baseline {
    /// Rejects a report with a different `end_to_end` or `rate`, because its metrics are not comparable.
    pub fn read_file(path: &Path, end_to_end: bool, rate: Option<u64>) -> anyhow::Result<Baseline> {
        let load = || {
            let saved: Value =
                serde_json::from_slice(&std::fs::read(path)?).ok().context("the file is not valid JSON")?;
            match saved["version"].as_u64() {
                Some(VERSION) | None => {}
                Some(other) => bail!("unsupported report version {other}; expected version {VERSION}"),
            }
            let has_required_metrics =
                COMPARED_METRICS[..2].iter().all(|(_, pointer, ..)| get_metric(&saved, pointer).is_some());
            ensure!(
                has_required_metrics && saved["version"] == VERSION,
                "the file is not a report written by `bench --save`"
            );
            ensure!(
                saved["end_to_end"] == end_to_end && saved["rate"] == json!(rate),
                "the report is from a run with a different --end-to-end or --rate"
            );
            anyhow::Ok(Baseline(saved))
        };
        load().with_context(|| format!("cannot use {} as a baseline", path.display()))
    }

    /// Stores the comparison in `report.baseline`. `tolerance` is a fraction of the baseline value.
    pub fn compare_report(&self, report: &mut Report, tolerance: f64) -> anyhow::Result<()> {
        let current = serde_json::to_value(&*report)?;
        for setting in
            ["pipeline", "workers", "input"].into_iter().filter(|&setting| self.0[setting] != current[setting])
        {
            report.caveats.push(format!("The baseline differs in its {setting}, so the runs may not be comparable."));
        }
        let changes = COMPARED_METRICS.into_iter().filter_map(|(name, pointer, unit, can_fail_run)| {
            let (before, now) = (get_metric(&self.0, pointer)?, get_metric(&current, pointer)?);
            let degradation = if unit == Unit::Records { before - now } else { now - before };
            Some(Change {
                figure: name,
                unit,
                before,
                now,
                regressed: can_fail_run && degradation > before * tolerance,
            })
        });
        let changes: Vec<_> = changes.collect();
        report.baseline =
            Some(Comparison { tolerance, regressed: changes.iter().any(|change| change.regressed), changes });
        Ok(())
    }
}

fn get_metric(report: &Value, pointer: &str) -> Option<f64> {
    report.pointer(pointer)?.as_f64().filter(|&value| value > 0.0)
}
