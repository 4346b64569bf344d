//! A table from a file of CSV or JSON lines, which is reloaded when it changes.

use std::io::BufRead;
use std::time::Duration;

use super::Loader;
use super::config::FileTable;
use super::csv::read_csv;
use super::snapshot::Snapshot;
use super::text::TextReader;
use crate::config::{ConfigError, Location};
use crate::files::read_fingerprint;
use crate::table::{RowStore, TableStorage};

/// A file counts as fully written once its fingerprint is equal in two consecutive polls.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A line number or 0 for the whole file, and what is wrong there.
pub type LineError = (usize, String);

impl FileTable {
    /// Returns when the loader stops.
    pub(super) fn watch_file(&self, loader: &mut Loader) -> anyhow::Result<()> {
        let (mut loaded, mut observed, mut had_final_newline) = (None, read_fingerprint(&self.path), false);
        while loader.is_running() {
            let previous = std::mem::replace(&mut observed, read_fingerprint(&self.path));
            if observed == previous && loaded != Some(observed) {
                let result = self.read_rows(&loader.storage, &mut had_final_newline);
                if read_fingerprint(&self.path) == observed {
                    loaded = Some(observed);
                    match result {
                        Ok(rows) => loader.publish_rows(rows),
                        Err(error) => loader.report_failure(convert_error(error)),
                    }
                }
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// `had_final_newline` is about the last version that was read successfully.
    pub(super) fn read_rows(
        &self,
        storage: &TableStorage,
        had_final_newline: &mut bool,
    ) -> Result<RowStore, ConfigError> {
        self.parse_file(storage, had_final_newline).map_err(|(line, message)| ConfigError {
            location: Location { file: self.path.clone(), line },
            message,
            help: None,
        })
    }

    fn parse_file(&self, storage: &TableStorage, had_final_newline: &mut bool) -> Result<RowStore, LineError> {
        let (mut text, mut snapshot) = (TextReader::open(&self.path), Snapshot::new(&self.key, storage));
        let head = String::from_utf8_lossy(text.peek_bytes()).into_owned();
        let result = match head.trim_start().as_bytes() {
            [] => Err((1, "the file is empty".to_owned())),
            [b'[', rest @ ..] if matches!(rest.trim_ascii_start(), [b'{' | b']', ..]) => {
                Err((1, "the file is a JSON array, but needs one object per line, which `jq -c '.[]'` writes".into()))
            }
            [b'{', ..] => {
                let lines = (1..).zip((&mut text).lines().map(|line| line.expect("a `TextReader` cannot fail")));
                lines.filter(|line| !line.1.trim().is_empty()).try_for_each(|(number, line)| {
                    snapshot.add_json_row(line.as_bytes()).map_err(|reason| (number, format!("the row {reason}")))
                })
            }
            _ => read_csv(&head, &mut text, self, &mut snapshot),
        };
        // An error of the whole file is reported first, because it may have caused that of a row.
        let has_final_newline = text.finish().map_err(|message| (0, message))?;
        if *had_final_newline && !has_final_newline {
            return Err((0, "the file no longer ends with a line break, so it may be truncated".to_owned()));
        }
        result?;
        *had_final_newline = has_final_newline;
        Ok(snapshot.rows)
    }
}

pub fn convert_error(ConfigError { location, message, .. }: ConfigError) -> anyhow::Error {
    anyhow::anyhow!("{location}: {message}")
}
