//! Range scans. A scan copies out a few entries at a time and finds its place again by key. So it
//! holds no content lock between batches, and splits and removals cannot mislead it.

use std::ops::ControlFlow;

use latchlab_cpu::Cpu;

use super::{BTree, ROOT};
use crate::btree_page::{IndexSearchVariant, IndexTuple, Link, Node};
use crate::error::Result;

pub type Visit<'v> = dyn FnMut(IndexTuple) -> Result<ControlFlow<()>> + 'v;

struct ScanBatch {
    entries: [IndexTuple; 64],
    count: usize,
}

impl ScanBatch {
    const EMPTY: Self = Self { entries: [IndexTuple::LEAST; _], count: 0 };

    /// Replaces the batch with as many of `entries` as fit, and returns the first that does not.
    ///
    /// Follows `_bt_readpage` in `access/nbtree/nbtsearch.c`.
    #[doc(alias = "_bt_readpage")]
    fn refill(&mut self, mut entries: impl Iterator<Item = IndexTuple>) -> Option<IndexTuple> {
        self.count = 0;
        for (place, entry) in self.entries.iter_mut().zip(&mut entries) {
            *place = entry;
            self.count += 1;
        }
        if self.count == self.entries.len() { entries.next() } else { None }
    }

    fn show(&self, visit: &mut Visit<'_>) -> Result<ControlFlow<()>> {
        for &entry in &self.entries[..self.count] {
            if visit(entry)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl<C: Cpu> BTree<'_, C> {
    /// Calls `visit` for the entries with keys from `low` to `high`, in order, with no content lock
    /// held. Each entry that is in the tree throughout the scan is visited once.
    ///
    /// Follows `btgettuple` in `access/nbtree/nbtree.c`.
    #[doc(alias = "btgettuple")]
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
            self.scan_up(low, high, visit)
        }
    }

    fn scan_up(&self, low: i64, high: i64, visit: &mut Visit<'_>) -> Result<ControlFlow<()>> {
        let (mut next, mut batch) = (Some((ROOT, IndexTuple::before(low))), ScanBatch::EMPTY);
        while let Some((block, from)) = next.filter(|(_, from)| from.key <= high) {
            let (leaf, (left_over, right)) = self.read_leaf(block, from, |node| {
                let rest = (self.search().position(node, from)..node.shape.count)
                    .map(|index| node.entry(index));
                (batch.refill(rest.take_while(|entry| entry.key <= high)), node.right())
            })?;
            if batch.show(visit)?.is_break() {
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
    #[inline(never)]
    pub(super) fn scan_down(
        &self,
        mut link: Link,
        mut next: Option<IndexTuple>,
        low: i64,
        visit: &mut Visit<'_>,
    ) -> Result<ControlFlow<()>> {
        let mut batch = ScanBatch::EMPTY;
        while let Some(from) = next.filter(|from| from.key >= low) {
            let step = self.backend.buffers.read(self.page_id(link.block), |page, _| {
                let node = Node::open(page)?;
                Ok(match node.moved_right(from) {
                    Some(right) => ControlFlow::Continue(right),
                    None if node.shape.level > 0 => {
                        ControlFlow::Continue(node.downlink(self.search().covering(&node, from)?))
                    }
                    None => {
                        let rest = (0..self.search().count_up_to(&node, from))
                            .rev()
                            .map(|index| node.entry(index));
                        ControlFlow::Break(batch.refill(rest.take_while(|entry| entry.key >= low)))
                    }
                })
            })?;
            match step {
                ControlFlow::Continue(closer) => link = closer,
                ControlFlow::Break(_) if batch.show(visit)?.is_break() => {
                    return Ok(ControlFlow::Break(()));
                }
                ControlFlow::Break(Some(left_over)) => next = Some(left_over),
                ControlFlow::Break(None) => (link, next) = (Link::ROOT, link.low.previous()),
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
