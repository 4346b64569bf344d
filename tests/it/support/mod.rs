//! Temporary directories with a pipeline config, and the processes that run in them.

pub mod auth_server;
pub mod endpoint;
pub mod kafka;
pub mod postgres;
pub mod proxy;
pub mod registry;
pub mod state_directory;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const FROM_STDIN: &str = "[source]\ntype = 'file'\npath = '-'\n";
pub const TO_STDOUT: &str = "[sink.out]\ntype = 'file'\npath = '-'\n";
pub const TO_DEAD_LETTERS: &str = "[dead_letter]\ntype = 'file'\npath = 'dead-letters'\n";
pub const ADMIN: &str = "[admin]\nlisten = '127.0.0.1:0'\n";

/// Dummy credentials that stop AWS clients from searching other credential providers.
pub const AWS_TEST_CREDENTIALS: [(&str, &str); 3] = [
    ("AWS_ACCESS_KEY_ID", "AKIDTEST"),
    ("AWS_SECRET_ACCESS_KEY", "aws-test-secret"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
];

pub fn get_env_number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

pub fn get_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn get_prebuilt_path(name: &str) -> PathBuf {
    get_repository_path(&format!("guests/prebuilt/{name}.wasm"))
}

/// Builds a command that runs `script` from tests/peers with the Python that has the third-party clients installed.
pub fn create_peer_command(script: &str) -> Command {
    let python =
        std::env::var("PEERS_PYTHON").expect("PEERS_PYTHON must be the path of a Python interpreter; dev/test sets it");
    let mut command = Command::new(python);
    command
        .arg(get_repository_path("tests/peers").join(script))
        .envs(AWS_TEST_CREDENTIALS)
        .env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

/// Polls `probe` until it returns a value. The timeout only prevents a failing test from hanging.
#[track_caller]
pub fn wait_for<T>(description: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < Duration::from_secs(90), "timed out after 90 s waiting for {description}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for(description, || condition().then_some(()));
}

pub fn parse_json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}

pub struct TestDirectory(tempfile::TempDir);

#[derive(Debug)]
pub struct ProcessOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl TestDirectory {
    /// Creates a directory with `pipeline` as the contents of p.toml.
    pub fn new(pipeline: &str) -> TestDirectory {
        let directory = TestDirectory(tempfile::tempdir().unwrap());
        directory.write_file("p.toml", pipeline);
        directory
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> &TestDirectory {
        fs::write(self.get_path(name), contents).unwrap();
        self
    }

    /// Atomically replaces `name` with a copy of `source_path`.
    pub fn install_file(&self, name: &str, source_path: impl AsRef<Path>) -> &TestDirectory {
        fs::copy(source_path, self.get_path("installing")).unwrap();
        fs::rename(self.get_path("installing"), self.get_path(name)).unwrap();
        self
    }

    /// Returns an empty string if the file does not exist.
    pub fn read_file(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.get_path(name)).unwrap_or_default()).into_owned()
    }

    pub fn create_command(&self, arguments: &str) -> Command {
        self.create_wrapped_command(&[], arguments)
    }

    /// Builds a command that runs wasmweir through the `wrapper` program.
    pub fn create_wrapped_command(&self, wrapper: &[&str], arguments: &str) -> Command {
        let mut argv = wrapper.iter().copied().chain([env!("CARGO_BIN_EXE_wasmweir")]).chain(arguments.split(' '));
        let mut command = Command::new(argv.next().unwrap());
        command.args(argv).current_dir(self.0.path()).env("WASMWEIR_CACHE", env!("CARGO_TARGET_TMPDIR"));
        command.envs(AWS_TEST_CREDENTIALS);
        command
    }

    pub fn run_command(&self, arguments: &str) -> ProcessOutput {
        self.run_with_stdin(arguments, "")
    }

    pub fn run_with_stdin(&self, arguments: &str, input: impl AsRef<[u8]>) -> ProcessOutput {
        let mut process = self.spawn_process(arguments);
        // The process may exit without reading stdin.
        let _ = process.child.stdin.take().unwrap().write_all(input.as_ref());
        process.wait()
    }

    pub fn spawn_process(&self, arguments: &str) -> Process {
        Process::start(self.create_command(arguments))
    }
}

impl ProcessOutput {
    #[track_caller]
    pub fn assert_exit_code(self, expected: i32) -> ProcessOutput {
        assert_eq!(
            self.exit_code,
            expected,
            "stdout:\n{}\nstderr:\n{}",
            self.stdout.chars().take(4000).collect::<String>(),
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn assert_success(self) -> ProcessOutput {
        self.assert_exit_code(0)
    }

    #[track_caller]
    pub fn assert_stderr_contains(self, expected: &str) -> ProcessOutput {
        assert!(self.stderr.contains(expected), "{expected:?} not found in stderr:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn assert_stdout_contains(self, expected: &str) -> ProcessOutput {
        assert!(self.stdout.contains(expected), "{expected:?} not found in stdout:\n{}", self.stdout);
        self
    }

    pub fn get_stdout_lines(&self) -> Vec<&str> {
        self.stdout.lines().collect()
    }

    /// Parses the last line of stdout as JSON.
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(self.stdout.lines().last().unwrap()).unwrap()
    }

    /// Returns `[records_in, emitted, filtered, poison]` from the `--json` output.
    pub fn get_record_counts(&self) -> [u64; 4] {
        get_record_counts(&self.parse_json())
    }
}

/// Returns `[records_in, emitted, filtered, poison]`, and asserts that `records_in` is the sum of the others.
#[track_caller]
pub fn get_record_counts(status: &Value) -> [u64; 4] {
    let counts = ["records_in", "emitted", "filtered", "poison"].map(|name| status[name].as_u64().unwrap());
    assert_eq!(counts[0], counts[1..].iter().sum::<u64>(), "{status}");
    counts
}

/// A child process that is killed on drop. The end of its stderr is printed if the test fails.
pub struct Process {
    pub child: Child,
    output_directory: tempfile::TempDir,
}

impl Process {
    pub fn start(command: Command) -> Process {
        Process::start_with_stdout(command, None)
    }

    pub fn start_with_stdout(mut command: Command, stdout: Option<Stdio>) -> Process {
        let output_directory = tempfile::tempdir().unwrap();
        let create_file = |name| File::create(output_directory.path().join(name)).unwrap();
        let child = command
            .stdin(Stdio::piped())
            .stdout(stdout.unwrap_or(create_file("out").into()))
            .stderr(create_file("err"))
            .spawn()
            .unwrap();
        Process { child, output_directory }
    }

    fn read_stream(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output_directory.path().join(name)).unwrap()).into_owned()
    }

    pub fn read_stdout(&self) -> String {
        self.read_stream("out")
    }

    pub fn read_stderr(&self) -> String {
        self.read_stream("err")
    }

    pub fn write_stdin(&mut self, text: impl AsRef<[u8]>) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_ref()).unwrap();
    }

    pub fn send_signal(&self, name: &str) {
        assert!(
            Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]).status().unwrap().success()
        );
    }

    #[track_caller]
    pub fn wait_for_log(&self, expected: &str) {
        wait_until(expected, || self.read_stderr().contains(expected));
    }

    /// Sends `GET path` to the admin server, and returns the response's status line and body.
    pub fn get_admin_response(&self, path: &str) -> (String, String) {
        let address = wait_for("the admin address", || {
            Some(self.read_stderr().split_once("on http://")?.1.split_once('\n')?.0.to_owned())
        });
        let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        (response.lines().next().unwrap().to_owned(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    pub fn get_status(&self) -> Value {
        serde_json::from_str(&self.get_admin_response("/status").1).unwrap()
    }

    /// Waits until `counter` in /status is at least `minimum`.
    #[track_caller]
    pub fn wait_for_counter(&self, counter: &str, minimum: u64) {
        wait_until(&format!("{counter} to reach {minimum}"), || {
            self.get_status()[counter].as_u64().unwrap() >= minimum
        });
    }

    /// Counts the partitions in /status whose state is `state`.
    pub fn count_partitions(&self, state: &str) -> usize {
        self.get_status()["partitions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|partition| partition["state"] == state)
            .count()
    }

    pub fn get_peak_rss_mib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
    }

    #[track_caller]
    pub fn wait(mut self) -> ProcessOutput {
        let status = wait_for("the process to exit", || self.child.try_wait().unwrap());
        ProcessOutput { exit_code: status.code().unwrap_or(-1), stdout: self.read_stdout(), stderr: self.read_stderr() }
    }

    #[track_caller]
    pub fn stop(self) -> ProcessOutput {
        self.send_signal("TERM");
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.read_stderr();
            eprintln!(
                "--- stderr of process {}:\n{}",
                self.child.id(),
                &log[log.ceil_char_boundary(log.len().saturating_sub(6000))..]
            );
        }
    }
}

/// Sets a stop flag on drop, so that helper threads also exit when the test panics.
pub struct SetOnDrop<'a>(pub &'a std::sync::atomic::AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, std::sync::atomic::Ordering::Relaxed);
    }
}
