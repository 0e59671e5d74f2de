//! `wal_reserve=linked`: Zhou's proposal of 2025, reconstructed from its description.
//!
//! A record reserves its space with one atomic add. Its inserter then stores its own start in the WAL
//! buffer, where the next record's link will be, and waits until its own link is no longer zero.
//!
//! Storing first keeps the inserters from forming a chain. A record that spans much of the buffer
//! cannot do so, because the place of the next link is free only once the record's own beginning has
//! been written out. It stores the link after its copy.

use latchlab_cpu::{Arena, Cpu};

use super::atomic::AtomicReserve;
use super::{Context, Link, LinkPassing, Log, Lsn, ReserveVariant, Result};
use crate::mechanism::Variant;
use crate::storage::{Page, PageMut};
use crate::sync::{LockName, SpinDelay};
use crate::wal::{PAGE_LSNS, WORD_BYTES};

pub struct Linked {
    position: AtomicReserve,
}

impl Variant for Linked {
    const NAME: &'static str = "linked";
    const SUMMARY: &'static str =
        "one atomic add; each inserter writes the next record's link (a proposal of 2025)";
}

impl Linked {
    pub fn new(arena: &mut Arena, (): ()) -> Self {
        Self { position: AtomicReserve::new(arena, ()) }
    }
}

/// Stores the link of the record that will start at `start`.
fn store(log: Log<'_>, cpu: &impl Cpu, start: Lsn, link: Link) {
    let (frame, word) = log.wal.place_of(start.0 + WORD_BYTES);
    PageMut::new(frame, cpu).set(word, link.0);
}

impl<C: Cpu> LinkPassing<'_, C> {
    /// Whether the buffer can hold the record's first page and the next link's page at once.
    fn fits_beside_next_link(&self) -> bool {
        let [first, last] =
            [self.record.start.0, self.record.end.0 + WORD_BYTES].map(|at| at / PAGE_LSNS);
        last - first < self.log.wal.buffer.len() as u64
    }

    fn link_next_record(&self) -> Result<()> {
        (self.make_room)(self.record.end.0 + WORD_BYTES)?;
        store(self.log, &self.cx.cpu, self.record.end, Link::to(self.record.start));
        Ok(())
    }
}

impl ReserveVariant for Linked {
    fn start_at<C: Cpu>(&self, log: Log<'_>, cx: &Context<'_, C>, end: Lsn) {
        self.position.start_at(log, cx, end);
        store(log, &cx.cpu, end, Link::to(end));
    }

    #[inline(always)]
    fn reserve<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        bytes: u64,
        limit: Lsn,
    ) -> Option<(Lsn, Option<Link>)> {
        self.position.reserve(cx, bytes, limit)
    }

    fn end<C: Cpu>(&self, cx: &Context<'_, C>, limit: impl Fn() -> Lsn) -> Lsn {
        self.position.end(cx, limit)
    }

    #[inline(never)]
    fn pass_links<C: Cpu>(&self, passing: &LinkPassing<'_, C>) -> Result<Option<Link>> {
        let (log, cx, own) = (passing.log, passing.cx, passing.record.start.0 + WORD_BYTES);
        match passing.fits_beside_next_link() {
            true => passing.link_next_record()?,
            false => (passing.make_room)(own)?,
        }
        let (frame, word) = log.wal.place_of(own);
        let read = || Some(Link(Page::new(frame, &cx.cpu).word(word))).filter(|link| link.0 != 0);
        if let Some(link) = read() {
            return Ok(Some(link));
        }
        // The previous inserter may need room for this link, and so wait for older insertions. It
        // must learn that this insertion is not among them.
        (passing.announce)();
        cx.timed_wait(LockName::WalLink, || {
            let mut delay = SpinDelay::new(cx);
            loop {
                // An inserter that fails to store a link has poisoned the WAL.
                log.check(&cx.cpu)?;
                delay.spin();
                if let Some(link) = read() {
                    cx.counters.acquired(LockName::WalLink);
                    return Ok(Some(link));
                }
            }
        })
    }

    fn finish_links<C: Cpu>(&self, passing: &LinkPassing<'_, C>) -> Result<()> {
        if passing.fits_beside_next_link() { Ok(()) } else { passing.link_next_record() }
    }
}
