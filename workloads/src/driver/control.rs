//! The state that the clients share outside the engine: the stop flag and the progress counters.
//!
//! This state must not become a contended cache line itself. In each transaction a client only
//! reads the stop flag. A client writes its own progress counters when it reads the clock, and
//! writes the other fields rarely.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::plan::Plan;

/// Keeps the rows that no client has reported yet below a sixteenth of the limit.
const REPORTS_PER_CLIENT: u64 = 16;

/// The measured clients' progress since the warm-up, or the measurement, began.
#[derive(Clone, Copy, Default)]
pub(super) struct ProgressCounts {
    pub transactions: u64,
    pub busy: Duration,
    /// The time spent waiting for locks.
    pub waited_ns: u64,
}

#[derive(Default)]
struct PublishedProgress {
    transactions: AtomicU64,
    busy_ns: AtomicU64,
    waited_ns: AtomicU64,
}

pub(super) struct RunControl<'a> {
    stop: CachePadded<AtomicBool>,
    /// Set with `stop` when the phase is over. `stop` alone is a pause to empty the bulk tables.
    halt: AtomicBool,
    pub cancel: &'a AtomicBool,
    /// The number of measured clients that have not yet run their quota of transactions.
    unfinished: AtomicUsize,
    rows: CachePadded<AtomicU64>,
    row_limit: u64,
    /// How many inserted rows a client gathers before it reports them.
    pub rows_per_report: u64,
    progress: Vec<CachePadded<PublishedProgress>>,
    interval_ns: u64,
    /// The measured time at which the current progress interval ends.
    next_mark_ns: AtomicU64,
    marks: Mutex<Vec<(Duration, ProgressCounts)>>,
}

impl<'a> RunControl<'a> {
    pub fn new(plan: &Plan, row_limit: u64, cancel: &'a AtomicBool) -> Self {
        Self {
            stop: CachePadded::default(),
            halt: AtomicBool::new(false),
            cancel,
            unfinished: plan.clients.into(),
            rows: CachePadded::default(),
            row_limit,
            rows_per_report: row_limit / (plan.active_clients() as u64 * REPORTS_PER_CLIENT),
            progress: (0..plan.clients).map(|_| CachePadded::default()).collect(),
            interval_ns: u64::MAX,
            next_mark_ns: AtomicU64::new(u64::MAX),
            marks: Mutex::default(),
        }
    }

    /// Tells every client to stop after its current transaction, or to abort that transaction if it
    /// waits for a lock.
    pub fn halt(&self) {
        self.halt.store(true, Relaxed);
        self.stop.store(true, Relaxed);
    }

    pub fn is_halted(&self) -> bool {
        self.halt.load(Relaxed)
    }

    /// Notes that a measured client has run its quota. The last client to do so stops the groups.
    pub fn finish(&self) {
        if self.unfinished.fetch_sub(1, Relaxed) == 1 {
            self.halt();
        }
    }

    pub fn resume(&self) {
        self.halt.store(false, Relaxed);
        self.stop.store(false, Relaxed);
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stop.load(Relaxed)
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.cancel.load(Relaxed)
    }

    /// Counts inserted rows. At the row limit, tells every client to pause after its transaction.
    pub fn add_rows(&self, rows: u64) {
        self.rows.fetch_add(rows, Relaxed);
        if self.is_full() {
            self.stop.store(true, Relaxed);
        }
    }

    pub fn is_full(&self) -> bool {
        self.rows.load(Relaxed) >= self.row_limit
    }

    pub fn clear_rows(&self) {
        self.rows.store(0, Relaxed);
    }

    #[inline]
    pub fn publish(&self, client: usize, reading: ProgressCounts) {
        let published = &self.progress[client];
        published.transactions.store(reading.transactions, Relaxed);
        published.busy_ns.store(reading.busy.as_nanos() as u64, Relaxed);
        published.waited_ns.store(reading.waited_ns, Relaxed);
    }

    /// Makes [`mark`](Self::mark) record the clients' progress at each multiple of `interval`.
    pub fn mark_every(&mut self, interval: Duration) {
        self.interval_ns = interval.as_nanos() as u64;
        self.next_mark_ns = self.interval_ns.into();
    }

    /// Records the clients' progress, if the caller is the first to see that an interval has ended.
    #[inline]
    pub fn mark(&self, elapsed: Duration) {
        let (now, due) = (elapsed.as_nanos() as u64, self.next_mark_ns.load(Relaxed));
        if now >= due {
            let next = (now + 1).next_multiple_of(self.interval_ns);
            if self.next_mark_ns.compare_exchange(due, next, Relaxed, Relaxed).is_ok() {
                let mark = (elapsed, self.read());
                self.marks.lock().unwrap_or_else(PoisonError::into_inner).push(mark);
            }
        }
    }

    pub fn take_marks(&self) -> Vec<(Duration, ProgressCounts)> {
        std::mem::take(&mut self.marks.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn time_to_mark(&self, elapsed: Duration) -> Duration {
        Duration::from_nanos(self.next_mark_ns.load(Relaxed)).saturating_sub(elapsed)
    }

    /// Sums the clients' progress counters, each of which lags its client by a few transactions.
    pub fn read(&self) -> ProgressCounts {
        self.progress.iter().fold(ProgressCounts::default(), |sum, published| ProgressCounts {
            transactions: sum.transactions + published.transactions.load(Relaxed),
            busy: sum.busy + Duration::from_nanos(published.busy_ns.load(Relaxed)),
            waited_ns: sum.waited_ns + published.waited_ns.load(Relaxed),
        })
    }
}
