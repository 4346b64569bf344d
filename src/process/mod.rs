//! Record processing: decoding, steps, mapping and encoding.
//!
//! [`Processor::process_job`] is synchronous, and its only I/O is that of the state's disk. Every command that handles records uses it.

mod chunk_context;
mod condition;
mod debezium;
mod decoder;
mod edits;
mod encode;
mod event_view;
mod mapping;
mod module_input;
mod operators;
mod output_config;
mod pending_event;
mod plan;
mod processor;
mod projection;
mod row;
mod satisfiability;
mod stateful;
mod step;
mod supersession;
mod table_rows;
mod table_template;
mod table_watch;
mod template;
mod timestamp;

pub use decoder::{Decoder, Decoders};
pub use mapping::Mapping;
pub use output_config::{Encoder, Envelope, Framing, OutputConfig};
pub use plan::{Plan, PlanConfig};
pub use processor::{Processor, TickInput};
pub use satisfiability::find_unsatisfiable_conditions;
pub use stateful::{
    InputEnd, ModuleState, StateContext, StateInput, StatefulKind, StatefulStep, build_local_layouts, dedupe,
    describe_window, migrate_state,
};
pub use step::Step;
pub use supersession::{RowId, Supersession};
pub use table_rows::{RowChange, RowDecoder};
pub use template::Template;
