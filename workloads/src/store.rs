//! Where a run's data lives, and what is there already.

use std::path::{Path, PathBuf};

use latchlab_engine::{ByteSize, Capacity, Database, Settings, Stored};
use latchlab_numa::host;

use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::pgbench;
use crate::plan::Plan;

/// The property that holds the [`Layout`]. A load sets it last, so it also marks the load as
/// finished.
const LAYOUT: &str = "pgbench";

/// Where the data lives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    /// In nameless files under this folder, which are gone however the run ends.
    Temporary(PathBuf),
    /// In this folder. A missing or empty folder is loaded, and a folder of latchlab's data is
    /// reopened.
    Kept(PathBuf),
}

impl Location {
    pub(crate) fn path(&self) -> &Path {
        let (Self::Temporary(path) | Self::Kept(path)) = self;
        path
    }

    /// The flag or environment variable by which the user chooses another location.
    pub(crate) fn knob(&self) -> &'static str {
        match self {
            Self::Temporary(_) => "TMPDIR",
            Self::Kept(_) => "--data-dir",
        }
    }
}

/// Looks at a folder of kept data, and changes nothing.
pub(crate) fn inspect(folder: &Path) -> latchlab_engine::Result<Option<Stored>> {
    // If the limit stays too low, opening the files reports the error.
    let _ = host::raise_open_file_limit();
    Database::inspect(folder)
}

/// The layout of the last finished load.
pub(crate) fn kept_layout(stored: &Stored, folder: &Path) -> Result<Option<Layout>> {
    stored.property(LAYOUT).map(serde_json::from_str).transpose().map_err(|cause| {
        Error::Refused(format!("{} was loaded by another version: {cause}", folder.display()))
    })
}

/// Whether pgbench's tables hold their rows. For unlogged tables the layout property is not proof:
/// a crash empties them, and may also interrupt their reload.
pub(crate) fn is_loaded(database: &Database, layout: &Layout) -> bool {
    let has_rows = |name| database.table(name).is_ok_and(|table| database.pages_of(table) > 0);
    database.property(LAYOUT).is_some()
        && (!layout.unlogged_tables
            || has_rows(pgbench::ACCOUNTS.name) && database.table(pgbench::HISTORY).is_ok())
}

/// A plan's location, before anything in it is changed.
pub(crate) struct StoredData<'a> {
    pub location: &'a Location,
    pub layout: Layout,
    /// The size of the tables that are there already. `files` is the number of their files.
    pub bytes: ByteSize,
    pub files: usize,
    /// Whether the data is restored from an image.
    pub is_restored: bool,
}

impl<'a> StoredData<'a> {
    /// Inspects the plan's location. Refuses a folder that is not latchlab's, or whose layout
    /// conflicts with the plan.
    pub fn find(plan: &'a Plan) -> Result<Self> {
        plan.validate()?;
        let location = &plan.location;
        let empty = Self {
            location,
            layout: Layout::new(plan),
            bytes: ByteSize(0),
            files: 0,
            is_restored: false,
        };
        let Location::Kept(folder) = location else { return Ok(empty) };
        let Some(stored) = inspect(folder)? else { return Ok(empty) };
        let layout = kept_layout(&stored, folder)?.unwrap_or(empty.layout);
        if let Some(conflict) = layout.conflict_with(plan) {
            return Err(Error::Refused(format!(
                "the data in {} has {conflict}; leave that flag out, or use another folder",
                folder.display()
            )));
        }
        Ok(Self { location, layout, bytes: stored.size(), files: stored.files(), ..empty })
    }

    /// Creates the database, or recovers it.
    pub fn open(&self, settings: &Settings, capacity: &Capacity) -> Result<Database> {
        let folder = match self.location {
            Location::Temporary(folder) => {
                return Ok(Database::temporary(folder, settings, capacity)?);
            }
            Location::Kept(folder) => folder,
        };
        let database = Database::open(folder, settings, capacity)?;
        // Check the layout again, because the folder was not locked between `find` and now.
        let layout = database.property(LAYOUT).and_then(|text| serde_json::from_str(text).ok());
        if layout.is_some_and(|layout: Layout| layout != self.layout) {
            database.close()?;
            let folder = folder.display();
            return Err(Error::Refused(format!(
                "another process has just loaded {folder}; run again"
            )));
        }
        Ok(database)
    }

    /// Notes that the load is finished.
    pub fn mark_loaded(&self, database: &mut Database) -> latchlab_engine::Result<()> {
        let layout = serde_json::to_string(&self.layout).expect("a layout is plain data");
        database.admin().set_property(LAYOUT, &layout)
    }

    /// Shuts kept data down cleanly, so that opening it needs no recovery.
    pub fn close(&self, database: Database) -> Result<()> {
        match self.location {
            Location::Temporary(_) => Ok(()),
            Location::Kept(_) => Ok(database.close()?),
        }
    }
}
