//! Selects one message type of a schema, as a framing or setting specifies it.

use prost_reflect::MessageDescriptor;

use super::link::LinkedSchema;

/// The maximum number of names that an error lists.
const MAX_LISTED_NAMES: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    /// Confluent's message indexes: a top-level message of the main file, then one nested in it, and so on.
    Indexes(Vec<usize>),
    /// Glue's index into all the main file's message types, map entries among them, sorted by full name.
    Sorted(usize),
    /// A full name, or an unambiguous suffix of one.
    Named(String),
    /// The main file's only top-level message.
    Only,
}

impl Selector {
    pub(super) fn find_message(&self, linked: &LinkedSchema) -> Result<MessageDescriptor, String> {
        match self {
            // A producer may count map entries differently than its schema suggests, but never sends one.
            Selector::Indexes(indexes) => {
                find_by_indexes(&linked.top_level_messages, indexes, linked.lists_map_entries)
                    .or_else(|| find_by_indexes(&linked.top_level_messages, indexes, !linked.lists_map_entries))
                    .ok_or_else(|| format!("the schema has no message at the indexes {indexes:?}"))
            }
            Selector::Sorted(index) => list_sorted(&linked.top_level_messages)
                .into_iter()
                .nth(*index)
                .ok_or_else(|| format!("the schema has no message at the index {index}")),
            Selector::Named(name) => find_by_name(linked, name),
            Selector::Only => match &linked.top_level_messages[..] {
                [only] => Ok(only.clone()),
                [] => Err("the schema has no message".to_owned()),
                candidates => {
                    Err(format!("the schema has several messages, so one must be named: {}", format_names(candidates)))
                }
            },
        }
    }
}

/// Confluent's Java client counts only the messages that the source declares explicitly, and `map<…>` declares none.
/// The Python client registers a descriptor, and counts its map entries too.
fn find_by_indexes(
    top_level_messages: &[MessageDescriptor],
    indexes: &[usize],
    counts_map_entries: bool,
) -> Option<MessageDescriptor> {
    let (&first, rest) = indexes.split_first()?;
    let found = rest.iter().try_fold(top_level_messages.get(first)?.clone(), |parent, &index| {
        parent.child_messages().filter(|child| counts_map_entries || !child.is_map_entry()).nth(index)
    });
    found.filter(|message| !message.is_map_entry())
}

fn list_sorted(top_level_messages: &[MessageDescriptor]) -> Vec<MessageDescriptor> {
    let (mut all, mut pending) = (Vec::new(), top_level_messages.to_vec());
    while let Some(message) = pending.pop() {
        pending.extend(message.child_messages());
        all.push(message);
    }
    all.sort_by(|a, b| a.full_name().cmp(b.full_name()));
    all
}

fn find_by_name(linked: &LinkedSchema, name: &str) -> Result<MessageDescriptor, String> {
    if let Some(message) = linked.pool.get_message_by_name(name.trim_start_matches('.')) {
        return Ok(message);
    }
    let (main_messages, suffix) = (list_sorted(&linked.top_level_messages), format!(".{name}"));
    let has_suffix = |message: &MessageDescriptor| message.full_name().ends_with(&suffix);
    let mut found: Vec<_> = main_messages.iter().filter(|&message| has_suffix(message)).cloned().collect();
    if found.is_empty() {
        found.extend(linked.pool.all_messages().filter(has_suffix));
    }
    match &found[..] {
        [only] => Ok(only.clone()),
        [] => Err(format!("the schema has no message {name:?}; it has {}", format_names(&main_messages))),
        candidates => Err(format!("{name:?} is ambiguous: it can refer to any of {}", format_names(candidates))),
    }
}

fn format_names(messages: &[MessageDescriptor]) -> String {
    let names: Vec<_> =
        messages.iter().filter(|message| !message.is_map_entry()).map(MessageDescriptor::full_name).collect();
    match names.len() {
        0 => "none".to_owned(),
        1..=MAX_LISTED_NAMES => names.join(", "),
        count => format!("{} and {} more", names[..MAX_LISTED_NAMES].join(", "), count - MAX_LISTED_NAMES),
    }
}
