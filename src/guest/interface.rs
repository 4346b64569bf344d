//! The WIT packages that a step's module may implement, and how each is called.

use wasmtime::Store;
use wasmtime::component::{Component, ComponentExportIndex, ComponentNamedList, Func, Lift, Lower};

use super::Kind;
use super::bindings::exports::wasmweir::guest::{filter, mapper};
use super::host::Host;
use super::operations::{Framing, parse_operations};
use super::output::MapperOutput;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interface {
    /// JSON in, and WIT records out. Every decoder has this interface.
    Envelopes,
    Slots,
    Pickle,
    Rows,
}

/// What a call has returned, before it is validated.
pub(super) enum RawOutput {
    Verdicts(filter::Verdicts),
    Events(mapper::Output),
    Operations(Vec<u8>, Framing),
}

impl Interface {
    pub const ALL: [Interface; 4] = [Interface::Envelopes, Interface::Slots, Interface::Pickle, Interface::Rows];

    /// The name of its package in the `wasmweir` namespace.
    pub fn get_package(self) -> &'static str {
        ["guest", "slots", "pickle", "rows"][self as usize]
    }

    /// Finds the function that a module of `kind` exports for this interface.
    pub(super) fn find_function(self, component: &Component, kind: Kind) -> Option<ComponentExportIndex> {
        let interface_name = format!("wasmweir:{}/{}@1.0.0", self.get_package(), kind.as_str());
        let instance = component.get_export_index(None, interface_name.as_str())?;
        component.get_export_index(Some(&instance), ["select", "transform", "decode", "process"][kind as usize])
    }

    /// Calls `function` with `records` and, for a processor, `states`. Without `records`, it only checks the type.
    pub(super) fn call_function(
        self,
        store: &mut Store<Host>,
        function: Func,
        kind: Kind,
        records: Option<&[u8]>,
        states: &[u8],
    ) -> wasmtime::Result<Option<RawOutput>> {
        let get_text = || records.map(convert_json);
        let states = (kind == Kind::Processor).then_some(states);
        let get_state_text = || states.map(convert_json);
        Ok(match (self, kind) {
            (Interface::Envelopes, Kind::Filter) => {
                call_typed(store, function, get_text().map(|text| (text,)))?.map(RawOutput::Verdicts)
            }
            (Interface::Envelopes, _) => {
                call_typed(store, function, get_text().map(|text| (text,)))?.map(RawOutput::Events)
            }
            (Interface::Slots, _) => {
                call_flat(store, function, records, states)?.map(|bytes| RawOutput::Operations(bytes, Framing::Binary))
            }
            (Interface::Pickle, _) => match call_flat::<_, _, String>(store, function, records, get_state_text())? {
                Some(text) if !encoding_rs::mem::is_str_latin1(&text) => wasmtime::bail!("its output is not Latin-1"),
                text => text.map(|text| {
                    RawOutput::Operations(encoding_rs::mem::encode_latin1_lossy(&text).into_owned(), Framing::Binary)
                }),
            },
            (Interface::Rows, _) => call_flat(store, function, get_text(), get_state_text())?
                .map(|text: String| RawOutput::Operations(text.into_bytes(), Framing::Lines)),
        })
    }
}

fn convert_json(json: &[u8]) -> &str {
    simdutf8::basic::from_utf8(json).expect("the input is valid JSON")
}

fn call_flat<Records: Lower, States: Lower, Return: Lift>(
    store: &mut Store<Host>,
    function: Func,
    records: Option<Records>,
    states: Option<States>,
) -> wasmtime::Result<Option<Return>> {
    match states {
        Some(states) => call_typed(store, function, records.map(|records| (records, states))),
        None => call_typed(store, function, records.map(|records| (records,))),
    }
}

fn call_typed<Arguments: ComponentNamedList + Lower, Return: Lift>(
    store: &mut Store<Host>,
    function: Func,
    arguments: Option<Arguments>,
) -> wasmtime::Result<Option<Return>> {
    let function = function.typed::<Arguments, (Return,)>(&*store)?;
    arguments.map(|arguments| Ok(function.call(store, arguments)?.0)).transpose()
}

impl RawOutput {
    /// A filter's verdicts become unchanged events. The error is a violation of the interface.
    pub(super) fn into_output(self, record_count: usize) -> Result<MapperOutput, String> {
        match self {
            RawOutput::Verdicts(verdicts) => Ok(verdicts.into()),
            RawOutput::Events(output) => Ok(output.into()),
            RawOutput::Operations(bytes, framing) => parse_operations(bytes, framing, record_count),
        }
    }
}
