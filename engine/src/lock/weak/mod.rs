//! Where a client first tries to record a weak relation lock.

mod fast_path_only;
mod marks;

pub use marks::MarkSlot;

use crate::mechanism::mechanism;

mechanism! { $
    /// The setting `relation_locks`.
    choice WeakLockKind, state WeakLocks(usize), forward with_protocol {
        fast_path_only::FastPathOnly,
        marks::Marks,
    }
}

trait Protocol {
    /// A slot for each client that comes before the fast path, or none at all.
    fn slots(&self) -> &[MarkSlot];
}

impl WeakLocks {
    pub fn slots(&self) -> &[MarkSlot] {
        with_protocol!(self, protocol => protocol.slots())
    }
}
