//! All that latchlab's engine knows of the machine.
//!
//! Engine code touches shared memory, waits, reads the clock and does I/O only through a [`Cpu`].
//! [`Native`] inlines to the bare instruction; a simulated `Cpu` sees every step, so it can choose
//! the interleaving or charge for it.
//!
//! Only the documented names are promised to users. The rest serves latchlab's other
//! crates, and changes with them.

mod atlas;
mod file_map;
mod mapping;
mod native;
mod placement;
mod region;
mod word;
mod work;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

#[doc(hidden)]
pub use std::sync::atomic::Ordering;

#[doc(hidden)]
pub use atlas::{Atlas, Label, LineName};
#[doc(hidden)]
pub use file_map::{FileMap, FileWindow};
#[doc(hidden)]
pub use mapping::{Region, memory_nodes};
pub use native::Native;
#[doc(hidden)]
pub use native::{allowed_cpus, pin_thread};
pub use placement::{Affinity, HugePages, MemoryPolicy};
#[doc(hidden)]
pub use placement::{Placement, Ranges};
#[doc(hidden)]
pub use region::{Arena, RegionName, Shared, SharedSlice};
#[doc(hidden)]
pub use word::{Packed, Word};

/// Processor time, summed over threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTime {
    /// Time in the program's own code.
    pub user: Duration,
    /// Time in the kernel.
    pub system: Duration,
}

/// How a client is about to touch shared memory.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A load.
    Read,
    /// A store that is not ordered after the client's earlier ones.
    Write,
    /// A store that is ordered after the client's earlier stores, such as the release of a lock.
    Publish,
    /// An atomic read-modify-write, which takes the line exclusively even when it fails.
    Update,
}

/// One client's view of the machine. Clones stand for the same client.
///
/// The methods are not for use or implementation outside latchlab.
pub trait Cpu: Clone {
    /// Announces an access to shared memory. The caller makes the access next, and a simulated
    /// `Cpu` runs no other client in between.
    #[doc(hidden)]
    fn access(&self, address: usize, bytes: usize, access: Access);

    /// A memory fence.
    #[doc(hidden)]
    #[inline(always)]
    fn fence(&self, order: Ordering) {
        word::atomic::fence(order);
    }

    /// Whether this machine has [`light_fence`](Cpu::light_fence). All clients get one answer.
    #[doc(hidden)]
    fn has_light_fence(&self) -> bool {
        false
    }

    /// Pairs with another client's [`heavy_fence`](Cpu::heavy_fence) as two full fences would.
    #[doc(hidden)]
    #[inline(always)]
    fn light_fence(&self) {
        std::sync::atomic::compiler_fence(Ordering::SeqCst);
    }

    /// Acts as a full fence on this client, and on every client that relies on light fences.
    #[doc(hidden)]
    fn heavy_fence(&self) {
        self.fence(Ordering::SeqCst);
    }

    /// Returns the ordering that a [`Word`] really uses. Model checks weaken the ordering, to prove
    /// that the checks can fail.
    #[doc(hidden)]
    #[inline(always)]
    fn ordering(&self, requested: Ordering) -> Ordering {
        requested
    }

    /// One turn of a spin loop.
    #[doc(hidden)]
    fn pause(&self);

    /// Spins while any bit of `mask` is set in `word`, for at most `limit` turns, and returns the
    /// turns taken.
    #[doc(hidden)]
    #[inline]
    fn poll_while<T: Packed + Into<u64>>(&self, word: &Word<T>, mask: T, limit: u32) -> u32 {
        let mut turns = 0;
        while turns < limit && word.get(self).into() & mask.into() != 0 {
            self.pause();
            turns += 1;
        }
        turns
    }

    /// Sleeps if `word` holds `expected`, until a [`wake`](Cpu::wake) or the timeout. May return
    /// early for no reason.
    #[doc(hidden)]
    fn wait(&self, word: &Word<u32>, expected: u32, timeout: Option<Duration>);

    /// Names what the client is about to wait for, so that a simulator can report a wait that never
    /// ends.
    #[doc(hidden)]
    #[inline(always)]
    fn awaits(&self, _: &'static str) {}

    /// Ends the wait that the last unended [`awaits`](Cpu::awaits) began.
    #[doc(hidden)]
    #[inline(always)]
    fn ends_wait(&self) {}

    /// Announces the start of a named stretch of code, which a model can be asked to make free.
    #[doc(hidden)]
    #[inline(always)]
    fn enter_section(&self, _: &'static str) {}

    /// Announces the end of such a stretch. Stretches may overlap.
    #[doc(hidden)]
    #[inline(always)]
    fn leave_section(&self, _: &'static str) {}

    /// Wakes every client that waits on `word`.
    #[doc(hidden)]
    fn wake(&self, word: &Word<u32>);

    /// Sleeps, and cannot be woken.
    #[doc(hidden)]
    fn sleep(&self, time: Duration);

    /// Lets another thread have the CPU, if one is waiting for it.
    #[doc(hidden)]
    fn give_way(&self) {}

    /// Keeps the CPU busy for this long, touching nothing shared. Natively, the first call in a
    /// process takes about 10 ms more, to calibrate.
    #[doc(hidden)]
    fn work(&self, time: Duration) {
        work::work(time);
    }

    /// Announces that PostgreSQL would execute this many instructions here. Only a model that
    /// stands for a PostgreSQL server charges for them.
    #[doc(hidden)]
    #[inline(always)]
    fn execute(&self, _instructions: u32) {}

    /// Announces that the client has just made or examined this many rows in its own memory. Only a
    /// model charges for them, so that its clock moves during a long computation.
    #[doc(hidden)]
    #[inline(always)]
    fn processed(&self, _rows: u64) {}

    /// Announces that the client has spun for so long that the lock will never be released.
    #[doc(hidden)]
    fn spins_in_vain(&self) {}

    /// Announces that a backend would now answer its client, and sleep until the next command. Only
    /// a model that stands for a PostgreSQL server does so.
    #[doc(hidden)]
    #[inline(always)]
    fn round_trip(&self) {}

    /// Monotonic time since an arbitrary start that all clients share.
    #[doc(hidden)]
    fn now(&self) -> Duration;

    /// As [`now`](Cpu::now), read after the client's earlier atomic updates and before its later
    /// loads, so that the time can order them against those of other clients.
    #[doc(hidden)]
    fn ordered_now(&self) -> Duration {
        self.now()
    }

    /// Tells clocks apart: the host's is zero, and each simulated machine has another.
    #[doc(hidden)]
    #[inline(always)]
    fn clock_id(&self) -> u64 {
        0
    }

    /// As [`now`](Cpu::now), for bookkeeping that a model must not charge for.
    #[doc(hidden)]
    #[inline(always)]
    fn peek_time(&self) -> Duration {
        self.now()
    }

    /// The node that the client is running on. It may have moved by the time that this returns.
    #[doc(hidden)]
    fn node(&self) -> u32 {
        0
    }

    /// Fills `bytes` from a file.
    #[doc(hidden)]
    fn read_at(&self, file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        file.read_exact_at(bytes, offset)
    }

    /// Writes all of `bytes` to a file.
    #[doc(hidden)]
    fn write_at(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    /// Runs `store`, which writes `bytes` through a mapping of the file. A simulated disk would not
    /// otherwise see that write.
    #[doc(hidden)]
    #[inline(always)]
    fn write_mapped(
        &self,
        _file: &File,
        _bytes: &[u8],
        _offset: u64,
        store: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        store()
    }

    /// Reserves disk space that reads as zeros, growing the file over it.
    #[doc(hidden)]
    fn allocate(&self, file: &File, offset: u64, bytes: u64) -> io::Result<()> {
        native::allocate(file, offset, bytes)
    }

    /// Gives back the disk space of a part of a file that will not be read again.
    #[doc(hidden)]
    fn deallocate(&self, file: &File, offset: u64, bytes: u64) {
        native::deallocate(file, offset, bytes);
    }

    /// Cuts a file, or grows it with zeros.
    #[doc(hidden)]
    fn set_len(&self, file: &File, bytes: u64) -> io::Result<()> {
        file.set_len(bytes)
    }

    /// Makes a file's contents and length durable.
    #[doc(hidden)]
    fn sync(&self, file: &File) -> io::Result<()> {
        file.sync_data()
    }

    /// As [`sync`](Cpu::sync), but it need cover only these offsets.
    #[doc(hidden)]
    fn sync_range(&self, file: &File, _offsets: std::ops::Range<u64>) -> io::Result<()> {
        self.sync(file)
    }

    /// Opens an empty file for reading and writing, replacing any file of that name.
    #[doc(hidden)]
    fn create_file(&self, path: &Path) -> io::Result<File> {
        File::options().read(true).write(true).create(true).truncate(true).open(path)
    }

    /// Renames a file atomically, replacing any file that has the new name.
    #[doc(hidden)]
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    /// Removes a file's name.
    #[doc(hidden)]
    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    /// Makes the names in a directory durable.
    #[doc(hidden)]
    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        native::sync_directory(path)
    }
}
