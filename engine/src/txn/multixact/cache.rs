//! A client's private cache of the multixacts that it has created or read, PostgreSQL's
//! `MXactCache`. With it, a transaction that locks many rows beside the same other lockers creates
//! one multixact for them all.

use super::{MultiXactId, MultiXactMember};

const MAX_ENTRIES: usize = 256;

#[derive(Default)]
pub struct MultiXactCache {
    /// The first `len` entries are in use, most recently used first. The others are kept for their
    /// memory.
    entries: Vec<(MultiXactId, Vec<MultiXactMember>)>,
    len: usize,
}

impl MultiXactCache {
    /// The cached multixact that has exactly `members`, which are sorted.
    ///
    /// Follows `mXactCacheGetBySet` in `access/transam/multixact.c`.
    #[doc(alias = "mXactCacheGetBySet")]
    pub fn id_of(&mut self, members: &[MultiXactMember]) -> Option<MultiXactId> {
        let index = self.entries[..self.len].iter().position(|entry| entry.1 == members)?;
        Some(self.move_to_front(index).0)
    }

    /// The members of `multi`, if it is cached.
    ///
    /// Follows `mXactCacheGetById` in `access/transam/multixact.c`.
    #[doc(alias = "mXactCacheGetById")]
    pub fn members_of(&mut self, multi: MultiXactId) -> Option<&[MultiXactMember]> {
        let index = self.entries[..self.len].iter().position(|entry| entry.0 == multi)?;
        Some(&self.move_to_front(index).1)
    }

    /// Caches a multixact, in place of the least recently used if the cache is full.
    ///
    /// Follows `mXactCachePut` in `access/transam/multixact.c`.
    #[doc(alias = "mXactCachePut")]
    pub fn put(&mut self, multi: MultiXactId, members: &[MultiXactMember]) {
        self.len = MAX_ENTRIES.min(self.len + 1);
        if self.entries.len() < self.len {
            self.entries.push(Default::default());
        }
        let entry = self.move_to_front(self.len - 1);
        entry.0 = multi;
        members.clone_into(&mut entry.1);
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    fn move_to_front(&mut self, index: usize) -> &mut (MultiXactId, Vec<MultiXactMember>) {
        self.entries[..=index].rotate_right(1);
        &mut self.entries[0]
    }
}
