//! Checking a heap's pages, and the tuples that an index entry leads to. No writer may be running.

use latchlab_cpu::Cpu;

use super::Heap;
use super::page::{HeapPage, LinePointer, MAX_LINE_POINTERS};
use super::tuple::{
    HEAP_ONLY, HOT_UPDATED, TupleHeader, XMAX_ABORTED, XMAX_COMMITTED, XMIN_COMMITTED,
};
use super::visibility::TupleXid;
use crate::buffer::{Ring, Stop};
use crate::error::Result;
use crate::row::{Column, Row};
use crate::storage::{Block, Damage, RowId, Xid};
use crate::txn::Snapshot;

fn require(holds: bool, otherwise: &'static str) -> Result<(), Damage> {
    if holds { Ok(()) } else { Err(Damage(otherwise)) }
}

impl<C: Cpu> Heap<'_, C> {
    /// Checks a page, and calls `check_row` for each tuple, copied into `row`. `check_row` runs
    /// under the content lock. If the snapshot sees the tuple, `check_row` also gets the root of
    /// the tuple's HOT chain.
    pub fn verify_page(
        &self,
        block: Block,
        snapshot: &Snapshot,
        ring: &Ring,
        row: &mut Row,
        mut check_row: impl FnMut(&Row, Option<RowId>) -> Result<(), Damage>,
    ) -> Result<()> {
        let (buffers, id) = (&self.backend.buffers, self.page_id(block));
        let checked = buffers.pin_through(id, Some(ring))?.read_and_unpin(
            |page, hints| -> Result<(), Stop> {
                let page = HeapPage(page);
                page.check_layout()?;
                let (roots, next_xid) =
                    (roots(&page, block)?, self.backend.txn.next_xid(self.backend.cx()));
                let mut has_visible = [false; MAX_LINE_POINTERS + 1];
                for offset in page.offsets() {
                    let Some(tuple) = page.tuple(offset)? else { continue };
                    let (header, root) = (tuple.header(), roots[usize::from(offset)]);
                    self.check_transactions(header, next_xid)?;
                    let is_visible = self.is_visible(&tuple, header, snapshot, Some(hints))?;
                    // Only a tuple whose inserter aborted may be outside every HOT chain.
                    require(
                        root != 0 || !is_visible && !header.has(XMIN_COMMITTED),
                        "no chain leads to a version",
                    )?;
                    let is_second =
                        is_visible && std::mem::replace(&mut has_visible[usize::from(root)], true);
                    require(!is_second, "two versions of a row are visible")?;
                    tuple.copy_to(row);
                    check_row(row, is_visible.then_some(RowId::new(block, root)))?;
                }
                Ok(())
            },
        );
        checked.map_err(|stop| buffers.explain(id, stop))
    }

    fn check_transactions(&self, header: TupleHeader, next_xid: Xid) -> Result<(), Stop> {
        let xmax = header.xmax().multixact().is_none().then(|| TupleXid::xmax(header));
        if xmax.is_none() {
            self.check_multixact(header, next_xid)?;
        }
        let is_possible = (Xid::FROZEN..next_xid).contains(&header.xmin)
            && xmax.is_none_or(|xmax| xmax.xid < next_xid);
        require(is_possible, "a version names a transaction that never began")?;
        for tuple_xid in std::iter::once(TupleXid::xmin(header)).chain(xmax) {
            if let Some(hint) = tuple_xid.hint {
                let committed = match tuple_xid.xid {
                    Xid::NONE | Xid::FROZEN => tuple_xid.xid == Xid::FROZEN,
                    xid => self.backend.txn.commit_lsn(self.backend.cx(), xid)?.is_some(),
                };
                require(hint == committed, "a hint bit disagrees with the commit log")?;
            }
        }
        Ok(())
    }

    /// Checks the members of a tuple's multixact against the tuple's flags.
    fn check_multixact(&self, header: TupleHeader, next_xid: Xid) -> Result<(), Stop> {
        require(!header.has(XMAX_COMMITTED), "a multixact is marked as committed")?;
        let holders = self.holders(header.without(XMAX_ABORTED))?;
        let is_possible = holders.members.iter().all(|member| member.xid < next_xid);
        require(is_possible, "a multixact names a transaction that never began")?;
        let mut updaters = holders.members.iter().filter(|member| member.status.is_update());
        let updater = updaters.next();
        require(updaters.next().is_none(), "a multixact has two updaters")?;
        require(
            updater.is_some() || header.xmax().is_lock_only(),
            "a multixact lacks its updater",
        )?;
        if let Some(updater) = updater.filter(|_| !header.is_superseded()) {
            let commit = self.backend.txn.commit_lsn(self.backend.cx(), updater.xid)?;
            require(commit.is_none(), "a version ignores the committed update in its multixact")?;
        }
        Ok(())
    }

    /// Returns whether an index entry leads to a tuple that the snapshot sees, or else what is
    /// wrong with the entry.
    pub fn verify_entry(
        &self,
        root: RowId,
        (column, key): (Column, i64),
        snapshot: &Snapshot,
        row: &mut Row,
    ) -> Result<Result<bool, Damage>> {
        const NO_CHAIN: Damage = Damage("an entry does not point to the start of a chain");
        if root.block().0 >= self.backend.blocks(self.files.rows)? {
            return Ok(Err(Damage("an entry points past the end of the table")));
        }
        self.backend.buffers.read(self.page_id(root.block()), |page, hints| {
            let page = HeapPage(page);
            let (mut chain, mut is_visible, mut is_empty) = (page.chain(root.slot()), false, true);
            while let Some((tuple, header)) = chain.advance()? {
                tuple.copy_to(row);
                if row.int(column) != Some(key) {
                    return Ok(Err(Damage("an entry leads to a row with another key")));
                }
                is_visible |= self.is_visible(&tuple, header, snapshot, hints)?;
                is_empty = false;
            }
            Ok(if is_empty && page.line_pointer(root.slot()) != LinePointer::Dead {
                Err(NO_CHAIN)
            } else {
                Ok(is_visible)
            })
        })
    }

    pub fn verify_free_space(&self) -> Result<()> {
        self.free_space().verify()
    }
}

/// Returns, for each offset, the root of the HOT chain that its tuple is in, or zero.
///
/// Follows `heap_get_root_tuples` in `access/heap/pruneheap.c`.
#[doc(alias = "heap_get_root_tuples")]
fn roots<C: Cpu>(
    page: &HeapPage<'_, C>,
    block: Block,
) -> Result<[u16; MAX_LINE_POINTERS + 1], Damage> {
    let mut roots = [0; _];
    for root in page.offsets() {
        if let LinePointer::Redirect(target) = page.line_pointer(root) {
            require(page.tuple(target)?.is_some(), "a redirect leads nowhere")?;
        }
        let mut chain = page.chain(root);
        while let Some((tuple, header)) = chain.advance()? {
            let is_linked = header.next().is_some_and(|next| next.block() == block);
            require(is_linked || !header.has(HOT_UPDATED), "a chain leaves its page")?;
            require(
                header.has(HEAP_ONLY) || tuple.offset == root,
                "a chain runs into the start of another",
            )?;
            require(
                std::mem::replace(&mut roots[usize::from(tuple.offset)], root) == 0,
                "chains meet",
            )?;
        }
    }
    Ok(roots)
}
