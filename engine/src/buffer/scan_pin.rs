//! The pin that an index scan holds on its heap page from one row to the next.

use std::mem::ManuallyDrop;

use latchlab_cpu::Cpu;

use super::MIN_BUFFERS_PER_CLIENT;
use super::client::BufferClient;
use super::guards::Pin;
use crate::error::Result;
use crate::storage::PageId;

/// How many of one client's scans may hold a pin between rows. Scans that are nested deeper pin a
/// page for each row, so that any depth fits in the client's share of the pool.
const MOST_PINNING_SCANS: usize = MIN_BUFFERS_PER_CLIENT / 2;

/// A scan's place for the pin of the page that it read last: PostgreSQL's `xs_cbuf`.
pub struct ScanPin<'a, C: Cpu> {
    client: &'a BufferClient<'a, C>,
    held: Option<Pin<'a, C>>,
    may_hold: bool,
}

impl<C: Cpu> BufferClient<'_, C> {
    /// Starts a scan's use of pins. Returns `None` if readers pin nothing.
    #[inline]
    pub fn scan_pin(&self) -> Option<ScanPin<'_, C>> {
        if self.variants.pin.reads_unpinned() {
            return None;
        }
        let may_hold = self.pinning_scans.get() < MOST_PINNING_SCANS;
        self.pinning_scans.update(|scans| scans + usize::from(may_hold));
        Some(ScanPin { client: self, held: None, may_hold })
    }

    /// Releases the pin that [`ScanPin::keep_for_write`] left, if there is one.
    #[inline(always)]
    pub fn release_kept_pin(&self) {
        if self.kept_for_write.get().is_some() {
            self.unpin_kept();
        }
    }

    #[inline(never)]
    fn unpin_kept(&self) {
        drop(self.kept_for_write.take().map(|buffer| Pin::adopt(self, buffer)));
    }
}

impl<'a, C: Cpu> ScanPin<'a, C> {
    /// Returns a pin of `page`, and whether the scan has only now arrived at that page.
    ///
    /// Follows `ReleaseAndReadBuffer` in `storage/buffer/bufmgr.c`.
    #[doc(alias = "ReleaseAndReadBuffer")]
    #[inline]
    pub fn move_to(&mut self, page: PageId) -> Result<(Pin<'a, C>, bool)> {
        match self.held.take().filter(|pin| pin.id() == page) {
            Some(pin) => Ok((pin, false)),
            None => Ok((self.client.pin(page)?, true)),
        }
    }

    /// Holds a pin for the scan's next row, if the client can spare it.
    #[inline]
    pub fn hold(&mut self, pin: Pin<'a, C>) {
        self.held = self.may_hold.then_some(pin);
    }

    /// Ends the scan, and leaves its page pinned until [`BufferClient::release_kept_pin`].
    /// PostgreSQL's scan is still open while its row is changed, so that the change pins the page
    /// only privately.
    pub fn keep_for_write(mut self) {
        if let Some(pin) = self.held.take() {
            self.client.release_kept_pin();
            self.client.kept_for_write.set(Some(ManuallyDrop::new(pin).buffer));
        }
    }
}

impl<C: Cpu> Drop for ScanPin<'_, C> {
    #[inline]
    fn drop(&mut self) {
        self.client.pinning_scans.update(|scans| scans - usize::from(self.may_hold));
    }
}
