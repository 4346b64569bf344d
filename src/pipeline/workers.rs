//! The threads that run jobs, and the plan versions that they use.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use parking_lot::Mutex;

use super::state::StateHandle;
use super::swap::{Probation, RejectedModules};
use crate::process::{Plan, Processor, TickInput};
use crate::record::{Batch, Output, Tick};
use crate::runtime::{CorrelationId, Job, JobOutput};
use crate::task::{JobControl, Stall, spawn_thread};

/// One publication of a plan. A rollback publishes an earlier plan again, under a higher number.
pub struct PlanVersion {
    pub number: u64,
    pub plan: Arc<Plan>,
    pub processors: Arc<ProcessorPool>,
    pub rejected_modules: RejectedModules,
    probation: Mutex<Option<Arc<Probation>>>,
}

/// A plan with a started processor for each worker, so that a swap adds no latency.
pub struct ProcessorPool {
    pub plan: Arc<Plan>,
    pub counts: Mutex<FailureCounts>,
    idle_processors: Mutex<Vec<Processor>>,
}

#[derive(Default)]
pub struct FailureCounts {
    pub record_count: u64,
    failure_count: u64,
}

/// A job with what the driver adds to it.
pub struct Work {
    pub job: Job,
    pub control: JobControl,
    pub version: Arc<PlanVersion>,
    /// Set in a stateful pipeline.
    pub state: Option<Arc<StateHandle>>,
    /// See [`TickInput`].
    pub recent_end: Option<i64>,
    pub tick_interval: Duration,
}

impl PlanVersion {
    pub fn new(number: u64, processors: Arc<ProcessorPool>, probation: Option<Arc<Probation>>) -> PlanVersion {
        let (plan, rejected_modules) = (processors.plan.clone(), RejectedModules::default());
        PlanVersion { number, plan, processors, rejected_modules, probation: Mutex::new(probation) }
    }

    pub fn get_probation(&self) -> Option<Arc<Probation>> {
        self.probation.lock().clone()
    }

    /// Releases the predecessor.
    pub fn end_probation(&self) {
        *self.probation.lock() = None;
    }
}

impl ProcessorPool {
    pub fn new(plan: Arc<Plan>, worker_count: usize) -> Result<ProcessorPool, Stall> {
        let processors = (0..worker_count).map(|_| Processor::new(plan.clone())).collect::<Result<_, _>>()?;
        Ok(ProcessorPool { plan, counts: Mutex::default(), idle_processors: Mutex::new(processors) })
    }

    fn with_processor<T>(&self, call: impl FnOnce(&mut Processor) -> Result<T, Stall>) -> Result<T, Stall> {
        // The processor that was used last is the most likely to be in the CPU cache.
        let idle = self.idle_processors.lock().pop();
        let mut processor = idle.map_or_else(|| Processor::new(self.plan.clone()), Ok)?;
        let result = call(&mut processor);
        self.idle_processors.lock().push(processor);
        result
    }
}

impl FailureCounts {
    pub fn add_output(&mut self, batch: &Batch, output: &Output) {
        if !batch.is_generated() {
            self.record_count += output.range.len() as u64;
            self.failure_count += output.poisons.len() as u64;
        }
    }

    pub fn compute_failure_rate(&self) -> f64 {
        self.failure_count as f64 / self.record_count.max(1) as f64
    }
}

impl Work {
    fn run_job(&self) -> Result<JobOutput, Stall> {
        let (pool, probation) = (self.version.processors.as_ref(), self.version.get_probation());
        let mut result = self.job.input.run_job(
            (),
            |(), batch, range| {
                let run = |pool: &ProcessorPool, range: Range<usize>| self.process_records(pool, batch, range);
                let output = match &probation {
                    Some(probation) => probation.process_records(pool, batch, range, run)?,
                    None => run(pool, range)?,
                };
                pool.counts.lock().add_output(batch, &output);
                Ok(output)
            },
            |(), tick| match &probation {
                Some(probation) => probation.process_tick(pool, |pool| self.process_tick(pool, tick)),
                None => self.process_tick(pool, tick),
            },
        )?;
        self.version.rejected_modules.escalate_failures(&mut result.output.poisons);
        Ok(result)
    }

    /// Each call starts from the job's base version of the state, and so undoes the previous call.
    fn process_records(&self, pool: &ProcessorPool, batch: &Batch, range: Range<usize>) -> Result<Output, Stall> {
        let (control, mut output) = (Some(&self.control), Output::default());
        pool.with_processor(|processor| match self.state.as_ref().zip(self.job.versions) {
            None => processor.process_job(batch, range, None, control, &mut output).map(|()| output),
            Some((handle, versions)) => handle
                .run_job(versions, |state| {
                    processor.process_job(batch, range, Some(state), control, &mut output)?;
                    let position = batch.positions[output.range.end - 1].source_offset + 1;
                    Ok(((), output, position))
                })
                .map(|((), output)| output),
        })
    }

    fn process_tick(&self, pool: &ProcessorPool, tick: Tick) -> Result<(Batch, Output), Stall> {
        let (handle, versions) =
            self.state.as_ref().zip(self.job.versions).expect("only a stateful pipeline has ticks");
        let input =
            TickInput { tick, epoch: self.job.id.epoch, recent_end: self.recent_end, interval: self.tick_interval };
        pool.with_processor(|processor| {
            handle.run_job(versions, |state| {
                let mut output = Output::default();
                let batch = processor.process_tick(input, state, Some(&self.control), &mut output)?;
                Ok((batch, output, tick.position))
            })
        })
    }
}

/// The threads exit when this is dropped.
pub struct WorkerPool(Sender<Work>);

impl WorkerPool {
    pub fn start(
        count: usize,
        reply: impl Fn(CorrelationId, Result<JobOutput, Stall>) + Clone + Send + 'static,
    ) -> WorkerPool {
        let (sender, receiver) = crossbeam_channel::unbounded::<Work>();
        for _ in 0..count {
            let (receiver, reply) = (receiver.clone(), reply.clone());
            spawn_thread("worker", move || {
                receiver.iter().for_each(|work| reply(work.job.id, work.run_job()));
            });
        }
        WorkerPool(sender)
    }

    pub fn submit_job(&self, work: Work) {
        self.0.send(work).expect("the workers run until the pool is dropped");
    }
}
