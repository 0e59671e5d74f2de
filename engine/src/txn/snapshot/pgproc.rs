//! `snapshot=pgproc`: PostgreSQL 9.1 and earlier.
//!
//! A scan visits each client's `PGPROC`, so it takes a cache miss or two for each connection.
//!
//! Left out: vacuum flags, as our vacuum holds no snapshot. The list of connected clients holds
//! two-byte numbers, where PostgreSQL's held pointers.

use latchlab_cpu::{Arena, Cpu, Word};

use super::full_scan::{PerClientLayout, ScannedFields};
use super::{ClientId, Context, Proc, ProcArray, Snapshot, SnapshotVariant, TxnConfig, XidLayout};
use crate::mechanism::Variant;

pub struct PgProc;

impl Variant for PgProc {
    const NAME: &'static str = "pgproc";
    const SUMMARY: &'static str = "scans every client's own slot (PostgreSQL 9.1 and earlier)";
}

impl PgProc {
    pub fn new(_: &mut Arena, _: TxnConfig) -> Self {
        Self
    }
}

impl PerClientLayout for PgProc {
    #[inline(always)]
    fn fields<'a>(&'a self, _: ClientId, proc: &'a Proc) -> ScannedFields<'a> {
        ScannedFields { xid: &proc.xid, xmin: &proc.xmin, subxid_status: &proc.subxid_status }
    }
}

impl SnapshotVariant for PgProc {
    #[inline(always)]
    fn layout(&self) -> &impl XidLayout {
        self
    }

    #[inline]
    fn take<C: Cpu>(
        &self,
        array: &ProcArray,
        cx: &Context<'_, C>,
        own_xmin: &Word<u32>,
        snapshot: &mut Snapshot,
    ) {
        self.take_with_horizon(array, cx, own_xmin, snapshot);
    }
}
