//! Connects a processor's functions to the module's exports. Used only by the `processor!` macro.

use std::fmt::Display;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::export::{Batch, IntoItems, build_output, declare_paths, end_record, parse_config, set_config};
use crate::state_store::{StateStore, parse_value, write_value};
use crate::writer::Writer;
use crate::{Event, State};

#[cfg(test)]
mod tests;

/// What a mapper returns, or nothing.
#[diagnostic::on_unimplemented(message = "a processor's function cannot return `{Self}`")]
pub trait IntoEvents {
    fn into_events(self) -> Result<impl IntoIterator<Item = Event>, String>;
}

impl<R: IntoItems<Event>> IntoEvents for R {
    #[inline]
    fn into_events(self) -> Result<impl IntoIterator<Item = Event>, String> {
        self.into_items()
    }
}

impl IntoEvents for () {
    fn into_events(self) -> Result<impl IntoIterator<Item = Event>, String> {
        Ok(None)
    }
}

impl<E: Display> IntoEvents for Result<(), E> {
    fn into_events(self) -> Result<impl IntoIterator<Item = Event>, String> {
        self.map(|()| None).map_err(|error| error.to_string())
    }
}

/// A function of a record and its key's state, and optionally of the step's config.
#[diagnostic::on_unimplemented(message = "expected `fn(Input, &mut State<T>)` or `fn(Input, &mut State<T>, &Config)`")]
pub trait RecordFunction<Input, S, Config, Arity> {
    type Output: IntoEvents;

    fn call(&self, input: Input, state: &mut State<S>, config: &Config) -> Self::Output;
}

impl<F: Fn(I, &mut State<S>) -> R, I, S, R: IntoEvents> RecordFunction<I, S, IgnoredAny, [(); 2]> for F {
    type Output = R;

    #[inline]
    fn call(&self, input: I, state: &mut State<S>, _: &IgnoredAny) -> R {
        self(input, state)
    }
}

impl<F: Fn(I, &mut State<S>, &C) -> R, I, S, C, R: IntoEvents> RecordFunction<I, S, C, [(); 3]> for F {
    type Output = R;

    #[inline]
    fn call(&self, input: I, state: &mut State<S>, config: &C) -> R {
        self(input, state, config)
    }
}

/// A function of a key's state, and optionally of the step's config.
#[diagnostic::on_unimplemented(message = "expected `fn(&mut State<{S}>)` or `fn(&mut State<{S}>, &Config)`")]
pub trait TimerFunction<S, Config, Arity> {
    type Output: IntoEvents;

    fn call(&self, state: &mut State<S>, config: &Config) -> Self::Output;
}

impl<F: Fn(&mut State<S>) -> R, S, R: IntoEvents> TimerFunction<S, IgnoredAny, [(); 1]> for F {
    type Output = R;

    fn call(&self, state: &mut State<S>, _: &IgnoredAny) -> R {
        self(state)
    }
}

impl<F: Fn(&mut State<S>, &C) -> R, S, C, R: IntoEvents> TimerFunction<S, C, [(); 2]> for F {
    type Output = R;

    fn call(&self, state: &mut State<S>, config: &C) -> R {
        self(state, config)
    }
}

type DefaultTimerFunction<S> = fn(&mut State<S>) -> Result<(), &'static str>;
/// Takes the old value as JSON, and its version.
type Migration<S> = Box<dyn Fn(&str, u32) -> Result<Option<S>, String>>;

/// A processor whose state has the type `S`. The macro calls the method that has the name of each option.
pub struct Processor<F, T, S> {
    record_function: F,
    timer_function: T,
    state_version: u32,
    migration: Option<Migration<S>>,
}

impl<F, S> Processor<F, DefaultTimerFunction<S>, S> {
    pub fn new<I, C, A>(record_function: F) -> Self
    where
        F: RecordFunction<I, S, C, A>,
    {
        let timer_function: DefaultTimerFunction<S> =
            |_| Err("a timer fired, but the module has no timer function; add `on_timer = FUNCTION` to `processor!`");
        Processor { record_function, timer_function, state_version: 1, migration: None }
    }
}

impl<F, T, S: Serialize + DeserializeOwned> Processor<F, T, S> {
    pub fn on_timer<U: TimerFunction<S, C, A>, C, A>(self, timer_function: U) -> Processor<F, U, S> {
        let Processor { record_function, state_version, migration, .. } = self;
        Processor { record_function, timer_function, state_version, migration }
    }

    pub fn state_version(self, state_version: u32) -> Self {
        Processor { state_version, ..self }
    }

    pub fn migrate<Old: DeserializeOwned, New: Into<Option<S>>, E: Display>(
        self,
        function: impl Fn(Old, u32) -> Result<New, E> + 'static,
    ) -> Self {
        let migration = move |json: &str, version| {
            function(parse_value(json)?, version).map(New::into).map_err(|error| error.to_string())
        };
        Processor { migration: Some(Box::new(migration)), ..self }
    }

    pub fn get_state_version(&self) -> u32 {
        self.state_version
    }

    pub fn can_migrate(&self) -> bool {
        self.migration.is_some()
    }

    pub fn migrate_value(&self, version: u32, json: &str) -> Result<String, String> {
        let migration =
            self.migration.as_ref().ok_or("the module has no migration; add `migrate = FUNCTION` to `processor!`")?;
        let mut output = Writer::new();
        let range = write_value(&migration(json, version)?, &mut output)?;
        Ok(String::from_utf8_lossy(&output.get_bytes()[range]).into_owned())
    }

    pub fn init_module<'a, I: Deserialize<'a>, RecordConfig, TimerConfig, A, B>(
        &self,
        config: &str,
    ) -> Result<Option<Vec<String>>, String>
    where
        F: RecordFunction<I, S, RecordConfig, A>,
        T: TimerFunction<S, TimerConfig, B>,
        RecordConfig: DeserializeOwned + 'static,
        TimerConfig: DeserializeOwned + 'static,
    {
        // Each function has its own config, because either may omit the parameter.
        set_config((parse_config::<RecordConfig>(config)?, parse_config::<TimerConfig>(config)?));
        declare_paths::<I>()
    }

    pub fn process_batch<'a, I: Deserialize<'a>, RecordConfig: 'static, TimerConfig: 'static, A, B>(
        &self,
        batch: &'a Batch,
        states: &[u8],
    ) -> Vec<u8>
    where
        F: RecordFunction<I, S, RecordConfig, A>,
        T: TimerFunction<S, TimerConfig, B>,
    {
        let mut store = StateStore::new(states);
        build_output(|(record_config, timer_config): &(RecordConfig, TimerConfig), output| {
            if store.is_timer_batch {
                for record_index in 0..store.get_record_count() {
                    let result = store.update_state(record_index, output, |state, output| {
                        let events = self.timer_function.call(state, timer_config).into_events()?;
                        events.into_iter().try_for_each(|event| write_timer_event(&event, output))
                    });
                    end_record(result, output);
                }
                return;
            }
            let mut record_index = 0;
            batch.for_each(|record| {
                let result = record.and_then(|record| {
                    store.update_state(record_index, output, |state, output| {
                        let events = self.record_function.call(record, state, record_config).into_events()?;
                        events.into_iter().try_for_each(|event| event.write_to(output))
                    })
                });
                end_record(result, output);
                record_index += 1;
            });
        })
    }
}

fn write_timer_event(event: &Event, output: &mut Writer) -> Result<(), String> {
    if event.is_unchanged() {
        return Err("a timer has no record, so its function cannot return Event::unchanged()".to_owned());
    }
    event.write_to(output)
}
