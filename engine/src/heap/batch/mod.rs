//! The mechanism `extension_batch`: how many pages an extension adds to a heap, and how much of the
//! work it does under the extension lock.

mod bulk;
mod one;
mod private;
mod waiters;

use std::ops::Range;

use latchlab_cpu::Cpu;

use super::{Heap, InsertMethod};
use crate::buffer::Exclusive;
use crate::error::Result;
use crate::mechanism::mechanism;

mechanism! { $
    /// The setting `extension_batch`.
    choice BatchKind, forward with_batch {
        one::One,
        waiters::Waiters,
        bulk::Bulk,
        private::Private,
    }
}

/// What a statement still needs from one heap.
pub struct Demand<'a> {
    pub method: InsertMethod<'a>,
    /// The free space that the next tuple needs.
    pub bytes: usize,
    /// The pages that all the remaining tuples need.
    pub pages: u32,
    /// Pages that the statement has added so far.
    pub added: u32,
}

trait ExtensionBatchVariant: Copy {
    /// Extends the heap, and returns a locked page that probably has room. It may set `reserved` to
    /// further pages that only the caller knows of.
    fn extend<'a, C: Cpu>(
        self,
        heap: &Heap<'a, C>,
        demand: &mut Demand<'_>,
        reserved: &mut Range<u32>,
    ) -> Result<Exclusive<'a, C>>;
}

impl BatchKind {
    pub(super) fn extend<'a, C: Cpu>(
        self,
        heap: &Heap<'a, C>,
        demand: &mut Demand<'_>,
        reserved: &mut Range<u32>,
    ) -> Result<Exclusive<'a, C>> {
        with_batch!(self, batch => batch.extend(heap, demand, reserved))
    }
}
