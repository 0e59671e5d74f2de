//! How many pages an extension adds, and what it does under the lock.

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
    choice BatchKind, forward with_policy {
        one::One,
        waiters::Waiters,
        bulk::Bulk,
        private::Private,
    }
}

/// What a statement still needs from one heap.
pub struct Demand<'a> {
    pub method: InsertMethod<'a>,
    /// For the next tuple.
    pub bytes: usize,
    /// For all that remain.
    pub pages: u32,
    /// Pages that the statement has added so far.
    pub added: u32,
}

trait Policy: Copy {
    /// Returns a page that probably has room, and may reserve more for the caller.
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
        with_policy!(self, policy => policy.extend(heap, demand, reserved))
    }
}
