//! Range scans. A scan copies out a few entries at a time and finds its place again by key. So it
//! holds no content lock between batches, and splits and removals cannot mislead it.

use std::ops::ControlFlow;

use latchlab_cpu::Cpu;

use super::{BTree, ROOT};
use crate::btree_page::{IndexSearchVariant, IndexTuple, Link, Node, capacity};
use crate::error::Result;
use crate::storage::{Block, Lsn, RowId};

pub type Visit<'v, V = ()> = dyn FnMut(IndexTuple) -> Result<ControlFlow<(), V>> + 'v;

/// How many entries a scan copies out at a time, unless it reads whole leaves.
const FEW_ENTRIES: usize = 64;
/// The same for a lookup in a unique index, which has several entries only for one row's versions.
const FEW_VERSIONS: usize = 16;

/// What a visitor has learnt about an entry from the heap: PostgreSQL's `kill_prior_tuple`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    MayLive,
    /// No snapshot can see any of the entry's tuples, and a crash cannot change that.
    Dead,
}

/// What a visitor says of an entry when the scan is to go on.
pub trait EntryVerdict: Copy {
    /// Whether the scan skips killed entries, and kills those that the visitor finds dead.
    const KILLS: bool;

    fn is_dead(self) -> bool;
}

impl EntryVerdict for () {
    const KILLS: bool = false;

    fn is_dead(self) -> bool {
        false
    }
}

impl EntryVerdict for Liveness {
    const KILLS: bool = true;

    fn is_dead(self) -> bool {
        self == Self::Dead
    }
}

struct ScanBatch<const N: usize> {
    entries: [IndexTuple; N],
    count: usize,
    /// The leaf's LSN when the entries were copied, if the scan kills entries.
    lsn: Lsn,
}

impl<const N: usize> ScanBatch<N> {
    const EMPTY: Self =
        Self { entries: [IndexTuple { key: 0, row: RowId::NONE }; _], count: 0, lsn: Lsn(0) };

    /// Replaces the batch with a leaf's entries at `indexes`, as long as they are `in_range` and fit.
    /// Returns the first entry that does not fit.
    ///
    /// Follows `_bt_readpage` in `access/nbtree/nbtsearch.c`.
    #[doc(alias = "_bt_readpage")]
    fn refill<V: EntryVerdict, C: Cpu>(
        &mut self,
        node: &Node<'_, C>,
        indexes: impl Iterator<Item = usize>,
        in_range: impl Fn(i64) -> bool,
    ) -> Option<IndexTuple> {
        let mut entries = indexes
            .map(|index| (index, node.entry(index)))
            .take_while(|(_, entry)| in_range(entry.key))
            .filter(|&(index, _)| !(V::KILLS && node.is_killed(index)))
            .map(|(_, entry)| entry);
        self.count = 0;
        if V::KILLS {
            self.lsn = node.lsn();
        }
        for (place, entry) in self.entries.iter_mut().zip(&mut entries) {
            *place = entry;
            self.count += 1;
        }
        if self.count == N { entries.next() } else { None }
    }

    /// Visits the batch's entries, and then kills those that the visitor found dead.
    fn show<V: EntryVerdict, C: Cpu>(
        &mut self,
        (tree, leaf): (&BTree<'_, C>, Block),
        visit: &mut Visit<'_, V>,
    ) -> Result<ControlFlow<()>> {
        let (entries, mut dead, mut flow) =
            (&mut self.entries[..self.count], 0, ControlFlow::Continue(()));
        for index in 0..entries.len() {
            let ControlFlow::Continue(verdict) = visit(entries[index])? else {
                flow = ControlFlow::Break(());
                break;
            };
            if verdict.is_dead() {
                entries[dead] = entries[index];
                dead += 1;
            }
        }
        if dead > 0 {
            tree.kill(leaf, self.lsn, &entries[..dead])?;
        }
        Ok(flow)
    }
}

impl<C: Cpu> BTree<'_, C> {
    /// Calls `visit` for the entries with keys from `low` to `high`, in order, with no content lock
    /// held. Each entry that is in the tree throughout the scan is visited once.
    pub fn range(
        &self,
        low: i64,
        high: i64,
        descending: bool,
        visit: &mut Visit<'_>,
    ) -> Result<ControlFlow<()>> {
        if descending {
            self.scan_down(Link::ROOT, Some(IndexTuple::after(high)), low, visit)
        } else {
            self.scan_up::<_, FEW_ENTRIES>(low, high, visit)
        }
    }

    /// As [`range`](Self::range), but copies each leaf's entries out at once, skips killed entries,
    /// and kills those that `visit` finds dead.
    ///
    /// Follows `btgettuple` in `access/nbtree/nbtree.c`.
    #[doc(alias = "btgettuple")]
    #[inline(never)]
    pub fn range_killing(
        &self,
        (low, high): (i64, i64),
        descending: bool,
        visit: &mut Visit<'_, Liveness>,
    ) -> Result<ControlFlow<()>> {
        if descending {
            let last = Some(IndexTuple::after(high));
            self.scan_down_by::<_, { capacity(0) }>(Link::ROOT, last, low, visit)
        } else {
            self.scan_up::<_, { capacity(0) }>(low, high, visit)
        }
    }

    /// As [`range_killing`](Self::range_killing), for one key of a unique index.
    pub fn versions(&self, key: i64, visit: &mut Visit<'_, Liveness>) -> Result<()> {
        self.scan_up::<_, FEW_VERSIONS>(key, key, visit).map(drop)
    }

    fn scan_up<V: EntryVerdict, const N: usize>(
        &self,
        low: i64,
        high: i64,
        visit: &mut Visit<'_, V>,
    ) -> Result<ControlFlow<()>> {
        let (mut next, mut batch) = (Some((ROOT, IndexTuple::before(low))), ScanBatch::<N>::EMPTY);
        while let Some((block, from)) = next.filter(|(_, from)| from.key <= high) {
            let (leaf, (left_over, right)) = self.read_leaf(block, from, |node| {
                let rest = self.search().position(node, from)..node.shape.count;
                (batch.refill::<V, C>(node, rest, |key| key <= high), node.right())
            })?;
            if batch.show((self, leaf), visit)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            next = left_over
                .map(|entry| (leaf, entry))
                .or(right.map(|right| (right.block, right.low)));
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Scans backwards from the entry `next` to the key `low`, starting the search for `next` at
    /// `link`. There are no left links, so each further leaf is found from the root.
    #[inline(always)]
    pub(super) fn scan_down(
        &self,
        link: Link,
        next: Option<IndexTuple>,
        low: i64,
        visit: &mut Visit<'_>,
    ) -> Result<ControlFlow<()>> {
        self.scan_down_by::<_, FEW_ENTRIES>(link, next, low, visit)
    }

    #[inline(never)]
    fn scan_down_by<V: EntryVerdict, const N: usize>(
        &self,
        mut link: Link,
        mut next: Option<IndexTuple>,
        low: i64,
        visit: &mut Visit<'_, V>,
    ) -> Result<ControlFlow<()>> {
        let mut batch = ScanBatch::<N>::EMPTY;
        while let Some(from) = next.filter(|from| from.key >= low) {
            let step = self.backend.buffers.read(self.page_id(link.block), |page, _| {
                let node = Node::open(page)?;
                Ok(match node.moved_right(from) {
                    Some(right) => ControlFlow::Continue(right),
                    None if node.shape.level > 0 => {
                        ControlFlow::Continue(node.downlink(self.search().covering(&node, from)?))
                    }
                    None => {
                        let rest = (0..self.search().count_up_to(&node, from)).rev();
                        ControlFlow::Break(batch.refill::<V, C>(&node, rest, |key| key >= low))
                    }
                })
            })?;
            match step {
                ControlFlow::Continue(closer) => link = closer,
                ControlFlow::Break(_) if batch.show((self, link.block), visit)?.is_break() => {
                    return Ok(ControlFlow::Break(()));
                }
                ControlFlow::Break(Some(left_over)) => next = Some(left_over),
                ControlFlow::Break(None) => (link, next) = (Link::ROOT, link.low.previous()),
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
