//! The folder that `-o` names. One process writes to the folder at a time, and a reader sees only
//! whole files.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use latchlab_engine::{Cpu, Native, lock_patiently};

use crate::console;
use crate::exit::Failure;
use crate::report::{self, Format};
use crate::results::Results;
use crate::results::saved::{self, RESULTS};

pub const REPORT: &str = "report.html";
/// Each file is written under this name first. A kill may leave it behind.
const DRAFT: &str = ".latchlab-draft";

pub struct Folder {
    path: PathBuf,
    /// The open folder, which holds the lock. The lock ends with the process, and so is never
    /// stale.
    _handle: File,
    is_new: bool,
}

impl Folder {
    /// Locks the folder, after creating it if it is missing.
    pub fn lock(path: &Path) -> Result<Self, Failure> {
        let is_new = !path.exists();
        let handle = fs::create_dir_all(path).and_then(|()| File::open(path));
        let handle =
            handle.map_err(|cause| refusal(path, format!("is no usable folder: {cause}")))?;
        match lock_patiently(&handle) {
            // The previous holder of the lock was refused, and removed the empty folder that it had
            // created.
            Ok(()) if !path.exists() => Self::lock(path),
            Ok(()) => Ok(Self { path: path.into(), _handle: handle, is_new }),
            Err(TryLockError::WouldBlock) => {
                Err(refusal(path, "is in use by another comparison or survey"))
            }
            Err(TryLockError::Error(cause)) => {
                Err(refusal(path, format!("cannot be locked: {cause}")))
            }
        }
    }

    /// Returns the saved results to resume, if there are any. Refuses a folder in which a file
    /// would be overwritten.
    pub fn earlier(&self, resume: bool) -> Result<Option<Results>, Failure> {
        let holds = |name| self.path.join(name).symlink_metadata().is_ok();
        let cause = match (holds(RESULTS), resume) {
            (true, true) => return saved::load(&self.path).map(Some),
            (true, false) => match saved::load(&self.path) {
                // A comparison whose first run failed has left nothing to lose.
                Ok(earlier) if earlier.runs.is_empty() => return Ok(None),
                Ok(_) => "already holds results; add --resume, or name another folder".into(),
                Err(_) => format!("already holds a {RESULTS}; name another folder"),
            },
            (false, _) if holds(REPORT) => format!("already holds a {REPORT}; name another folder"),
            (false, true) if self.is_in_use() => {
                format!("is not empty, and has no {RESULTS} to resume")
            }
            (false, _) => return Ok(None),
        };
        Err(refusal(&self.path, cause))
    }

    /// Whether the folder holds anything but a draft.
    pub fn is_in_use(&self) -> bool {
        let mut entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name() != DRAFT)
    }

    pub fn save(&self, results: &Results) -> Result<(), Failure> {
        self.replace(RESULTS, &console::json_text(results)?)
    }

    pub fn save_report(&self, results: &Results) -> Result<(), Failure> {
        self.replace(REPORT, &report::render(results, Format::Html))
    }

    /// Writes a file whole, or leaves it as it was.
    pub fn replace(&self, name: &str, text: &str) -> Result<(), Failure> {
        let (draft, path) = (self.path.join(DRAFT), self.path.join(name));
        let write = || -> io::Result<()> {
            let _ = fs::remove_file(&draft);
            let mut file = File::create_new(&draft)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            Native.sync_directory(&self.path)
        };
        write().map_err(|cause| {
            let _ = fs::remove_file(&draft);
            Failure::failed(format!("cannot write {}: {cause}", path.display()))
        })
    }
}

impl Drop for Folder {
    /// Removes the folder if this process created it and it is still empty, so that a refused
    /// comparison leaves no folder behind.
    fn drop(&mut self) {
        if self.is_new {
            let _ = fs::remove_dir(&self.path);
        }
    }
}

fn refusal(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::bad_input(format!("-o {} {cause}", path.display()))
}
