//! The state that a processor works on, with what it knows about the input of that state.

use std::sync::Arc;

use super::StatefulKind;
use super::ticks::Progress;
use crate::process::PlanConfig;
use crate::record::Partition;
use crate::state::{Channels, Disk, KeyedState, Store, TableId, TableLayout, TableRole};

pub struct StateContext {
    pub keyed: KeyedState,
    pub input: StateInput,
    /// Replaces the wall clock, in milliseconds since the Unix epoch.
    pub manual_time: Option<i64>,
    /// The wall clock at the start of the job.
    pub(in crate::process) now: i64,
    /// The records of the chunk that may have changed the state.
    pub(in crate::process) changed_records: Vec<u32>,
    /// A timer has fired before a record of the chunk. If that record is poison, the timer may be the cause.
    pub(in crate::process) has_fired_timer: bool,
    /// No timer fires before a record of the chunk.
    pub(in crate::process) defers_timers: bool,
    pub(super) progress: Progress,
}

#[derive(Clone)]
pub struct StateInput {
    /// What window results and timers have as their `topic` and `partition`.
    pub partition: Partition,
    pub end: InputEnd,
    /// How many sinks the events of a job are for, if there are more than the plan's outputs.
    pub sink_count: usize,
}

/// What the end of the input means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InputEnd {
    /// There is none.
    Never,
    /// Open windows stay in the state. The drain began at `started_at` by the wall clock.
    Drain { started_at: i64 },
    /// Every window closes. Timers stay in the state, for the lines that are appended later.
    ClosesWindows,
    /// Every window closes, and every timer fires.
    ClosesAll,
}

impl StateContext {
    pub fn new(keyed: KeyedState, input: StateInput) -> StateContext {
        StateContext {
            keyed,
            input,
            manual_time: None,
            now: 0,
            changed_records: Vec::new(),
            has_fired_timer: false,
            defers_timers: false,
            progress: Progress::default(),
        }
    }

    /// An empty state for every step of `config`, which nothing stores.
    pub fn create_offline(config: &PlanConfig, channels: Channels) -> StateContext {
        let keyed =
            KeyedState::new(Store::new(Disk::create_temporary()), build_local_layouts(config, channels), 0xF_FFFF);
        let partition = Partition { topic: Arc::from(config.name.as_str()), index: 0 };
        let input = StateInput { partition, end: InputEnd::ClosesAll, sink_count: 0 };
        StateContext::new(keyed.expect("an empty store has no I/O"), input)
    }

    pub(in crate::process) fn read_clock(&mut self) {
        if !self.keyed.get_layouts().is_empty() {
            self.now = self.manual_time.unwrap_or_else(|| jiff::Timestamp::now().as_millisecond());
        }
    }
}

/// The tables of an input that needs no repartition and no changelog.
pub fn build_local_layouts(config: &PlanConfig, channels: Channels) -> Vec<TableLayout> {
    let layouts = config.iter_stateful_steps().map(|(_, step)| TableLayout {
        id: TableId::new(&step.name),
        step: step.name.clone(),
        role: TableRole::Holder,
        // Timers that waited for the end of the input would change what a module computes.
        channels: match (&step.kind, channels) {
            (StatefulKind::Process(_), Channels::Unordered) => Channels::Discovered,
            _ => channels,
        },
        changelog_sink: None,
    });
    layouts.collect()
}
