//! Writes to the pipeline's log, under the step's name.

use std::fmt::Display;

use crate::bindings::logging::{Level, log};

fn write_log(level: Level, message: impl Display) {
    // Outside WebAssembly, as in a unit test, there is no host to call.
    if cfg!(target_family = "wasm") { log(level, &message.to_string()) } else { eprintln!("{message}") }
}

pub fn debug(message: impl Display) {
    write_log(Level::Debug, message);
}

pub fn info(message: impl Display) {
    write_log(Level::Info, message);
}

pub fn warn(message: impl Display) {
    write_log(Level::Warn, message);
}

pub fn error(message: impl Display) {
    write_log(Level::Error, message);
}
