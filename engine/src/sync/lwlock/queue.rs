//! A lock's queue of sleepers, linked through their own slots: PostgreSQL's `proclist`.
//!
//! Each variant guards the queue with a lock of its own. Whoever calls a method of [`WaitQueue`]
//! holds that lock.

use latchlab_cpu::{Cpu, Word};

use super::Mode;
use crate::sync::context::{ClientId, ClientLink, Context};

/// A client's place in a queue: `lwWaitLink`, `lwWaitMode` and `lwWaiting` of PostgreSQL's `PGPROC`.
#[derive(Default)]
pub struct QueueLink {
    next: Word<ClientLink>,
    previous: Word<ClientLink>,
    exclusive: Word<bool>,
    /// Cleared when a waker unlinks the client, which is some time before the client is woken.
    queued: Word<bool>,
}

#[derive(Default)]
pub struct WaitQueue {
    head: Word<ClientLink>,
    tail: Word<ClientLink>,
}

fn link<'db, C: Cpu>(cx: &Context<'db, C>, client: ClientId) -> &'db QueueLink {
    &cx.sleeper(client).queue
}

impl WaitQueue {
    pub fn is_empty(&self, cpu: &impl Cpu) -> bool {
        self.head.get(cpu).0.is_none()
    }

    /// Adds the calling client at the tail, and marks it as about to sleep.
    pub fn push<C: Cpu>(&self, cx: &Context<'_, C>, mode: Mode) {
        let (cpu, own) = (&cx.cpu, link(cx, cx.id));
        cx.prepare_to_sleep();
        let tail = self.tail.get(cpu);
        own.exclusive.set(cpu, mode == Mode::Exclusive);
        own.queued.set(cpu, true);
        own.next.set(cpu, ClientLink(None));
        own.previous.set(cpu, tail);
        tail.0.map_or(&self.head, |tail| &link(cx, tail).next).set(cpu, ClientLink(Some(cx.id)));
        self.tail.set(cpu, ClientLink(Some(cx.id)));
    }

    /// Whether the calling client's own flag says that it is still queued.
    pub fn is_flagged<C: Cpu>(&self, cx: &Context<'_, C>) -> bool {
        link(cx, cx.id).queued.get(&cx.cpu)
    }

    /// The sleepers, from the head. The caller may remove the sleeper that was yielded last.
    pub fn iter<C: Cpu>(&self, cx: &Context<'_, C>) -> impl Iterator<Item = ClientId> {
        chain(cx, self.head.get(&cx.cpu).0)
    }

    pub fn remove<C: Cpu>(&self, cx: &Context<'_, C>, client: ClientId) {
        let (cpu, leaving) = (&cx.cpu, link(cx, client));
        let (previous, next) = (leaving.previous.get(cpu), leaving.next.get(cpu));
        previous.0.map_or(&self.head, |previous| &link(cx, previous).next).set(cpu, next);
        next.0.map_or(&self.tail, |next| &link(cx, next).previous).set(cpu, previous);
        leaving.queued.set(cpu, false);
    }

    /// Unlinks the sleepers that a release wakes: only the head if it is a writer, and otherwise
    /// every reader.
    pub fn take_runnable<C: Cpu>(&self, cx: &Context<'_, C>) -> Runnable {
        let cpu = &cx.cpu;
        let (mut first, mut last) = (None, None);
        for client in self.iter(cx) {
            let exclusive = link(cx, client).exclusive.get(cpu);
            if exclusive && first.is_some() {
                continue;
            }
            self.remove(cx, client);
            link(cx, client).next.set(cpu, ClientLink(None));
            match last.replace(client) {
                Some(last) => link(cx, last).next.set(cpu, ClientLink(Some(client))),
                None => first = Some(client),
            }
            if exclusive {
                break;
            }
        }
        Runnable(first)
    }

    /// Unlinks only the head if it is a writer, and otherwise the readers before the first writer.
    ///
    /// As in PostgreSQL 9.4, the sleepers that stay are not written to. Their backward links are
    /// then stale, so a variant that uses this function must not use [`remove`](Self::remove).
    pub fn take_leading_run<C: Cpu>(&self, cx: &Context<'_, C>) -> Runnable {
        let cpu = &cx.cpu;
        let Some(first) = self.head.get(cpu).0 else { return Runnable(None) };
        let reads = |client: &ClientId| !link(cx, *client).exclusive.get(cpu);
        let last = link(cx, chain(cx, Some(first)).take_while(reads).last().unwrap_or(first));
        let rest = last.next.get(cpu);
        last.next.set(cpu, ClientLink(None));
        self.head.set(cpu, rest);
        if rest.0.is_none() {
            self.tail.set(cpu, rest);
        }
        Runnable(Some(first))
    }
}

/// The clients linked from `first`. Each client's link is read before that client is yielded, so the
/// caller may wake it.
fn chain<C: Cpu>(cx: &Context<'_, C>, first: Option<ClientId>) -> impl Iterator<Item = ClientId> {
    std::iter::successors(first, |&client| link(cx, client).next.get(&cx.cpu).0)
}

/// Sleepers that have been unlinked, and must be woken.
#[must_use]
pub struct Runnable(Option<ClientId>);

impl Runnable {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Wakes the sleepers. Unlock the queue first: its lock must not be held across system calls.
    pub fn wake<C: Cpu>(self, cx: &Context<'_, C>) {
        chain(cx, self.0).for_each(|client| cx.wake(client));
    }
}
