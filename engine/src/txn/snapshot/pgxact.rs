//! `snapshot=pgxact`: PostgreSQL 9.2 to 13.
//!
//! The fields that scans read are packed into 12 bytes for each client, five to a cache line. That
//! shortens the scan, and makes neighbours write each other's lines whenever they set `xmin`.
//!
//! Left out: vacuum flags, as our vacuum holds no snapshot.

use latchlab_cpu::{Arena, Cpu, RegionName, SharedSlice, Word, fields};

use super::full_scan::{Fields, Records};
use super::{Children, ClientId, Context, Layout, Proc, ProcArray, Protocol, Snapshot, TxnConfig};
use crate::mechanism::Variant;

#[derive(Default)]
#[repr(C)]
struct Record {
    xid: Word<u32>,
    xmin: Word<u32>,
    children: Word<Children>,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Record>() == 12);

pub struct PgXact(SharedSlice<Record>);

impl Variant for PgXact {
    const NAME: &'static str = "pgxact";
    const SUMMARY: &'static str = "scans a packed array of ids and xmins (PostgreSQL 9.2 to 13)";
}

impl PgXact {
    pub fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        Self(arena.defaults(
            RegionName::ProcArray.label("PGXACT").fields(fields!(Record { xid, xmin, children })),
            config.clients,
        ))
    }
}

impl Records for PgXact {
    #[inline(always)]
    fn fields<'a>(&'a self, client: ClientId, _: &'a Proc) -> Fields<'a> {
        let Record { xid, xmin, children } = &self.0[client.index()];
        Fields { xid, xmin, children }
    }

    fn mirror(&self, cpu: &impl Cpu, client: ClientId, proc: &Proc) {
        let record = &self.0[client.index()];
        record.xid.set(cpu, proc.xid.get(cpu));
        proc.children.get(cpu).publish(cpu, &record.children);
    }
}

impl Protocol for PgXact {
    #[inline(always)]
    fn layout(&self) -> &impl Layout {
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
