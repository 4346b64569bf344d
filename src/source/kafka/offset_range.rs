//! A fixed range of offsets, which a source reads without a group or an offsets file.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::record::{Checkpoints, Offsets};

#[derive(Clone, Debug)]
pub struct OffsetRange {
    /// Commits advance them. Clones share them, so a source that is opened again after an error repeats nothing.
    pub(super) checkpoints: Arc<Mutex<Checkpoints>>,
    pub(super) ends: Offsets,
}

impl OffsetRange {
    /// Only the partitions of `ends` are read. One that `starts` omits is read from its first record.
    pub fn new(starts: Checkpoints, ends: Offsets) -> OffsetRange {
        OffsetRange { checkpoints: Arc::new(Mutex::new(starts)), ends }
    }
}

impl PartialEq for OffsetRange {
    fn eq(&self, other: &OffsetRange) -> bool {
        Arc::ptr_eq(&self.checkpoints, &other.checkpoints)
    }
}
