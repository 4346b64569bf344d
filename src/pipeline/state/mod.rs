//! Connects keyed state to its storage: the internal topics, restores, commits and the local directory.

mod changelog;
mod definition;
mod driver;
mod handle;
mod layout;
mod probe;
mod reset;
mod restore;
mod settings;
mod stored;
mod topic_reader;
mod topics;
mod trial;

pub use changelog::ChangelogReader;
pub use definition::Definition;
pub(super) use driver::StateDriver;
pub(super) use handle::{LiveStates, StateHandle};
pub use layout::{PlannedTable, StateLayout, plan_tables};
pub use probe::probe_internal_topics;
pub use reset::reset_state;
pub use restore::{FILE_STORE_NAME, find_file_state_directory};
pub use settings::StateSettings;
pub use stored::{DefinitionStatus, StoredState, load_stored_state};
pub use topics::InternalTopics;
pub(super) use trial::{Entries, check_migrations, seed_processor};
