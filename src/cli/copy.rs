//! Arguments of the `copy` command.

use std::io::Write;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use toml::{Table, Value};

use super::{UsageError, running};
use crate::config::ConfigErrors;
use crate::tools::copy::{self, CopyJob, Step};

const URL_HELP: &str = "\
URLs (quote them in a shell):
  kafka://host:9092,host2?topic=orders&group_id=g
  PATH, - or file:///path?format=records
  http://127.0.0.1:8080/events?token_file=F          as FROM, listens on this address
  https://host/path?query#token_file=F               as TO, posts to this URL
  postgres://user:password@host/db?table=t&key=id    as TO only";

/// Name, value name and help of each option. An option sets the `[[step]]` key of the same name.
const STEP_OPTIONS: [(&str, &str, &str); 4] = [
    ("filter", "M.wasm", "Keep the records that this module accepts; modules run in the order given"),
    ("map", "M.wasm", "Rewrite the records with this module"),
    ("config", "TOML", "Config for the preceding module, such as 'min = 1000, unit = \"EUR\"'"),
    ("tombstones", "HOW", "Tombstone handling for the preceding module: call, pass or drop"),
];

#[derive(Args)]
#[command(after_help = URL_HELP)]
pub struct CopyArgs {
    /// The URL to read
    from: String,
    /// The URL to write
    to: String,
    /// Captures extra arguments, because clap's error would print them, including any password.
    #[arg(hide = true)]
    extra_arguments: Vec<String>,
    /// Stop at the current end offsets
    #[arg(long)]
    drain: bool,
    #[command(flatten)]
    steps: Steps,
    /// Print the final status as JSON
    #[arg(long)]
    json: bool,
}

impl CopyArgs {
    pub fn run(self, out: &mut dyn Write) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.extra_arguments.is_empty(),
            UsageError("too many arguments: copy takes two URLs, FROM and TO".into())
        );
        let job = CopyJob::new(&self.from, &self.to, self.steps.0)?;
        // Modules are loaded at startup, so `run_spec` can also return config errors.
        running::run_spec(&job.spec, self.drain, self.json, out).map_err(|error| {
            error.downcast::<ConfigErrors>().map_or_else(|other| other, |errors| copy::translate_errors(errors).into())
        })
    }
}

/// Parsed manually, because the relative order of different options is significant.
struct Steps(Vec<Step>);

impl Args for Steps {
    fn augment_args(command: Command) -> Command {
        command.args(STEP_OPTIONS.map(|(name, value, help)| {
            Arg::new(name).long(name).value_name(value).help(help).action(ArgAction::Append)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Steps::augment_args(command)
    }
}

impl FromArgMatches for Steps {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Steps, clap::Error> {
        let mut options = Vec::new();
        for (name, ..) in STEP_OPTIONS {
            let values = matches.get_many::<String>(name).into_iter().flatten();
            options.extend(
                matches.indices_of(name).into_iter().flatten().zip(values).map(|(index, text)| (index, name, text)),
            );
        }
        options.sort();
        let mut steps = Vec::<Step>::new();
        for (_, name, text) in options {
            let invalid_option =
                |reason: &str| clap::Error::raw(ErrorKind::ValueValidation, format!("--{name} {reason}"));
            if matches!(name, "filter" | "map") {
                steps.push(Step::new());
            }
            let value = match name {
                "config" => parse_config(text).ok_or_else(|| {
                    invalid_option("must be TOML key-value pairs, such as 'min = 1000, unit = \"EUR\"'")
                })?,
                _ => text.as_str().into(),
            };
            let step = steps.last_mut().ok_or_else(|| invalid_option("must follow a --filter or --map"))?;
            if step.insert(name.to_owned(), value).is_some() {
                return Err(invalid_option("is specified twice for one module"));
            }
        }
        Ok(Steps(steps))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Steps::from_arg_matches(matches).map(|steps| *self = steps)
    }
}

fn parse_config(text: &str) -> Option<Value> {
    format!("config = {{ {text} }}").parse::<Table>().ok()?.remove("config")
}
