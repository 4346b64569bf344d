//! The keys of a store: a table's ID, an entry's type, and the rest. A changelog has them without the ID.

/// A hash of the table's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TableId([u8; TableId::LENGTH]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EntryType {
    /// The settings that give the other entries their meaning, as JSON.
    Definition = b'D' as isize,
    /// The state of the key that follows.
    Keyed = b'K' as isize,
    Metadata = b'M' as isize,
    /// A member of a `count_distinct` set.
    SetMember = b'S' as isize,
    /// A window or a module's timer. The time and the key follow, so that these entries sort by time.
    Timer = b'T' as isize,
}

/// A key with its table's ID.
#[derive(Clone, Copy)]
pub struct StoreKey<'a>(pub &'a [u8]);

impl TableId {
    pub const LENGTH: usize = 4;
    /// For entries that belong to no table.
    pub const LOCAL: TableId = TableId([0; TableId::LENGTH]);

    pub fn new(name: &str) -> TableId {
        TableId(twox_hash::XxHash32::oneshot(0, name.as_bytes()).max(1).to_be_bytes())
    }

    /// Replaces `out` with the store's key for `changelog_key`.
    #[inline]
    pub fn write_key(self, changelog_key: &[u8], out: &mut Vec<u8>) {
        out.clear();
        out.extend_from_slice(&self.0);
        out.extend_from_slice(changelog_key);
    }

    /// Replaces `out` with a key.
    #[inline]
    pub fn write_typed_key(self, entry_type: EntryType, rest: &[u8], out: &mut Vec<u8>) {
        self.write_key(&[entry_type as u8], out);
        out.extend_from_slice(rest);
    }

    #[inline]
    pub fn write_timer_key(self, time: i64, key: &[u8], out: &mut Vec<u8>) {
        self.write_typed_key(EntryType::Timer, &(time ^ i64::MIN).to_be_bytes(), out);
        out.extend_from_slice(key);
    }

    /// The start of all keys of `entry_type`.
    pub fn build_prefix(self, entry_type: EntryType) -> Vec<u8> {
        let mut prefix = Vec::new();
        self.write_typed_key(entry_type, &[], &mut prefix);
        prefix
    }
}

impl<'a> StoreKey<'a> {
    #[inline]
    pub fn is_in_table(self, id: TableId) -> bool {
        self.0.starts_with(&id.0)
    }

    #[inline]
    pub fn get_changelog_key(self) -> &'a [u8] {
        &self.0[TableId::LENGTH..]
    }

    #[inline]
    pub fn has_type(self, entry_type: EntryType) -> bool {
        self.0.get(TableId::LENGTH) == Some(&(entry_type as u8))
    }

    /// What follows the entry's type.
    pub fn get_rest(self) -> &'a [u8] {
        self.0.get(TableId::LENGTH + 1..).unwrap_or_default()
    }

    /// The time and the key of a timer entry.
    pub fn split_timer(self) -> Option<(i64, &'a [u8])> {
        let (time, key) = self.get_rest().split_first_chunk()?;
        Some((i64::from_be_bytes(*time) ^ i64::MIN, key))
    }
}
