//! The commands that analyze a pipeline without running it.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use console::style;
use serde_json::json;

use super::{ReportedError, UsageError, print_stderr, write_json};
use crate::files::is_same_file;
use crate::observe::{escape_control_chars, format_count};
use crate::pipeline::Spec;
use crate::process::{Plan, find_unsatisfiable_conditions};
use crate::source::{FileConfig, Format, SourceConfig};
use crate::tools::connect::{self, ProbeResult};
use crate::tools::incidents::RecordLocation;
use crate::tools::{cases, diff, inspect, sample};

#[derive(Args)]
pub struct InputArgs {
    /// Read records from this file, in the format of `capture`, instead of from the source; - is stdin
    #[arg(long, value_name = "RECORDS")]
    pub input: Option<PathBuf>,
    /// Read --input as one value per line
    #[arg(long, requires = "input")]
    lines: bool,
}

impl InputArgs {
    pub fn get_source(&self, spec: &Spec) -> SourceConfig {
        let Some(path) = &self.input else { return spec.source.clone() };
        let format = if self.lines { Format::Lines } else { Format::Records };
        SourceConfig::File(FileConfig {
            path: (path != Path::new("-")).then(|| path.clone()),
            format,
            offsets_file: None,
        })
    }
}

#[derive(Args)]
pub struct Check {
    file: PathBuf,
    /// Also connect to the brokers, topics, registry and endpoints, without modifying them
    #[arg(long)]
    connect: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn run(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        let loaded = cases::load_cases(&self.file).and_then(|(spec, _)| {
            let plan = Plan::new(spec.plan_config.clone(), None)?;
            spec.check_file_tables()?;
            find_unsatisfiable_conditions(&spec.plan_config).into_result(Some((plan, spec)))
        });
        let (plan, spec) = match loaded {
            Err(errors) if self.json => {
                let entries = errors.0.iter().map(|error| {
                    json!({
                        "file": error.location.file.to_string_lossy(),
                        "line": error.location.line,
                        "message": error.message,
                        "help": error.help,
                    })
                });
                write_json(out, &json!({ "valid": false, "mistakes": entries.collect::<Vec<_>>() }))?;
                return Err(ReportedError(2).into());
            }
            other => other?,
        };
        let probe_results = if self.connect { connect::probe_connections(&spec) } else { Vec::new() };
        let result = if probe_results.iter().all(|probe_result| probe_result.ok) {
            Ok(())
        } else {
            Err(ReportedError(1).into())
        };
        if self.json {
            let modules = plan.iter_modules().map(
                |(_, module)| json!({ "stage": module.label(), "digest": module.digest(), "reads": module.declared_paths }),
            );
            let modules: Vec<_> = modules.collect();
            write_json(
                out,
                &json!({ "valid": true, "mistakes": [], "modules": modules, "connections": probe_results }),
            )?;
            return result;
        }
        print_stderr(format_args!("{} {} is valid", style("✓").for_stderr().green(), self.file.display()));
        for (_, module) in plan.iter_modules() {
            let reads = module.declared_paths.as_ref().map_or("everything".to_owned(), |paths| paths.join(", "));
            print_stderr(format_args!(
                "  {} {} reads {}",
                module.label(),
                style(module.digest()).for_stderr().dim(),
                escape_control_chars(&reads)
            ));
        }
        for ProbeResult { part, ok, message } in probe_results {
            let mark = if ok { style("✓").green() } else { style("✗").red() };
            print_stderr(format_args!("{} {part}: {message}", mark.for_stderr()));
        }
        result
    }
}

#[derive(Args)]
pub struct Inspect {
    file: PathBuf,
    /// Number of records: the latest of a Kafka source, the first of a file
    #[arg(long, short = 'n', default_value_t = 5)]
    count: usize,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    location: RecordLocation,
    /// Print one JSON object for each record
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn run(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        let spec = Spec::load(&self.file)?;
        let record_count =
            inspect::inspect_sample(&spec, &self.input.get_source(&spec), &self.location, self.count, |outcome| {
                if self.json { write_json(out, outcome) } else { Ok(inspect::write_outcome(outcome, out)?) }
            })?;
        if record_count == 0 {
            print_stderr("there are no records to show");
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Capture {
    file: PathBuf,
    /// Number of records: the latest of a Kafka source, the first of a file
    #[arg(long, short = 'n', default_value_t = 1000)]
    count: usize,
    /// Write to this file, readable only by its owner, instead of stdout
    #[arg(long, short, value_name = "RECORDS")]
    output: Option<PathBuf>,
    /// With --output, print the number of saved records as JSON. The records themselves are always JSON
    #[arg(long)]
    json: bool,
}

impl Capture {
    pub fn run(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        let source = Spec::load(&self.file)?.source;
        let Some(path) = self.output.as_ref().filter(|path| *path != Path::new("-")) else {
            return sample::capture_records(&source, self.count, &mut BufWriter::new(out)).map(drop);
        };
        if source.get_file_path().into_iter().chain([&*self.file]).any(|input| is_same_file(input, path)) {
            return Err(UsageError(format!(
                "{} is the pipeline file or its source file; choose another --output",
                path.display()
            ))
            .into());
        }
        // Write to a temporary file, so that only a complete capture replaces an existing one.
        let directory = std::path::absolute(path)?.with_file_name("");
        let mut file =
            tempfile::NamedTempFile::new_in(directory).with_context(|| format!("cannot write {}", path.display()))?;
        let count = sample::capture_records(&source, self.count, &mut file)?;
        file.persist(path).with_context(|| format!("cannot write {}", path.display()))?;
        print_stderr(format_args!("saved {} records in {}", format_count(count as u64), path.display()));
        if self.json { write_json(out, &json!({ "records": count, "file": path.to_string_lossy() })) } else { Ok(()) }
    }
}

#[derive(Args)]
pub struct Test {
    /// A pipeline file, or a directory that contains pipeline.toml
    #[arg(default_value = "pipeline.toml")]
    file: PathBuf,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

impl Test {
    pub fn run(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        let file = cases::resolve_pipeline_file(&self.file);
        let (spec, cases) = cases::load_cases_offline(&file)?;
        if cases.is_empty() {
            let help =
                "add one, such as\n\n    [[case]]\n    input = { value = { amount = 5 } }\n    expect = \"filtered\"";
            return Err(UsageError(format!("{} has no cases\n  help: {help}", file.display())).into());
        }
        let results = cases::run_cases(&spec, &cases)?;
        let passed = results.iter().filter(|result| result.passed).count();
        let failed = results.len() - passed;
        if self.json {
            #[derive(serde::Serialize)]
            struct Results {
                passed: usize,
                failed: usize,
                cases: Vec<cases::CaseResult>,
            }
            write_json(out, &Results { passed, failed, cases: results })?;
        } else {
            for result in &results {
                match result.passed {
                    true => writeln!(out, "{} {}", style("✓").green(), escape_control_chars(&result.name))?,
                    false => writeln!(
                        out,
                        "{} {} {}",
                        style("✗").red(),
                        escape_control_chars(&result.name),
                        style(&result.location).dim()
                    )?,
                }
                result.actual.format_rows().iter().try_for_each(|row| writeln!(out, "    {}", style(row).dim()))?;
                result.problems.iter().try_for_each(|problem| writeln!(out, "    {problem}"))?;
            }
            writeln!(out, "\n{passed} passed, {failed} failed")?;
        }
        if failed == 0 { Ok(()) } else { Err(ReportedError(1).into()) }
    }
}

#[derive(Args)]
pub struct Diff {
    file: PathBuf,
    /// The 1-based index of the step whose module to replace; 0 is the decoder module
    #[arg(long, value_name = "N")]
    step: usize,
    /// The replacement module
    #[arg(long, value_name = "NEW.wasm")]
    with: PathBuf,
    /// Number of records [default: all of --input, else the source's latest 1000]
    #[arg(long, short = 'n')]
    count: Option<usize>,
    /// Number of changed records to show
    #[arg(long, default_value_t = 5)]
    examples: usize,
    #[command(flatten)]
    input: InputArgs,
    /// Exit with status 1 if any record would change
    #[arg(long)]
    exit_code: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Diff {
    pub fn run(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        let spec = Spec::load(&self.file)?;
        let new_config = diff::replace_module(&spec.plan_config, self.step, &self.with)
            .map_err(|error| UsageError(error.to_string()))?;
        let count = self.count.unwrap_or(if self.input.input.is_some() { usize::MAX } else { 1000 });
        let report = diff::compare_sample(&spec, new_config, &self.input.get_source(&spec), count, self.examples)?;
        match self.json {
            true => write_json(out, &report)?,
            false => report.write_text(out)?,
        }
        if self.exit_code && report.changed > 0 { Err(ReportedError(1).into()) } else { Ok(()) }
    }
}
