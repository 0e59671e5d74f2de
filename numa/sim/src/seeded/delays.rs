//! How long a client's steps take. The figures are chosen to find faults, not to be realistic.
//!
//! Most steps take a few nanoseconds, so clients interleave finely. A stall holds one client inside
//! a narrow window while the others run on, for up to thousands of steps. A stall finds a race only
//! if the other clients are not stalling too, so each client passes through its own phases of
//! frequent and rare stalls.

use fastrand::Rng;
use latchlab_cpu::Access;

use crate::agenda::Nanos;

/// Something that a client does through its `Cpu`.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Access(Access),
    Pause,
    ReadClock,
    /// Entering the kernel to wait, wake or sleep.
    SystemCall,
    /// The time before a file operation takes effect, or from then until it returns.
    Io,
}

impl Step {
    /// What the trace records.
    #[inline]
    pub(super) fn code(self) -> u8 {
        match self {
            Self::Access(access) => access as u8,
            Self::Pause => 4,
            Self::ReadClock => 5,
            Self::SystemCall => 6,
            Self::Io => 7,
        }
    }
}

/// One client's source of delays.
pub(super) struct Delays {
    random: Rng,
    /// The least `rarity` that a phase may have. It is the same for all clients of a run.
    least_rarity: u32,
    phase: StallPhase,
    just_wrote: bool,
}

#[derive(Default)]
struct StallPhase {
    steps_left: u32,
    /// One step in `2^rarity` stalls, and four times as many next to a write.
    rarity: u32,
    /// Stalls last up to `2^reach` nanoseconds, and each power of two is as likely as the next.
    reach: u32,
}

impl Delays {
    /// The delays of each client of a run.
    pub(super) fn for_clients(seed: u64) -> impl Iterator<Item = Self> {
        let mut random = Rng::with_seed(seed);
        let least_rarity = random.u32(3..=7);
        std::iter::repeat_with(move || Self {
            random: random.fork(),
            least_rarity,
            phase: StallPhase::default(),
            just_wrote: false,
        })
    }

    #[inline]
    pub(super) fn before(&mut self, step: Step) -> Nanos {
        if self.phase.steps_left == 0 {
            self.start_phase();
        }
        self.phase.steps_left -= 1;

        let writes = matches!(step, Step::Access(access) if access != Access::Read);
        let near_write = std::mem::replace(&mut self.just_wrote, writes) || writes;
        let bits = self.random.u64(..);
        let jitter = bits >> 48;
        let usual = match step {
            Step::Access(_) => 1 + jitter % 8,
            Step::Pause | Step::ReadClock => 10 + jitter % 32,
            Step::SystemCall => 20 + jitter % 256,
            Step::Io => 1000 + jitter % 8192,
        };
        let stalls = bits.trailing_zeros() + 2 * u32::from(near_write) >= self.phase.rarity;
        if stalls { usual + self.up_to_power(self.phase.reach) } else { usual }
    }

    /// Draws the time from a wake, or from the end of a sleep, until the client runs.
    pub(super) fn wake_latency(&mut self) -> Nanos {
        self.up_to_power(13)
    }

    /// For one wait in sixteen, draws the time after which the wait ends spuriously.
    pub(super) fn spurious_wake(&mut self) -> Option<Nanos> {
        (self.random.u32(..16) == 0).then(|| self.up_to_power(14))
    }

    pub(super) fn random_below(&mut self, bound: u64) -> u64 {
        self.random.u64(..bound)
    }

    #[cold]
    fn start_phase(&mut self) {
        self.phase = StallPhase {
            steps_left: 1 << self.random.u32(6..=13),
            rarity: self.least_rarity + self.random.u32(..10),
            reach: self.random.u32(8..=18),
        };
    }

    #[cold]
    fn up_to_power(&mut self, reach: u32) -> Nanos {
        let power = self.random.u32(4..reach);
        self.random.u64(1 << power..2 << power)
    }
}
