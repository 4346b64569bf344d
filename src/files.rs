//! File operations that sources, sinks and tools share.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, poll};

/// Waits instead of failing with `WouldBlock`. A parent process can leave a pipe or terminal non-blocking, and the
/// flag cannot be cleared here because that process shares it.
pub struct Blocking<T>(pub T);

impl<T: AsFd> Blocking<T> {
    fn retry_when_ready<R>(
        &mut self,
        flags: PollFlags,
        mut call: impl FnMut(&mut T) -> io::Result<R>,
    ) -> io::Result<R> {
        loop {
            match call(&mut self.0) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.0, flags)], None))?;
                }
                result => return result,
            }
        }
    }
}

impl<T: AsFd + Read> Read for Blocking<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry_when_ready(PollFlags::IN, |input| input.read(buffer))
    }
}

impl<T: AsFd + Write> Write for Blocking<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry_when_ready(PollFlags::OUT, |output| output.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.retry_when_ready(PollFlags::OUT, Write::flush)
    }
}

/// A new or renamed file survives a power failure only after its directory has been synced too.
pub fn sync_parent_directory(file: &Path) -> std::io::Result<()> {
    std::fs::File::open(std::path::absolute(file)?.parent().unwrap_or(file))?.sync_all()
}

/// Whether two paths name one file, which need not exist yet.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let resolve = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        path.canonicalize().ok().or_else(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
    };
    a == b || resolve(a).is_some_and(|a| Some(a) == resolve(b))
}

/// Device, inode, length and ctime, which change when a file is rewritten, renamed or relinked. `None` if the metadata
/// cannot be read.
pub type FileFingerprint = Option<(u64, u64, u64, i64, i64)>;

pub fn read_fingerprint(path: &Path) -> FileFingerprint {
    let metadata = path.metadata().ok()?;
    Some((metadata.dev(), metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
}

/// Where compiled modules and other data that can be rebuilt are kept.
pub fn find_cache_directory() -> Option<std::path::PathBuf> {
    use etcetera::BaseStrategy;
    match std::env::var_os("WASMWEIR_CACHE") {
        Some(directory) => std::path::absolute(directory).ok(),
        None => Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("wasmweir")),
    }
}
