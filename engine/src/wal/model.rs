//! What the loom models of the WAL and the clog share: a `Cpu` that shows page words to loom.
//!
//! The words of a page are standard atomics, so loom sees neither their ordering nor a chance to
//! switch threads at them. [`PageModel`] gives each tracked word a loom counter of its writes. A
//! write increments the counter and a read loads it, both relaxed like the page access itself. The
//! read always returns the newest value; if it loaded an older count, then real hardware could have
//! returned an older value, and the read is noted as stale.
#![allow(clippy::disallowed_macros, clippy::disallowed_types)]

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use latchlab_cpu::Ordering::Relaxed;
use latchlab_cpu::{Access, Cpu, Ordering, Word};
use loom::sync::atomic::AtomicU32;
use loom::thread::{Builder, JoinHandle};

use super::{HintImages, LogFile, ProgressKind, ReserveKind, WalConfig};
use crate::storage::{PAGE_BYTES, Page};
use crate::sync::model::{Model, Weaken, check};

/// Loom's default stack is too small for code that keeps page images on it.
const STACK_SIZE: usize = 1 << 17;

/// The smallest WAL: one insertion lock, and one page of buffer.
pub const SMALL_WAL: WalConfig = WalConfig {
    streams: None,
    insert_locks: 1,
    reserve: ReserveKind::SpinlockReserve,
    progress: ProgressKind::LockFree,
    buffer_bytes: PAGE_BYTES,
    ring_bytes: 1 << 20,
    compresses: false,
    full_page_writes: true,
    hint_images: HintImages::AtOnce,
    commit_delay: Duration::ZERO,
    commit_siblings: 0,
    fsync: false,
};

pub fn empty_wal_file() -> LogFile {
    LogFile::new("the model's WAL".into(), tempfile::tempfile().unwrap())
}

struct TrackedWord {
    address: usize,
    /// The count of writes, as each thread may see it.
    visible_writes: AtomicU32,
    writes: Cell<u32>,
    /// Stored to at every access and never loaded, so that loom tries the accesses in both orders.
    /// Loom remembers only the last load of an atomic, so a writer's own read would hide a reader's.
    conflict: AtomicU32,
}

/// A [`Model`] that also tracks some page words. Each client has its own clone.
#[derive(Clone)]
pub struct PageModel {
    model: Model,
    tracked: Rc<RefCell<Vec<TrackedWord>>>,
    last_address: Cell<usize>,
    read_stale: Cell<bool>,
}

/// Runs `model` as [`check`] does, on a [`PageModel`].
pub fn check_pages(
    weaken: Weaken,
    preemptions: usize,
    model: impl Fn(PageModel) + Copy + Send + Sync + 'static,
) {
    check(weaken, preemptions, move |cpu| {
        let cpu = PageModel {
            model: cpu,
            tracked: Rc::default(),
            last_address: Cell::new(0),
            read_stale: Cell::new(false),
        };
        cpu.spawn(&Rc::new(()), move |cpu, ()| model(cpu)).join().unwrap();
    });
}

/// Loom's `Builder`, unlike its `spawn`, asks for a closure that is `Send`. Loom runs every thread
/// of a model on one system thread, so the closure is handed over through a thread-local.
fn spawn_with_large_stack<T: Send + 'static, F: FnOnce() -> T + 'static>(
    client: F,
) -> JoinHandle<T> {
    thread_local!(static STARTING: Cell<Option<Box<dyn Any>>> = const { Cell::new(None) });
    assert!(STARTING.replace(Some(Box::new(client))).is_none(), "two clients started at once");
    let start = || STARTING.take().unwrap().downcast::<F>().unwrap()();
    Builder::new().stack_size(STACK_SIZE).spawn(start).unwrap()
}

impl PageModel {
    pub fn spawn<S: 'static, T: Send + 'static>(
        &self,
        shared: &Rc<S>,
        client: impl FnOnce(Self, &S) -> T + 'static,
    ) -> JoinHandle<T> {
        let (cpu, shared) = (self.clone(), shared.clone());
        spawn_with_large_stack(move || client(cpu, &shared))
    }

    /// Tracks these words of `page`, which must be a view through this very `PageModel`.
    pub fn track(&self, page: Page<'_, Self>, words: Range<usize>) {
        for index in words {
            page.word(index);
            self.tracked.borrow_mut().push(TrackedWord {
                address: self.last_address.get(),
                visible_writes: AtomicU32::new(0),
                writes: Cell::new(0),
                conflict: AtomicU32::new(0),
            });
        }
    }

    /// Whether this client has read a tracked word whose last write it might not have seen.
    pub fn read_stale(&self) -> bool {
        self.read_stale.get()
    }
}

impl Cpu for PageModel {
    fn access(&self, address: usize, bytes: usize, access: Access) {
        self.last_address.set(address);
        let tracked = self.tracked.borrow();
        for word in tracked.iter().filter(|word| (address..address + bytes).contains(&word.address))
        {
            word.conflict.store(0, Relaxed);
            if access != Access::Read {
                word.writes.set(word.visible_writes.fetch_add(1, Relaxed) + 1);
            } else if word.visible_writes.load(Relaxed) != word.writes.get() {
                self.read_stale.set(true);
            }
        }
    }

    fn fence(&self, order: Ordering) {
        self.model.fence(order);
    }

    fn ordering(&self, requested: Ordering) -> Ordering {
        self.model.ordering(requested)
    }

    fn pause(&self) {
        self.model.pause();
    }

    fn wait(&self, word: &Word<u32>, expected: u32, timeout: Option<Duration>) {
        self.model.wait(word, expected, timeout);
    }

    fn wake(&self, word: &Word<u32>) {
        self.model.wake(word);
    }

    fn sleep(&self, time: Duration) {
        self.model.sleep(time);
    }

    fn now(&self) -> Duration {
        self.model.now()
    }

    fn ordered_now(&self) -> Duration {
        self.model.ordered_now()
    }
}
