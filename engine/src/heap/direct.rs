//! Reading the commonest row in as few instructions and cache misses as it can take: one that was
//! never changed, on a page with nothing to prune.

use latchlab_cpu::Cpu;

use super::Heap;
use super::page::{HeapPage, likely_reads, rows_per_page};
use super::tuple::HEAP_ONLY;
use crate::buffer::Direct;
use crate::row::{Locality, Row};
use crate::storage::{Block, RowId};
use crate::sync::Event;
use crate::txn::Snapshot;

impl Locality {
    #[inline(always)]
    fn guess(&self, key: i64) -> Option<RowId> {
        let place = key.wrapping_sub(self.first_key) as u32;
        let block = Block(place.checked_div(self.rows_per_page)?);
        Some(RowId::new(block, (place % self.rows_per_page) as u16 + 1))
    }

    #[inline(never)]
    fn learn(&mut self, key: i64, id: RowId, words: usize) {
        (self.rows_per_page, self.words) = (rows_per_page(words) as u32, words as u32);
        let place =
            i64::from(id.block().0) * i64::from(self.rows_per_page) + i64::from(id.slot()) - 1;
        self.first_key = key.wrapping_sub(place);
    }
}

impl<C: Cpu> Heap<'_, C> {
    /// Starts to load the row with `key`, from where it would be in a table that was loaded in key
    /// order. Its misses then overlap those of the index, which has the last word. Returns the guess.
    #[inline(always)]
    pub fn anticipate(&self, direct: &Direct<'_>, key: i64, row: &Row) -> Option<RowId> {
        let guess = row.locality.guess(key)?;
        let words = likely_reads(guess.slot(), row.locality.words as usize);
        direct.prefetch(&self.backend.cx().cpu, self.page_id(guess.block()), words);
        Some(guess)
    }

    /// Copies out the row at `id`, which has `key`. False proves nothing: ask [`fetch`](Self::fetch) then.
    #[inline(always)]
    pub fn fetch_directly(
        &self,
        direct: &Direct<'_>,
        (key, id): (i64, RowId),
        guess: Option<RowId>,
        snapshot: &Snapshot,
        row: &mut Row,
    ) -> bool {
        let cx = self.backend.cx();
        let copied = direct.read(
            &cx.cpu,
            self.page_id(id.block()),
            #[inline(always)]
            |page| {
                let page = HeapPage(page);
                let tuple = page.tuple(id.slot()).ok()??;
                let header = tuple.header();
                if page.prune_xid().is_some()
                    || header.has(HEAP_ONLY)
                    || !header.is_settled_for(snapshot)
                {
                    return None;
                }
                tuple.copy_to(row);
                Some(tuple.row_span().1)
            },
        );
        match copied {
            Some(words) if !snapshot.can_grow_old() => {
                cx.counters.count(Event::BufferHit, 1);
                if guess != Some(id) {
                    row.locality.learn(key, id, words);
                }
                true
            }
            _ => false,
        }
    }
}
