//! Where a database's files live.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use latchlab_cpu::{Cpu, Native};

use crate::error::{Error, Result};

/// Takes a file's `flock`, and waits two seconds for it. A process that was killed holds its locks
/// until the kernel has freed its memory, which is well after `kill` returns.
pub fn lock_patiently(file: &File) -> std::result::Result<(), TryLockError> {
    for _ in 0..200 {
        match file.try_lock() {
            // The holder is a real process, even beside a simulation.
            Err(TryLockError::WouldBlock) => Native.sleep(Duration::from_millis(10)),
            settled => return settled,
        }
    }
    file.try_lock()
}

/// A folder of named files that this process has locked, or a place for nameless ones.
pub struct Directory {
    path: PathBuf,
    /// The folder itself, under `flock`. That leaves nothing in it, and ends with the process.
    lock: Option<File>,
}

impl Directory {
    /// Files here have no names, so the system reclaims them however the process ends.
    pub fn temporary(path: &Path) -> Self {
        Self { path: path.to_owned(), lock: None }
    }

    /// Takes a folder that exists for this process alone.
    pub fn lock(path: &Path) -> Result<Self> {
        let shown = path.display();
        // Tested first, since opening a pipe would wait.
        if !path.is_dir() {
            return Err(Error::invalid(format_args!("{shown} is not a folder")));
        }
        let folder =
            File::open(path).map_err(|cause| Error::io(format_args!("open {shown}"), cause))?;
        match lock_patiently(&folder) {
            Ok(()) => Ok(Self { path: path.to_owned(), lock: Some(folder) }),
            Err(TryLockError::WouldBlock) => {
                Err(Error::invalid(format_args!("{shown} is in use by another process")))
            }
            Err(TryLockError::Error(cause)) => Err(Error::io(format_args!("lock {shown}"), cause)),
        }
    }

    /// Makes a folder and those above it, where they are missing.
    pub fn make(cpu: &impl Cpu, path: &Path, fsync: bool) -> Result<()> {
        let make = || {
            let path = std::path::absolute(path)?;
            let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
            if missing > 0 {
                fs::create_dir_all(&path)?;
            }
            let mut changed = path.ancestors().skip(1).take(missing).filter(|_| fsync);
            changed.try_for_each(|parent| cpu.sync_directory(parent))
        };
        make().map_err(|cause| Error::io(format_args!("create {}", path.display()), cause))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether its files have names, and outlast the process.
    pub fn is_kept(&self) -> bool {
        self.lock.is_some()
    }

    /// What messages call the file `name`, which holds `contents`.
    pub fn label(&self, name: &str, contents: &str) -> String {
        if self.is_kept() {
            format!("{contents} ({})", self.path.join(name).display())
        } else {
            format!("{contents} (a temporary file in {})", self.path.display())
        }
    }

    pub fn failed(&self, action: &str, name: &str, cause: io::Error) -> Error {
        Error::io(format_args!("{action} {}", self.path.join(name).display()), cause)
    }

    /// The names in the folder, in order.
    pub fn names(&self) -> Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        let mut names: Vec<_> = fs::read_dir(&self.path)
            .and_then(|entries| entries.map(|entry| entry.map(name)).collect())
            .map_err(|cause| Error::io(format_args!("list {}", self.path.display()), cause))?;
        names.sort();
        Ok(names)
    }

    /// A file with no name.
    pub fn create(&self) -> Result<File> {
        tempfile::tempfile_in(&self.path).map_err(|cause| {
            Error::io(format_args!("create a file in {}", self.path.display()), cause)
        })
    }

    /// An empty file, which takes `name` if the directory is kept.
    pub fn create_as(&self, cpu: &impl Cpu, name: &str) -> Result<File> {
        if !self.is_kept() {
            return self.create();
        }
        cpu.create_file(&self.path.join(name)).map_err(|cause| self.failed("create", name, cause))
    }

    /// A file that must exist, and its length.
    pub fn open(&self, name: &str, contents: &str) -> Result<(File, u64)> {
        let opened = File::options().read(true).write(true).open(self.path.join(name));
        opened.and_then(|file| file.metadata().map(|about| (file, about.len()))).map_err(|cause| {
            if cause.kind() == io::ErrorKind::NotFound {
                Error::corrupt(format_args!("{} is missing", self.label(name, contents)))
            } else {
                self.failed("open", name, cause)
            }
        })
    }

    pub fn rename(&self, cpu: &impl Cpu, from: &str, to: &str) -> Result<()> {
        cpu.rename(&self.path.join(from), &self.path.join(to))
            .map_err(|cause| self.failed("replace", to, cause))
    }

    pub fn remove(&self, cpu: &impl Cpu, name: &str) -> Result<()> {
        cpu.remove_file(&self.path.join(name)).map_err(|cause| self.failed("remove", name, cause))
    }

    /// Makes the names durable.
    pub fn sync(&self, cpu: &impl Cpu) -> Result<()> {
        cpu.sync_directory(&self.path)
            .map_err(|cause| Error::io(format_args!("sync {}", self.path.display()), cause))
    }
}

impl Drop for Directory {
    /// Closing is not enough: a child that another thread has just forked shares the lock.
    fn drop(&mut self) {
        if let Some(folder) = &self.lock {
            let _ = folder.unlock();
        }
    }
}
