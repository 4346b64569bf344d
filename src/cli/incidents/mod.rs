//! The commands for an incident: `dlq`, `replay`, `offsets`, and `run` over a range.

mod dlq;
mod offsets;
mod replay;

use std::io::Write;
use std::path::Path;

pub use dlq::Dlq;
pub use offsets::Offsets;
pub use replay::Replay;

use super::UsageError;
use super::running::{ReplayCounts, run_and_summarize};
use crate::pipeline::Spec;
use crate::source::{OpenOptions, SourceConfig};
use crate::tools::incidents::RecordRange;

pub fn run_range(file: &Path, range: RecordRange, json: bool, out: &mut dyn Write) -> anyhow::Result<()> {
    if !range.has_position() {
        return Err(UsageError("--topic and --partition require --from or --until".to_owned()).into());
    }
    let spec = Spec::load(file)?;
    if let Some((_, step)) = spec.plan_config.iter_stateful_steps().next() {
        let message = format!(
            "--from and --until do not support the stateful step {}, whose state already includes these records\n  \
             help: run a copy of the pipeline with another `group.id` or `offsets_file`, which has its own state",
            step.name
        );
        return Err(UsageError(message).into());
    }
    let spec = range.isolate_pipeline(spec)?;
    let open_source = |config: &SourceConfig, options: OpenOptions| range.open_source(config, options);
    run_and_summarize(&spec, &open_source, true, ReplayCounts::default(), json, out)
}

/// Returns `spec` with its dead letters as the source.
fn convert_to_replay(spec: Spec) -> anyhow::Result<Spec> {
    let message = format!("{} has no [dead_letter] topic or file to replay", spec.file.display());
    Ok(spec.into_replay().ok_or(UsageError(message))?)
}
