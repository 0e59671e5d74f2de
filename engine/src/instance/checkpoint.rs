//! Checkpoints: bringing the files up to a point in the log, so that the log before it can be reused.

use std::fs::File;

use latchlab_cpu::{Cpu, Word};

use super::Instance;
use super::control::{COMMIT_LOG, Control, State};
use crate::backend::Backend;
use crate::catalog::CatalogRecord;
use crate::error::Result;
use crate::storage::{Directory, Lsn, Xid};
use crate::sync::{LwGuard, Mode};

/// `LWLock:Checkpoint`, and the redo point of the last checkpoint.
pub type Turn<'a, C> = LwGuard<'a, C, Word<Lsn>>;

/// What only a database with a control file needs.
pub struct Kept {
    /// That of this opening.
    pub epoch: u32,
    first_xid: Xid,
    /// A second handle, to measure it by.
    commit_log: File,
}

impl Kept {
    pub fn new(directory: &Directory, last: &Control, clog: &File) -> Result<Self> {
        let commit_log =
            clog.try_clone().map_err(|why| directory.failed("open", COMMIT_LOG, why))?;
        Ok(Self { epoch: last.epoch + 1, first_xid: last.first_xid, commit_log })
    }

    pub fn commit_log_bytes(&self, directory: &Directory) -> Result<u64> {
        let about = self.commit_log.metadata();
        about.map(|about| about.len()).map_err(|why| directory.failed("measure", COMMIT_LOG, why))
    }
}

impl Instance {
    /// Waits until no checkpoint is running, and keeps others from starting.
    pub fn checkpoint_turn<'a, C: Cpu>(&'a self, backend: &'a Backend<'_, C>) -> Turn<'a, C> {
        self.shared.checkpoint.acquire(backend.cx(), Mode::Exclusive)
    }

    pub fn checkpoint<C: Cpu>(&self, backend: &Backend<'_, C>, state: State) -> Result<()> {
        self.checkpoint_if(backend, state, || true)
    }

    /// Keeps the log from filling, by running a checkpoint or waiting for one. The caller holds no
    /// latch.
    #[inline(always)]
    pub fn make_log_room<C: Cpu>(&self, backend: &Backend<'_, C>) -> Result<()> {
        let is_crowded = || self.log().is_crowded(&backend.cx().cpu);
        if is_crowded() { self.checkpoint_if(backend, State::Open, is_crowded) } else { Ok(()) }
    }

    /// `is_needed` is asked once any checkpoint that is running has ended.
    #[cold]
    pub fn checkpoint_if<C: Cpu>(
        &self,
        backend: &Backend<'_, C>,
        state: State,
        is_needed: impl Fn() -> bool,
    ) -> Result<()> {
        let (log, cx, turn) = (self.log(), backend.cx(), self.checkpoint_turn(backend));
        log.check(&cx.cpu)?;
        if is_needed() {
            let redo = log.begin_checkpoint(cx);
            // After a failed sync the kernel may have dropped the pages, so a retry would prove nothing.
            log.flush(cx, redo)
                .and_then(|()| self.save(backend, redo, state))
                .inspect_err(|error| log.poison(&cx.cpu, error))?;
            log.recycle(cx, redo);
            turn.set(&cx.cpu, redo);
        }
        Ok(())
    }

    /// Makes every change before `redo` durable in the files, and then says so in the control file.
    pub fn save<C: Cpu>(&self, backend: &Backend<'_, C>, redo: Lsn, state: State) -> Result<()> {
        let (cx, cpu, fsync) = (backend.cx(), &backend.cx().cpu, self.settings.fsync);
        let next_xid = backend.txn.checkpoint(cx, fsync)?;
        backend.buffers.write_all()?;
        // Sizes are read before the syncs that make them true.
        let catalog = CatalogRecord::new(cpu, &self.tables, &self.files)?;
        for file in self.files.iter().filter(|_| fsync) {
            if file.is_logged() || state == State::Closed {
                file.sync(cpu)?;
            }
        }
        let Some(kept) = &self.kept else { return Ok(()) };
        let directory = self.files.directory();
        let commit_log_bytes = kept.commit_log_bytes(directory)?;
        if fsync {
            cpu.sync(&kept.commit_log).map_err(|why| directory.failed("sync", COMMIT_LOG, why))?;
        }
        self.log().check(cpu)?;
        let control = Control {
            state,
            redo,
            epoch: kept.epoch,
            ring_bytes: self.ring_bytes,
            first_xid: kept.first_xid,
            next_xid,
            commit_log_bytes,
            properties: self.properties.clone(),
            catalog,
        };
        control.write(cpu, directory, fsync)
    }

    /// Lets the log take records, from `end` on.
    pub fn start_log<C: Cpu>(&self, backend: &Backend<'_, C>, end: Lsn, epoch: u32) -> Result<()> {
        self.checkpoint_turn(backend).set(&backend.cx().cpu, end);
        self.log().start_at(backend.cx(), end, epoch)
    }
}
