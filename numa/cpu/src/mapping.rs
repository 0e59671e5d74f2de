//! Mapping a region, and having the kernel place it. The order matters: a policy moves no page that
//! has been touched.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr, thread};

use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw};

use crate::placement::{HugePages, MemoryPolicy, Placement};
use crate::region::RegionName;

pub const HUGE_PAGE: usize = 2 << 20;
pub const SMALL_PAGE: usize = 4 << 10;

/// A bit for each of the 1024 nodes that Linux supports.
type NodeMask = [u64; 16];
/// The mask size to pass to the kernel, which reads one bit fewer than it is told.
const MASK_BITS: usize = size_of::<NodeMask>() * 8 + 1;

/// The nodes on which this process may allocate. Empty if the kernel will not say.
pub fn memory_nodes() -> Vec<u32> {
    const MPOL_F_MEMS_ALLOWED: usize = 4;
    let mut mask = NodeMask::default();
    // SAFETY: the kernel writes at most the bits of `mask`, and is given no other pointer.
    unsafe {
        libc::syscall(
            libc::SYS_get_mempolicy,
            ptr::null_mut::<i32>(),
            &raw mut mask,
            MASK_BITS,
            0_usize,
            MPOL_F_MEMS_ALLOWED,
        )
    };
    (0..MASK_BITS as u32 - 1)
        .filter(|&node| mask[node as usize / 64] >> (node % 64) & 1 != 0)
        .collect()
}

fn bind(memory: &[u8], mode: i32, nodes: &[u32]) -> io::Result<()> {
    let mut mask = NodeMask::default();
    for &node in nodes {
        *mask.get_mut(node as usize / 64).ok_or(io::ErrorKind::InvalidInput)? |= 1 << (node % 64);
    }
    // SAFETY: the call reads `mask`, and changes only where the pages of `memory` will be allocated.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mbind,
            memory.as_ptr(),
            memory.len(),
            mode,
            &raw const mask,
            MASK_BITS,
            0_u32,
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// A node's position in `Placement::nodes`, and the bytes of a region that belong on that node.
pub type Share = (usize, Range<usize>);

fn place(
    memory: &[u8],
    policy: MemoryPolicy,
    placement: &Placement,
    shares: &[Share],
) -> io::Result<()> {
    match policy {
        _ if placement.is_modelled => return Ok(()),
        MemoryPolicy::FirstTouch => return Ok(()),
        MemoryPolicy::Bind(node) => return bind(memory, libc::MPOL_BIND, &[node]),
        MemoryPolicy::Interleave | MemoryPolicy::Partitioned => {
            bind(memory, libc::MPOL_INTERLEAVE, &placement.nodes)?
        }
    }
    let page = match placement.huge_pages {
        HugePages::Explicit => HUGE_PAGE,
        // SAFETY: the call takes no pointers.
        _ => unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize },
    };
    let nearest = |offset: usize| (offset + page / 2) / page * page;
    for (position, bytes) in shares {
        let pages = &memory[nearest(bytes.start)..nearest(bytes.end)];
        if !pages.is_empty() {
            bind(pages, libc::MPOL_BIND, &placement.nodes[*position..=*position])?;
        }
    }
    Ok(())
}

/// Whether the process has a limit on its address space. Under a limit, the space that the
/// allocator reserves for extra threads might be needed later.
fn is_address_space_limited() -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for writes.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    limit.rlim_cur != libc::RLIM_INFINITY
}

/// Faults pages in, on several threads if `in_parallel` allows, because clearing the pages takes
/// most of the time that a large buffer pool needs to start.
fn populate(mapping: &MmapMut, bytes: Range<usize>, in_parallel: bool) -> io::Result<()> {
    const STEP: usize = 16 * HUGE_PAGE;
    const MOST_THREADS: usize = 8;
    let next = AtomicUsize::new(bytes.start);
    let work = || loop {
        let start = next.fetch_add(STEP, Relaxed);
        if start >= bytes.end {
            return Ok(());
        }
        mapping.advise_range(Advice::PopulateWrite, start, STEP.min(bytes.end - start))?;
    };
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    let threads = if in_parallel && !is_address_space_limited() {
        cpus.min(MOST_THREADS).min(bytes.len() / STEP)
    } else {
        1
    };
    thread::scope(|scope| {
        // If a thread cannot start, the other threads do its share.
        let start = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads).filter_map(start).collect();
        helpers.into_iter().fold(work(), |outcome, helper| {
            outcome.and(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}

/// One mapping: whole huge pages, placed and faulted in.
pub struct Region {
    name: RegionName,
    pub(crate) mapping: MmapRaw,
    /// The aligned part of the mapping, as offsets.
    pub(crate) usable: Range<usize>,
    policy: MemoryPolicy,
    denied: Option<io::Error>,
    nodes: Vec<u32>,
    shares: Vec<Share>,
}

impl Region {
    pub(crate) fn map(
        name: RegionName,
        bytes: usize,
        placement: &Placement,
        shares: &[Share],
    ) -> io::Result<Self> {
        let is_explicit = placement.huge_pages == HugePages::Explicit;
        let mut mapping = if is_explicit {
            MmapOptions::new().len(bytes).huge(Some(HUGE_PAGE.ilog2() as u8)).map_anon()?
        } else {
            // The spare pages leave room to align the region. They are never touched, so they take
            // no memory.
            MmapMut::map_anon(bytes + HUGE_PAGE + SMALL_PAGE)?
        };
        // Some spare pages stay on each side. Otherwise the kernel could merge the region with a
        // similar neighbour, such as a thread's stack, and would count their pages together.
        let start = if is_explicit { 0 } else { HUGE_PAGE - mapping.as_ptr().addr() % HUGE_PAGE };
        // A kernel without transparent huge pages refuses either advice, and small pages serve.
        let _ = match placement.huge_pages {
            HugePages::Transparent => mapping.advise_range(Advice::HugePage, start, bytes),
            HugePages::Off => mapping.advise_range(Advice::NoHugePage, start, bytes),
            HugePages::Explicit => Ok(()),
        };
        let policy = placement.policies[name as usize];
        let denied = place(&mapping[start..start + bytes], policy, placement, shares).err();
        // Under first-touch, threads on several nodes would scatter the region.
        let is_placed = policy != MemoryPolicy::FirstTouch && denied.is_none();
        match populate(&mapping, start..start + bytes, is_placed || memory_nodes().len() <= 1) {
            // A kernel before Linux 5.14 lacks this advice, so the pages are touched instead. After
            // any other error, touching the pages would fail too, and with a signal.
            Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => {
                for byte in mapping[start..start + bytes].iter_mut().step_by(SMALL_PAGE) {
                    *byte = std::hint::black_box(0);
                }
            }
            populated => populated?,
        }
        let (usable, nodes, shares) =
            (start..start + bytes, placement.nodes.clone(), shares.into());
        Ok(Self { name, mapping: mapping.into(), usable, policy, denied, nodes, shares })
    }

    /// The node that the policy chooses for an address of the region, as a kernel with huge pages
    /// would. Returns `None` under first-touch.
    pub fn home_of(&self, address: usize) -> Option<u32> {
        let offset = address - self.addresses().start;
        let share = self.shares.iter().find(|share| share.1.contains(&offset));
        // Each region starts on another node, or all the small ones would lie on the first.
        let in_turn = (self.name as usize + offset / HUGE_PAGE) % self.nodes.len().max(1);
        match self.policy {
            MemoryPolicy::FirstTouch => None,
            MemoryPolicy::Bind(node) => Some(node),
            _ => self.nodes.get(share.map_or(in_turn, |share| share.0)).copied(),
        }
    }

    /// What the region holds.
    pub fn name(&self) -> RegionName {
        self.name
    }

    /// The addresses that the region covers.
    pub fn addresses(&self) -> Range<usize> {
        let base = self.mapping.as_ptr().addr();
        base + self.usable.start..base + self.usable.end
    }

    /// The policy that was asked for.
    pub fn policy(&self) -> MemoryPolicy {
        self.policy
    }

    /// Why the kernel refused the policy, if it did.
    pub fn denied(&self) -> Option<&io::Error> {
        self.denied.as_ref()
    }
}
