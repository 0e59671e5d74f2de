//! Excluding a rare task from short stretches that every client runs, at the rare task's expense.
//! PostgreSQL has no counterpart.
//!
//! A client enters its own section, and then reads a flag that would forbid its work. The rare task
//! sets that flag, and then waits for the sections. A light fence on one side and a heavy fence on
//! the other make sure that the client sees the flag, or the task sees the client.

use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Cpu, Word};

use super::{Context, SpinDelay};

/// One client's count of entries and exits, which is odd while the client is inside.
#[derive(Default)]
pub struct Section(Word<u32>);

/// Leaves a [`Section`] when it is dropped.
#[must_use]
pub struct SectionGuard<'a, C: Cpu> {
    section: &'a Section,
    cpu: &'a C,
    count: u32,
}

impl Section {
    /// Only the section's owner calls this. It takes no lock until it has left again.
    #[inline(always)]
    pub fn enter<'a, C: Cpu>(&'a self, cx: &'a Context<'_, C>) -> SectionGuard<'a, C> {
        let guard = self.enter_unfenced(&cx.cpu);
        cx.light_fence();
        guard
    }

    /// As [`enter`](Self::enter), for an owner that then synchronises with the rare task by other
    /// means. It may take locks, if the rare task holds none while it waits.
    #[inline(always)]
    pub fn enter_unfenced<'a, C: Cpu>(&'a self, cpu: &'a C) -> SectionGuard<'a, C> {
        let count = self.0.get(cpu) | 1;
        // A waiter may miss the last exit and see only this entry, so this too must release.
        cpu.fence(Release);
        self.0.set(cpu, count);
        SectionGuard { section: self, cpu, count }
    }

    /// Calls `pause` until the owner has left, if it is inside now.
    pub fn wait(&self, cpu: &impl Cpu, mut pause: impl FnMut()) {
        let seen = self.0.load(cpu, Acquire);
        while seen % 2 == 1 && self.0.load(cpu, Acquire) == seen {
            pause();
        }
    }

    /// Waits for every client that may have missed the caller's flag, and sees all that they did.
    pub fn wait_for_all<'a, C: Cpu>(cx: &Context<'_, C>, sections: impl Iterator<Item = &'a Self>) {
        cx.cpu.heavy_fence();
        for section in sections {
            let mut delay = None;
            section.wait(&cx.cpu, || delay.get_or_insert_with(|| SpinDelay::new(cx)).spin());
        }
    }
}

impl<C: Cpu> Drop for SectionGuard<'_, C> {
    #[inline(always)]
    fn drop(&mut self) {
        self.section.0.store(self.cpu, self.count.wrapping_add(1), Release);
    }
}
