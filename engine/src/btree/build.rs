//! Building a tree from sorted entries, bottom up and straight to its file, with one node of each
//! level in memory.

use latchlab_cpu::Cpu;

use super::ROOT;
use crate::btree_page::{HIGH_WORD, IndexTuple, KEYS, SHAPE_WORD, Shape, fill};
use crate::error::Result;
use crate::storage::{Block, DataFile, PageImage};

const LEAF_ENTRIES: u32 = fill(0) as u32;
const CHILDREN: u32 = fill(1) as u32;

/// The block that a [`Builder`] gives the leaf of this rank. Beyond 25 million entries the result
/// is sometimes off by one.
#[inline(always)]
fn block_of_leaf(leaf: u32) -> u32 {
    // A node gets its block when its left sibling is full. A level's first node gets its block
    // together with the second.
    let parents_before =
        |node: u32| if node > CHILDREN + 1 { 1 + (node - 2) / CHILDREN } else { 0 };
    let parents = parents_before(leaf);
    1 + leaf + parents + parents_before(parents)
}

/// The leaf in which a [`Builder`] puts the entry of rank `place` in key order, and the entry's
/// index there.
#[inline(always)]
pub fn place_of_entry(place: u32) -> (Block, usize) {
    (Block(block_of_leaf(place / LEAF_ENTRIES)), (place % LEAF_ENTRIES) as usize)
}

/// The parent in which a [`Builder`] puts the downlink to that entry's leaf, and the downlink's
/// index there. Returns `None` for the first parent, which may be the root.
#[inline(always)]
pub fn place_of_link(place: u32) -> Option<(Block, usize)> {
    let leaf = place / LEAF_ENTRIES;
    let index = leaf % CHILDREN;
    (leaf >= CHILDREN).then(|| (Block(block_of_leaf(leaf - index + 2) - 1), index as usize))
}

/// The node being filled at one level.
struct OpenNode {
    image: PageImage,
    shape: Shape,
    /// The least entry that the node covers.
    low: IndexTuple,
    last: IndexTuple,
    /// Unknown for a level's first node, which may turn out to be the root.
    block: Option<Block>,
}

impl OpenNode {
    fn new(level: u16, low: IndexTuple, block: Option<Block>) -> Self {
        Self {
            image: PageImage::ZERO,
            shape: Shape { count: 0, level, right: None },
            low,
            last: low,
            block,
        }
    }

    fn push(&mut self, entry: IndexTuple, child: Block) {
        let (words, shape) = (&mut self.image.0, self.shape);
        words[KEYS + shape.count] = entry.key as u64;
        words[shape.rows() + shape.count] = entry.row.0;
        if shape.level > 0 {
            words[shape.children() + shape.count] = child.0.into();
        }
        self.shape.count += 1;
        self.last = entry;
    }
}

pub struct Builder<'a, C> {
    file: &'a DataFile,
    cpu: &'a C,
    levels: Vec<OpenNode>,
}

impl<'a, C: Cpu> Builder<'a, C> {
    /// Starts a tree in place of whatever `file` holds. None of its pages may be in the pool.
    pub fn new(file: &'a DataFile, cpu: &'a C) -> Result<Self> {
        file.clear(cpu)?;
        file.grow(cpu, 1)?;
        Ok(Self { file, cpu, levels: vec![OpenNode::new(0, IndexTuple::LEAST, None)] })
    }

    /// Adds an entry, which must be above every entry added so far.
    pub fn push(&mut self, entry: IndexTuple) -> Result<()> {
        self.push_at(0, entry, ROOT)
    }

    /// Appends an entry to the open node of `level`. If that node is full, it is written out first.
    ///
    /// Follows `_bt_buildadd` in `access/nbtree/nbtsort.c`.
    #[doc(alias = "_bt_buildadd")]
    fn push_at(&mut self, level: u16, entry: IndexTuple, child: Block) -> Result<()> {
        let index = usize::from(level);
        if index == self.levels.len() {
            self.levels.push(OpenNode::new(level, entry, None));
        }
        if self.levels[index].shape.count == fill(level) {
            let high =
                if level == 0 { IndexTuple::between(self.levels[0].last, entry) } else { entry };
            let block = self.levels[index].block.map_or_else(|| self.allocate(), Ok)?;
            let right = self.allocate()?;
            let mut full =
                std::mem::replace(&mut self.levels[index], OpenNode::new(level, high, Some(right)));
            full.shape.right = Some(right);
            full.image.0[HIGH_WORD..][..2].copy_from_slice(&[high.key as u64, high.row.0]);
            self.write(&mut full, block)?;
        }
        self.levels[index].push(entry, child);
        Ok(())
    }

    fn allocate(&self) -> Result<Block> {
        let block = Block(self.file.blocks(self.cpu));
        self.file.grow(self.cpu, 1).map(|()| block)
    }

    /// Writes a node to the file, and appends its downlink to the level above.
    fn write(&mut self, node: &mut OpenNode, block: Block) -> Result<()> {
        node.image.0[SHAPE_WORD] = node.shape.encode();
        self.file.write(self.cpu, block, std::slice::from_mut(&mut node.image))?;
        if block == ROOT { Ok(()) } else { self.push_at(node.shape.level + 1, node.low, block) }
    }

    /// Writes the last node of each level. The top one becomes the root.
    ///
    /// Follows `_bt_uppershutdown` in `access/nbtree/nbtsort.c`.
    #[doc(alias = "_bt_uppershutdown")]
    pub fn finish(mut self) -> Result<()> {
        let mut level = 0;
        while let Some(open) = self.levels.get_mut(level) {
            let mut node = std::mem::replace(open, OpenNode::new(0, IndexTuple::LEAST, None));
            let block = node.block.unwrap_or(ROOT);
            self.write(&mut node, block)?;
            level += 1;
        }
        Ok(())
    }
}
