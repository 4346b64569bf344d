//! Connects the user's function to the module's exports. Used only by the macros.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::fmt::Display;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

pub use crate::batch::Batch;
use crate::writer::Writer;
use crate::{Encoded, Event, bindings, reads};

thread_local! {
    static CONFIG: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
    /// An estimate from the previous call.
    static OUTPUT_SIZE: Cell<usize> = const { Cell::new(0) };
}

/// A function of a record, or of a record and the step's config.
pub trait Function<Input, Config, Arity> {
    type Output;

    fn call(&self, input: Input, config: &Config) -> Self::Output;
}

impl<F: Fn(I) -> R, I, R> Function<I, IgnoredAny, [(); 1]> for F {
    type Output = R;

    #[inline]
    fn call(&self, input: I, _: &IgnoredAny) -> R {
        self(input)
    }
}

impl<F: Fn(I, &C) -> R, I, C, R> Function<I, C, [(); 2]> for F {
    type Output = R;

    #[inline]
    fn call(&self, input: I, config: &C) -> R {
        self(input, config)
    }
}

/// A return type that converts to items of type `T`: one item, an `Option` or a `Vec`, optionally in a `Result`.
#[diagnostic::on_unimplemented(message = "a module's function cannot return `{Self}` here")]
pub trait IntoItems<T> {
    fn into_items(self) -> Result<impl IntoIterator<Item = T>, String>;
}

impl IntoItems<bool> for bool {
    fn into_items(self) -> Result<impl IntoIterator<Item = bool>, String> {
        Ok([self])
    }
}

impl IntoItems<Event> for Event {
    fn into_items(self) -> Result<impl IntoIterator<Item = Event>, String> {
        Ok([self])
    }
}

impl<T> IntoItems<T> for Option<T> {
    fn into_items(self) -> Result<impl IntoIterator<Item = T>, String> {
        Ok(self)
    }
}

impl<T> IntoItems<T> for Vec<T> {
    fn into_items(self) -> Result<impl IntoIterator<Item = T>, String> {
        Ok(self)
    }
}

impl<T, R: IntoItems<T>, E: Display> IntoItems<T> for Result<R, E> {
    fn into_items(self) -> Result<impl IntoIterator<Item = T>, String> {
        self.map_err(|error| error.to_string())?.into_items()
    }
}

pub(crate) fn parse_config<C: DeserializeOwned>(config: &str) -> Result<C, String> {
    // Without WASI there is no stderr. The host includes a logged error in the failure reason.
    std::panic::set_hook(Box::new(|panic| crate::log::error(panic)));
    serde_json::from_str(config).map_err(|error| crate::batch::describe_error(&error))
}

pub(crate) fn set_config(config: impl Any) {
    CONFIG.set(Some(Box::new(config)));
}

pub fn load_config<I, C: DeserializeOwned + 'static, A>(_: impl Function<I, C, A>, config: &str) -> Result<(), String> {
    parse_config::<C>(config).map(set_config)
}

/// Returns the paths that `I` reads, and guards the types that hold only a projection.
pub(crate) fn declare_paths<'a, I: Deserialize<'a>>() -> Result<Option<Vec<String>>, String> {
    let projection = reads::infer_projection::<I>()?;
    crate::guard::set_partial_types(projection.partial_types);
    Ok(projection.paths)
}

pub fn init_module<'a, I: Deserialize<'a>, C: DeserializeOwned + 'static, A>(
    function: impl Function<I, C, A>,
    config: &str,
) -> Result<Option<Vec<String>>, String> {
    load_config(function, config)?;
    declare_paths::<I>()
}

fn with_config<C: 'static, T>(callback: impl FnOnce(&C) -> T) -> T {
    CONFIG.with_borrow(|config| {
        callback(config.as_ref().and_then(|config| config.downcast_ref()).expect("the host calls `init` first"))
    })
}

/// `write_records` writes the operations of the whole batch.
#[inline]
pub(crate) fn build_output<C: 'static>(write_records: impl FnOnce(&C, &mut Writer)) -> Vec<u8> {
    // The bindings free the result, so its buffer cannot be reused.
    let mut output = Writer::with_buffer(vec![0; OUTPUT_SIZE.get()]);
    with_config(|config| write_records(config, &mut output));
    OUTPUT_SIZE.set(output.get_bytes().len() * 5 / 4);
    output.into_bytes()
}

#[inline]
pub(crate) fn end_record(result: Result<(), String>, output: &mut Writer) {
    // The host drops the events of a record that fails.
    if let Err(message) = result {
        output.write_operation(b'!', message.as_bytes());
    }
    output.push_bytes(b".");
}

/// `write_events` writes the operations of one record.
#[inline]
fn process_records<'a, I: Deserialize<'a>, C: 'static>(
    batch: &'a Batch,
    mut write_events: impl FnMut(I, &C, &mut Writer) -> Result<(), String>,
) -> Vec<u8> {
    build_output(|config, output| {
        batch.for_each(|record| end_record(record.and_then(|record| write_events(record, config, output)), output));
    })
}

pub fn select_records<'a, I: Deserialize<'a>, C: 'static, A>(
    function: impl Function<I, C, A, Output: IntoItems<bool>>,
    batch: &'a Batch,
) -> Vec<u8> {
    process_records(batch, |record, config, output| {
        if function.call(record, config).into_items()?.into_iter().any(|verdict| verdict) {
            output.push_bytes(b"U");
        }
        Ok(())
    })
}

pub fn transform_records<'a, I: Deserialize<'a>, C: 'static, A>(
    function: impl Function<I, C, A, Output: IntoItems<Event>>,
    batch: &'a Batch,
) -> Vec<u8> {
    process_records(batch, |record, config, output| {
        function.call(record, config).into_items()?.into_iter().try_for_each(|event| event.write_to(output))
    })
}

pub fn decode_records<T: Serialize, C: 'static, A>(
    function: impl Function<Encoded, C, A, Output: IntoItems<T>>,
    topic: &str,
    records: Vec<bindings::Encoded>,
) -> Vec<Result<Vec<String>, String>> {
    let to_json = |value: T| crate::writer::to_string(&value).map_err(|error| error.to_string());
    with_config(|config| {
        let decode_record = |record| {
            function.call(Encoded::new(topic, record), config).into_items()?.into_iter().map(to_json).collect()
        };
        records.into_iter().map(decode_record).collect()
    })
}

#[doc(hidden)]
#[macro_export]
macro_rules! export_module {
    (
        $world:ident, $export:ident, |$config:ident| $init:expr,
        $(impl $package:ident::$interface:ident { $($method:tt)* })+
    ) => {
        const _: () = {
            struct WasmweirModule;

            impl $crate::bindings::setup::exports::wasmweir::guest::setup::Guest for WasmweirModule {
                fn init($config: String) -> ::core::result::Result<Option<Vec<String>>, String> {
                    $init
                }
            }

            $(impl $crate::bindings::$world::exports::wasmweir::$package::$interface::Guest for WasmweirModule {
                $($method)*
            })+

            // Native linkers reject the export names, and unit tests do not need the exports.
            #[cfg(target_family = "wasm")]
            const _: () = {
                $crate::bindings::setup::export_setup!(WasmweirModule with_types_in $crate::bindings::setup);
                $crate::bindings::$world::$export!(WasmweirModule with_types_in $crate::bindings::$world);
            };
            #[cfg(not(target_family = "wasm"))]
            let _ = WasmweirModule;
        };
    };
}

/// Exports `fn(Input) -> bool` as a filter. The function may also take `&Config` and return a `Result`.
#[macro_export]
macro_rules! filter {
    ($function:expr) => {
        $crate::export_module!(
            filter,
            export_filter,
            |config| $crate::export::init_module($function, &config),
            impl slots::filter {
                fn select(records: Vec<u8>) -> Vec<u8> {
                    $crate::export::select_records($function, &$crate::export::Batch::new(records))
                }
            }
        );
    };
}

/// Exports `fn(Input) -> Event` as a mapper. The function may also take `&Config` and return an `Option`, a `Vec` or a
/// `Result`.
#[macro_export]
macro_rules! mapper {
    ($function:expr) => {
        $crate::export_module!(
            mapper,
            export_mapper,
            |config| $crate::export::init_module($function, &config),
            impl slots::mapper {
                fn transform(records: Vec<u8>) -> Vec<u8> {
                    $crate::export::transform_records($function, &$crate::export::Batch::new(records))
                }
            }
        );
    };
}

/// Exports `fn(Input, &mut State<T>)` as a processor. The function may also take `&Config`, and return what a mapper
/// returns. These options may follow it, in any order:
///
/// - `on_timer = FUNCTION`: the same kind of function, without `Input`.
/// - `state_version = NUMBER`: 1 by default.
/// - `migrate = FUNCTION`: a `fn(Old, u32) -> Result<T>` that converts a value of that lower version. It may return
///   `Result<Option<T>>`, where `None` clears the value.
#[macro_export]
macro_rules! processor {
    (@export $processor:expr) => {
        $crate::export_module!(
            processor,
            export_processor,
            |config| $processor.init_module(&config),
            impl slots::processor {
                fn process(records: Vec<u8>, states: Vec<u8>) -> Vec<u8> {
                    $processor.process_batch(&$crate::export::Batch::new(records), &states)
                }
            }
            impl guest::migration {
                fn get_state_version() -> u32 {
                    $processor.get_state_version()
                }

                fn can_migrate() -> bool {
                    $processor.can_migrate()
                }

                fn migrate(version: u32, state: String) -> ::core::result::Result<String, String> {
                    $processor.migrate_value(version, &state)
                }
            }
        );
    };
    ($function:expr $(, $option:ident = $value:expr)* $(,)?) => {
        $crate::processor!(@export $crate::processor::Processor::new($function)$(.$option($value))*);
    };
}

/// Exports `fn(Encoded) -> Result<Vec<impl Serialize>>` as a decoder. The function may also take `&Config`.
#[macro_export]
macro_rules! decoder {
    ($function:expr) => {
        $crate::export_module!(
            decoder,
            export_decoder,
            |config| $crate::export::load_config($function, &config).map(|()| None),
            impl guest::decoder {
                fn decode(
                    topic: String,
                    records: Vec<$crate::bindings::Encoded>,
                ) -> Vec<::core::result::Result<Vec<String>, String>> {
                    $crate::export::decode_records($function, &topic, records)
                }
            }
        );
    };
}
