//! Snapshots, and the ways to take one.

mod csn;
mod dense;
mod full_scan;
mod pgproc;
mod pgxact;
mod reuse;
mod unlocked_reuse;
mod view;

use latchlab_cpu::{Cpu, Word};

pub use csn::page_of as sequence_page_of;
pub use view::Snapshot;

use super::TxnConfig;
use super::proc::{Children, Proc};
use super::procarray::{Listing, ProcArray};
use super::subtrans::Parents;
use crate::error::Result;
use crate::mechanism::mechanism;
use crate::storage::{SectorFile, Xid};
use crate::sync::{ClientId, Context};

mechanism! { $
    /// The setting `snapshot`.
    choice SnapshotKind, state Snapshots(TxnConfig), forward with_protocol {
        pgproc::PgProc,
        pgxact::PgXact,
        dense::Dense,
        reuse::Reuse,
        unlocked_reuse::UnlockedReuse,
        csn::Csn,
    }
}

/// One client's way to the logs that say what a snapshot does not list.
pub struct Logs<'a, C> {
    pub parents: Parents<'a, C>,
    /// For a variant that keeps a word for each id.
    pub sequence: &'a SectorFile,
}

/// Where scans find each client's ids.
trait Layout {
    /// Copies a client's slot after its ids or its position have changed.
    fn mirror(&self, cpu: &impl Cpu, client: ClientId, proc: &Proc);

    /// Where a client publishes its snapshot's `xmin`.
    #[inline(always)]
    fn xmin<'a>(&'a self, _: ClientId, proc: &'a Proc) -> &'a Word<u32> {
        &proc.xmin
    }

    /// Visits the position, id and subtransactions of each client that has an id, under the array's lock.
    fn each_running(
        &self,
        array: &ProcArray,
        cpu: &impl Cpu,
        visit: impl FnMut(usize, u32, Children),
    );
}

trait Protocol {
    fn layout(&self) -> &impl Layout;

    /// Brings `snapshot` up to now, and publishes its `xmin` in the caller's slot, `own_xmin`.
    fn take<C: Cpu>(
        &self,
        array: &ProcArray,
        cx: &Context<'_, C>,
        own_xmin: &Word<u32>,
        snapshot: &mut Snapshot,
    );

    /// Makes room for a new id, under `XidGen`.
    fn extend<C: Cpu>(&self, _: &Logs<'_, C>, _: Xid) -> Result<()> {
        Ok(())
    }

    /// Hears of ids that are in the commit log, and are about to leave the array.
    fn announce_end<C: Cpu>(&self, _: &Logs<'_, C>, _: &[Xid]) -> Result<()> {
        Ok(())
    }

    /// Hears that a transaction has left the array, which is still locked exclusively.
    fn after_end(&self, _: &ProcArray, _: &impl Cpu, _: Xid) {}

    /// Settles an id of which the snapshot says [`Listing::LookUp`].
    fn was_running<C: Cpu>(
        &self,
        logs: &Logs<'_, C>,
        snapshot: &Snapshot,
        xid: Xid,
    ) -> Result<bool> {
        Ok(snapshot.lists(logs.parents.top(xid, snapshot.xmin)?) == Listing::Running)
    }
}

impl Snapshots {
    pub fn extend<C: Cpu>(&self, logs: &Logs<'_, C>, xid: Xid) -> Result<()> {
        logs.parents.extend(xid)?;
        with_protocol!(self, protocol => protocol.extend(logs, xid))
    }

    /// A failure poisons the log, as snapshots may then disagree.
    pub fn announce_end<C: Cpu>(&self, logs: &Logs<'_, C>, xids: &[Xid]) -> Result<()> {
        let client = logs.parents.0;
        with_protocol!(self, protocol => protocol.announce_end(logs, xids))
            .inspect_err(|cause| client.log.poison(&client.cx.cpu, cause))
    }

    pub fn after_end(&self, array: &ProcArray, cpu: &impl Cpu, ended: Xid) {
        with_protocol!(self, protocol => protocol.after_end(array, cpu, ended));
    }

    pub fn was_running<C: Cpu>(
        &self,
        logs: &Logs<'_, C>,
        snapshot: &Snapshot,
        xid: Xid,
    ) -> Result<bool> {
        with_protocol!(self, protocol => protocol.was_running(logs, snapshot, xid))
    }

    pub fn each_running(
        &self,
        array: &ProcArray,
        cpu: &impl Cpu,
        visit: impl FnMut(usize, u32, Children),
    ) {
        with_protocol!(self, protocol => protocol.layout().each_running(array, cpu, visit));
    }

    pub fn mirror(&self, cpu: &impl Cpu, client: ClientId, proc: &Proc) {
        with_protocol!(self, protocol => protocol.layout().mirror(cpu, client, proc));
    }

    #[inline(always)]
    pub fn xmin<'a>(&'a self, client: ClientId, proc: &'a Proc) -> &'a Word<u32> {
        with_protocol!(self, protocol => protocol.layout().xmin(client, proc))
    }

    #[inline(always)]
    pub fn take<C: Cpu>(
        &self,
        array: &ProcArray,
        cx: &Context<'_, C>,
        own_xmin: &Word<u32>,
        snapshot: &mut Snapshot,
    ) {
        with_protocol!(self, protocol => protocol.take(array, cx, own_xmin, snapshot));
    }
}
