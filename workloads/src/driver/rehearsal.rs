//! Refuses a plan whose files use SQL that is not supported, before any data is loaded or changed.

use latchlab_engine::{Capacity, Database, Settings};
use latchlab_sql::Unsupported;

use crate::error::Result;
use crate::pgbench::Tables;
use crate::plan::Plan;
use crate::script::Script;
use crate::setup_sql::SetupSql;
use crate::store::StoredData;

/// Tries the setup and then every script on a twin of the database, whose tables are empty, and
/// lists all that is not supported in one error. `kept` is the database, if it has tables already.
pub(super) fn rehearse(plan: &Plan, store: &StoredData, kept: Option<&Database>) -> Result<()> {
    let setup = plan.setup.as_ref().filter(|sql| !kept.is_some_and(|kept| sql.has_run_on(kept)));
    if setup.is_none() && !plan.has_script_file() {
        return Ok(());
    }
    let mut settings = Settings::default();
    settings.set("shared_buffers", "1MB")?;
    let relations = store.files + 2 * store.layout.partitions as usize;
    let locks = 64 + relations + setup.map_or(0, SetupSql::new_locks);
    let folder = store.location.path();
    let folder = if folder.is_dir() { folder.into() } else { std::env::temp_dir() };
    let mut twin =
        Database::temporary(&folder, &settings, &Capacity::new(1).locks_per_client(locks))?;
    if let Some(kept) = kept {
        twin.admin().copy_catalog(kept)?;
    }
    Tables::new(&store.layout).create_missing(&mut twin)?;

    let mut found = Unsupported::default();
    if let Some(setup) = setup {
        setup.find_unsupported(&mut twin, &mut found);
    }
    for program in plan.all_scripts().filter_map(Script::program) {
        program.find_unsupported(&twin, &plan.variables, &mut found);
    }
    Ok(found.refuse()?)
}
