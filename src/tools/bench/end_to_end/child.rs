//! The child process that runs the pipeline. It writes one snapshot per line to stdout and stops when stdin closes.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use crossbeam_channel::{Receiver, TryRecvError};

use super::{BenchEnvironment, PROGRESS_TIMEOUT, check_interruption};
use crate::pipeline::{self, Control, Spec};
use crate::task::spawn_thread;
use crate::tools::bench::snapshot::{MetricsSnapshot, SNAPSHOT_INTERVAL};

/// Time allowed for completing in-flight records and leaving the consumer group.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15);

/// Entry point of the child process.
pub fn run_pipeline_process(spec: Spec, environment: &BenchEnvironment, out: &mut dyn Write) -> anyhow::Result<()> {
    let (spec, control, started) = (environment.redirect_spec(spec), Control::default(), Instant::now());
    let (stdin_control, pipeline_control) = (control.clone(), control.clone());
    spawn_thread("stdin", move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        stdin_control.stop();
    });
    let pipeline_thread = spawn_thread("pipeline", move || pipeline::run(&spec, false, &pipeline_control));
    while !pipeline_thread.is_finished() {
        writeln!(out, "{}", serde_json::to_string(&MetricsSnapshot::from_status(control.status(), started))?)?;
        std::thread::sleep(SNAPSHOT_INTERVAL);
    }
    pipeline_thread.join().expect("the panic hook exits the process")
}

/// The parent's handle to the child process. Dropping it terminates the process.
pub struct PipelineProcess {
    process: std::process::Child,
    receiver: Receiver<MetricsSnapshot>,
    /// The first snapshot has a record count of 0.
    pub snapshots: Vec<MetricsSnapshot>,
    last_progress: Instant,
}

impl PipelineProcess {
    pub fn start(mut command: Command) -> anyhow::Result<PipelineProcess> {
        // A separate process group keeps the terminal's SIGINT from the child, so that the parent can stop it
        // gracefully.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut process = command.spawn().context("cannot start the pipeline process")?;
        let lines = BufReader::new(process.stdout.take().expect("stdout is piped")).lines();
        let (sender, receiver) = crossbeam_channel::unbounded::<MetricsSnapshot>();
        spawn_thread("snapshots", move || {
            for snapshot in lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
                let _ = sender.send(snapshot);
            }
        });
        Ok(PipelineProcess {
            process,
            receiver,
            snapshots: vec![MetricsSnapshot::default()],
            last_progress: Instant::now(),
        })
    }

    pub fn get_latest_snapshot(&self) -> &MetricsSnapshot {
        &self.snapshots[self.snapshots.len() - 1]
    }

    /// Appends the pending snapshots. Fails on a signal, child exit, halted partition or progress timeout.
    pub fn receive_snapshots(&mut self) -> anyhow::Result<()> {
        check_interruption()?;
        loop {
            let snapshot = match self.receiver.try_recv() {
                Ok(snapshot) => snapshot,
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => bail!("the pipeline process exited before the benchmark completed"),
            };
            ensure!(!snapshot.has_halted, "cannot measure the pipeline: a partition has halted");
            if snapshot.records > self.get_latest_snapshot().records {
                self.last_progress = Instant::now();
            }
            self.snapshots.push(snapshot);
        }
        ensure!(self.last_progress.elapsed() < PROGRESS_TIMEOUT, "no record was processed for {PROGRESS_TIMEOUT:?}");
        Ok(())
    }
}

impl Drop for PipelineProcess {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let started = Instant::now();
        while matches!(self.process.try_wait(), Ok(None)) && started.elapsed() < SHUTDOWN_TIMEOUT {
            std::thread::sleep(SNAPSHOT_INTERVAL);
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
