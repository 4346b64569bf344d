//! A parsed schema: a list of types that reference each other by index, which allows recursion.

use std::collections::HashMap;

use super::decimal::Decimal;
use super::time::Time;
use crate::schema::label::Label;

pub type NodeId = usize;

/// An explicit tag is faster to branch on than a niche-encoded one.
#[repr(u8)]
pub enum Node {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    /// The `uuid` logical type on a `fixed`. On a `string`, it is parsed as `String`.
    Uuid,
    Decimal(Decimal),
    Time(Time),
    Enum(NameTable<()>),
    Array(NodeId),
    Map(NodeId),
    Record(NameTable<Field>),
    /// A union of null and one other type.
    Optional {
        null_index: usize,
        inner: NodeId,
        /// The branch name of `inner`.
        name: Box<str>,
    },
    Union(NameTable<NodeId>),
}

pub struct Field {
    pub id: NodeId,
    /// The default as JSON in schema notation. It is not validated against the type.
    pub default: Option<Box<str>>,
}

/// A record's fields, an enum's symbols or a union's branches, by index and by name.
pub struct NameTable<T> {
    pub entries: Vec<Entry<T>>,
    indexes: HashMap<Box<[u8]>, usize>,
}

pub struct Entry<T> {
    pub name: Box<str>,
    pub label: Label,
    pub item: T,
}

impl<T> NameTable<T> {
    /// Each label is the quoted name between `prefix` and `suffix`. The error is a duplicate name.
    pub fn new(items: Vec<(&str, T)>, prefix: &str, suffix: &str) -> Result<Self, String> {
        let mut table = NameTable { entries: Vec::with_capacity(items.len()), indexes: HashMap::new() };
        for (name, item) in items {
            if table.indexes.insert(name.as_bytes().into(), table.entries.len()).is_some() {
                return Err(name.to_owned());
            }
            table.entries.push(Entry { name: name.into(), label: Label::new(prefix, name, suffix), item });
        }
        Ok(table)
    }

    /// Returns the index of `name`. `index_hint` is checked before the hash lookup.
    #[inline]
    pub fn find_index(&self, name: &[u8], index_hint: usize) -> Option<usize> {
        match self.entries.get(index_hint) {
            Some(entry) if entry.name.as_bytes() == name => Some(index_hint),
            _ => self.indexes.get(name).copied(),
        }
    }
}
