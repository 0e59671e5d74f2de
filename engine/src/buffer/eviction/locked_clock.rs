//! `buffer_eviction=locked-clock`: PostgreSQL up to 9.4.
//!
//! One exclusive LWLock covers the free list and the whole sweep, however many steps that takes.
//! The hand and the statistics counter are plain words, on another line than the lock.
//!
//! Left out: waking the background writer when a victim is requested.

use latchlab_cpu::{Arena, Cpu, RegionName, Shared, Word};

use super::{BufferClient, BufferConfig, BufferId, EvictionVariant, FreeList, Pin, Usage, sweep};
use crate::mechanism::Variant;
use crate::sync::{LockName, LwLock, Mode};

#[repr(C, align(128))]
struct LockedStrategy {
    hand: Word<u64>,
    free: FreeList,
    claims: Word<u64>,
}

pub struct LockedClock(Shared<LwLock<LockedStrategy>>);

impl Variant for LockedClock {
    const NAME: &'static str = "locked-clock";
    const SUMMARY: &'static str = "the whole sweep under one LWLock (PostgreSQL to 9.4)";
}

impl LockedClock {
    pub fn new(arena: &mut Arena, _: BufferConfig) -> Self {
        Self(arena.one(RegionName::Descriptors.label("LWLock:BufFreelist and the clock"), || {
            let free = FreeList::of_all_buffers();
            let control = LockedStrategy { hand: Word::default(), free, claims: Word::default() };
            LwLock::new(LockName::BufFreelist, control)
        }))
    }
}

impl EvictionVariant for LockedClock {
    fn claim<'a, C: Cpu>(&self, client: &'a BufferClient<'a, C>) -> Option<Pin<'a, C>> {
        let cpu = &client.cx.cpu;
        let control = self.0.acquire(&client.cx, Mode::Exclusive);
        control.claims.modify(cpu, |claims| claims + 1);
        while let Some(buffer) = control.free.pop(client) {
            if let Some(pin) = client.claim(buffer, Usage::None) {
                return Some(pin);
            }
        }
        sweep(client, || control.hand.modify(cpu, |hand| hand + 1) - 1)
    }

    fn give_back<C: Cpu>(&self, client: &BufferClient<'_, C>, buffer: BufferId) {
        self.0.acquire(&client.cx, Mode::Exclusive).free.push(client, buffer);
    }

    fn hand<C: Cpu>(&self, client: &BufferClient<'_, C>) -> u64 {
        self.0.acquire(&client.cx, Mode::Exclusive).hand.get(&client.cx.cpu)
    }
}
