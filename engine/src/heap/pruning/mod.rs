//! The mechanism `pruning`: when the space of dead tuples is reclaimed.

mod in_passing;
mod recycle;

use latchlab_cpu::Cpu;

use super::Heap;
use super::page::Spare;
use crate::backend::PruneWhen;
use crate::buffer::Exclusive;
use crate::error::Result;
use crate::mechanism::mechanism;
use crate::txn::Snapshot;

mechanism! { $
    /// The setting `pruning`.
    choice PruningKind, forward with_variant {
        in_passing::InPassing,
        recycle::Recycle,
    }
}

/// Where on its page an update puts the new tuple, and what becomes of the old tuple.
#[derive(Clone, Copy, Default)]
pub struct UpdateRoom {
    /// The dead tuple to overwrite, or `None` to use the page's free space.
    pub spare: Option<Spare>,
    /// Whether the old tuple becomes the page's next spare tuple.
    pub offers_spare: bool,
}

trait PruningVariant: Copy {
    /// Returns the conditions under which a reader prunes a page.
    fn when_reading(self) -> PruneWhen;

    /// Finds room for a row of `words` words on the page of the tuple that is being updated. The
    /// caller holds that page's content lock.
    #[inline(always)]
    fn make_room<C: Cpu>(
        self,
        _: &Heap<'_, C>,
        _: &Exclusive<'_, C>,
        _words: usize,
        _: &Snapshot,
    ) -> Result<UpdateRoom> {
        Ok(UpdateRoom::default())
    }
}

impl PruningKind {
    pub(crate) fn when_reading(self) -> PruneWhen {
        with_variant!(self, variant => variant.when_reading())
    }

    #[inline(always)]
    pub(super) fn make_room<C: Cpu>(
        self,
        heap: &Heap<'_, C>,
        locked: &Exclusive<'_, C>,
        words: usize,
        snapshot: &Snapshot,
    ) -> Result<UpdateRoom> {
        with_variant!(self, variant => variant.make_room(heap, locked, words, snapshot))
    }
}
