//! The parent of each subtransaction, for when a client has more than its slot can list.
//!
//! An entry is the distance back to the parent, or zero for a transaction that has none. Nothing
//! here outlives the process.

use latchlab_cpu::{Arena, Cpu};

use super::TxnConfig;
use super::slru::{Slru, SlruClient, SlruConfig};
use crate::error::Result;
use crate::storage::{PAGE_WORDS, Xid};
use crate::sync::{LockName, Mode};

const XIDS_PER_PAGE: u64 = 2 * PAGE_WORDS as u64;
const SLOTS: usize = 32;

pub fn cache(arena: &mut Arena, config: TxnConfig) -> Slru {
    Slru::new(
        arena,
        SlruConfig {
            name: "subtransaction log",
            slots: SLOTS,
            bank_slots: config.clog.bank_slots(SLOTS),
            bank_lock: LockName::SubtransSlru,
            io_lock: LockName::SubtransBuffer,
            lsns_per_page: 0,
        },
    )
}

pub fn page_of(xid: Xid) -> u64 {
    xid.0 / XIDS_PER_PAGE
}

/// The word of its page that holds an id's entry, and the shift within it.
fn position(xid: Xid) -> (usize, u64) {
    ((xid.0 % XIDS_PER_PAGE / 2) as usize, xid.0 % 2 * 32)
}

/// One client's way to the parents.
pub struct Parents<'a, C>(pub SlruClient<'a, C>);

impl<C: Cpu> Parents<'_, C> {
    /// Makes room for a new id. Called under `XidGen`.
    pub fn extend(&self, xid: Xid) -> Result<()> {
        self.0.extend(page_of(xid), || Ok(()))
    }

    pub fn set(&self, child: Xid, parent: Xid) -> Result<()> {
        let (bank, slot) = self.0.lock(page_of(child), Mode::Exclusive).load(page_of(child))?;
        let (page, (word, shift)) = (bank.page_mut(slot), position(child));
        page.set(word, page.page().word(word) | (child.0 - parent.0) << shift);
        Ok(())
    }

    /// The transaction that `xid` is part of, or its first ancestor below `xmin`, which has ended.
    /// The caller's snapshot must hold `xmin`.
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

    pub fn discard_before(&self, horizon: Xid) {
        self.0.file.discard_before(&self.0.cx.cpu, page_of(horizon));
    }
}
