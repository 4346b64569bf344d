//! A stream processor that runs WebAssembly filters and mappers over Kafka records.
//!
//! ```no_run
//! use wasmweir::pipeline::{self, Control, Spec};
//!
//! let spec = Spec::load("pipeline.toml".as_ref())?;
//! let control = Control::default(); // a clone of it stops or monitors the pipeline from another thread
//! pipeline::run(&spec, true, &control)?;
//! println!("{} records", control.status().records_in);
//! # anyhow::Ok(())
//! ```
//!
//! `docs/architecture.md` describes the modules, and which of them may import which.

pub mod artifact;
pub mod cli;
mod compression;
pub mod config;
pub mod connector;
mod files;
pub mod guest;
pub mod json;
pub mod kafka;
pub mod net;
pub mod observe;
pub mod pipeline;
pub mod process;
mod protowire;
pub mod record;
pub mod runtime;
pub mod schema;
pub mod sink;
pub mod source;
pub mod state;
pub mod table;
pub mod task;
pub mod telemetry;
pub mod tools;

/// Property tests use the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
