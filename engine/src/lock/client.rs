//! One client's use of the lock manager.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use latchlab_cpu::Cpu;

use super::tag::{LockMode, LockTag, Modes};
use super::weak::MarkSlot;
use super::{LockManager, deadlock};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::FileId;
use crate::sync::{Awoken, ClientId, Context, LockName};

/// How long a client waits before it looks for a deadlock, as in PostgreSQL.
const DEADLOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// How often a strong locker looks at the marks that it is waiting for.
const MARK_POLL: Duration = Duration::from_millis(1);

/// The relation locks of the current transaction, so that taking one again touches nothing shared.
#[derive(Default)]
struct HeldRelations {
    /// By file id.
    modes: Vec<Modes>,
    /// Each relation that has any.
    relations: Vec<FileId>,
}

impl HeldRelations {
    #[inline(always)]
    fn of(&self, relation: FileId) -> Modes {
        self.modes.get(relation.0 as usize).copied().unwrap_or(Modes::NONE)
    }

    #[inline(always)]
    fn add(&mut self, relation: FileId, mode: LockMode) {
        let index = relation.0 as usize;
        if index >= self.modes.len() {
            self.modes.resize(index + 1, Modes::NONE);
        }
        if self.modes[index] == Modes::NONE {
            self.relations.push(relation);
        }
        self.modes[index] = self.modes[index].with(mode);
    }
}

pub struct LockClient<'db> {
    pub(super) manager: &'db LockManager,
    /// The relation whose extension lock is held.
    pub(super) extending: Cell<Option<FileId>>,
    marks: Option<&'db MarkSlot>,
    /// Those that are not marks.
    held: RefCell<HeldRelations>,
    transactions: Cell<u32>,
}

impl<'db> LockClient<'db> {
    pub fn new(manager: &'db LockManager, client: ClientId) -> Self {
        Self {
            manager,
            extending: Cell::new(None),
            marks: manager.weak.slots().get(client.index()),
            held: RefCell::default(),
            transactions: Cell::new(0),
        }
    }

    /// Takes the lock on the transaction's virtual id.
    #[inline(always)]
    pub fn begin_transaction<C: Cpu>(&self, cx: &Context<'_, C>) {
        if self.marks.is_none() {
            self.lock_virtual_id(cx);
        }
    }

    #[inline(never)]
    fn lock_virtual_id<C: Cpu>(&self, cx: &Context<'_, C>) {
        self.transactions.set(self.transactions.get().checked_add(1).unwrap_or(1));
        self.manager.fast_path.lock(cx, cx.id).set_transaction(self.transactions.get());
    }

    /// Locks a relation until the transaction ends.
    #[inline(always)]
    pub fn lock_relation<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        relation: FileId,
        mode: LockMode,
    ) -> Result<()> {
        let fast_path = &self.manager.fast_path;
        match self.marks {
            Some(marks) if mode.is_weak() && marks.mark(cx, relation, mode, fast_path) => Ok(()),
            _ => self.lock_relation_unmarked(cx, relation, mode),
        }
    }

    #[inline(never)]
    fn lock_relation_unmarked<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        relation: FileId,
        mode: LockMode,
    ) -> Result<()> {
        let (mut held, fast_path) = (self.held.borrow_mut(), &self.manager.fast_path);
        if held.of(relation).contains(mode) {
            return Ok(());
        }
        let fast = mode.is_weak()
            && fast_path.is_enabled()
            && fast_path.lock(cx, cx.id).grant(relation, mode);
        if fast {
            cx.counters.acquired(LockName::Relation);
        } else {
            // A wait may move marks to the table, and so add to what is held.
            drop(held);
            self.lock_relation_in_table(cx, relation, mode)?;
            held = self.held.borrow_mut();
        }
        held.add(relation, mode);
        Ok(())
    }

    #[inline(never)]
    fn lock_relation_in_table<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        relation: FileId,
        mode: LockMode,
    ) -> Result<()> {
        let (tag, LockManager { fast_path, table, .. }) =
            (LockTag::Relation(relation), self.manager);
        if mode.is_weak() {
            // The table lets a holder pass those who wait for it, but it cannot see a mark.
            if self.marks.is_some_and(|marks| marks.holds(&cx.cpu, relation)) {
                self.move_marks_to_table(cx)?;
            }
            return self.acquire(cx, tag, mode);
        }
        let locked = fast_path
            .begin_strong(cx, table, relation)
            .and_then(|()| self.outwait_marks(cx, relation, mode))
            .and_then(|()| self.acquire(cx, tag, mode));
        locked.inspect_err(|_| fast_path.end_strong(cx, relation))
    }

    /// Returns once no mark on a barred relation conflicts with `mode`.
    fn outwait_marks<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        relation: FileId,
        mode: LockMode,
    ) -> Result<()> {
        if self.marks.is_none() {
            return Ok(());
        }
        self.move_marks_to_table(cx)?;
        cx.cpu.heavy_fence();
        for slot in
            self.manager.weak.slots().iter().filter(|slot| slot.bars(&cx.cpu, relation, mode))
        {
            cx.timed_wait(LockName::Relation, || {
                while slot.bars(&cx.cpu, relation, mode) {
                    if !cx.sleep_interruptibly(MARK_POLL) {
                        return Err(interrupted());
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Nothing there can conflict with a mark, as whoever wants to is still waiting for it.
    fn move_marks_to_table<C: Cpu>(&self, cx: &Context<'_, C>) -> Result<()> {
        let Some(marks) = self.marks else { return Ok(()) };
        let held = &mut *self.held.borrow_mut();
        for (relation, mode) in marks.marks(&cx.cpu) {
            if !held.of(relation).contains(mode) {
                let key = LockTag::Relation(relation).key();
                let partition = self.manager.table.partition(cx, key.hash());
                partition.grant(partition.enter(key, cx.id)?, mode);
                held.add(relation, mode);
            }
        }
        marks.clear(&cx.cpu);
        Ok(())
    }

    /// Releases the virtual id and every relation.
    #[inline(always)]
    pub fn end_transaction<C: Cpu>(&self, cx: &Context<'_, C>) {
        if let Some(marks) = self.marks {
            marks.clear(&cx.cpu);
            if self.held.borrow().relations.is_empty() {
                return;
            }
        }
        self.release_unmarked(cx);
    }

    #[inline(never)]
    fn release_unmarked<C: Cpu>(&self, cx: &Context<'_, C>) {
        let fast_path = &self.manager.fast_path;
        fast_path.lock(cx, cx.id).set_transaction(0);

        let HeldRelations { modes, relations } = &mut *self.held.borrow_mut();
        if fast_path.is_enabled() && !relations.is_empty() {
            let slots = fast_path.lock(cx, cx.id);
            for relation in relations.iter() {
                modes[relation.0 as usize].0 &= !slots.release(*relation).0;
            }
        }
        // What is left was granted in the table, or moved there by a strong locker.
        for relation in relations.drain(..) {
            match std::mem::replace(&mut modes[relation.0 as usize], Modes::NONE) {
                Modes::NONE => {}
                in_table => self.release_relation_in_table(cx, relation, in_table),
            }
        }
    }

    #[inline(never)]
    fn release_relation_in_table<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        relation: FileId,
        modes: Modes,
    ) {
        let key = LockTag::Relation(relation).key();
        self.manager.table.partition(cx, key.hash()).release(key, modes);
        for _ in modes.iter().filter(|mode| !mode.is_weak()) {
            self.manager.fast_path.end_strong(cx, relation);
        }
    }

    /// Takes a lock in the shared table. The caller must not hold it in this mode already.
    pub fn acquire<C: Cpu>(&self, cx: &Context<'_, C>, tag: LockTag, mode: LockMode) -> Result<()> {
        if !self.request(cx, tag, mode, true)? {
            cx.timed_wait(tag.name(), || self.wait(cx, tag))?;
        }
        cx.counters.acquired(tag.name());
        Ok(())
    }

    /// As [`acquire`](Self::acquire), until the guard is dropped.
    pub fn hold<'a, C: Cpu>(
        &'a self,
        cx: &'a Context<'a, C>,
        tag: LockTag,
        mode: LockMode,
    ) -> Result<Held<'a, C>> {
        self.acquire(cx, tag, mode).map(|()| Held { locks: self, cx, tag, mode })
    }

    /// As [`acquire`](Self::acquire), but returns false instead of waiting.
    pub fn try_acquire<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        tag: LockTag,
        mode: LockMode,
    ) -> Result<bool> {
        let granted = self.request(cx, tag, mode, false)?;
        if granted {
            cx.counters.acquired(tag.name());
        }
        Ok(granted)
    }

    fn request<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        tag: LockTag,
        mode: LockMode,
        queue: bool,
    ) -> Result<bool> {
        let key = tag.key();
        let partition = self.manager.table.partition(cx, key.hash());
        let request = partition.enter(key, cx.id)?;
        let available = partition.is_available(request, mode);
        match (available, queue) {
            (true, _) => partition.grant(request, mode),
            (false, true) => partition.enqueue(request, mode),
            (false, false) => partition.tidy(key, request),
        }
        Ok(available)
    }

    fn wait<C: Cpu>(&self, cx: &Context<'_, C>, tag: LockTag) -> Result<()> {
        if let LockTag::Extend(_) = tag {
            // Its holder waits for no other heavyweight lock, so this wait always ends soon.
            cx.await_grant();
            return Ok(());
        }
        let (key, table) = (tag.key(), &self.manager.table);
        // One check is enough: a cycle that forms later is found by the client that closes it.
        let mut awoken = cx.await_grant_interruptibly(Some(DEADLOCK_TIMEOUT));
        if awoken == Awoken::TimedOut {
            if let Err(error) = self.move_marks_to_table(cx) {
                return if table.partition(cx, key.hash()).give_up(key) {
                    Err(error)
                } else {
                    Ok(())
                };
            }
            if deadlock::break_cycle(table, cx, key) {
                return Err(Error::new(ErrorKind::Deadlock, "deadlock detected"));
            }
            awoken = cx.await_grant_interruptibly(None);
        }
        if awoken == Awoken::Interrupted && table.partition(cx, key.hash()).give_up(key) {
            return Err(interrupted());
        }
        Ok(())
    }

    pub fn release<C: Cpu>(&self, cx: &Context<'_, C>, tag: LockTag, mode: LockMode) {
        let key = tag.key();
        self.manager.table.partition(cx, key.hash()).release(key, Modes::NONE.with(mode));
    }

    /// How many clients hold or wait for a lock.
    pub fn request_count<C: Cpu>(&self, cx: &Context<'_, C>, tag: LockTag) -> u32 {
        let key = tag.key();
        self.manager.table.partition(cx, key.hash()).request_count(key)
    }
}

fn interrupted() -> Error {
    Error::new(ErrorKind::Interrupted, "interrupted while waiting for a lock")
}

/// A lock in the shared table that does not last until the transaction ends.
#[must_use]
pub struct Held<'a, C: Cpu> {
    locks: &'a LockClient<'a>,
    cx: &'a Context<'a, C>,
    tag: LockTag,
    mode: LockMode,
}

impl<C: Cpu> Drop for Held<'_, C> {
    fn drop(&mut self) {
        self.locks.release(self.cx, self.tag, self.mode);
    }
}
