//! A client's private record of its relation locks: PostgreSQL's `LOCALLOCK` table. Taking one of
//! these locks again touches no shared memory.

use super::tag::{LockMask, LockMode};
use crate::storage::FileId;

/// When a relation lock is released.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// When the statement ends. Only for `RowExclusive`.
    StatementEnds,
    /// When the transaction ends, or the current subtransaction rolls back.
    SubtransactionAborts,
    /// When the transaction ends.
    TransactionEnds,
}

/// How many locks a transaction had taken at some point, not counting those for one statement.
#[derive(Clone, Copy)]
pub struct LockCount(usize);

/// What the transaction holds on one relation.
#[derive(Clone, Copy, Default)]
pub struct LocalLock {
    /// The modes that were granted in the fast path. A strong locker may have moved them since.
    pub fast: LockMask,
    /// The modes that were granted in the shared table.
    pub in_table: LockMask,
    /// Whether `RowExclusive` is held only until the statement ends.
    is_for_statement: bool,
}

/// The relation locks that the transaction holds in the fast path or the shared table.
#[derive(Default)]
pub struct LocalLocks {
    /// Indexed by file id.
    by_relation: Vec<LocalLock>,
    /// The locks that outlast their statements, oldest first.
    lasting: Vec<(FileId, LockMode, Until)>,
    /// The relations that were locked for the current statement. Some may have been locked for
    /// longer since.
    for_statement: Vec<FileId>,
}

impl LocalLocks {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.lasting.is_empty() && self.for_statement.is_empty()
    }

    pub fn count(&self) -> LockCount {
        LockCount(self.lasting.len())
    }

    /// Returns whether the lock is held already, and if so makes it last at least as long as asked.
    #[inline(always)]
    pub fn renew(&mut self, relation: FileId, mode: LockMode, until: Until) -> bool {
        let Some(lock) = self.by_relation.get_mut(relation.0 as usize) else { return false };
        if lock.is_for_statement && mode == LockMode::RowExclusive && until != Until::StatementEnds
        {
            lock.is_for_statement = false;
            self.lasting.push((relation, mode, until));
        }
        lock.fast.contains(mode) || lock.in_table.contains(mode)
    }

    /// Records a lock that has been granted, in the fast path if `is_fast`.
    #[inline(always)]
    pub fn add(&mut self, relation: FileId, mode: LockMode, until: Until, is_fast: bool) {
        let index = relation.0 as usize;
        if index >= self.by_relation.len() {
            self.by_relation.resize(index + 1, LocalLock::default());
        }
        let lock = &mut self.by_relation[index];
        let modes = if is_fast { &mut lock.fast } else { &mut lock.in_table };
        *modes = modes.with(mode);
        if until == Until::StatementEnds {
            lock.is_for_statement = true;
            self.for_statement.push(relation);
        } else {
            self.lasting.push((relation, mode, until));
        }
    }

    /// Forgets one of the locks that were taken for the current statement, and returns it.
    #[inline(always)]
    pub fn pop_for_statement(&mut self) -> Option<(FileId, LockMode)> {
        loop {
            let relation = self.for_statement.pop()?;
            if std::mem::take(&mut self.by_relation[relation.0 as usize].is_for_statement) {
                return Some(self.forget(relation, LockMode::RowExclusive));
            }
        }
    }

    /// Forgets one of the locks that subtransactions have taken since `count`, and returns it.
    pub fn pop_since(&mut self, count: LockCount) -> Option<(FileId, LockMode)> {
        let later = self.lasting.get(count.0..)?;
        let place = later.iter().rposition(|&(.., until)| until == Until::SubtransactionAborts)?;
        let (relation, mode, _) = self.lasting.remove(count.0 + place);
        Some(self.forget(relation, mode))
    }

    fn forget(&mut self, relation: FileId, mode: LockMode) -> (FileId, LockMode) {
        let lock = &mut self.by_relation[relation.0 as usize];
        (lock.fast, lock.in_table) = (lock.fast.without(mode), lock.in_table.without(mode));
        (relation, mode)
    }

    /// Forgets every lock, and yields what was held on each relation. A relation may be yielded
    /// again, with no modes.
    #[inline(always)]
    pub fn drain(&mut self) -> impl Iterator<Item = (FileId, LocalLock)> {
        let lasting = self.lasting.drain(..).map(|(relation, ..)| relation);
        lasting
            .chain(self.for_statement.drain(..))
            .map(|relation| (relation, std::mem::take(&mut self.by_relation[relation.0 as usize])))
    }
}
