//! Implementations of the commands other than `run`. Those that process records use the same processor as `run`.

pub mod bench;
pub mod build;
pub mod cases;
pub mod connect;
pub mod copy;
pub mod demo;
pub mod diff;
pub mod incidents;
pub mod inspect;
mod leaves;
mod outcome;
pub mod replay;
pub mod sample;
mod sample_state;
pub mod scaffold;
pub mod state;

pub use outcome::{Delivery, Evaluator, Event, Generated, Outcome};

/// Escapes control characters in `text` and truncates it to 1000 columns.
fn truncate_for_terminal(text: &str) -> String {
    console::truncate_str(&crate::observe::escape_control_chars(text), 1000, "…").into_owned()
}
