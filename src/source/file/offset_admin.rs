//! The stored offset of a file source, which is a line number.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};

use super::{FileConfig, ReadProgress, verify_stored_line};
use crate::record::{Checkpoint, Checkpoints, Offsets, Partition};
use crate::source::offset_admin::{Bounds, OffsetAdmin, RESET_CONTEXT, to_checkpoints};
use crate::source::offsets_file::OffsetsFile;

pub struct FileOffsetAdmin {
    path: PathBuf,
    offsets_file: PathBuf,
    partition: Partition,
}

impl FileOffsetAdmin {
    pub fn new(config: &FileConfig) -> anyhow::Result<FileOffsetAdmin> {
        let (Some(path), Some(offsets_file)) = (config.path.clone(), config.offsets_file.clone()) else {
            bail!("a file source without `offsets_file` stores no offsets");
        };
        let metadata = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(metadata.is_file(), "{} is not a regular file, so it has no offsets", path.display());
        Ok(FileOffsetAdmin { path, offsets_file, partition: config.get_partition() })
    }

    fn open_input(&self) -> anyhow::Result<File> {
        File::open(&self.path).with_context(|| format!("cannot read {}", self.path.display()))
    }

    fn measure_input(&self) -> anyhow::Result<ReadProgress> {
        Ok(ReadProgress::read_to_end(&mut BufReader::new(self.open_input()?))?.0)
    }
}

impl OffsetAdmin for FileOffsetAdmin {
    fn describe_store(&self) -> String {
        format!("file {}", self.offsets_file.display())
    }

    fn fetch_bounds(&self) -> anyhow::Result<Bounds> {
        Ok(Bounds::from([(self.partition.clone(), 1..self.measure_input()?.line_count as i64 + 1)]))
    }

    fn find_offsets_at(&self, _: &Bounds, _: jiff::Timestamp) -> anyhow::Result<Offsets> {
        bail!("the offset of a file source is a line number, and cannot be found by time")
    }

    fn read_checkpoints(&self) -> anyhow::Result<Checkpoints> {
        let (source_id, offsets) = OffsetsFile::read_offsets(&self.offsets_file)?;
        let Some(stored) = offsets.get(&self.partition) else { return Ok(Checkpoints::new()) };
        let line = verify_stored_line(source_id.as_deref(), Some(stored), self.open_input()?)?;
        Ok(Checkpoints::from([(self.partition.clone(), Checkpoint::from(line.unwrap_or(1)))]))
    }

    fn write_offsets(&self, offsets: &Offsets) -> anyhow::Result<()> {
        let mut file = OffsetsFile::open(&self.offsets_file, Arc::new(|| ())).context(RESET_CONTEXT)?;
        file.source_id = Some(self.measure_input()?.format_source_id());
        file.write_offsets(to_checkpoints(offsets))
    }
}
