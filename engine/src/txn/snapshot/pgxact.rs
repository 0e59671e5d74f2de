//! `snapshot=pgxact`: PostgreSQL 9.2 to 13.
//!
//! The fields that scans read are packed into 12 bytes for each client, five clients to a cache
//! line. That shortens the scan, but a client dirties its neighbours' line whenever it sets its
//! `xmin`.
//!
//! Left out: vacuum flags, as our vacuum holds no snapshot.

use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word, fields};

use super::full_scan::{PerClientLayout, ScannedFields};
use super::{
    ClientId, Context, Proc, ProcArray, Snapshot, SnapshotVariant, TxnConfig, XidCacheStatus,
    XidLayout,
};
use crate::mechanism::Variant;

#[derive(Default)]
#[repr(C)]
struct PgXactEntry {
    xid: Word<u32>,
    xmin: Word<u32>,
    subxid_status: Word<XidCacheStatus>,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<PgXactEntry>() == 12);

pub struct PgXact(SharedSlice<PgXactEntry>);

impl Variant for PgXact {
    const NAME: &'static str = "pgxact";
    const SUMMARY: &'static str = "scans a packed array of ids and xmins (PostgreSQL 9.2 to 13)";
}

impl PgXact {
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        Self(
            arena.defaults(
                RegionName::ProcArray
                    .label("PGXACT")
                    .fields(fields!(PgXactEntry { xid, xmin, subxid_status as "children" })),
                config.clients,
            ),
        )
    }
}

impl PerClientLayout for PgXact {
    #[inline(always)]
    fn fields<'a>(&'a self, client: ClientId, _: &'a Proc) -> ScannedFields<'a> {
        let PgXactEntry { xid, xmin, subxid_status } = &self.0[client.index()];
        ScannedFields { xid, xmin, subxid_status }
    }

    fn mirror(&self, cpu: &impl Cpu, client: ClientId, proc: &Proc) {
        let record = &self.0[client.index()];
        record.xid.set(cpu, proc.xid.get(cpu));
        proc.subxid_status.get(cpu).publish(cpu, &record.subxid_status);
    }
}

impl SnapshotVariant for PgXact {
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
