//! The `new` and `build` commands.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use console::style;

use super::{UsageError, print_stderr};
use crate::guest::Kind;
use crate::tools::build::{Project, componentize};
use crate::tools::scaffold::{self, Language};

#[derive(Args)]
pub struct New {
    /// The directory to create; its name is also the module name
    name: PathBuf,
    #[arg(long, value_enum, ignore_case = true)]
    lang: Language,
    #[arg(long, value_parser = build_kind_parser(), ignore_case = true, default_value = "filter")]
    kind: Kind,
}

impl New {
    pub fn run(&self) -> anyhow::Result<()> {
        scaffold::create_project(&self.name, self.lang, self.kind).map_err(|error| UsageError(format!("{error:#}")))?;
        let (directory, source) = (self.name.display(), self.name.join(self.lang.get_source_file()));
        print_stderr(format_args!(
            "{} your {} is in {}. Next:\n",
            style("✓").for_stderr().green(),
            self.kind.as_str(),
            source.display()
        ));
        print_stderr(format_args!("  wasmweir build {directory}\n  wasmweir test {directory}"));
        Ok(())
    }
}

#[derive(Args)]
pub struct Build {
    /// A project directory created by `wasmweir new`; or, with --kind, a core module that you compiled
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Convert the core module at PATH to a component of this kind, in place
    #[arg(long, value_parser = build_kind_parser(), ignore_case = true)]
    kind: Option<Kind>,
}

impl Build {
    /// Prints the component's path.
    pub fn run(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        let component = match self.kind {
            None => Project::load(&self.path)?.build()?,
            Some(kind) => {
                let core_module = std::fs::read(&self.path)
                    .map_err(|error| UsageError(format!("cannot read {}: {error}", self.path.display())))?;
                std::fs::write(&self.path, componentize(core_module, kind)?)?;
                self.path.clone()
            }
        };
        print_stderr(format_args!(
            "{} built a component of {}",
            style("✓").for_stderr().green(),
            bytesize::ByteSize(component.metadata()?.len())
        ));
        Ok(writeln!(out, "{}", component.display())?)
    }
}

fn build_kind_parser() -> impl TypedValueParser<Value = Kind> {
    // With `ignore_case`, the parser returns the argument in its original case.
    PossibleValuesParser::new(Kind::NAMED.map(|(name, _)| name)).try_map(|argument: String| {
        let entry = Kind::NAMED.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(&argument));
        entry.map(|(_, kind)| kind).ok_or("unknown module kind")
    })
}
