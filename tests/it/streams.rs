//! stdin and stdout that are shared, non-blocking, or redirected to a file.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use crate::support::*;

fn generate_lines(count: usize) -> String {
    (0..count).map(|n| format!("{{\"n\":{n},\"padding\":\"{}\"}}\n", "x".repeat(100))).collect()
}

/// Returns a socket pair: a blocking end for the test and a non-blocking end for the child process.
fn create_non_blocking_pair() -> (UnixStream, Stdio) {
    let (parent, child) = UnixStream::pair().unwrap();
    child.set_nonblocking(true).unwrap();
    (parent, OwnedFd::from(child).into())
}

#[test]
fn two_sinks_write_whole_lines_to_a_non_blocking_stdout() {
    let sinks = format!("{TO_STDOUT}{}", TO_STDOUT.replace("sink.out", "sink.second"));
    let directory =
        TestDirectory::new(&format!("envelope = 'value-only'\n[source]\ntype = 'file'\npath = 'in'\n{sinks}"));
    let ((mut reader, stdout), input, mut output) = (create_non_blocking_pair(), generate_lines(30_000), String::new());
    let process =
        Process::start_with_stdout(directory.write_file("in", &input).create_command("run p.toml"), Some(stdout));
    reader.read_to_string(&mut output).unwrap();
    process.wait().assert_success();
    let [mut actual, mut expected] =
        [output, input.repeat(2)].map(|text| Vec::from_iter(text.lines().map(String::from)));
    actual.sort();
    expected.sort();
    assert!(actual == expected, "{} lines", actual.len());
}

#[test]
fn non_blocking_stdin_is_read_to_its_end() {
    let directory =
        TestDirectory::new(&format!("envelope = 'value-only'\n{FROM_STDIN}[sink.out]\ntype = 'file'\npath = 'out'"));
    let (mut writer, stdin) = create_non_blocking_pair();
    let mut child = directory.create_command("run p.toml").stdin(stdin).stderr(Stdio::null()).spawn().unwrap();
    for expected in ["1\n", "1\n1\n"] {
        writer.write_all(b"1\n").unwrap();
        wait_until("the event", || directory.read_file("out") == expected);
    }
    drop(writer);
    assert!(child.wait().unwrap().success());
}

#[test]
fn failed_write_to_redirected_stdout_is_rolled_back() {
    for redirection in [">>", ">"] {
        let directory = TestDirectory::new(&format!("envelope = 'value-only'\n{FROM_STDIN}{TO_STDOUT}"));
        // A file size limit fails a write halfway, as a full disk does.
        let script = format!(r#"trap '' XFSZ; ulimit -S -f 100; exec "$0" "$@" {redirection} out"#);
        let mut process = Process::start(directory.create_wrapped_command(&["sh", "-c", &script], "run p.toml"));
        process.write_stdin(generate_lines(2000));
        process.wait_for_log("cannot write to stdout");
        let pid = format!("--pid={}", process.child.id());
        assert!(std::process::Command::new("prlimit").args([&pid, "--fsize=unlimited"]).status().unwrap().success());
        drop(process.child.stdin.take());
        process.wait().assert_success();
        assert!(directory.read_file("out") == generate_lines(2000), "{redirection}");
    }
}
