//! An instance of a module. Every result is validated before it is returned.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use wasmtime::component::Func;
use wasmtime::error::Context;
use wasmtime::{Store, Trap, UpdateDeadline};

use super::bindings::exports::wasmweir::guest::{decoder, migration, setup};
use super::console::Console;
use super::engine::LINKER;
use super::host::{Host, OutOfMemory};
use super::{Failure, Interface, Kind, MapperOutput, Module, Payload, StateFormat};

/// A language runtime may take longer to start than a short `timeout` allows.
const MIN_START_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_MESSAGE_BYTES: usize = 2048;

/// The failure of a whole call. The instance must be discarded.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct CallError {
    pub reason: String,
    pub timed_out: bool,
}

impl CallError {
    pub fn new(reason: String) -> CallError {
        CallError { reason, timed_out: false }
    }
}

pub struct Instance {
    store: Store<Host>,
    export: Export,
    /// Set for a processor.
    migration: Option<migration::Guest>,
    timeout: Duration,
    initial_memory: usize,
}

enum Export {
    Step(Interface, Kind, Func),
    Decoder(decoder::Guest),
}

impl Instance {
    /// Also returns the paths that the module declared.
    pub(super) fn new(module: &Module) -> Result<(Instance, Option<Vec<String>>), CallError> {
        let (config, pre) = (&module.config, &module.pre);
        let mut store = Store::new(LINKER.engine(), Host::new(Console::new(module.log.clone()), config.memory));
        store.limiter(|host| &mut host.memory);
        store.epoch_deadline_callback(|store| {
            match store.data().is_cancelled() || Instant::now() > store.data().deadline {
                true => Err(Trap::Interrupt.into()),
                false => Ok(UpdateDeadline::Continue(1)),
            }
        });
        let (export, migration, declared_paths) =
            call_with_timeout(&mut store, config.timeout.max(MIN_START_TIMEOUT), |store| {
                let instance = pre.instantiate(&mut *store)?;
                let export = match config.kind {
                    kind @ (Kind::Filter | Kind::Mapper | Kind::Processor) => {
                        let index =
                            module.interface.find_function(pre.component(), kind).expect("the module was linked");
                        let function = instance.get_func(&mut *store, index).context("its export is not a function")?;
                        module.interface.call_function(store, function, kind, None, &[])?;
                        Export::Step(module.interface, kind, function)
                    }
                    Kind::Decoder => Export::Decoder(decoder::GuestIndices::new(pre)?.load(&mut *store, &instance)?),
                };
                let setup = setup::GuestIndices::new(pre)?.load(&mut *store, &instance)?;
                let migration = match config.kind {
                    Kind::Processor => Some(migration::GuestIndices::new(pre)?.load(&mut *store, &instance)?),
                    _ => None,
                };
                Ok((export, migration, setup.call_init(store, &config.config)?))
            })?;
        let declared_paths = declared_paths.map_err(|message| {
            CallError::new(format!("the module rejected its `config`: {}", truncate_message(message)))
        })?;
        store.data_mut().lookup_tables = Some(module.tables.clone());
        let initial_memory = store.data().memory.used;
        Ok((Instance { store, export, migration, timeout: config.timeout, initial_memory }, declared_paths))
    }

    /// Returns the sorted, distinct indexes of the records to keep, and the per-record failures.
    pub fn call_filter(&mut self, records: &[u8], record_count: usize) -> Result<(Vec<u32>, Vec<Failure>), CallError> {
        let MapperOutput { events, failures, .. } = self.call_mapper(records, record_count)?;
        if events.iter().any(|event| event.value != Payload::Unchanged || !event.edits.is_empty()) {
            return Err(CallError::new("the module violated the guest ABI: a filter changed a record".into()));
        }
        let mut kept_indexes: Vec<_> = events.iter().map(|event| event.index).collect();
        kept_indexes.dedup();
        Ok((kept_indexes, failures))
    }

    /// `records` are in the layout of the module's interface. The events are sorted by record index.
    pub fn call_mapper(&mut self, records: &[u8], record_count: usize) -> Result<MapperOutput, CallError> {
        let output = self.call_processor(records, &[], record_count)?;
        match output.state_changes.is_empty() {
            true => Ok(output),
            false => Err(CallError::new("the module violated the guest ABI: only a processor has state".into())),
        }
    }

    /// `None` unless the module is a processor.
    pub(super) fn read_state_format(&mut self) -> Result<Option<StateFormat>, CallError> {
        let Some(migration) = &self.migration else { return Ok(None) };
        call_with_timeout(&mut self.store, self.timeout, |store| {
            let version = migration.call_get_state_version(&mut *store)?;
            Ok(Some(StateFormat { version, can_migrate: migration.call_can_migrate(store)? }))
        })
    }

    /// Converts a processor's `state` from `version`. The inner error is the module's own.
    pub fn call_migrate(&mut self, version: u32, state: &str) -> Result<Result<String, String>, CallError> {
        let migration = self.migration.as_ref().expect("the module is a processor");
        let result =
            call_with_timeout(&mut self.store, self.timeout, |store| migration.call_migrate(store, version, state))?;
        Ok(result.map_err(truncate_message))
    }

    /// As [`Instance::call_mapper`], with the `states` of the records' keys.
    pub fn call_processor(
        &mut self,
        records: &[u8],
        states: &[u8],
        record_count: usize,
    ) -> Result<MapperOutput, CallError> {
        let Export::Step(interface, kind, function) = self.export else { unreachable!("the module is a decoder") };
        let raw_output = call_with_timeout(&mut self.store, self.timeout, |store| {
            interface.call_function(store, function, kind, Some(records), states)
        })?;
        let output = raw_output.expect("the function was called").into_output(record_count);
        let mut output =
            output.map_err(|reason| CallError::new(format!("the module violated the guest ABI: {reason}")))?;
        if !output.events.is_sorted_by_key(|event| event.index) {
            output.events.sort_by_key(|event| event.index);
        }
        validate_index(output.events.last().map(|event| event.index), record_count)?;
        Ok(MapperOutput { failures: validate_failures(output.failures, record_count)?, ..output })
    }

    /// Returns one result per record.
    pub fn call_decoder(
        &mut self,
        topic: &str,
        records: &[decoder::Encoded],
    ) -> Result<Vec<Result<Vec<String>, String>>, CallError> {
        let Export::Decoder(decoder) = &self.export else { unreachable!("the module was loaded as a decoder") };
        let results =
            call_with_timeout(&mut self.store, self.timeout, |store| decoder.call_decode(store, topic, records))?;
        if results.len() != records.len() {
            return Err(CallError::new(format!(
                "the module returned {} results for {} records",
                results.len(),
                records.len()
            )));
        }
        Ok(results.into_iter().map(|result| result.map_err(truncate_message)).collect())
    }

    /// A running call is interrupted within one epoch tick once `cancelled` is set.
    pub(super) fn set_cancellation(&mut self, cancelled: Option<Arc<AtomicBool>>) {
        self.store.data_mut().cancelled = cancelled;
    }

    /// Linear memory never shrinks, so an instance that has used half of its initial headroom should be replaced.
    pub(super) fn should_recycle(&self) -> bool {
        let memory = &self.store.data().memory;
        memory.used - self.initial_memory > (memory.limit - self.initial_memory) / 2
    }
}

fn call_with_timeout<T>(
    store: &mut Store<Host>,
    timeout: Duration,
    call: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<T>,
) -> Result<T, CallError> {
    let deadline = Instant::now() + timeout;
    store.data_mut().deadline = deadline;
    store.set_epoch_deadline(1);
    let result = call(store);
    let stderr_tail = store.data().console.take_stderr_tail();
    // A sleeping module wakes just after its deadline, and may return before the next epoch check.
    let timed_out = Instant::now() > deadline;
    let mut reason = match result {
        Ok(value) if !timed_out => return Ok(value),
        Err(error) if error.is::<OutOfMemory>() => {
            format!("the module exceeded its `memory` of {}", ByteSize(store.data().memory.limit as u64))
        }
        Err(error) if !timed_out => match error.downcast_ref::<Trap>() {
            Some(trap) => trap.to_string(),
            None => format!("the module violated the guest ABI: {}", error.root_cause()),
        },
        _ => format!("the call exceeded its `timeout` of {}", humantime::format_duration(timeout)),
    };
    if !stderr_tail.is_empty() {
        reason = format!("{reason}; stderr: {stderr_tail}");
    }
    Err(CallError { reason, timed_out })
}

fn validate_index(max_index: Option<u32>, record_count: usize) -> Result<(), CallError> {
    match max_index.filter(|&index| index as usize >= record_count) {
        Some(index) => {
            Err(CallError::new(format!("the module returned index {index} for a batch of {record_count} records")))
        }
        None => Ok(()),
    }
}

fn validate_failures(failures: Vec<Failure>, record_count: usize) -> Result<Vec<Failure>, CallError> {
    validate_index(failures.iter().map(|failure| failure.index).max(), record_count)?;
    Ok(failures.into_iter().map(|failure| Failure { message: truncate_message(failure.message), ..failure }).collect())
}

/// Messages are copied to logs and dead letters, which have size limits.
fn truncate_message(message: String) -> String {
    if message.len() <= MAX_MESSAGE_BYTES {
        message
    } else {
        format!("{}…", &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)])
    }
}
