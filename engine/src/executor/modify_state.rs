//! What a connection keeps from one write to the next.

use latchlab_cpu::Cpu;
use latchlab_cpu::Ordering::Relaxed;

use super::foreign_key::AfterTriggers;
use super::found_rows::FoundRows;
use super::plan::ScanLimit;
use crate::buffer::Ring;
use crate::catalog::{Relation, Table};
use crate::heap::{BatchKind, InsertMethod, PruningKind, Target};
use crate::instance::Instance;
use crate::storage::{FileId, RowId};

/// Dead tuples are reported in batches, so that a relation's count does not become a contended
/// cache line.
const DEAD_TUPLES_PER_REPORT: u32 = 16;

/// What a connection remembers about one heap.
#[derive(Clone, Default)]
struct HeapState {
    target: Target,
    unreported_dead_tuples: u32,
    /// The tuples that the current transaction has inserted. They become dead if it rolls back.
    inserted: u64,
    /// The number of the last `COPY` into this heap.
    last_copy: u64,
}

/// A connection's insert targets, counts of dead tuples and reusable scratch space.
pub struct ModifyState {
    batch: BatchKind,
    use_fsm: bool,
    pruning: PruningKind,
    ring: Ring,
    /// Whether each `COPY` starts with an empty ring.
    statement_rings: bool,
    /// The number of the current `COPY`, counted from 1.
    copy: u64,
    /// Indexed by the heap's file id.
    heaps: Vec<HeapState>,
    /// The heaps that the current transaction has inserted into.
    filled: Vec<FileId>,
    /// The partition and position of each row of a batch.
    pub routes: Vec<(u32, u32)>,
    pub scan_limit: ScanLimit,
    /// The rows that a statement is to change.
    pub found: Vec<(usize, RowId)>,
    pub found_rows: FoundRows,
    /// A row's key in each index, before its update.
    pub old_keys: Vec<Option<i64>>,
    pub triggers: AfterTriggers,
}

fn heap_state(heaps: &mut Vec<HeapState>, heap: FileId) -> &mut HeapState {
    let index = heap.0 as usize;
    if index >= heaps.len() {
        heaps.resize(index + 1, HeapState::default());
    }
    &mut heaps[index]
}

impl ModifyState {
    pub fn new(instance: &Instance) -> Self {
        Self {
            batch: instance.settings.extension_batch,
            use_fsm: instance.settings.use_fsm,
            pruning: instance.settings.pruning,
            ring: Ring::for_bulk_write(&instance.shared.pool),
            statement_rings: instance.settings.statement_rings,
            copy: 0,
            heaps: Vec::new(),
            filled: Vec::new(),
            routes: Vec::new(),
            scan_limit: ScanLimit::default(),
            found: Vec::new(),
            found_rows: FoundRows::default(),
            old_keys: Vec::new(),
            triggers: AfterTriggers::default(),
        }
    }

    /// Notes that a statement is about to insert its first batch.
    pub fn begin_copy(&mut self) {
        self.copy += 1;
        if self.statement_rings {
            self.ring.clear();
        }
    }

    /// How to look for free space in a heap, and the page to try first.
    #[inline]
    pub fn insert_target(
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
        let heap = heap_state(&mut self.heaps, relation.heap.rows);
        if is_copy && std::mem::replace(&mut heap.last_copy, self.copy) != self.copy {
            heap.target.begin_copy(self.batch);
        }
        (method, &mut heap.target)
    }

    #[inline]
    pub fn count_inserted(&mut self, relation: &Relation, rows: usize) {
        let heap = heap_state(&mut self.heaps, relation.heap.rows);
        if heap.inserted == 0 {
            self.filled.push(relation.heap.rows);
        }
        heap.inserted += rows as u64;
    }

    /// Counts dead tuples that only vacuum can wholly remove.
    pub fn count_dead_tuples(&mut self, cpu: &impl Cpu, relation: &Relation, versions: u32) {
        let unreported =
            &mut heap_state(&mut self.heaps, relation.heap.rows).unreported_dead_tuples;
        *unreported += versions;
        if *unreported >= DEAD_TUPLES_PER_REPORT {
            relation.dead_tuples.fetch_add(cpu, std::mem::take(unreported).into(), Relaxed);
        }
    }

    /// Counts the transaction's inserts so far as dead tuples. After a rollback to a savepoint the
    /// count may be too high, which only brings a vacuum forward.
    pub fn count_aborted(&mut self, cpu: &impl Cpu, instance: &Instance) {
        for relation in
            instance.tables.iter().flat_map(Table::relations).filter(|_| !self.filled.is_empty())
        {
            if let inserted @ 1.. = heap_state(&mut self.heaps, relation.heap.rows).inserted {
                relation.dead_tuples.fetch_add(cpu, inserted, Relaxed);
            }
        }
        self.forget_inserted();
    }

    #[inline(always)]
    fn forget_inserted(&mut self) {
        while let Some(heap) = self.filled.pop() {
            heap_state(&mut self.heaps, heap).inserted = 0;
        }
    }

    #[inline(always)]
    pub fn end_transaction(&mut self) {
        self.forget_inserted();
    }
}
