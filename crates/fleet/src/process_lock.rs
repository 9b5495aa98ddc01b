//! Proof that the process which ran in this pod before has ended.
//!
//! Each process holds a lock on one file of the pod's scratch volume until it ends, and writes its
//! replica ids there. Whoever gets the lock next knows that those replicas will never write again.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use tiphys_ownership::ReplicaId;

/// A process may end before it has evicted its predecessor, so some earlier ids are passed on.
const IDS_KEPT: usize = 8;
const LONGEST_FILE: u64 = 4_096;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

pub(crate) struct ProcessLock {
    /// Never closed, because requests may be in flight until the process has ended.
    file: &'static File,
    /// Names the kernel and the inode. A lock proves nothing about the ids in a copy of the file, or
    /// about a process on another machine that shares the volume.
    header: String,
    ids: Vec<ReplicaId>,
}

impl ProcessLock {
    /// Fails if another process holds the lock, or if `folder` cannot be written.
    pub fn take(folder: &Path, host: &str) -> io::Result<Self> {
        let mut options = File::options();
        let options = options.read(true).write(true).create(true).mode(0o600);
        let file = options.open(folder.join(format!("tiphys-{host}.lock")))?;
        file.try_lock()?;
        let (boot, metadata) = (fs::read_to_string(BOOT_ID)?, file.metadata()?);
        let header = format!("{} {}\n", boot.trim(), metadata.ino());
        let mut bytes = Vec::new();
        (&file).take(LONGEST_FILE).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.strip_prefix(&header).unwrap_or_default().lines();
        Ok(Self {
            ids: lines.filter_map(|line| line.parse().ok()).collect(),
            file: Box::leak(Box::new(file)),
            header,
        })
    }

    /// Before the first [`Self::record`], the replicas whose processes have ended.
    pub fn ids(&self) -> &[ReplicaId] {
        &self.ids
    }

    /// Notes an id of this process for the next one.
    pub fn record(&mut self, id: ReplicaId) -> io::Result<()> {
        if self.ids.contains(&id) {
            return Ok(());
        }
        self.ids.push(id);
        self.ids.drain(..self.ids.len().saturating_sub(IDS_KEPT));
        let lines = self.ids.iter().map(|id| format!("{id}\n"));
        let text = self.header.clone() + &lines.collect::<String>();
        self.file.write_all_at(text.as_bytes(), 0)?;
        self.file.set_len(text.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the ids that the process found.
    fn run_process(folder: &Path, id: u64) -> Vec<u64> {
        let mut lock = ProcessLock::take(folder, "pod").unwrap();
        let found = lock.ids().iter().map(|id| id.0).collect();
        lock.record(ReplicaId(id)).unwrap();
        assert!(ProcessLock::take(folder, "pod").is_err());
        lock.file.unlock().unwrap();
        found
    }

    #[test]
    fn the_next_holder_learns_the_last_ids() {
        let folder = tempfile::tempdir().unwrap();
        let found: Vec<_> = (0..12).map(|id| run_process(folder.path(), id)).collect();
        assert_eq!(found[..3], [vec![], vec![0], vec![0, 1]]);
        assert_eq!(found[11], Vec::from_iter(3..11));
    }

    #[test]
    fn a_copy_a_file_from_another_machine_and_a_damaged_one_prove_nothing() {
        let [first, second] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let path = |folder: &tempfile::TempDir| folder.path().join("tiphys-pod.lock");
        run_process(first.path(), 1);
        fs::copy(path(&first), path(&second)).unwrap();
        assert!(run_process(second.path(), 2).is_empty());

        let text = fs::read_to_string(path(&first)).unwrap();
        let boot = fs::read_to_string(BOOT_ID).unwrap();
        for content in [
            text.replace(boot.trim(), "another").into_bytes(),
            vec![0xff; 10_000],
        ] {
            fs::write(path(&first), content).unwrap();
            assert!(run_process(first.path(), 3).is_empty());
        }
        assert_eq!(run_process(first.path(), 4), [3]);
    }
}
