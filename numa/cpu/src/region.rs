//! Named mappings that hold all shared state.
//!
//! A structure's constructor runs twice against an [`Arena`]: once to measure, with nothing mapped,
//! and once to build. So a region's size cannot disagree with what lives in it, and is known before
//! any memory is taken.
#![allow(unsafe_code)]

use std::io;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::atlas::{Atlas, Label};
use crate::mapping::{HUGE_PAGE, Region, SMALL_PAGE, Share};
use crate::placement::{MemoryPolicy, Placement};

/// Adjacent lines are prefetched in pairs, so separate structures start this far apart.
const LINE_PAIR: usize = 128;

/// What a region holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RegionName {
    /// The pages of the buffer pool.
    Buffers,
    /// Buffer descriptors and the clock.
    Descriptors,
    /// The table from page to buffer.
    Mapping,
    /// Each client's slots, and the arrays that snapshots scan.
    ProcArray,
    /// The clog, with the subtransaction parents and commit sequence numbers.
    Clog,
    /// Heavyweight and extension locks.
    Locks,
    /// The write-ahead log's buffer and locks.
    Wal,
    /// Statement statistics.
    Statements,
}

impl RegionName {
    /// Every region.
    pub const ALL: [Self; 8] = [
        Self::Buffers,
        Self::Descriptors,
        Self::Mapping,
        Self::ProcArray,
        Self::Clog,
        Self::Locks,
        Self::Wal,
        Self::Statements,
    ];

    /// The name in settings and results.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Buffers => "buffers",
            Self::Descriptors => "descriptors",
            Self::Mapping => "mapping",
            Self::ProcArray => "procarray",
            Self::Clog => "clog",
            Self::Locks => "locks",
            Self::Wal => "wal",
            Self::Statements => "statements",
        }
    }
}

/// Hands out the memory of the regions to constructors.
#[derive(Default)]
pub struct Arena {
    /// The mapped regions. The list is empty while the arena only measures.
    regions: Vec<Arc<Region>>,
    used: [usize; RegionName::ALL.len()],
    placement: Placement,
    /// The parts of each partitioned region that have a node of their own.
    shares: [Vec<Share>; RegionName::ALL.len()],
    atlas: Atlas,
}

impl Arena {
    /// The size of each region that `construct` needs. Maps nothing.
    pub fn measure<T>(
        placement: &Placement,
        construct: impl Fn(&mut Self) -> T,
    ) -> Vec<(RegionName, usize)> {
        Self::rehearse(placement, construct).sizes().collect()
    }

    fn rehearse<T>(placement: &Placement, construct: impl Fn(&mut Self) -> T) -> Self {
        let mut arena = Self { placement: placement.clone(), ..Self::default() };
        construct(&mut arena);
        arena
    }

    fn sizes(&self) -> impl Iterator<Item = (RegionName, usize)> {
        let sizes = self.used.map(|bytes| bytes.next_multiple_of(HUGE_PAGE));
        RegionName::ALL.into_iter().zip(sizes).filter(|&(_, bytes)| bytes > 0)
    }

    /// Maps the regions that `construct` needs, and builds its value in them.
    pub fn build<T>(construct: impl Fn(&mut Self) -> T) -> io::Result<(T, Vec<Arc<Region>>)> {
        Self::build_placed(&Placement::default(), construct)
    }

    /// Does what [`build`](Self::build) does, with the nodes and page size that `placement`
    /// chooses.
    pub fn build_placed<T>(
        placement: &Placement,
        construct: impl Fn(&mut Self) -> T,
    ) -> io::Result<(T, Vec<Arc<Region>>)> {
        let plan = Self::rehearse(placement, &construct);
        let map = |(name, bytes)| {
            Region::map(name, bytes, placement, &plan.shares[name as usize]).map(Arc::new)
        };
        let regions = plan.sizes().map(map).collect::<io::Result<_>>()?;
        let mut arena = Self { regions, placement: placement.clone(), ..Self::default() };
        Ok((construct(&mut arena), arena.regions))
    }

    /// Returns how the arena places its regions.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// Returns the names and addresses of the structures that the arena has placed so far.
    pub fn atlas(&self) -> Atlas {
        self.atlas.clone()
    }

    /// Places an item for each buffer, on that buffer's node if the region is partitioned.
    pub fn per_buffer<T: Sync>(
        &mut self,
        label: impl Into<Label>,
        buffers: usize,
        item: impl FnMut(usize) -> T,
    ) -> SharedSlice<T> {
        let label = Label { is_per_buffer: true, ..label.into() };
        self.share_out::<T>(label.region, self.placement.slices(buffers));
        self.slice(label, buffers, item)
    }

    /// Places `each` items for each client, on that client's node if the region is partitioned.
    pub fn per_client<T: Sync>(
        &mut self,
        label: impl Into<Label>,
        clients: usize,
        each: usize,
        item: impl Fn() -> T,
    ) -> SharedSlice<T> {
        let block = self.placement.slots_per_node * each;
        let blocks = (0..self.placement.nodes.len()).map(|node| node * block..(node + 1) * block);
        let label = label.into();
        self.share_out::<T>(label.region, blocks.collect());
        self.slice(label, clients * each, |_| item())
    }

    /// Starts the next array on a page, and gives each node a range of its items.
    fn share_out<T>(&mut self, name: RegionName, items: Vec<Range<usize>>) {
        if self.placement.policies[name as usize] == MemoryPolicy::Partitioned {
            let start = self.used[name as usize].next_multiple_of(SMALL_PAGE);
            self.used[name as usize] = start;
            let bytes = |items: Range<usize>| {
                start + items.start * size_of::<T>()..start + items.end * size_of::<T>()
            };
            self.shares[name as usize].extend(items.into_iter().map(bytes).enumerate());
        }
    }

    /// Places `count` items in a region. While measuring, the slice is empty.
    pub fn slice<T: Sync>(
        &mut self,
        label: impl Into<Label>,
        count: usize,
        mut item: impl FnMut(usize) -> T,
    ) -> SharedSlice<T> {
        const { assert!(cfg!(loom) || !std::mem::needs_drop::<T>(), "items are never dropped") };
        let label = label.into();
        let name = label.region;
        let offset = self.used[name as usize].next_multiple_of(align_of::<T>().max(LINE_PAIR));
        let end = offset + count * size_of::<T>();
        self.used[name as usize] = end;
        let Some(region) = self.regions.iter().find(|region| region.name() == name) else {
            return SharedSlice {
                items: NonNull::slice_from_raw_parts(NonNull::dangling(), 0),
                _region: None,
            };
        };
        assert!(end <= region.usable.len(), "a constructor asked for more than it measured");
        // SAFETY: `offset..end` lies in the mapping, as just checked, and mappings are not null.
        let first = unsafe {
            NonNull::new_unchecked(region.mapping.as_mut_ptr().add(region.usable.start + offset))
        };
        let first = first.cast::<T>();
        self.atlas.add(label, first.addr().get(), size_of::<T>(), count);
        for index in 0..count {
            // SAFETY: in bounds as above, aligned by the choice of `offset`, and given to nobody else.
            unsafe { first.add(index).write(item(index)) };
        }
        SharedSlice {
            items: NonNull::slice_from_raw_parts(first, count),
            _region: Some(region.clone()),
        }
    }

    /// Places `count` default items in a region.
    pub fn defaults<T: Sync + Default>(
        &mut self,
        label: impl Into<Label>,
        count: usize,
    ) -> SharedSlice<T> {
        self.slice(label, count, |_| T::default())
    }

    /// Places one value in a region. The result must not be dereferenced if the arena is only
    /// measuring.
    pub fn one<T: Sync>(&mut self, label: impl Into<Label>, value: impl Fn() -> T) -> Shared<T> {
        Shared(self.slice(label, 1, |_| value()))
    }
}

/// An array in a region. The region stays mapped while the array exists.
pub struct SharedSlice<T> {
    items: NonNull<[T]>,
    _region: Option<Arc<Region>>,
}

// SAFETY: it gives out only `&T`, and never drops an item.
unsafe impl<T: Sync> Send for SharedSlice<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for SharedSlice<T> {}

impl<T> Deref for SharedSlice<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `Arena::slice` initialised the items, and `_region` keeps them mapped.
        unsafe { self.items.as_ref() }
    }
}

/// One value in a region. The region stays mapped while the value exists.
pub struct Shared<T>(SharedSlice<T>);

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0[0]
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn construct(arena: &mut Arena) -> (SharedSlice<u8>, SharedSlice<u64>, Shared<u32>) {
        (
            arena.slice(RegionName::Locks, 3, |index| index as u8),
            arena.slice(RegionName::Locks, 300_000, |index| index as u64),
            arena.one(RegionName::Clog, || 7),
        )
    }

    #[test]
    fn measuring_rounds_each_used_region_to_huge_pages() {
        let expected = [(RegionName::Clog, HUGE_PAGE), (RegionName::Locks, 2 * HUGE_PAGE)];
        assert_eq!(Arena::measure(&Placement::default(), construct), expected);
    }

    #[test]
    fn a_partitioned_region_gives_each_node_whole_pages_of_its_clients() {
        let policies = [MemoryPolicy::Partitioned; _];
        let placement =
            Placement { nodes: vec![0, 3], policies, slots_per_node: 32, ..Placement::default() };
        let plan = Arena::rehearse(&placement, |arena| {
            arena.one(RegionName::ProcArray, || 1_u8);
            arena.per_client(RegionName::ProcArray, 70, 2, || [0_u8; 128])
        });
        assert_eq!(
            plan.shares[RegionName::ProcArray as usize],
            [(0, 4096..12_288), (1, 12_288..20_480)]
        );
    }

    #[test]
    fn structures_start_on_their_own_lines_and_outlive_the_arena() {
        let ((bytes, words, one), regions) = Arena::build(construct).unwrap();
        let locks = regions[1].addresses();
        drop(regions);
        assert_eq!(locks.start % HUGE_PAGE, 0);
        assert_eq!(bytes.as_ptr().addr(), locks.start);
        assert_eq!(words.as_ptr().addr(), locks.start + LINE_PAIR);
        assert_eq!((&bytes[..], words[299_999], *one), (&[0, 1, 2][..], 299_999, 7));
    }
}
