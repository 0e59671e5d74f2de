//! The data directory, which holds a database's files.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use latchlab_cpu::{Cpu, Native};

use crate::error::{Error, Result};

/// Takes a file's `flock`, waiting up to two seconds for it. The wait is needed because a killed
/// process holds its locks until the kernel has freed its memory, well after `kill` returns.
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

/// A folder or file that the user may not write is a wrong request, and no failure of the disk.
fn error(action: impl Display, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            Error::invalid(Error::io(action, cause))
        }
        _ => Error::io(action, cause),
    }
}

/// Either a data directory that this process has locked, or a folder in which a temporary database
/// creates nameless files.
pub struct Directory {
    path: PathBuf,
    /// The folder itself, held under `flock`; `None` for a temporary database. Unlike a lock file,
    /// this lock leaves nothing in the folder and ends with the process.
    lock: Option<File>,
    /// Whether files are opened only for reading, and none is created.
    is_read_only: bool,
}

impl Directory {
    /// A folder for nameless files, which the kernel reclaims however the process ends.
    pub fn temporary(path: &Path) -> Self {
        Self { path: path.to_owned(), lock: None, is_read_only: false }
    }

    /// Locks an existing folder, so that no other process can open the same database.
    ///
    /// Follows `CreateDataDirLockFile` in `utils/init/miscinit.c`.
    #[doc(alias = "CreateDataDirLockFile")]
    pub fn lock(path: &Path) -> Result<Self> {
        let shown = path.display();
        // Test the type before opening, because opening a named pipe would block.
        if !path.is_dir() {
            return Err(Error::invalid(format_args!("{shown} is not a folder")));
        }
        let folder =
            File::open(path).map_err(|cause| error(format_args!("open {shown}"), cause))?;
        match lock_patiently(&folder) {
            Ok(()) => Ok(Self { path: path.to_owned(), lock: Some(folder), is_read_only: false }),
            Err(TryLockError::WouldBlock) => {
                Err(Error::invalid(format_args!("{shown} is in use by another process")))
            }
            Err(TryLockError::Error(cause)) => Err(error(format_args!("lock {shown}"), cause)),
        }
    }

    /// As [`lock`](Self::lock), for a reader that changes nothing.
    pub fn lock_for_reading(path: &Path) -> Result<Self> {
        let mut directory = Self::lock(path)?;
        directory.is_read_only = true;
        Ok(directory)
    }

    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// Creates a folder and any missing parents. With `fsync`, makes the new names durable.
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
        make().map_err(|cause| error(format_args!("create {}", path.display()), cause))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the directory's files have names, and so outlast the process.
    pub fn is_kept(&self) -> bool {
        self.lock.is_some()
    }

    /// Describes the file `name` for error messages. `contents` says what the file holds.
    pub fn label(&self, name: &str, contents: &str) -> String {
        if self.is_kept() {
            format!("{contents} ({})", self.path.join(name).display())
        } else {
            format!("{contents} (a temporary file in {})", self.path.display())
        }
    }

    pub fn failed(&self, action: &str, name: &str, cause: io::Error) -> Error {
        error(format_args!("{action} {}", self.path.join(name).display()), cause)
    }

    /// Lists the names in the folder, sorted.
    pub fn names(&self) -> Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        let mut names: Vec<_> = fs::read_dir(&self.path)
            .and_then(|entries| entries.map(|entry| entry.map(name)).collect())
            .map_err(|cause| error(format_args!("list {}", self.path.display()), cause))?;
        names.sort();
        Ok(names)
    }

    /// Creates a file with no name. For a reader it is empty, and cannot be written.
    pub fn create(&self) -> Result<File> {
        let file = if self.is_read_only {
            File::open("/dev/null")
        } else {
            tempfile::tempfile_in(&self.path)
        };
        file.map_err(|cause| error(format_args!("create a file in {}", self.path.display()), cause))
    }

    /// Creates an empty file. The file is called `name` in a data directory, and is nameless in a
    /// temporary database.
    pub fn create_as(&self, cpu: &impl Cpu, name: &str) -> Result<File> {
        if !self.is_kept() || self.is_read_only {
            return self.create();
        }
        cpu.create_file(&self.path.join(name)).map_err(|cause| self.failed("create", name, cause))
    }

    /// Opens a file and returns it with its length. A missing file is reported as corruption.
    pub fn open(&self, name: &str, contents: &str) -> Result<(File, u64)> {
        let opened =
            File::options().read(true).write(!self.is_read_only).open(self.path.join(name));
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

    /// Syncs the folder, which makes earlier creations, renames and removals durable.
    pub fn sync(&self, cpu: &impl Cpu) -> Result<()> {
        cpu.sync_directory(&self.path)
            .map_err(|cause| error(format_args!("sync {}", self.path.display()), cause))
    }
}

impl Drop for Directory {
    /// Unlocks explicitly. Closing the descriptor is not enough, because a child process that
    /// another thread has just forked shares the lock.
    fn drop(&mut self) {
        if let Some(folder) = &self.lock {
            let _ = folder.unlock();
        }
    }
}
