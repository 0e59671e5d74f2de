//! From a plan to a database that is ready for its clients.

use std::sync::atomic::{AtomicBool, Ordering};

use latchlab_engine::{Database, ErrorKind};

use super::audit::Audit;
use crate::error::Result;
use crate::event::{Event, Observer};
use crate::filesystem::Filesystem;
use crate::pgbench::Tables;
use crate::placement::Placement;
use crate::plan::Plan;
use crate::sizing::{Room, Sizes};
use crate::store::{self, Store};

/// A plan that is known to fit the machine. Every refusal comes here, before anything changes.
pub(super) struct Footing<'a> {
    pub plan: &'a Plan,
    pub store: Store<'a>,
    pub sizes: Sizes,
    pub placement: Placement,
    pub filesystem: Filesystem,
}

impl<'a> Footing<'a> {
    pub fn new(plan: &'a Plan, store: Store<'a>) -> Result<Self> {
        let (room, filesystem) = Room::read(&plan.location)?;
        let placement = Placement::new(plan)?;
        let sizes = Sizes::fit(plan, &store, Tables::new(&store.layout).size()?, room, &placement)?;
        Ok(Self { plan, store, sizes, placement, filesystem })
    }

    pub fn open(&self) -> Result<Database> {
        self.store.open(&self.sizes.settings, &self.sizes.capacity)
    }
}

pub(super) struct Setup<'a> {
    pub footing: Footing<'a>,
    pub database: Database,
}

impl Setup<'_> {
    /// Loads pgbench's tables and runs the plan's SQL, unless that is done already.
    pub fn load(&mut self, cancel: &AtomicBool, observer: Observer) -> Result<Audit> {
        let mut audit = self.load_pgbench(cancel, observer)?;
        let Some(sql) = self.footing.plan.setup.as_ref().filter(|_| !audit.skipped) else {
            return Ok(audit);
        };
        if !sql.has_run_on(&self.database) {
            match sql.run(&mut self.database, self.footing.plan.machine.is_some(), cancel) {
                Err(_) if cancel.load(Ordering::Relaxed) => audit.skipped = true,
                ran => ran?,
            }
            audit.needs_stock = !audit.skipped;
        }
        Ok(audit)
    }

    /// Returns what the tables hold.
    fn load_pgbench(&mut self, cancel: &AtomicBool, observer: Observer) -> Result<Audit> {
        let (store, database) = (&self.footing.store, &mut self.database);
        let is_cancelled = || cancel.load(Ordering::Relaxed);
        let (tables, mut audit) = (Tables::new(&store.layout), Audit::default());
        if store::is_loaded(database, &store.layout) {
            audit.pgbench = tables.expected();
            audit.needs_stock = true;
            return Ok(audit);
        }
        match tables.load(database, &mut |done| {
            observer(Event::Loading(done));
            !is_cancelled()
        }) {
            Err(error) if error.kind() == ErrorKind::Interrupted => audit.skipped = true,
            loaded => {
                audit.pgbench = loaded?;
                store.mark_loaded(database)?;
            }
        }
        Ok(audit)
    }

    /// Adds the workloads' own tables, and fills the pool.
    pub fn ready(&mut self, mut audit: Audit, cancel: &AtomicBool) -> Result<Audit> {
        if let Some(bulk) = self.footing.sizes.workload.bulk.filter(|_| !audit.skipped) {
            audit.bulk = bulk.create(&mut self.database)?;
        }
        audit.enter_setup(&self.database)?;
        if audit.needs_stock {
            audit.take_stock(&self.database, &mut || cancel.load(Ordering::Relaxed))?;
        }
        if !audit.skipped {
            self.database.admin().prewarm()?;
        }
        Ok(audit)
    }
}
