//! What a connection keeps from one write to the next.

use latchlab_cpu::Cpu;
use latchlab_cpu::Ordering::Relaxed;

use crate::backend::Backend;
use crate::buffer::Ring;
use crate::catalog::{Relation, Table};
use crate::error::Result;
use crate::heap::{BatchKind, Heap, HeapFiles, InsertMethod, PruningKind, Target};
use crate::instance::Instance;
use crate::storage::{FileId, RowId, Xid};

/// Dead versions are reported in batches, so that the count is no hot line of its own.
const GARBAGE_PER_REPORT: u32 = 16;

/// A connection's dealings with one heap.
#[derive(Clone, Default)]
struct HeapUse {
    target: Target,
    unreported_garbage: u32,
    /// By the current transaction. They become garbage if it rolls back.
    inserted: u64,
}

/// A row that one part of the transaction locked, and a subtransaction then ended.
pub struct TakenLock {
    pub heap: HeapFiles,
    pub id: RowId,
    pub locker: Xid,
    pub ender: Xid,
}

pub struct Writer {
    batch: BatchKind,
    use_fsm: bool,
    pruning: PruningKind,
    /// One ring serves all of a client's copies, as it would one long `COPY`.
    ring: Ring,
    /// By file id.
    heaps: Vec<HeapUse>,
    /// The heaps that the current transaction has inserted into.
    filled: Vec<FileId>,
    /// Oldest first, so those since any open savepoint come last.
    pub taken_locks: Vec<TakenLock>,
    /// The partition and position of each row of a batch.
    pub routes: Vec<(u32, u32)>,
    /// The rows that a statement is to change.
    pub found: Vec<(usize, RowId)>,
    /// The keys of a row before its update, by index.
    pub old_keys: Vec<Option<i64>>,
}

fn entry(heaps: &mut Vec<HeapUse>, heap: FileId) -> &mut HeapUse {
    let index = heap.0 as usize;
    if index >= heaps.len() {
        heaps.resize(index + 1, HeapUse::default());
    }
    &mut heaps[index]
}

impl Writer {
    pub fn new(instance: &Instance) -> Self {
        Self {
            batch: instance.settings.extension_batch,
            use_fsm: instance.settings.use_fsm,
            pruning: instance.settings.pruning,
            ring: Ring::for_bulk_write(&instance.shared.pool),
            heaps: Vec::new(),
            filled: Vec::new(),
            taken_locks: Vec::new(),
            routes: Vec::new(),
            found: Vec::new(),
            old_keys: Vec::new(),
        }
    }

    /// How and where to look for room in a heap.
    #[inline]
    pub fn placing(
        &mut self,
        relation: &Relation,
        is_copy: bool,
    ) -> (InsertMethod<'_>, &mut Target) {
        let method = InsertMethod {
            batch: self.batch,
            use_fsm: self.use_fsm,
            pruning: self.pruning,
            ring: is_copy.then_some(&self.ring),
        };
        (method, &mut entry(&mut self.heaps, relation.heap.rows).target)
    }

    #[inline]
    pub fn count_inserted(&mut self, relation: &Relation, rows: usize) {
        let heap = entry(&mut self.heaps, relation.heap.rows);
        if heap.inserted == 0 {
            self.filled.push(relation.heap.rows);
        }
        heap.inserted += rows as u64;
    }

    /// Counts versions that only vacuum can wholly remove.
    pub fn count_garbage(&mut self, cpu: &impl Cpu, relation: &Relation, versions: u32) {
        let unreported = &mut entry(&mut self.heaps, relation.heap.rows).unreported_garbage;
        *unreported += versions;
        if *unreported >= GARBAGE_PER_REPORT {
            relation.garbage.fetch_add(cpu, std::mem::take(unreported).into(), Relaxed);
        }
    }

    /// Gives rows back to their lockers, before the subtransactions from `first` on roll back.
    pub fn restore_locks<C: Cpu>(
        &mut self,
        instance: &Instance,
        backend: &Backend<'_, C>,
        first: Xid,
    ) -> Result<()> {
        while let Some(TakenLock { heap, id, locker, .. }) =
            self.taken_locks.pop_if(|taken| taken.ender >= first)
        {
            instance.make_log_room(backend)?;
            Heap { backend, files: heap }.restore_lock(id, locker)?;
        }
        Ok(())
    }

    /// Counts the transaction's inserts so far as garbage. After a rollback to a savepoint that may
    /// be too many, which only brings a vacuum forward.
    pub fn count_aborted(&mut self, cpu: &impl Cpu, instance: &Instance) {
        for relation in
            instance.tables.iter().flat_map(Table::relations).filter(|_| !self.filled.is_empty())
        {
            if let inserted @ 1.. = entry(&mut self.heaps, relation.heap.rows).inserted {
                relation.garbage.fetch_add(cpu, inserted, Relaxed);
            }
        }
        self.forget_inserted();
    }

    #[inline(always)]
    fn forget_inserted(&mut self) {
        while let Some(heap) = self.filled.pop() {
            entry(&mut self.heaps, heap).inserted = 0;
        }
    }

    #[inline(always)]
    pub fn end_transaction(&mut self) {
        self.forget_inserted();
        self.taken_locks.clear();
    }
}
