//! The set behind `count_distinct`. Each member is an entry that names the previous one, so adding a member takes constant
//! time whatever the size of the set, and the set can still be traversed.

use serde::{Deserialize, Serialize};

use crate::state::{EntryType, NO_EXPIRY, StateEntry, StateError, Table};

/// The members that closing one window deletes. Later ticks delete the rest, so that no transaction is too large.
const MAX_DELETIONS_AT_CLOSE: usize = 500;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DistinctSet {
    /// Valid once it has a member.
    id: u64,
    pub count: u64,
    /// Empty if it has none. Each member starts with a zero byte.
    last_member: Vec<u8>,
}

fn load_member(table: &Table, id: u64, member: &[u8]) -> Result<StateEntry, StateError> {
    let mut entry = StateEntry::default();
    table.load_entry(EntryType::SetMember, &[&id.to_be_bytes(), member].concat(), &mut entry)?;
    Ok(entry)
}

/// Deletes `last_member`, replaces it with the previous one, and returns it.
fn pop_member(table: &mut Table, id: u64, last_member: &mut Vec<u8>) -> Result<Option<Vec<u8>>, StateError> {
    if last_member.is_empty() {
        return Ok(None);
    }
    let mut entry = load_member(table, id, last_member)?;
    let previous = entry.get_payload().unwrap_or_default().to_vec();
    table.delete_entry(&mut entry);
    Ok(Some(std::mem::replace(last_member, previous)))
}

impl DistinctSet {
    pub fn add_value(&mut self, table: &mut Table, value: &[u8]) -> Result<(), StateError> {
        self.add_member(table, [&[0], value].concat())
    }

    fn add_member(&mut self, table: &mut Table, member: Vec<u8>) -> Result<(), StateError> {
        if self.count == 0 {
            table.metadata.set_count += 1;
            // Tools merge the state of all partitions.
            self.id = u64::from(table.partition_index) << 44 | table.metadata.set_count;
        }
        let mut entry = load_member(table, self.id, &member)?;
        if entry.get_payload().is_none() {
            table.save_entry(&mut entry, NO_EXPIRY, |out| out.extend_from_slice(&self.last_member));
            (self.count, self.last_member) = (self.count + 1, member);
        }
        Ok(())
    }

    pub fn merge_set(&mut self, table: &mut Table, mut other: DistinctSet) -> Result<(), StateError> {
        if other.count > self.count {
            std::mem::swap(self, &mut other);
        }
        while let Some(member) = pop_member(table, other.id, &mut other.last_member)? {
            self.add_member(table, member)?;
        }
        Ok(())
    }

    pub fn delete_members(self, table: &mut Table) -> Result<(), StateError> {
        table.metadata.closed_sets.push((self.id, self.last_member));
        delete_closed_members(table, (self.count as usize + 1).min(MAX_DELETIONS_AT_CLOSE))
    }
}

/// Deletes at most `max_count` members of the sets of closed windows.
pub fn delete_closed_members(table: &mut Table, max_count: usize) -> Result<(), StateError> {
    for _ in 0..max_count {
        let Some((id, mut last_member)) = table.metadata.closed_sets.pop() else { break };
        if pop_member(table, id, &mut last_member)?.is_some() {
            table.metadata.closed_sets.push((id, last_member));
        }
    }
    Ok(())
}
