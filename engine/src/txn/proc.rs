//! One client's slot in the proc array.

use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Cpu, Word, packed_newtype};

use crate::storage::Xid;
use crate::sync::GroupMember;

/// The subtransactions that a slot lists.
const CACHED: u8 = 64;

/// How many subtransactions a slot lists, and whether there are more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Children(u8);
packed_newtype!(Children, u8);

impl Children {
    pub const NONE: Self = Self(0);
    const OVERFLOWED: u8 = 0x80;

    #[inline(always)]
    fn count(self) -> u8 {
        self.0 & !Self::OVERFLOWED
    }

    /// Stores the count after the entries that it covers. As with PostgreSQL's write barrier, the
    /// store itself is plain, so a model does not stall for it.
    #[inline(always)]
    pub fn publish(self, cpu: &impl Cpu, word: &Word<Self>) {
        cpu.fence(Release);
        word.set(cpu, self);
    }

    /// Stays true until the transaction ends.
    #[inline(always)]
    pub fn overflowed(self) -> bool {
        self.0 & Self::OVERFLOWED != 0
    }
}

/// Ids are low halves, and zero is none.
#[repr(C)]
pub struct Proc {
    pub xid: Word<u32>,
    pub xmin: Word<u32>,
    /// Its place among the connected. Stable under either `ProcArray` or `XidGen`.
    pub position: Word<u32>,
    pub children: Word<Children>,
    pub clearing: GroupMember,
    /// The id that its group's leader is to count as completed.
    pub ending: Word<Xid>,
    /// Odd from before a commit is logged until it is in the commit log.
    pub commits: Word<u32>,
    pub child_xids: [Word<u32>; CACHED as usize],
}

impl Default for Proc {
    fn default() -> Self {
        Self {
            xid: Word::default(),
            xmin: Word::default(),
            position: Word::default(),
            children: Word::default(),
            clearing: GroupMember::default(),
            ending: Word::default(),
            commits: Word::default(),
            child_xids: std::array::from_fn(|_| Word::default()),
        }
    }
}

impl Proc {
    /// Lists a new id: the transaction's own, or else a subtransaction's. Scans may be under way.
    pub fn add_xid(&self, cpu: &impl Cpu, xid: Xid) {
        if self.xid.get(cpu) == 0 {
            return self.xid.set(cpu, xid.low());
        }
        let children = self.children.get(cpu);
        let children = match self.child_xids.get(usize::from(children.count())) {
            Some(entry) => {
                entry.set(cpu, xid.low());
                children.0 + 1
            }
            None => children.0 | Children::OVERFLOWED,
        };
        Children(children).publish(cpu, &self.children);
    }

    /// Forgets the subtransactions from `first` on.
    pub fn drop_children(&self, cpu: &impl Cpu, first: Xid) {
        let children = self.children.load(cpu, Acquire);
        let kept = self.listed(cpu, children).take_while(|&low| first.nearest(low) < first).count();
        self.children.set(cpu, Children(children.0 & Children::OVERFLOWED | kept as u8));
    }

    /// The subtransactions that `children` counts.
    pub fn listed(&self, cpu: &impl Cpu, children: Children) -> impl Iterator<Item = u32> {
        self.child_xids[..children.count().into()].iter().map(|xid| xid.get(cpu))
    }
}
