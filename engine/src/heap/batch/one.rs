//! `extension_batch=one`: PostgreSQL up to 9.5.
//!
//! One page each time the lock is taken, with all the work under it: finding a buffer, which may
//! flush the log and write another page out, writing a page of zeros, and latching it. The page stays
//! out of the free space map, so in practice it is its client's own.
//!
//! Left out: asking the system for the file's size, which here is a shared word.

use std::ops::Range;

use latchlab_cpu::Cpu;

use super::{Demand, Exclusive, Heap, Policy, Result};
use crate::mechanism::Variant;

#[derive(Clone, Copy)]
pub struct One;

impl Variant for One {
    const NAME: &'static str = "one";
    const SUMMARY: &'static str = "one page, with all the work under the lock (PostgreSQL to 9.5)";
}

impl Policy for One {
    fn extend<'a, C: Cpu>(
        self,
        heap: &Heap<'a, C>,
        demand: &mut Demand<'_>,
        _: &mut Range<u32>,
    ) -> Result<Exclusive<'a, C>> {
        let extending = heap.backend.extension_lock(heap.files.rows).acquire()?;
        let page = heap.backend.extend_under(&extending, heap.files.rows, demand.method.ring)?;
        Ok(page.exclusive())
    }
}
