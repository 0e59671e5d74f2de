//! Inspecting a data directory without changing it.

use std::path::Path;

use super::Database;
use crate::error::Result;
use crate::instance::{ControlFile, DbState};
use crate::settings::Settings;
use crate::storage::{Directory, PAGE_BYTES};
use crate::units::ByteSize;

/// What a data directory held at its last checkpoint.
pub struct Stored(ControlFile);

impl Database {
    /// Describes the data in `directory`, or returns `None` if the folder is missing or empty.
    ///
    /// A folder that is not a latchlab data directory, has a newer format or stays in use for two
    /// seconds is [`Invalid`](crate::ErrorKind::Invalid).
    pub fn inspect(directory: &Path) -> Result<Option<Stored>> {
        if matches!(directory.try_exists(), Ok(false)) {
            return Ok(None);
        }
        Ok(ControlFile::read(&Directory::lock_for_reading(directory)?)?.map(Stored))
    }
}

impl Stored {
    /// What [`Admin::set_property`](crate::Admin::set_property) stored.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.0.properties.get(name).map(String::as_str)
    }

    /// The total size of the stored tables and indexes.
    pub fn size(&self) -> ByteSize {
        let blocks: u64 = self.0.catalog.files().map(|file| u64::from(file.blocks)).sum();
        ByteSize(blocks.saturating_mul(PAGE_BYTES as u64))
    }

    /// How many files the tables and indexes keep open while the database runs.
    pub fn files(&self) -> usize {
        self.0.catalog.files().count()
    }

    /// The default settings, with the size of the data's own log.
    #[doc(hidden)]
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        settings.set("max_wal_size", &format!("{}MB", self.0.ring_bytes >> 20))?;
        Ok(settings)
    }

    /// Whether the database was not closed, so that opening it will replay the WAL and empty
    /// unlogged tables.
    pub fn needs_recovery(&self) -> bool {
        self.0.state != DbState::Closed
    }
}

impl std::fmt::Debug for Stored {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stored").field("properties", &self.0.properties).finish_non_exhaustive()
    }
}
