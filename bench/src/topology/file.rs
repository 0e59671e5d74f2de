//! The machine file of `--probe -o`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use latchlab_workloads::Machine;

use crate::exit::Failure;

/// Refuses a path before the probe runs, if [`write`] would most likely refuse it afterwards.
pub fn check(path: &Path) -> Result<(), Failure> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let cause = if path.symlink_metadata().is_ok() {
        "already exists; name another file"
    } else if folder.is_some_and(|folder| !folder.is_dir()) {
        "is in no folder that exists"
    } else {
        return Ok(());
    };
    Err(Failure::bad_input(format!("-o {} {cause}", path.display())))
}

/// Writes the machine to a new file. It never replaces a file, and removes the new file if the
/// write fails.
pub fn write(path: &Path, machine: &Machine) -> Result<(), Failure> {
    let message = |cause| format!("cannot write {}: {cause}", path.display());
    let mut file = File::create_new(path).map_err(|cause| Failure::bad_input(message(cause)))?;
    let written = file.write_all(machine.to_string().as_bytes()).and_then(|()| file.sync_all());
    written.map_err(|cause| {
        let _ = fs::remove_file(path);
        Failure::failed(message(cause))
    })
}
