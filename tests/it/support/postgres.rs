//! A real Postgres server dedicated to one test, accessed through psql.

use std::path::PathBuf;
use std::process::Command;

use super::get_repository_path;

/// Dropping it stops the server and deletes its data.
pub struct Postgres {
    port: u16,
    url: String,
}

#[track_caller]
fn capture_stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

fn create_script_command(port: u16, action: &str) -> Command {
    let mut command = Command::new(get_repository_path("dev/postgres"));
    command.arg(action).env("PORT", port.to_string());
    command
}

impl Postgres {
    pub fn start(port: u16) -> Postgres {
        capture_stdout(&mut create_script_command(port, "stop"));
        Postgres { port, url: capture_stdout(&mut create_script_command(port, "start")) }
    }

    /// The connection URL, with the password and without query parameters.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Returns the CA file for the server certificate, which is issued for 127.0.0.1.
    pub fn get_ca_path(&self) -> PathBuf {
        std::env::temp_dir().join(format!("wasmweir-postgres-{}/ca.pem", self.port))
    }

    /// Returns one line per row, with columns separated by `|` and NULL as an empty string.
    #[track_caller]
    pub fn execute_sql(&self, statements: &str) -> String {
        let arguments = ["-XqAt", "-v", "ON_ERROR_STOP=1", self.url.as_str(), "-c", statements];
        capture_stdout(Command::new("psql").args(arguments).env("PGCLIENTENCODING", "UTF8"))
    }

    /// Sends SIGKILL to the server.
    pub fn kill(&self) {
        capture_stdout(&mut create_script_command(self.port, "kill"));
    }

    /// Restarts the server after `kill`, keeping its data.
    pub fn restart(&self) {
        capture_stdout(&mut create_script_command(self.port, "start"));
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = create_script_command(self.port, "stop").status();
    }
}
