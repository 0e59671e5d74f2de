//! The processor's own counters, through `perf_event_open`.

use perf_event::events::{Cache, CacheId, CacheOp, CacheResult, Event, Hardware};
use perf_event::{Builder, Counter};

/// Counts what the calling thread, and the threads that it starts later, do outside the kernel.
pub struct HardwareCounters([(&'static str, Option<Counter>); 5]);

impl HardwareCounters {
    /// Opens the counters that the machine has and the kernel grants. They do not count yet.
    pub fn open() -> Self {
        fn open(event: impl Event) -> Option<Counter> {
            Builder::new(event).inherit(true).build().ok()
        }
        let load_misses =
            |which| Cache { which, operation: CacheOp::READ, result: CacheResult::MISS };
        Self([
            ("cycles", open(Hardware::CPU_CYCLES)),
            ("instructions", open(Hardware::INSTRUCTIONS)),
            ("cache-misses", open(Hardware::CACHE_MISSES)),
            ("dTLB-load-misses", open(load_misses(CacheId::DTLB))),
            ("node-load-misses", open(load_misses(CacheId::NODE))),
        ])
    }

    /// Starts or stops counting.
    pub fn count(&mut self, counts: bool) {
        for (_, slot) in &mut self.0 {
            slot.take_if(|it| if counts { it.enable() } else { it.disable() }.is_err());
        }
    }

    /// The count under each of `perf`'s names, scaled up if the events took turns on the hardware.
    /// A hypervisor may grant a counter that never counts, so zero is taken for a missing counter.
    pub fn read(self) -> [(&'static str, Option<u64>); 5] {
        let total = |mut counter: Counter| {
            let read = counter.read_count_and_time().ok().filter(|read| read.count > 0)?;
            let enabled = u128::from(read.count) * u128::from(read.time_enabled);
            Some(enabled.checked_div(read.time_running.into())? as u64)
        };
        self.0.map(|(name, counter)| (name, counter.and_then(total)))
    }
}
