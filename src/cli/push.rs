//! The `push` command.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use console::style;

use super::{UsageError, print_stderr};
use crate::artifact::{Artifact, parse_oci_reference, push_artifact};

#[derive(Args)]
pub struct Push {
    /// The module, as .wasm or .wasm.gz
    file: PathBuf,
    /// The destination, as oci://HOST/REPOSITORY:TAG
    reference: String,
}

impl Push {
    /// Prints the reference with the manifest's digest.
    pub fn run(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        let image = parse_oci_reference(&self.reference).map_err(|error| UsageError(format!("{error:#}")))?;
        if image.digest().is_some() {
            return Err(UsageError("the destination must have a tag and no digest".to_owned()).into());
        }
        let artifact = Artifact::read_file(&self.file)
            .map_err(|error| UsageError(format!("cannot push {}: {error:#}", self.file.display())))?;
        let pinned = push_artifact(artifact, &image).with_context(|| format!("cannot push to oci://{image}"))?;
        print_stderr(format_args!("{} pushed oci://{image}", style("✓").for_stderr().green()));
        Ok(writeln!(out, "oci://{pinned}")?)
    }
}
