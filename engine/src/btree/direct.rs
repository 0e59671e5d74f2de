//! The commonest search, in as few instructions as it can take: one entry has the key, nobody is in
//! the way, and keys are spaced evenly enough for a guess to be right.

use latchlab_cpu::Cpu;

use super::build::{place_of_entry, place_of_link};
use super::node::{Entry, KEYS, Node, SHAPE_WORD, capacity, interpolate};
use super::{BTree, ROOT};
use crate::buffer::Direct;
use crate::storage::{Block, Page, RowId};
use crate::sync::Event;

impl<C: Cpu> BTree<'_, C> {
    /// Starts to load the entry that would be at this place in the order of keys, had the tree just been built.
    #[inline(always)]
    pub fn prefetch(&self, direct: &Direct<'_>, place: u32) {
        let (cpu, (leaf, index)) = (&self.backend.cx().cpu, place_of_entry(place));
        let words = [SHAPE_WORD, KEYS + index, KEYS + capacity(0) + index];
        direct.prefetch(cpu, self.page_id(leaf), words);
        if let Some((parent, index)) = place_of_link(place) {
            let words = [KEYS + index, KEYS + 2 * capacity(1) + index];
            direct.prefetch(cpu, self.page_id(parent), words);
        }
    }

    /// The row of the only entry with `key`. `None` proves nothing: ask [`find`](Self::find) then.
    #[inline(always)]
    pub fn find_directly(&self, direct: &Direct<'_>, key: i64) -> Option<RowId> {
        let cx = self.backend.cx();
        let below_root = direct.read(
            &cx.cpu,
            self.page_id(ROOT),
            #[inline(always)]
            |page| step_down(page, key),
        );
        // The root may be the only leaf.
        let (mut child, levels) = below_root.unwrap_or((ROOT, 0));
        for _ in 1..levels {
            (child, _) = direct.read(
                &cx.cpu,
                self.page_id(child),
                #[inline(always)]
                |page| step_down(page, key),
            )?;
        }
        let row = direct.read(
            &cx.cpu,
            self.page_id(child),
            #[inline(always)]
            |page| only_row(page, key),
        )?;
        cx.counters.count(Event::BufferHit, u64::from(levels) + 1);
        Some(row)
    }
}

/// A key above the node's own, and how many entries come before it. `None` if `key` has moved right.
#[inline(always)]
fn upper_end<C: Cpu>(node: &Node<'_, C>, key: i64) -> Option<(i64, usize)> {
    let count = node.shape.count;
    match node.right() {
        Some(right) if key >= right.low.key => None,
        Some(right) => Some((right.low.key, count)),
        None => Some((node.key(count.checked_sub(1)?), count - 1)),
    }
}

/// The child that covers `key`, and the node's own level.
#[inline(always)]
fn step_down<C: Cpu>(page: Page<'_, C>, key: i64) -> Option<(Block, u16)> {
    let node = Node::open(page).ok()?;
    let (level, count) = (node.shape.level, node.shape.count);
    if level == 0 {
        return None;
    }
    // From the second key, as the first may be the least that there is.
    let (high, before) = upper_end(&node, key)?;
    let mut index =
        interpolate(key, (node.key(1), high), before.wrapping_sub(1)).min(capacity(1)) + 1;
    if !(index + 1 < count && node.key(index) < key && key < node.key(index + 1)) {
        index = search(page, key, |node, target| node.covering(target).ok())?;
    }
    Some((node.child(index), level))
}

#[inline(always)]
fn only_row<C: Cpu>(page: Page<'_, C>, key: i64) -> Option<RowId> {
    let node = Node::open(page).ok()?;
    if node.shape.level != 0 {
        return None;
    }
    let ((high, before), count) = (upper_end(&node, key)?, node.shape.count);
    let mut index = interpolate(key, (node.key(0), high), before);
    if !(index < count && node.key(index) == key && (index == 0 || node.key(index - 1) != key)) {
        index = search(page, key, |node, target| Some(node.position(target)))?;
        if index == count || node.key(index) != key {
            return None;
        }
    }
    if index + 1 < count && node.key(index + 1) == key { None } else { Some(node.row(index)) }
}

/// For when the guess was wrong.
#[inline(never)]
fn search<C: Cpu>(
    page: Page<'_, C>,
    key: i64,
    find: impl FnOnce(&Node<'_, C>, Entry) -> Option<usize>,
) -> Option<usize> {
    find(&Node::open(page).ok()?, Entry::before(key))
}
