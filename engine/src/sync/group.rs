//! Group updates: clients that miss a lock queue their work, and one of them does it for all.
//!
//! PostgreSQL clears the proc array (from 9.6) and sets commit-log status (from 11) this way.

use latchlab_cpu::Ordering::{AcqRel, Acquire};
use latchlab_cpu::{Cpu, Word};

use super::context::{ClientId, ClientLink, Context};
use super::counters::LockName;

/// A stack of waiting clients.
#[derive(Default)]
pub struct Group {
    top: Word<ClientLink>,
}

/// A client's place in a [`Group`].
#[derive(Default)]
pub struct GroupMember {
    next: Word<ClientLink>,
}

impl Group {
    /// The client that joined last. It is only a hint, as the group may be served at any moment.
    pub fn newest(&self, cpu: &impl Cpu) -> Option<ClientId> {
        self.top.load(cpu, Acquire).0
    }

    /// Joins the group, and returns once `serve` has run for this client.
    ///
    /// The first member is the leader. It calls `lock`, and then `serve` for each member, while the
    /// others sleep. The leader closes the group only after `lock` has returned, so that all who
    /// arrive during its wait are served together.
    pub fn join<'m, C: Cpu, Guard>(
        &self,
        cx: &Context<'_, C>,
        wait_name: LockName,
        member: impl Fn(ClientId) -> &'m GroupMember,
        lock: impl FnOnce() -> Guard,
        mut serve: impl FnMut(Guard, ClientId) -> Guard,
    ) {
        let cpu = &cx.cpu;
        cx.prepare_to_sleep();
        let mut below = self.top.get(cpu);
        loop {
            member(cx.id).next.set(cpu, below);
            match self.top.compare_exchange(cpu, below, ClientLink(Some(cx.id)), AcqRel) {
                Ok(()) => break,
                Err(top) => below = top,
            }
        }
        if below.0.is_some() {
            cx.counters.acquired(wait_name);
            return cx.timed_wait(wait_name, || cx.sleep());
        }

        let mut guard = lock();
        // Taking the whole stack at once avoids the ABA problem that popping members would have.
        let top = self.top.swap(cpu, ClientLink(None), AcqRel).0;
        let members = || std::iter::successors(top, |&client| member(client).next.get(cpu).0);
        for client in members() {
            guard = serve(guard, client);
        }
        drop(guard);
        // `successors` reads a member's link before yielding it, so a woken member may rejoin.
        members().filter(|&client| client != cx.id).for_each(|client| cx.wake(client));
    }
}
