//! Finds the scripts and the setup that flags name: among texts that came with the flags, as an
//! experiment's do, and otherwise on disk.

use std::collections::BTreeMap;
use std::path::Path;

use latchlab_sql::source;

use crate::error::Result;

/// Texts that stand in for files, by the files' names.
#[doc(hidden)]
#[derive(Clone, Default)]
pub struct InlineFiles(pub BTreeMap<String, String>);

impl InlineFiles {
    pub(crate) fn exists(&self, name: &str) -> bool {
        self.0.contains_key(name) || Path::new(name).is_file()
    }

    /// Returns the name that messages give a file, and its text.
    pub(crate) fn read(&self, path: &Path) -> Result<(String, String)> {
        let inline = path.to_str().and_then(|name| self.0.get(name));
        Ok((source::name(path), inline.cloned().map_or_else(|| source::read(path), Ok)?))
    }
}
