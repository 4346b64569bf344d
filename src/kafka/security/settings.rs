//! Collects the settings of a `kafka` table and of the files that it references, under librdkafka's property names.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::{files, java, stores};
use crate::config::Item;
use crate::kafka::catalog::get_canonical_name;

/// In ascending precedence. The table's own keys have the highest.
pub const FILE_KEYS: [&str; 2] = ["properties_file", "credentials_file"];

/// Groups of mutually exclusive properties that configure the same certificate or key.
const EXCLUSIVE_KEYS: [&[&str]; 4] = [
    &["ssl.ca.location", "ssl.ca.pem", "ssl.truststore.location"],
    &["ssl.key.location", "ssl.key.pem", "ssl.keystore.location"],
    &["ssl.certificate.location", "ssl.certificate.pem", "ssl.keystore.location"],
    &["https.ca.location", "https.ca.pem"],
];

/// Whether a higher-precedence layer, queried with `is_set`, sets a property in the exclusive group of `name`.
pub fn is_overridden(name: &str, is_set: impl Fn(&str) -> bool) -> bool {
    EXCLUSIVE_KEYS.iter().any(|group| group.contains(&name) && group.iter().any(|key| is_set(key)))
}

/// A property and its source location.
#[derive(Clone)]
pub struct Setting<'a> {
    pub name: String,
    /// `None` if an error in the value has been reported.
    pub value: Option<String>,
    /// Derived from another setting; applies only if the property is not set explicitly.
    is_implied: bool,
    item: Item<'a>,
    /// The file that `item` references, and a description of the location in it.
    file_location: Option<(PathBuf, String)>,
}

impl<'a> Setting<'a> {
    pub(super) fn from_file(item: &Item<'a>, file: &Path, location: String, name: &str, value: &str) -> Setting<'a> {
        let (item, file_location) = (item.clone(), Some((file.to_owned(), location)));
        Setting { name: name.to_owned(), value: Some(value.to_owned()), is_implied: false, item, file_location }
    }

    pub(super) fn is_in_file(&self) -> bool {
        self.file_location.is_some()
    }

    /// Returns a new setting whose errors are reported at the location of `self`.
    pub(super) fn derive_setting(&self, name: &str, value: impl Into<String>) -> Setting<'a> {
        Setting { name: name.to_owned(), value: Some(value.into()), ..self.clone() }
    }

    pub(super) fn derive_implied_setting(&self, name: &str, value: &str) -> Setting<'a> {
        Setting { is_implied: true, ..self.derive_setting(name, value) }
    }

    pub fn report_invalid<T>(&self, message: impl Display) -> Option<T> {
        self.item.report_invalid(self.format_with_location(message))
    }

    pub fn report_invalid_with_help<T>(&self, message: impl Display, help: impl Display) -> Option<T> {
        self.item.report_invalid_with_help(self.format_with_location(message), help)
    }

    fn format_with_location(&self, message: impl Display) -> String {
        match &self.file_location {
            Some((file, location)) => format!("names {}, where {location} {message}", file.display()),
            None => message.to_string(),
        }
    }

    /// Returns the value as an absolute path. A relative path is resolved against the directory of the defining file.
    pub(super) fn resolve_path(&self) -> Option<String> {
        let defining_file =
            self.file_location.as_ref().map_or_else(|| self.item.get_location().file, |(file, _)| file.clone());
        let path = self.item.track_file(defining_file.parent().unwrap_or(Path::new("")).join(self.value.as_ref()?));
        match std::fs::metadata(&path).and_then(|_| std::path::absolute(&path)) {
            Ok(path) => Some(path.to_string_lossy().into_owned()),
            Err(error) => self.report_invalid(files::format_read_error(error)),
        }
    }
}

#[derive(Default)]
pub struct Settings<'a> {
    pub by_name: BTreeMap<String, Setting<'a>>,
    /// A config error prevented reading some settings.
    pub is_partial: bool,
    /// Whether the credentials file, if there is one, has an `ssl` block.
    pub credentials_use_tls: Option<bool>,
    implied: Vec<(String, Setting<'a>)>,
}

impl<'a> Settings<'a> {
    pub fn read(table: &Item<'a>) -> Settings<'a> {
        let mut entries = table.flatten_table(&|_, _| true).unwrap_or_default();
        let [properties, credentials] =
            FILE_KEYS.map(|key| entries.iter().position(|entry| entry.0 == key).map(|index| entries.remove(index).1));
        let mut settings = Settings::default();
        if let Some(item) = properties {
            settings.merge_layer(files::read_properties_file(&item));
        }
        if let Some(item) = credentials {
            let (layer, use_tls) = files::read_credentials_file(&item).unzip();
            settings.credentials_use_tls = use_tls;
            settings.merge_layer(layer);
        }
        let inline_settings = entries.into_iter().map(|(name, item)| {
            let read_value = if name.ends_with(".url") { Item::read_url_text } else { Item::read_scalar };
            let value = item.read_each(read_value).map(|values| values.join(","));
            Setting { name, value, is_implied: false, item, file_location: None }
        });
        settings.merge_layer(Some(inline_settings.collect()));
        for (name, setting) in std::mem::take(&mut settings.implied) {
            settings.by_name.entry(name).or_insert(setting);
        }
        // Runs after all layers are merged, because a store's password may be in a different layer than its location.
        settings.is_partial |= stores::convert_stores(&mut settings.by_name).is_none();
        settings
    }

    fn merge_layer(&mut self, layer: Option<Vec<Setting<'a>>>) {
        self.is_partial |= layer.is_none();
        let mut overrides = BTreeMap::new();
        for translated in layer.into_iter().flatten().map(java::translate_setting) {
            self.is_partial |= translated.is_none();
            for setting in translated.into_iter().flatten() {
                let name = get_canonical_name(&setting.name).unwrap_or(&setting.name).to_owned();
                if setting.is_implied {
                    self.implied.push((name, setting));
                    continue;
                }
                // In a file the last duplicate takes precedence, as in Java.
                if overrides.contains_key(&name) && !setting.is_in_file() {
                    setting.report_invalid::<()>(format!("sets `{name}` a second time"));
                }
                overrides.insert(name, setting);
            }
        }
        self.by_name.retain(|name, _| !is_overridden(name, |key| overrides.contains_key(key)));
        self.by_name.extend(overrides);
    }
}
