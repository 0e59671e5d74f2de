//! The SQL that a plan runs once, after loading.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use latchlab_engine::Database;
use latchlab_numa::model::Model;
use latchlab_sql::{Batch, Unsupported};
use md5::{Digest, Md5};

use crate::error::{Error, Result};
use crate::files::InlineFiles;

/// The property that holds the fingerprint of the last setup to finish.
const FINISHED: &str = "setup";

/// A file of SQL that makes a script's tables. Two such files are equal if their texts are equal.
#[derive(Clone)]
pub struct SetupSql {
    batch: Arc<Batch>,
    fingerprint: String,
    name: String,
    text: Arc<str>,
}

impl SetupSql {
    /// Reads the file, and refuses a syntax error. A run refuses what is not supported, before it
    /// loads anything.
    pub fn read(path: &Path) -> Result<Self> {
        Self::among(path, &InlineFiles::default())
    }

    /// As [`read`](Self::read), but looks among `files` first.
    #[doc(hidden)]
    pub fn among(path: &Path, files: &InlineFiles) -> Result<Self> {
        let (name, text) = files.read(path)?;
        let batch = Batch::parse(name.clone(), &text)?;
        if let Some(left_open) = batch.warning() {
            return Err(Error::Refused(left_open));
        }
        let fingerprint = format!("{:032x}", u128::from_be_bytes(Md5::digest(&text).into()));
        Ok(Self { batch: batch.into(), fingerprint, name, text: text.into() })
    }

    /// The file's name and text.
    pub(crate) fn file(&self) -> (&str, &str) {
        (&self.name, &self.text)
    }

    /// The lock table entries to allow for the tables and indexes that the file creates.
    pub(crate) fn new_locks(&self) -> usize {
        self.batch.new_locks()
    }

    /// Adds the file's unsupported constructs to `found`, and creates its tables in `twin`.
    pub(crate) fn find_unsupported(&self, twin: &mut Database, found: &mut Unsupported) {
        self.batch.find_unsupported(twin, found);
    }

    pub(crate) fn has_run_on(&self, database: &Database) -> bool {
        database.property(FINISHED) == Some(&self.fingerprint)
    }

    /// Runs the file, and records its fingerprint in the database. On a modelled machine, `now()`
    /// returns the time at which the model's clock starts, so that the rows repeat.
    pub(crate) fn run(
        &self,
        database: &mut Database,
        is_modelled: bool,
        cancel: &AtomicBool,
    ) -> Result<()> {
        let dated = is_modelled.then(|| Batch::clone(&self.batch).at(Model::EPOCH));
        dated.as_ref().unwrap_or(&self.batch).run(database, &mut |_| Ok(()), cancel)?;
        Ok(database.admin().set_property(FINISHED, &self.fingerprint)?)
    }
}

impl PartialEq for SetupSql {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}
