//! When the room of dead versions is taken back.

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
    choice PruningKind, forward with_policy {
        in_passing::InPassing,
        recycle::Recycle,
    }
}

/// What an update is to do on its page, besides adding its version.
#[derive(Clone, Copy, Default)]
pub struct Room {
    /// Where that version goes, if not in the free space.
    pub spare: Option<Spare>,
    /// Whether the version that it ends becomes the page's next spare one.
    pub offers_spare: bool,
}

trait Policy: Copy {
    fn when_reading(self) -> PruneWhen;

    /// Finds room for a row of `words` on the latched page of the version that it replaces.
    #[inline(always)]
    fn make_room<C: Cpu>(
        self,
        _: &Heap<'_, C>,
        _: &Exclusive<'_, C>,
        _words: usize,
        _: &Snapshot,
    ) -> Result<Room> {
        Ok(Room::default())
    }
}

impl PruningKind {
    pub(crate) fn when_reading(self) -> PruneWhen {
        with_policy!(self, policy => policy.when_reading())
    }

    #[inline(always)]
    pub(super) fn make_room<C: Cpu>(
        self,
        heap: &Heap<'_, C>,
        latch: &Exclusive<'_, C>,
        words: usize,
        snapshot: &Snapshot,
    ) -> Result<Room> {
        with_policy!(self, policy => policy.make_room(heap, latch, words, snapshot))
    }
}
