//! How a client keeps a page from changing under it.

mod cas;
mod optimistic;
mod spinlock;

use latchlab_cpu::Cpu;

use super::client::BufferClient;
use super::descriptor::{Descriptor, State};
use crate::mechanism::mechanism;
use crate::storage::{Page, PageId};
use crate::sync::Context;

mechanism! { $
    /// The setting `buffer_pin`.
    choice PinKind, forward with_protocol {
        spinlock::Spinlock,
        cas::Cas,
        optimistic::Optimistic,
    }
}

trait Protocol: Copy {
    /// Whether content latches have lines of their own, away from the descriptors.
    fn keeps_latches_apart(self) -> bool {
        false
    }

    /// Whether [`read_unpinned`](Protocol::read_unpinned) can succeed.
    fn reads_unpinned(self) -> bool {
        false
    }

    /// Pins, unpins or dirties a buffer, and returns its new state.
    fn update<C: Cpu>(
        self,
        descriptor: &Descriptor,
        cx: &Context<'_, C>,
        change: impl Fn(State) -> State,
    ) -> State;

    /// Reads a page with no pin and no latch, if the variant can and nothing interferes.
    #[inline(always)]
    fn read_unpinned<C: Cpu, T>(
        self,
        _: &BufferClient<'_, C>,
        _: PageId,
        _: impl FnOnce(Page<'_, C>) -> Option<T>,
    ) -> Option<T> {
        None
    }
}

impl PinKind {
    pub(super) fn reads_unpinned(self) -> bool {
        with_protocol!(self, protocol => protocol.reads_unpinned())
    }

    pub(super) fn keeps_latches_apart(self) -> bool {
        with_protocol!(self, protocol => protocol.keeps_latches_apart())
    }

    #[inline(always)]
    pub(super) fn update<C: Cpu>(
        self,
        descriptor: &Descriptor,
        cx: &Context<'_, C>,
        change: impl Fn(State) -> State,
    ) -> State {
        with_protocol!(self, protocol => protocol.update(descriptor, cx, change))
    }

    #[inline(always)]
    pub(super) fn read_unpinned<C: Cpu, T>(
        self,
        client: &BufferClient<'_, C>,
        page: PageId,
        copy_out: impl FnOnce(Page<'_, C>) -> Option<T>,
    ) -> Option<T> {
        with_protocol!(self, protocol => protocol.read_unpinned(client, page, copy_out))
    }
}
