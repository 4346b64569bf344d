//! Stopping with records in flight.

use std::time::Duration;

use wasmweir::connector::{Positions, Retention, Source, SourceEvent};
use wasmweir::pipeline::{self, Control, Spec};
use wasmweir::record::{Batch, Epoch, Partition, RecordPosition};

use crate::http_sink::{get_bodies, join_lines};
use crate::support::endpoint::*;
use crate::support::*;

fn create_pipeline(source: &str, endpoint: &Endpoint, settings: &str) -> TestDirectory {
    TestDirectory::new(&format!(
        "envelope = 'value-only'\n{source}[sink.http]\ntype = 'http'\nurl = '{}'\n{settings}",
        endpoint.get_url()
    ))
}

fn start_slow_endpoint() -> Endpoint {
    Endpoint::start(|_| Reply::from_status(200).with_delay(Duration::from_millis(20)))
}

#[test]
fn sigterm_commits_sent_records_without_duplicates() {
    for sink in ["", "concurrency = 8\n[mapping]\nkey = 'value.key'"] {
        let endpoint = start_slow_endpoint();
        let directory =
            create_pipeline("[source]\ntype = 'file'\npath = 'in'\noffsets_file = 'offsets'\n", &endpoint, sink);
        directory
            .write_file("in", join_lines((0..50_000).map(|n| serde_json::json!({ "n": n, "key": n % 3 * (n % 7) }))));
        for _ in 0..3 {
            let (process, previous_count) = (directory.spawn_process("run p.toml"), endpoint.get_requests().len());
            wait_until("more requests", || endpoint.get_requests().len() > previous_count + 10);
            process.stop().assert_success();
        }
        let mut numbers: Vec<_> =
            endpoint.get_requests().iter().map(|request| request.parse_json()["n"].as_u64().unwrap()).collect();
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..numbers.len() as u64), "{sink}");
    }
}

#[test]
fn sigterm_delivers_lines_read_from_stdin_past_shutdown_timeout() {
    let endpoint = start_slow_endpoint();
    let directory = create_pipeline(FROM_STDIN, &endpoint, "[delivery]\nshutdown_timeout = '2s'");
    let mut process = directory.spawn_process("run p.toml");
    process.write_stdin(join_lines(0..400));
    wait_until("the first request", || !endpoint.get_requests().is_empty());
    process.stop().assert_success();
    assert_eq!(join_lines(get_bodies(&endpoint.get_requests())), join_lines(0..400));
}

/// A pipe from which a record has been read before the first poll.
struct PrefilledPipe(Vec<SourceEvent>);

impl Source for PrefilledPipe {
    fn poll_events(&mut self, _: usize, events: &mut Vec<SourceEvent>) -> anyhow::Result<bool> {
        events.append(&mut self.0);
        Ok(false)
    }

    fn start_commit(&mut self, _: Positions) {
        self.0.push(SourceEvent::Committed(Ok(())));
    }

    fn stop_reading(&mut self) {}

    fn get_end_position(&self, _: Epoch) -> Option<i64> {
        None
    }

    fn retention(&self) -> Retention {
        Retention::None
    }
}

#[test]
fn stop_during_startup_delivers_what_was_read_from_a_pipe() {
    let spec = Spec::from_text("p.toml".as_ref(), &format!("{FROM_STDIN}[sink.out]\ntype = 'null'")).unwrap();
    let control = Control::default();
    control.stop();
    let result = pipeline::run_with_source(&spec, false, &control, &|_, _| {
        let (epoch, partition) = (Epoch::allocate_next(), Partition { topic: "stdin".into(), index: 0 });
        let mut batch = Batch::new(epoch, partition.topic.clone(), 0);
        batch.push(RecordPosition { offset: 0, source_offset: 0 }, None, Some(b"1"), None);
        let assigned = SourceEvent::Assigned { epoch, partition, position: 0, is_committed: true };
        Ok(Box::new(PrefilledPipe(vec![assigned, SourceEvent::Records(batch), SourceEvent::EndOfPartition(epoch)])))
    });
    result.unwrap();
    assert_eq!(control.status().emitted, 1);
}
