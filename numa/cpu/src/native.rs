//! The real machine, and the system calls behind it.
#![allow(unsafe_code)]

use std::ffi::c_ulong;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;
use std::{io, ptr};

use memmap2::MmapOptions;

use crate::{Access, Cpu, Ordering, Word};

const WORD_BITS: usize = c_ulong::BITS as usize;
/// Far more than any kernel supports.
const MOST_CPUS: usize = 1 << 20;

/// The [`Cpu`] of a client that is an ordinary thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Native;

impl Cpu for Native {
    #[inline(always)]
    fn access(&self, _: usize, _: usize, _: Access) {}

    fn has_light_fence(&self) -> bool {
        static IS_REGISTERED: OnceLock<bool> = OnceLock::new();
        *IS_REGISTERED.get_or_init(|| {
            membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
                && membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
        })
    }

    fn heavy_fence(&self) {
        self.fence(Ordering::SeqCst);
        // `membarrier` has already worked once, so it can fail only for lack of kernel memory.
        while self.has_light_fence() && !membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) {
            std::thread::yield_now();
        }
    }

    #[inline(always)]
    fn pause(&self) {
        std::hint::spin_loop();
    }

    fn wait(&self, word: &Word<u32>, expected: u32, timeout: Option<Duration>) {
        let timeout = timeout.map(|time| libc::timespec {
            tv_sec: time.as_secs().try_into().unwrap_or(i32::MAX.into()),
            tv_nsec: time.subsec_nanos().into(),
        });
        futex(word, libc::FUTEX_WAIT, expected, timeout.as_ref());
    }

    fn wake(&self, word: &Word<u32>) {
        futex(word, libc::FUTEX_WAKE, i32::MAX as u32, None);
    }

    fn node(&self) -> u32 {
        let mut node = 0_u32;
        // SAFETY: `node` is valid for writes, and the other two pointers may be null.
        unsafe {
            libc::syscall(
                libc::SYS_getcpu,
                ptr::null_mut::<u32>(),
                &raw mut node,
                ptr::null_mut::<u8>(),
            )
        };
        node
    }

    /// `msync` is the one call that makes a part of a file durable, however that part was written.
    fn sync_range(&self, file: &File, Range { start, end }: Range<u64>) -> io::Result<()> {
        MmapOptions::new().offset(start).len((end - start) as usize).map_raw(file)?.flush()
    }

    fn give_way(&self) {
        std::thread::yield_now();
    }

    fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }

    #[inline]
    fn now(&self) -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is valid for writes, and Linux always has this clock.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// The kernel's own code for the clock waits for earlier instructions, but not for their stores
    /// on AArch64, and lets later loads go first on x86-64.
    #[inline]
    fn ordered_now(&self) -> Duration {
        // SAFETY: a barrier has no operands, and only delays other instructions.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            std::arch::asm!("dsb ish", options(nostack, preserves_flags));
        }
        let now = self.now();
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!("lfence", options(nostack, preserves_flags));
        }
        now
    }
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Calls `futex` and ignores its result. Every failure (a changed value, a signal, the timeout)
/// only ends the wait early, which callers allow for.
fn futex(word: &Word<u32>, operation: i32, value: u32, timeout: Option<&libc::timespec>) {
    let timeout = timeout.map_or(ptr::null(), ptr::from_ref);
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel only reads the aligned word and the timeout, which outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, ptr::from_ref(word), operation, value, timeout) };
}

/// The CPUs that the calling thread may run on, in ascending order. The kernel refuses a mask
/// that is smaller than its own, so the mask grows until it is accepted.
#[doc(hidden)]
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let mut mask: Vec<c_ulong> = vec![0; 1];
    // SAFETY: the mask is valid for writes of the size that is passed.
    while unsafe {
        libc::syscall(libc::SYS_sched_getaffinity, 0, size_of_val(&mask[..]), mask.as_mut_ptr())
    } < 0
    {
        let error = io::Error::last_os_error();
        if error.raw_os_error() != Some(libc::EINVAL) || mask.len() * WORD_BITS >= MOST_CPUS {
            return Err(error);
        }
        mask.resize(2 * mask.len(), 0);
    }
    let is_allowed = |cpu: &usize| mask[cpu / WORD_BITS] >> (cpu % WORD_BITS) & 1 != 0;
    Ok((0..mask.len() * WORD_BITS).filter(is_allowed).collect())
}

/// Confines the calling thread to these CPUs.
#[doc(hidden)]
pub fn pin_thread(cpus: &[u32]) -> io::Result<()> {
    let highest = cpus.iter().max().map_or(0, |&cpu| cpu as usize);
    if highest >= MOST_CPUS {
        return Err(io::Error::from_raw_os_error(libc::EINVAL));
    }
    let mut mask: Vec<c_ulong> = vec![0; highest / WORD_BITS + 1];
    cpus.iter().for_each(|&cpu| mask[cpu as usize / WORD_BITS] |= 1 << (cpu as usize % WORD_BITS));
    // SAFETY: the kernel reads no more of the mask than the size that is passed.
    let status = unsafe {
        libc::syscall(libc::SYS_sched_setaffinity, 0, size_of_val(&mask[..]), mask.as_ptr())
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Grows a file over a range that is beyond its data. Where the file system cannot reserve space,
/// zeros are written.
///
/// Follows `FileFallocate` in `storage/file/fd.c`.
#[doc(alias = "FileFallocate")]
pub(crate) fn allocate(file: &File, offset: u64, bytes: u64) -> io::Result<()> {
    static ZEROS: [u8; 1 << 16] = [0; _];
    loop {
        // SAFETY: the call takes no pointers, and the descriptor stays open throughout.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), offset as i64, bytes as i64) } {
            0 => return Ok(()),
            libc::EINTR => {}
            libc::EINVAL | libc::EOPNOTSUPP => break,
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
    (0..bytes).step_by(ZEROS.len()).try_for_each(|done| {
        file.write_all_at(&ZEROS[..ZEROS.len().min((bytes - done) as usize)], offset + done)
    })
}

/// Syncs a folder. Some file systems cannot, and then nothing more can be done.
///
/// Follows `fsync_fname_ext` in `storage/file/fd.c`.
#[doc(alias = "fsync_fname_ext")]
pub(crate) fn sync_directory(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::EINVAL | libc::EBADF)) => Ok(()),
        synced => synced,
    }
}

/// Reserves disk space, and returns whether that worked. Unlike [`allocate`], it never falls back
/// on writing zeros, which could overwrite another thread's write.
pub(crate) fn try_allocate(file: &File, offset: u64, bytes: u64) -> bool {
    // SAFETY: the call takes no pointers, and the descriptor stays open throughout.
    unsafe { libc::fallocate(file.as_raw_fd(), 0, offset as i64, bytes as i64) == 0 }
}

/// Punches a hole in a file. A file system that cannot do so keeps the space, which harms nothing
/// else.
pub(crate) fn deallocate(file: &File, offset: u64, bytes: u64) {
    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: the call takes no pointers, and the descriptor stays open throughout.
    unsafe { libc::fallocate(file.as_raw_fd(), mode, offset as i64, bytes as i64) };
}
