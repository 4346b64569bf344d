//! The sandbox: loads components that implement an interface in `wit/`, and calls them with memory and time limits.

mod console;
mod engine;
mod hmac_key;
mod host;
mod instance;
mod interface;
mod module;
mod operations;
mod output;
mod pickle;
mod runner;

pub use bindings::exports::wasmweir::guest::decoder::Encoded;
pub use bindings::exports::wasmweir::guest::mapper::Edit;
pub use bindings::wasmweir::guest::types::{Data, Failure, Header};
pub use hmac_key::HmacKey;
pub use instance::{CallError, Instance};
pub use interface::Interface;
pub use module::{Kind, Module, ModuleConfig, StateFormat};
pub use output::{Event, MapperOutput, Payload, StateChange};
pub use pickle::opcode;
pub use runner::{FailedRecord, RunError, Runner};

mod bindings {
    // One world with every export, so that all kinds of module share their types.
    wasmtime::component::bindgen!({
        path: "wit",
        inline: "
            package wasmweir:host;
            world any {
                import wasmweir:guest/crypto@1.0.0;
                import wasmweir:guest/tables@1.0.0;
                export wasmweir:guest/migration@1.0.0;
                include wasmweir:guest/filter-module@1.0.0;
                include wasmweir:guest/mapper-module@1.0.0;
                include wasmweir:guest/decoder-module@1.0.0;
            }
        ",
        world: "wasmweir:host/any",
    });
}

impl Data {
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Data::Text(text) => text.as_bytes(),
            Data::Bytes(bytes) => bytes,
        }
    }
}
