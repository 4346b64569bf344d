//! A table that tracks which keys were requested, and reports unknown and missing keys when it is dropped.

use std::cell::{Cell, RefCell};

use super::{Item, suggest_name};

pub struct Table<'a> {
    item: Item<'a>,
    entries: Vec<(&'a str, Item<'a>)>,
    known_keys: RefCell<Vec<&'static str>>,
    missing_keys: RefCell<Vec<&'static str>>,
    allows_any_key: Cell<bool>,
}

impl<'a> Table<'a> {
    pub(super) fn new(item: Item<'a>, entries: Vec<(&'a str, Item<'a>)>) -> Self {
        Table {
            item,
            entries,
            known_keys: RefCell::default(),
            missing_keys: RefCell::default(),
            allows_any_key: Cell::new(false),
        }
    }

    /// The table as an item, for errors that concern the whole table.
    pub fn item(&self) -> &Item<'a> {
        &self.item
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, key: &'static str) -> Option<Item<'a>> {
        if !self.is_known_key(key) {
            self.known_keys.borrow_mut().push(key);
        }
        self.entries.iter().find(|(name, _)| *name == key).map(|(_, item)| item.clone())
    }

    pub fn is_known_key(&self, key: &str) -> bool {
        self.known_keys.borrow().contains(&key)
    }

    pub fn get_required(&self, key: &'static str) -> Option<Item<'a>> {
        let item = self.get(key);
        if item.is_none() {
            self.missing_keys.borrow_mut().push(key);
        }
        item
    }

    /// Reads `key` if it is present. An invalid value is reported and also gives `None`.
    pub fn read_optional<T>(&self, key: &'static str, read: impl FnOnce(&Item<'a>) -> Option<T>) -> Option<T> {
        read(&self.get(key)?)
    }

    /// Reads `key`, and reports an error if it is missing.
    pub fn read_required<T>(&self, key: &'static str, read: impl FnOnce(&Item<'a>) -> Option<T>) -> Option<T> {
        read(&self.get_required(key)?)
    }

    /// Reads `type`, which determines the other valid keys.
    pub fn read_type(&self, kinds: &[&'static str]) -> Option<&'static str> {
        let choices: Vec<_> = kinds.iter().map(|&kind| (kind, kind)).collect();
        let kind = self.read_required("type", |item| item.read_choice(&choices));
        if let Some((_, item)) =
            self.iter_unknown_entries().find(|(name, _)| kind.is_none() && suggest_name(name, ["type"]).is_some())
        {
            item.report_invalid_with_help::<()>("is not a known key", "did you mean `type`?");
            self.missing_keys.borrow_mut().clear();
        }
        self.allows_any_key.set(kind.is_none());
        kind
    }

    /// Returns the only one of `keys` that is present. Reports an error if there are none or several.
    pub fn get_one_of(&self, keys: &[&'static str]) -> Option<(&'static str, Item<'a>)> {
        let mut present: Vec<_> = keys.iter().filter_map(|&key| Some((key, self.get(key)?))).collect();
        let list = keys.iter().map(|key| format!("`{key}`")).collect::<Vec<_>>().join(", ");
        let is_misspelled = |(name, item): &(&str, Item)| {
            (!item.is_table() || !self.known_keys.borrow().contains(name))
                && suggest_name(name, keys.iter().copied()).is_some()
        };
        match &present[..] {
            [_] => present.pop(),
            [] if self.entries.iter().any(is_misspelled) => None,
            [] => self.item.report_invalid(format!("requires one of {list}")),
            [_, (_, second), ..] => {
                second.report_invalid(format!("conflicts with `{}`: set only one of {list}", present[0].0))
            }
        }
    }

    /// Returns all entries in file order, for a table with user-defined keys. Disables the check for unknown keys.
    pub fn get_entries(&self) -> Vec<(&'a str, Item<'a>)> {
        self.allows_any_key.set(true);
        self.entries.clone()
    }

    fn iter_unknown_entries(&self) -> impl Iterator<Item = &(&'a str, Item<'a>)> {
        self.entries.iter().filter(|(name, _)| !self.known_keys.borrow().contains(name))
    }
}

impl Drop for Table<'_> {
    fn drop(&mut self) {
        let known_keys = self.known_keys.borrow().clone();
        for (name, item) in self.iter_unknown_entries().filter(|_| !self.allows_any_key.get()) {
            let suggestion = suggest_name(name, known_keys.iter().copied());
            // Report a misspelled key once, not as both an unknown and a missing key.
            self.missing_keys.borrow_mut().retain(|key| Some(*key) != suggestion);
            let help = match suggestion {
                Some(suggestion) => format!("did you mean `{suggestion}`?"),
                None => format!("valid keys are {}", known_keys.join(", ")),
            };
            item.report_invalid_with_help::<()>("is not a known key", help);
        }
        for key in self.missing_keys.take() {
            self.item.report_invalid::<()>(format!("requires `{key}`"));
        }
    }
}
