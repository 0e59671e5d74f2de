//! Models of one descriptor's pin and content lock, and of the lock-free mapping.
//!
//! Results are judged after the joins: a panic that unwinds through a guard would abort loom.

use std::rc::Rc;

use latchlab_cpu::{Arena, Word};

use super::descriptor::{Buffer, BufferId, Descriptor, DescriptorVariants, Usage};
use super::mapping::Mapping;
use super::*;
use crate::mechanism::Choice;
use crate::storage::{Block, FileId};
use crate::sync::model::{Model, Weaken, check};
use crate::sync::{ClientId, Clients, Context, LwLockKind, Mode};

struct Pool {
    clients: Clients,
    descriptors: [Descriptor; 2],
    mapping: Mapping,
    variants: DescriptorVariants<'static>,
    /// Stands for the page in the first buffer.
    contents: [Word<u32>; 2],
}

impl Pool {
    fn new(pin: PinKind, lock: BufferLockKind) -> Rc<Self> {
        let config =
            BufferConfig { buffers: 2, mapping: MappingKind::LockFree, pin, lock, ..CONFIG };
        let construct = |arena: &mut Arena| {
            (
                Clients::new(arena, 2, LwLockKind::Atomic),
                Mapping::new(config.mapping, arena, config),
            )
        };
        let (clients, mapping) = Arena::build(construct).unwrap().0;
        Rc::new(Self {
            clients,
            descriptors: [0, 1].map(|index| Descriptor::new(index, 2)),
            mapping,
            variants: DescriptorVariants::new(&config, &[]),
            contents: Default::default(),
        })
    }

    fn context(&self, id: usize, cpu: Model) -> Context<'_, Model> {
        Context::new(&self.clients, ClientId::new(id), cpu)
    }

    fn buffer<'a>(&'a self, cx: &'a Context<'a, Model>, id: BufferId) -> Buffer<'a, Model> {
        Buffer { cx, variants: &self.variants, id, descriptor: &self.descriptors[id.index()] }
    }

    /// Gives a page to an empty buffer, in the steps of `BufferClient::install`.
    fn map(&self, cx: &Context<'_, Model>, page: PageId, id: BufferId) {
        let partition = self.mapping.lock(cx, page);
        self.buffer(cx, id).lock_header().map(page);
        self.mapping.insert(&cx.cpu, &partition, page, id);
    }
}

const CONFIG: BufferConfig = BufferConfig { partitions: 1, ..BufferConfig::FOR_TESTS };

fn first_buffer() -> BufferId {
    BufferId::new(0)
}

/// Pages whose numbers are a multiple of 8 apart fall in one bucket.
fn page(block: u32) -> PageId {
    PageId::new(FileId(1), Block(block))
}

/// A writer adds to both words of a page, against a client in the mode `other`.
fn content_lock(pin: PinKind, lock: BufferLockKind, other: Mode, weaken: Weaken) {
    fn visit(cpu: Model, pool: &Pool, id: usize, mode: Mode) -> [u32; 2] {
        let cx = pool.context(id, cpu);
        let buffer = pool.buffer(&cx, first_buffer());
        buffer.lock_content(mode);
        let seen = pool.contents.each_ref().map(|word| match mode {
            Mode::Shared => word.get(&cx.cpu),
            Mode::Exclusive => word.modify(&cx.cpu, |count| count + 1),
        });
        buffer.unlock_content_and_unpin(mode);
        seen
    }
    check(weaken, 2, move |cpu| {
        let pool = Pool::new(pin, lock);
        let cx = pool.context(0, cpu.clone());
        (0..2).for_each(|_| _ = pool.buffer(&cx, first_buffer()).pin(Usage::Normal));
        let thread = cpu.spawn(&pool, move |cpu, pool| visit(cpu, pool, 1, other));
        let mut seen = [visit(cpu, &pool, 0, Mode::Exclusive), thread.join().unwrap()];
        seen.sort_unstable();
        let is_serial = match other {
            Mode::Shared => seen == [[0, 0], [1, 1]] || seen == [[1, 1], [1, 1]],
            Mode::Exclusive => seen == [[1, 1], [2, 2]],
        };
        assert!(is_serial, "the holders overlapped: {seen:?}");
        assert_eq!(pool.descriptors[0].state(&cx.cpu).pins(), 0);
    });
}

#[test]
fn a_content_lock_orders_its_holders() {
    for &lock in BufferLockKind::ALL {
        for pin in [PinKind::Cas, PinKind::CasSub] {
            content_lock(pin, lock, Mode::Exclusive, Weaken::Nothing);
            content_lock(pin, lock, Mode::Shared, Weaken::Nothing);
        }
    }
}

#[test]
#[should_panic(expected = "the holders overlapped")]
fn a_content_lock_in_the_state_fails_without_its_acquires() {
    content_lock(PinKind::CasSub, BufferLockKind::InState, Mode::Shared, Weaken::Acquires);
}

#[test]
#[should_panic(expected = "the holders overlapped")]
fn a_content_lock_in_the_state_fails_without_its_releases() {
    content_lock(PinKind::CasSub, BufferLockKind::InState, Mode::Shared, Weaken::Releases);
}

/// A client changes a page and unpins it, while a sweep looks at the buffer under the header lock.
fn unpin_beside_a_sweep(pin: PinKind, weaken: Weaken) {
    check(weaken, 3, move |cpu| {
        let pool = Pool::new(pin, BufferLockKind::ContentLwLock);
        let cx = pool.context(0, cpu.clone());
        let buffer = pool.buffer(&cx, first_buffer());
        buffer.pin(Usage::Normal);
        let sweep = cpu.spawn(&pool, |cpu, pool| {
            let cx = pool.context(1, cpu);
            let mut header = pool.buffer(&cx, first_buffer()).lock_header();
            header.state = header.state.aged();
            (header.state.pins() == 0).then(|| pool.contents[0].get(&cx.cpu))
        });
        pool.contents[0].set(&cx.cpu, 1);
        buffer.unpin();
        assert_ne!(sweep.join().unwrap(), Some(0), "the victim's last change was missed");
        let state = buffer.descriptor.state(&cx.cpu);
        assert_eq!((state.pins(), state.usage()), (0, 0), "an update of the state was lost");
    });
}

#[test]
fn an_unpin_publishes_the_page_and_is_not_lost_under_the_header_lock() {
    unpin_beside_a_sweep(PinKind::Cas, Weaken::Nothing);
    unpin_beside_a_sweep(PinKind::CasSub, Weaken::Nothing);
}

#[test]
#[should_panic(expected = "the victim's last change was missed")]
fn an_unpin_by_subtraction_fails_without_its_release() {
    unpin_beside_a_sweep(PinKind::CasSub, Weaken::Releases);
}

/// A lookup of a page that stays mapped, while another page enters its chain ahead of it.
fn lookup_beside_an_insert(weaken: Weaken) {
    check(weaken, 3, |cpu| {
        let pool = Pool::new(PinKind::Optimistic, BufferLockKind::ContentLwLock);
        let cx = pool.context(0, cpu.clone());
        pool.map(&cx, page(0), first_buffer());
        let reader = cpu.spawn(&pool, |cpu, pool| {
            pool.mapping.locate(&pool.context(1, cpu), &pool.descriptors, page(0))
        });
        pool.map(&cx, page(8), BufferId::new(1));
        assert_eq!(reader.join().unwrap(), Some(first_buffer()), "a mapped page was missed");
    });
}

#[test]
fn a_lock_free_lookup_finds_a_page_that_stays_mapped() {
    lookup_beside_an_insert(Weaken::Nothing);
}

#[test]
#[should_panic(expected = "a mapped page was missed")]
fn a_lock_free_lookup_fails_without_the_inserters_releases() {
    lookup_beside_an_insert(Weaken::Releases);
}

/// A client looks a page up and pins it, while the buffer is given to another page if it is unpinned.
fn pin_beside_an_eviction(weaken: Weaken) {
    check(weaken, 3, |cpu| {
        let pool = Pool::new(PinKind::CasSub, BufferLockKind::ContentLwLock);
        let cx = pool.context(0, cpu.clone());
        pool.map(&cx, page(0), first_buffer());
        let reader = cpu.spawn(&pool, |cpu, pool| {
            let cx = pool.context(1, cpu);
            let pin = |id| ((), pool.buffer(&cx, id).pin(Usage::Normal));
            pool.mapping.pin(&cx, &pool.descriptors, page(0), pin).is_some()
        });
        let partition = pool.mapping.lock(&cx, page(0));
        let header = pool.buffer(&cx, first_buffer()).lock_header();
        let is_evicted = header.state.pins() == 0;
        if is_evicted {
            header.unmap();
            pool.mapping.remove(&cx.cpu, &partition, page(0), first_buffer());
            drop(partition);
            pool.map(&cx, page(8), first_buffer());
        } else {
            drop((header, partition));
        }
        assert!(!(reader.join().unwrap() && is_evicted), "the wrong page was pinned");
    });
}

#[test]
fn a_lock_free_pin_is_of_the_page_that_was_asked_for() {
    pin_beside_an_eviction(Weaken::Nothing);
}

#[test]
#[should_panic(expected = "the wrong page was pinned")]
fn a_lock_free_pin_fails_without_its_acquires() {
    pin_beside_an_eviction(Weaken::Acquires);
}
