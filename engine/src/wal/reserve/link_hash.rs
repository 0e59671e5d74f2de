//! `wal_reserve=link-hash`: Sokolov's proposal of 2025, reconstructed from its description.
//!
//! A record reserves its space with one atomic add. Its inserter then enters the record's length in
//! a small hash table, under the record's end, and takes out the entry under its own start.
//!
//! A key has two possible slots. The inserter tries both of its steps in turn, so every entry but the
//! newest record's is soon taken out, and one of the two slots comes free.

use latchlab_cpu::Ordering::Relaxed;
use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word};

use super::atomic::AtomicReserve;
use super::{Context, Link, LinkPassing, Log, Lsn, ReserveVariant, Result};
use crate::mechanism::Variant;
use crate::sync::{LockName, SpinDelay};
use crate::wal::WORD_BYTES;

/// Tests use few slots, so that keys collide.
const SLOTS: usize = if cfg!(test) { 4 } else { 256 };
const EMPTY: u64 = 0;
/// An entry has the low bits of its key above these bits, which hold one more than a length in words.
const LENGTH_BITS: u32 = 29;

pub struct LinkHash {
    position: AtomicReserve,
    slots: SharedSlice<Word<u64>>,
}

impl Variant for LinkHash {
    const NAME: &'static str = "link-hash";
    const SUMMARY: &'static str =
        "one atomic add; links pass through a lock-free hash table (a proposal of 2025)";
}

fn tag(key: Lsn) -> u64 {
    (key.0 / WORD_BYTES) << LENGTH_BITS
}

impl LinkHash {
    pub fn new(arena: &mut Arena, (): ()) -> Self {
        Self {
            position: AtomicReserve::new(arena, ()),
            slots: arena.defaults(RegionName::Wal.label("WAL link table"), SLOTS),
        }
    }

    /// The two slots of a key, which share a cache line.
    fn slots_of(&self, key: Lsn) -> &[Word<u64>] {
        let hash = key.0.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
        &self.slots[(hash as usize % SLOTS) & !1..][..2]
    }

    fn try_enter(&self, cpu: &impl Cpu, start: Lsn, end: Lsn) -> bool {
        let entry = tag(end) | ((end.0 - start.0) / WORD_BYTES + 1);
        self.slots_of(end)
            .iter()
            .any(|slot| slot.compare_exchange(cpu, EMPTY, entry, Relaxed).is_ok())
    }

    fn try_take(&self, cpu: &impl Cpu, start: Lsn) -> Option<Link> {
        self.slots_of(start).iter().find_map(|slot| {
            let length = slot.get(cpu) ^ tag(start);
            (1..1 << LENGTH_BITS).contains(&length).then(|| {
                slot.swap(cpu, EMPTY, Relaxed);
                Link::to(Lsn(start.0 - (length - 1) * WORD_BYTES))
            })
        })
    }
}

impl ReserveVariant for LinkHash {
    fn start_at<C: Cpu>(&self, log: Log<'_>, cx: &Context<'_, C>, end: Lsn) {
        self.position.start_at(log, cx, end);
        self.try_enter(&cx.cpu, end, end);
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
        let (cx, record) = (passing.cx, &passing.record);
        let (mut is_entered, mut link) = (false, None);
        let mut try_both = || {
            is_entered = is_entered || self.try_enter(&cx.cpu, record.start, record.end);
            link = link.or_else(|| self.try_take(&cx.cpu, record.start));
            is_entered && link.is_some()
        };
        if !try_both() {
            cx.timed_wait(LockName::WalLink, || {
                let mut delay = SpinDelay::new(cx);
                while !try_both() {
                    delay.spin();
                }
            });
            cx.counters.acquired(LockName::WalLink);
        }
        Ok(link)
    }
}
