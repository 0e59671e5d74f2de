//! A look at kept data that changes nothing.

use std::path::Path;

use super::Database;
use crate::error::Result;
use crate::instance::{Control, State};
use crate::storage::{Directory, PAGE_BYTES};
use crate::units::ByteSize;

/// What a data directory held at its last checkpoint.
pub struct Stored(Control);

impl Database {
    /// Describes the data in `directory`, or returns `None` if that is missing or empty.
    ///
    /// A folder that is not ours, is of a newer format or stays in use for two seconds is
    /// [`Invalid`](crate::ErrorKind::Invalid).
    pub fn inspect(directory: &Path) -> Result<Option<Stored>> {
        if matches!(directory.try_exists(), Ok(false)) {
            return Ok(None);
        }
        Ok(Control::read(&Directory::lock(directory)?)?.map(Stored))
    }
}

impl Stored {
    /// What [`Admin::set_property`](crate::Admin::set_property) stored.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.0.properties.get(name).map(String::as_str)
    }

    /// The size of its tables and indexes.
    pub fn size(&self) -> ByteSize {
        let blocks: u64 = self.0.catalog.files().map(|file| u64::from(file.blocks)).sum();
        ByteSize(blocks.saturating_mul(PAGE_BYTES as u64))
    }

    /// How many files its tables and indexes keep open.
    pub fn files(&self) -> usize {
        self.0.catalog.files().count()
    }

    /// Whether it was not closed, so that opening it replays the log and empties unlogged tables.
    pub fn needs_recovery(&self) -> bool {
        self.0.state != State::Closed
    }
}

impl std::fmt::Debug for Stored {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stored").field("properties", &self.0.properties).finish_non_exhaustive()
    }
}
