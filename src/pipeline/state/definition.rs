//! What a table's entries mean. It is stored with them, so that a changed step never mixes old and new state.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::bail;

use crate::state::{EntryType, FORMAT_VERSION, NO_EXPIRY, Store, TableId, split_expiry};

#[derive(Clone, Debug, PartialEq)]
pub struct Definition(pub BTreeMap<String, String>);

impl Definition {
    /// Its key in a changelog.
    pub const KEY: [u8; 1] = [EntryType::Definition as u8];

    pub fn new(settings: BTreeMap<String, String>) -> Definition {
        Definition(settings).with("format", FORMAT_VERSION)
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Definition {
        self.0.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn encode_value(&self) -> Vec<u8> {
        let json = serde_json::to_vec(&self.0).expect("a map of strings is JSON");
        [&NO_EXPIRY.to_le_bytes(), &json[..]].concat()
    }

    pub fn decode_value(value: &[u8]) -> Option<Definition> {
        serde_json::from_slice(split_expiry(value)?.1).ok().map(Definition)
    }

    pub fn read(store: &Store, id: TableId) -> anyhow::Result<Option<Definition>> {
        let mut value = Vec::new();
        store.read_value(&id.build_prefix(EntryType::Definition), &mut value)?;
        Ok(Definition::decode_value(&value))
    }

    pub fn write(&self, store: &mut Store, id: TableId) {
        store.write_value(&id.build_prefix(EntryType::Definition), Some(&self.encode_value()), false);
    }

    /// Fails unless `stored` equals `self`. `step` and the pipeline's `file` are for the message.
    pub fn check_stored(&self, stored: Option<&Definition>, step: &str, file: &Path) -> anyhow::Result<()> {
        let help = Definition::format_reset_help(step, file);
        let Some(stored) = stored else {
            bail!("step {step} has no stored state, although the source has committed offsets{help}");
        };
        if stored.0.get("format") != self.0.get("format") {
            bail!("the state of step {step} has the format of a later release; upgrade wasmweir");
        }
        let Some(name) = self.0.keys().chain(stored.0.keys()).find(|&name| self.0.get(name) != stored.0.get(name))
        else {
            return Ok(());
        };
        let [old, new] = [stored, self].map(|it| it.0.get(name).map_or("none".into(), |value| format!("{value:?}")));
        bail!(
            "the `{}` of step {step} has changed from {old} to {new}, which its state does not fit{help}",
            name.escape_debug()
        )
    }

    /// The last line of an error.
    pub fn format_reset_help(step: &str, file: &Path) -> String {
        format!("\n  help: to continue with an empty state, run `wasmweir state {} {step} --reset`", file.display())
    }
}
