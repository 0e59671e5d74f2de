//! The real machine, and the system calls behind it.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::time::Duration;
use std::{io, ptr};

use crate::{Access, Cpu, Ordering, Word};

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

    #[inline(always)]
    fn maps_files(&self) -> bool {
        true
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

pub(crate) fn allocate(file: &File, offset: u64, bytes: u64) -> io::Result<()> {
    loop {
        // SAFETY: the call takes no pointers, and the descriptor stays open throughout.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), offset as i64, bytes as i64) } {
            0 => return Ok(()),
            libc::EINTR => {}
            code => return Err(io::Error::from_raw_os_error(code)),
        }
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
