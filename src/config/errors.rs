//! Config errors, their locations and their formatting.

use std::fmt;
use std::path::PathBuf;

use console::style;

#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub file: PathBuf,
    /// 1-based. 0 refers to the whole file.
    pub line: usize,
}

#[derive(Debug)]
pub struct ConfigError {
    pub location: Location,
    pub message: String,
    pub help: Option<String>,
}

#[derive(Debug, Default)]
pub struct ConfigErrors(pub Vec<ConfigError>);

impl ConfigErrors {
    /// Returns `value` if it is present and there are no errors, otherwise the errors sorted by line.
    pub fn into_result<T>(mut self, value: Option<T>) -> Result<T, ConfigErrors> {
        self.0.sort_by_key(|error| error.location.line);
        value.filter(|_| self.0.is_empty()).ok_or(self)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            0 => write!(f, "{}", self.file.display()),
            line => write!(f, "{}:{line}", self.file.display()),
        }
    }
}

/// `{:#}` adds color if the terminal supports it.
impl fmt::Display for ConfigErrors {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let use_color = f.alternate() && console::colors_enabled_stderr();
        for (index, ConfigError { location, message, help }) in self.0.iter().enumerate() {
            let separator = if index == 0 { "" } else { "\n" };
            let error = style("error").red().bold().force_styling(use_color);
            write!(f, "{separator}{error}: {}: {message}", style(location).bold().force_styling(use_color))?;
            if let Some(help) = help {
                write!(f, "\n  {}: {help}", style("help").cyan().force_styling(use_color))?;
            }
        }
        if self.0.len() > 1 {
            write!(f, "\n{} errors in total", self.0.len())?;
        }
        Ok(())
    }
}

impl std::error::Error for ConfigErrors {}

/// Returns the candidate with the smallest edit distance to `input`, if `input` is plausibly a typo of it.
pub fn suggest_name<'a>(input: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let input = input.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| (strsim::osa_distance(&input, candidate), candidate));
    scored.filter(|(distance, candidate)| *distance <= candidate.len().div_ceil(4).min(4)).min().map(|best| best.1)
}
