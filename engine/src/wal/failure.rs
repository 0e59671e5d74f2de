//! Poisoning the WAL: refusing all further changes after a failed write or sync, where PostgreSQL
//! would panic. The kernel may have dropped the data, so a retry that succeeded would prove
//! nothing.
// The cause is set once, by code that calls no `Cpu`, so no simulated client can block on it.
#![allow(clippy::disallowed_types)]

use std::sync::OnceLock;

use latchlab_cpu::Cpu;
use latchlab_cpu::Ordering::{Acquire, Release};

use super::Log;
use crate::error::{Error, ErrorKind, Result};

/// The error that poisoned the WAL.
#[derive(Default)]
pub struct PoisonCause(OnceLock<(ErrorKind, String)>);

impl Log<'_> {
    /// Makes every later insertion and flush fail.
    #[cold]
    pub fn poison(self, cpu: &impl Cpu, cause: &Error) {
        self.wal.failure.0.get_or_init(|| (cause.kind(), cause.to_string()));
        self.wal.control.poisoned.store(cpu, true, Release);
    }

    /// Fails if the WAL is poisoned.
    #[inline(always)]
    pub fn check(self, cpu: &impl Cpu) -> Result<()> {
        let poisoned = self.wal.control.poisoned.load(cpu, Acquire);
        match poisoned.then(|| self.wal.failure.0.get()).flatten() {
            None => Ok(()),
            Some((kind, cause)) => Err(Error::new(
                *kind,
                format_args!("the database takes no more changes after this failure: {cause}"),
            )),
        }
    }
}
