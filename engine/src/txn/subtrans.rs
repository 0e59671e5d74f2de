//! The subtransaction log, PostgreSQL's `pg_subtrans`: the parent of each subtransaction. Readers
//! need it when a transaction has more subtransactions than its `Proc` can list.
//!
//! An entry is the distance back to the parent's xid, or zero for a top-level transaction. The log
//! does not outlive the process.

use latchlab_cpu::{Arena, Cpu};

use super::TxnConfig;
use super::slru::{Slru, SlruClient, SlruConfig};
use crate::error::Result;
use crate::storage::{PAGE_WORDS, Xid};
use crate::sync::{LockName, Mode, SlruName};

const XIDS_PER_PAGE: u64 = 2 * PAGE_WORDS as u64;

pub fn cache(arena: &mut Arena, config: TxnConfig) -> Slru {
    Slru::new(
        arena,
        SlruConfig {
            name: "subtransaction log",
            counted_as: SlruName::Subtransaction,
            slots: config.subtrans_buffers,
            bank_slots: config.clog.bank_slots(config.subtrans_buffers),
            bank_lock: LockName::SubtransSlru,
            io_lock: LockName::SubtransBuffer,
            lsns_per_page: 0,
        },
    )
}

pub fn page_of(xid: Xid) -> u64 {
    xid.0 / XIDS_PER_PAGE
}

/// The word of its page that holds an xid's entry, and the entry's shift within that word.
fn position(xid: Xid) -> (usize, u64) {
    ((xid.0 % XIDS_PER_PAGE / 2) as usize, xid.0 % 2 * 32)
}

/// One client's access to the subtransaction log.
pub struct SubtransClient<'a, C>(pub SlruClient<'a, C>);

impl<C: Cpu> SubtransClient<'_, C> {
    /// Starts a new page if `xid` is the first on it. The caller holds `XidGen`.
    ///
    /// Follows `ExtendSUBTRANS` in `access/transam/subtrans.c`.
    #[doc(alias = "ExtendSUBTRANS")]
    pub fn extend(&self, xid: Xid) -> Result<()> {
        self.0.extend(page_of(xid), || Ok(()))
    }

    /// Records the parent of a subtransaction.
    ///
    /// Follows `SubTransSetParent` in `access/transam/subtrans.c`.
    #[doc(alias = "SubTransSetParent")]
    pub fn set(&self, child: Xid, parent: Xid) -> Result<()> {
        let (bank, slot) = self.0.lock(page_of(child), Mode::Exclusive).load(page_of(child))?;
        let (page, (word, shift)) = (bank.page_mut(slot), position(child));
        page.set(word, page.page().word(word) | (child.0 - parent.0) << shift);
        Ok(())
    }

    /// Returns the top-level xid of `xid`, or else its first ancestor below `xmin`, which has
    /// ended. `xmin` must be that of the caller's snapshot, which keeps the entries from being
    /// discarded.
    ///
    /// Follows `SubTransGetTopmostTransaction` in `access/transam/subtrans.c`.
    #[doc(alias = "SubTransGetTopmostTransaction")]
    pub fn top(&self, mut xid: Xid, xmin: Xid) -> Result<Xid> {
        while xid >= xmin {
            let ((bank, slot), (word, shift)) = (self.0.read(page_of(xid))?, position(xid));
            match (bank.page(slot).word(word) >> shift) as u32 {
                0 => break,
                distance => xid.0 -= u64::from(distance),
            }
        }
        Ok(xid)
    }

    /// Frees the file's pages before the page of the xmin horizon.
    ///
    /// Follows `TruncateSUBTRANS` in `access/transam/subtrans.c`.
    #[doc(alias = "TruncateSUBTRANS")]
    pub fn discard_before(&self, horizon: Xid) {
        self.0.file.discard_before(&self.0.cx.cpu, page_of(horizon));
    }
}
