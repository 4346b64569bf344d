//! Remembers rejected modules across restarts, since a start has no predecessor to compare them with.
//!
//! Each has an empty marker file in the cache directory, named by the pipeline file's path and the module's digest.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::process::Plan;
use crate::record::Poison;

/// The digests of the modules that a plan has started with although an earlier run rejected them.
#[derive(Default)]
pub struct RejectedModules(Vec<String>);

impl RejectedModules {
    /// Also logs a warning for each.
    pub(super) fn find(pipeline_file: &Path, plan: &Plan) -> RejectedModules {
        let mut digests = Vec::new();
        for (_, module) in plan.iter_modules() {
            if let Some(marker) = find_marker_path(pipeline_file, module.digest()).filter(|path| path.exists()) {
                tracing::warn!(
                    module = module.digest(),
                    "{} was rejected or rolled back in an earlier run, so its first failure halts the partition\n  \
                     help: deploy another version; to accept this one, send SIGHUP, or delete {} and restart",
                    module.label(),
                    marker.display()
                );
                digests.push(module.digest().to_owned());
            }
        }
        RejectedModules(digests)
    }

    pub fn contains_digest(&self, digest: &str) -> bool {
        self.0.iter().any(|rejected| rejected == digest)
    }

    /// Makes the failures of these modules halt their partition.
    pub fn escalate_failures(&self, poisons: &mut [Poison]) {
        for poison in poisons {
            if poison.module.as_deref().is_some_and(|digest| self.contains_digest(digest)) {
                poison.reason += "; an earlier run rejected this module or rolled it back";
                poison.must_halt = true;
            }
        }
    }
}

pub fn store_rejection(pipeline_file: &Path, digest: &str) {
    let Some(marker) = find_marker_path(pipeline_file, digest) else { return };
    if let Err(error) = marker.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&marker, "")) {
        tracing::warn!("cannot record the rejection of module {digest} in {}: {error}", marker.display());
    }
}

pub fn has_rejection(pipeline_file: &Path, digest: &str) -> bool {
    find_marker_path(pipeline_file, digest).is_some_and(|path| path.exists())
}

pub fn delete_rejection(pipeline_file: &Path, digest: &str) {
    if let Some(marker) = find_marker_path(pipeline_file, digest).filter(|path| path.exists())
        && let Err(error) = fs::remove_file(&marker)
    {
        tracing::warn!("cannot delete {}: {error}", marker.display());
    }
}

fn find_marker_path(pipeline_file: &Path, digest: &str) -> Option<PathBuf> {
    let path_digest = Sha256::digest(std::path::absolute(pipeline_file).ok()?.as_os_str().as_bytes());
    let name = format!("{}-{digest}", hex::encode(&path_digest[..8]));
    Some(crate::files::find_cache_directory()?.join("wasmweir-rejected").join(name))
}
