//! `buffer_eviction=atomic-clock`: PostgreSQL 9.5 to 18.
//!
//! Each step of the sweep is one atomic add on a shared hand, and each request for a victim adds to
//! a statistics counter on the same cache line. A spinlock on that line guards the free list.
//!
//! Left out: the spinlock taken once a lap to wrap the hand, which here has 64 bits.

use latchlab_cpu::Ordering::Relaxed;
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, Word, fields};

use super::{BufferClient, BufferConfig, BufferId, EvictionVariant, FreeList, Pin, Usage, sweep};
use crate::mechanism::Variant;
use crate::sync::{LockName, SpinLock};

/// PostgreSQL's `BufferStrategyControl`.
#[repr(C)]
struct StrategyControl {
    free: SpinLock<FreeList>,
    hand: Word<u64>,
    claims: Word<u64>,
}

pub struct AtomicClock(Shared<StrategyControl>);

impl Variant for AtomicClock {
    const NAME: &'static str = "atomic-clock";
    const SUMMARY: &'static str =
        "one atomic add for each step of the sweep (PostgreSQL 9.5 to 18)";
}

impl AtomicClock {
    pub fn new(arena: &mut Arena, _: BufferConfig) -> Self {
        Self(arena.one(
            RegionName::Descriptors.label("buffer strategy").fields(
                fields!(StrategyControl { free as "SpinLock:BufferStrategy", hand, claims }),
            ),
            || StrategyControl {
                free: SpinLock::new(FreeList::of_all_buffers()),
                hand: Word::default(),
                claims: Word::default(),
            },
        ))
    }

    /// Counts a request for a victim, and serves it from the free list if that has a usable buffer.
    pub(super) fn claim_free<'a, C: Cpu>(
        &self,
        client: &'a BufferClient<'a, C>,
    ) -> Option<Pin<'a, C>> {
        let (cx, control) = (&client.cx, &*self.0);
        control.claims.fetch_add(&cx.cpu, 1, Relaxed);
        while !control.free.unlocked().is_empty(&cx.cpu) {
            let popped = control.free.lock(cx, LockName::BufferStrategy).pop(client);
            if let Some(pin) = popped.and_then(|buffer| client.claim(buffer, Usage::None)) {
                return Some(pin);
            }
        }
        None
    }

    /// Moves the hand by `steps`, and returns where it was.
    ///
    /// Follows `ClockSweepTick` in `storage/buffer/freelist.c`.
    #[doc(alias = "ClockSweepTick")]
    pub(super) fn advance(&self, cpu: &impl Cpu, steps: u64) -> u64 {
        self.0.hand.fetch_add(cpu, steps, Relaxed)
    }
}

impl EvictionVariant for AtomicClock {
    fn claim<'a, C: Cpu>(&self, client: &'a BufferClient<'a, C>) -> Option<Pin<'a, C>> {
        self.claim_free(client).or_else(|| sweep(client, || self.advance(&client.cx.cpu, 1)))
    }

    fn give_back<C: Cpu>(&self, client: &BufferClient<'_, C>, buffer: BufferId) {
        self.0.free.lock(&client.cx, LockName::BufferStrategy).push(client, buffer);
    }

    fn hand<C: Cpu>(&self, client: &BufferClient<'_, C>) -> u64 {
        self.0.hand.get(&client.cx.cpu)
    }
}
