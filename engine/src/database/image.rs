//! A temporary database's data, set aside so that many fresh databases can start from it.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use latchlab_cpu::Native;

use super::Database;
use crate::catalog::CatalogRecord;
use crate::error::{Error, Result};
use crate::instance::{Capacity, Config, ControlFile, DbState};
use crate::settings::Settings;
use crate::storage::{DataFile, Directory, FileSet, Xid};

/// A read-only copy of a database's tables, held in nameless files.
pub struct Image {
    control: ControlFile,
    files: FileSet,
    /// The files of the clog and of the multixacts.
    slru_files: Vec<File>,
}

fn cannot_copy(cause: io::Error) -> Error {
    Error::io("copy the commit log and the multixacts", cause)
}

impl Database {
    /// Turns a database that was made by [`temporary`](Self::temporary) into an [`Image`].
    pub fn into_image(self) -> Result<Image> {
        if self.instance.kept.is_some() || self.instance.files.iter().any(DataFile::is_restored) {
            return Err(Error::invalid("only a new, temporary database can become an image"));
        }
        let connection = self.connect()?;
        let (cx, txn) = (connection.backend.cx(), &connection.backend.txn);
        connection.return_reserved_values()?;
        // Syncing now keeps the kernel from writing the data out during a later measurement.
        self.instance.checkpoint(&connection.backend, DbState::Closed)?;
        let kept @ [commit_log, ..] = self.instance.txn_files.kept();
        let has_commits = commit_log.bytes()? > 0;
        let slru_files: io::Result<_> = kept.iter().map(|kept| kept.file().try_clone()).collect();
        let (next_xid, multixacts) = txn.checkpoint(cx, false)?;
        let first_xid = Xid(self.instance.settings.first_xid.0).or_next_valid();
        let control = ControlFile {
            redo: self.instance.log().inserted(cx),
            next_xid: if has_commits { next_xid } else { first_xid },
            multixacts: Some(multixacts),
            properties: self.instance.properties.clone(),
            catalog: CatalogRecord::new(
                &Native,
                &self.instance.tables,
                &self.instance.foreign_keys,
                &self.instance.files,
            )?,
            ..ControlFile::new(first_xid, self.instance.ring_bytes)
        };
        drop(connection);
        Ok(Image {
            control,
            files: self.instance.files,
            slru_files: slru_files.map_err(cannot_copy)?,
        })
    }
}

impl Image {
    /// Creates a temporary database that starts with the image's data. Any settings but `first_xid`
    /// may differ. A page is copied only when it is first written, so restoring is immediate.
    pub fn restore(
        &mut self,
        directory: &Path,
        settings: &Settings,
        capacity: &Capacity,
    ) -> Result<Database> {
        let (config, directory) =
            (Config::new(settings, capacity)?, Directory::temporary(directory));
        let mut db = Database::assemble(
            &Native,
            directory,
            &self.control,
            Some(&self.files),
            settings,
            config,
        )?;
        for (original, copy) in self.slru_files.iter_mut().zip(db.instance.txn_files.kept()) {
            original
                .rewind()
                .and_then(|()| io::copy(original, &mut copy.file()))
                .map_err(cannot_copy)?;
        }
        db.instance.start_log(&db.connect()?.backend, self.control.redo, 1)?;
        db.instance.complete_catalog(&Native)?;
        Ok(db)
    }
}
