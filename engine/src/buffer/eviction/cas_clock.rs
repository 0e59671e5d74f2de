//! `buffer_eviction=cas-clock`: PostgreSQL 19 (commit 2c789405275), reconstructed from its
//! description.
//!
//! There is no free list: the sweep finds empty buffers as it finds any other. It takes no header
//! lock, but skips, ages or pins each buffer in a compare-and-swap loop. The client that takes the
//! hand past the last buffer counts the lap under a spinlock.

use latchlab_cpu::Ordering::Relaxed;
use latchlab_cpu::{Arena, Cpu, RegionName, Shared, Word, fields};

use super::{BufferClient, BufferConfig, BufferId, EvictionVariant, Pin, Usage};
use crate::buffer::descriptor::BufferState;
use crate::mechanism::Variant;
use crate::sync::{LockName, SpinLock};

/// PostgreSQL's `BufferStrategyControl`.
#[derive(Default)]
#[repr(C)]
struct StrategyControl {
    laps: SpinLock<Word<u32>>,
    hand: Word<u64>,
    claims: Word<u64>,
}

pub struct CasClock(Shared<StrategyControl>);

impl Variant for CasClock {
    const NAME: &'static str = "cas-clock";
    const SUMMARY: &'static str = "no free list, and no header lock in the sweep (PostgreSQL 19)";
}

impl CasClock {
    pub fn new(arena: &mut Arena, _: BufferConfig) -> Self {
        let fields = fields!(StrategyControl { laps as "SpinLock:BufferStrategy", hand, claims });
        Self(
            arena.one(
                RegionName::Descriptors.label("buffer strategy").fields(fields),
                Default::default,
            ),
        )
    }
}

impl EvictionVariant for CasClock {
    fn claim<'a, C: Cpu>(&self, client: &'a BufferClient<'a, C>) -> Option<Pin<'a, C>> {
        let (cx, buffers) = (&client.cx, client.pool.buffers());
        self.0.claims.fetch_add(&cx.cpu, 1, Relaxed);
        let visit = |state: BufferState| match (state.pins(), state.usage()) {
            (1.., _) => None,
            (0, 1..) => Some(state.aged()),
            (0, 0) => Some(state.pinned(Usage::None)),
        };
        let mut pinned_in_a_row = 0;
        while pinned_in_a_row < buffers {
            let step = self.0.hand.fetch_add(&cx.cpu, 1, Relaxed) as usize;
            if step > 0 && step.is_multiple_of(buffers) {
                let laps = self.0.laps.lock(cx, LockName::BufferStrategy);
                laps.modify(&cx.cpu, |laps| laps.wrapping_add(1));
            }
            let buffer = BufferId::new(step % buffers);
            match client.handle(buffer).try_exchange(visit) {
                None => pinned_in_a_row += 1,
                Some(state) if state.pins() == 0 => pinned_in_a_row = 0,
                Some(_) => return Some(Pin::adopt(client, buffer)),
            }
        }
        None
    }

    /// Leaves the buffer for the sweep to find.
    fn give_back<C: Cpu>(&self, _: &BufferClient<'_, C>, _: BufferId) {}

    fn hand<C: Cpu>(&self, client: &BufferClient<'_, C>) -> u64 {
        self.0.hand.get(&client.cx.cpu)
    }
}
