//! `extension_batch=one`: PostgreSQL up to 9.5.
//!
//! Adds one page each time the extension lock is taken, and does all the work under that lock:
//! finding a victim buffer, which may flush the WAL and write another page out, writing a page of
//! zeros, and taking its content lock. The page stays out of the free space map, so in practice
//! only the client that added it fills it.
//!
//! Left out: asking the system for the file's size, which here is a shared word.

use std::ops::Range;

use latchlab_cpu::Cpu;

use super::{Demand, Exclusive, ExtensionBatchVariant, Heap, Result};
use crate::mechanism::Variant;

#[derive(Clone, Copy)]
pub struct One;

impl Variant for One {
    const NAME: &'static str = "one";
    const SUMMARY: &'static str = "one page, with all the work under the lock (PostgreSQL to 9.5)";
}

impl ExtensionBatchVariant for One {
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
