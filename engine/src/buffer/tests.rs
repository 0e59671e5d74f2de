//! Seeded interleavings over a pool that is far smaller than the data.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use latchlab_cpu::Cpu;
use latchlab_sim::seeded::seeds;

use super::descriptor::BufferState;
use super::*;
use crate::error::{ErrorKind, Result};
use crate::mechanism::Choice;
use crate::storage::{Block, DataFile, Directory, FileId, FileSet, PageId};
use crate::sync::testing::{Flaky, build, lock_counters, rotate, run_clients};
use crate::sync::{ClientId, Clients, Context, Counters, LockName, LwLock, LwLockKind, Mode};
use crate::wal::testing::TestLog;

const CLIENTS: usize = 4;
const BUFFERS: usize = 16;
const BLOCKS: u32 = 64;

/// The words that a change sets, each to the block and its count of changes.
const STAMPS: [usize; 2] = [10, 1000];
const HINTS: usize = 500;

type Client<'a> = BufferClient<'a, Flaky>;

/// What a page should hold.
#[derive(Clone, Default)]
struct Expected {
    changes_begun: Cell<u32>,
    changes_done: Cell<u32>,
    hints: Cell<u64>,
}

struct Fixture {
    seed: u64,
    clients: Clients,
    pool: BufferPool,
    log: TestLog,
    files: FileSet,
    file: FileId,
    expected: Vec<Expected>,
    failures_in_100: Cell<u64>,
}

/// A file of [`BLOCKS`] empty pages, `laps` times under every combination of the pool's variants.
fn for_each_fixture(laps: usize, mut test: impl FnMut(&Fixture)) {
    let combinations = MappingKind::ALL.len()
        * PinKind::ALL.len()
        * BufferLockKind::ALL.len()
        * EvictionKind::ALL.len();
    for seed in seeds((laps * combinations) as u64) {
        // The sum keeps the LWLock from being tied to the first digits of the turn.
        let (lwlock, turn): (LwLockKind, _) = (rotate(&mut (seed + seed / 8)), &mut { seed });
        let (mapping, pin, lock, eviction) =
            (rotate(turn), rotate(turn), rotate(turn), rotate(turn));
        let config = BufferConfig {
            buffers: BUFFERS,
            active_clients: CLIENTS,
            partitions: 4,
            mapping,
            pin,
            lock,
            eviction,
            write_combine: 1 + seed as u32 % 4,
            queues_syncs: seed % 3 == 0,
            io_locks: seed % 5 < 2,
        };
        println!("{lwlock:?}, {mapping:?}, {pin:?}, {lock:?}, {eviction:?}");
        let (clients, pool) =
            build(|arena| (Clients::new(arena, CLIENTS, lwlock), BufferPool::new(arena, config)));
        let mut files = FileSet::new(Directory::temporary(&std::env::temp_dir()));
        let file = files.create(&latchlab_cpu::Native, "the test's table").unwrap();
        let expected = vec![Expected::default(); 1000];
        let fixture = Fixture {
            seed,
            clients,
            pool,
            log: TestLog::new(TestLog::CONFIG),
            files,
            file,
            expected,
            failures_in_100: Cell::new(0),
        };
        fixture.file().grow(&latchlab_cpu::Native, BLOCKS).unwrap();
        test(&fixture);
    }
}

fn random(client: &Client<'_>, bound: u32) -> u32 {
    client.cx.cpu.cpu.random_below(bound.into()) as u32
}

fn stamp(block: u32, changes: u32) -> u64 {
    if changes == 0 { 0 } else { u64::from(block) << 32 | u64::from(changes) }
}

impl Fixture {
    fn file(&self) -> &DataFile {
        self.files.get(self.file).unwrap()
    }

    fn page(&self, block: u32) -> PageId {
        PageId::new(self.file, Block(block))
    }

    /// Also checks that the clients leave no pin behind.
    fn run(&self, count: usize, client: impl Fn(&Client<'_>)) -> Counters {
        let total = RefCell::new(Counters::default());
        run_clients(self.seed, &self.clients, count, |cx| {
            let cpu = Flaky::new(&cx.cpu, self.failures_in_100.get());
            let cx = Context::new(&self.clients, cx.id, cpu);
            let own = BufferClient::new(cx, &self.pool, &self.files, self.log.log());
            client(&own);
            *total.borrow_mut() += &own.cx.counters;
        });
        assert!(
            self.pool
                .descriptors
                .iter()
                .all(|descriptor| descriptor.state(&latchlab_cpu::Native).pins() == 0)
        );
        total.into_inner()
    }

    /// Checks that a read gives a whole state of the right page, and none that is out of date.
    fn read(&self, client: &Client<'_>, block: u32) -> Result<()> {
        let expected = &self.expected[block as usize];
        let (oldest, hints) = (expected.changes_done.get(), expected.hints.get());
        let ([first, second], seen_hints) = client.read(self.page(block), |page, _| {
            Ok((STAMPS.map(|word| page.word(word)), page.word(HINTS)))
        })?;
        assert_eq!(first, second, "block {block} was torn");
        assert!(
            (oldest..=expected.changes_begun.get()).any(|changes| stamp(block, changes) == first),
            "block {block}: {first:#x}"
        );
        assert_eq!(seen_hints & hints, hints, "block {block} lost a hint");
        Ok(())
    }

    fn change(&self, client: &Client<'_>, pin: Pin<'_, Flaky>) -> Result<()> {
        let locked = pin.exclusive();
        let block = locked.block().0;
        let expected = &self.expected[block as usize];
        let changes = expected.changes_begun.replace(expected.changes_begun.get() + 1);
        assert_eq!(locked.page().word(STAMPS[0]), stamp(block, changes));
        client.modify([&locked], |[page]| {
            STAMPS.into_iter().for_each(|word| page.set(word, stamp(block, changes + 1)))
        })?;
        expected.changes_done.set(changes + 1);
        Ok(())
    }

    fn hint(&self, client: &Client<'_>, block: u32) -> Result<()> {
        let bit = 1 << random(client, 64);
        let is_set = client.read(self.page(block), |_, hints| {
            hints.ok_or(Stop::NeedsContentLock)?.set_bits(HINTS, bit);
            Ok(client.variants.upgraded.get() != BufferId::NONE
                || !self.pool.config.lock.keeps_written_pages_still())
        })?;
        self.expected[block as usize]
            .hints
            .update(|hints| if is_set { hints | bit } else { hints });
        Ok(())
    }

    /// One operation of any kind, half of them on a few hot pages.
    fn operate(&self, client: &Client<'_>, ring: &Ring) -> Result<()> {
        let blocks = self.file().blocks(&client.cx.cpu);
        let block = blocks - 1 - random(client, if random(client, 2) == 0 { 3 } else { blocks });
        match random(client, 64) {
            0 => client.write_all(),
            1 => client.clean_ahead().map(drop),
            2..8 => self.hint(client, block),
            8..16 => self.change(client, client.pin_through(self.page(block), Some(ring))?),
            16..28 => self.change(client, client.pin(self.page(block))?),
            _ => self.read(client, block),
        }
    }

    fn extend(&self, client: &Client<'_>, lock: &LwLock, ring: &Ring) -> Result<()> {
        let wanted = 1 + random(client, 2);
        let blank = client.blank_buffers(wanted, (random(client, 2) == 0).then_some(ring))?;
        let guard = lock.acquire(&client.cx, Mode::Exclusive);
        let end = self.file().blocks(&client.cx.cpu);
        let first = client.append(self.page(0).file(), blank, || drop(guard))?;
        assert_eq!(first.id(), self.page(end));
        assert!(self.file().blocks(&client.cx.cpu) >= end + wanted);
        self.change(client, first)
    }

    /// Checks that every change reaches the file.
    fn check_file(&self) {
        self.failures_in_100.set(0);
        self.run(1, |client| {
            client.write_all().unwrap();
            client.discard(|_| true);
            let blocks = self.file().blocks(&client.cx.cpu);
            (0..blocks).for_each(|block| self.read(client, block).unwrap());
            assert_eq!(client.cx.counters.buffers().misses, u64::from(blocks));
        });
    }
}

#[test]
fn eviction_neither_loses_a_change_nor_shows_a_reader_the_wrong_page() {
    let (mut io_waits, mut io_lock_waits) = (0, 0);
    for_each_fixture(2, |fixture| {
        let counters = fixture.run(CLIENTS, |client| {
            let ring = Ring::for_bulk_write(&fixture.pool);
            (0..150).for_each(|_| fixture.operate(client, &ring).unwrap());
        });
        assert!(counters.buffers().misses > 100 && counters.buffers().writes > 50);
        if fixture.pool.config.io_locks {
            let io_lock = lock_counters(&counters, "LWLock:BufferIO");
            assert!(io_lock.acquisitions >= counters.buffers().misses + counters.buffers().writes);
            io_lock_waits += io_lock.contended;
        } else {
            io_waits += lock_counters(&counters, "IPC:BufferIo").contended;
        }
        fixture.check_file();
    });
    assert!(io_waits > 0 && io_lock_waits > 0);
}

#[test]
fn readers_of_one_page_never_see_half_a_change() {
    for_each_fixture(2, |fixture| {
        fixture.run(CLIENTS, |client| {
            for _ in 0..100 {
                match client.cx.id.index() {
                    0 => fixture.change(client, client.pin(fixture.page(1)).unwrap()).unwrap(),
                    _ => (0..3).for_each(|_| fixture.read(client, 1).unwrap()),
                }
            }
        });
    });
}

#[test]
fn failed_reads_writes_and_extensions_lose_nothing() {
    for_each_fixture(2, |fixture| {
        let (extension, failures) = (LwLock::new(LockName::Checkpoint, ()), Cell::new(0));
        fixture.failures_in_100.set(20);
        fixture.run(CLIENTS, |client| {
            let ring = Ring::for_bulk_write(&fixture.pool);
            for _ in 0..100 {
                let extends = random(client, 6) == 0;
                let done = if extends {
                    fixture.extend(client, &extension, &ring)
                } else {
                    fixture.operate(client, &ring)
                };
                if let Err(error) = done {
                    assert_eq!(error.kind(), ErrorKind::Io, "{error}");
                    failures.update(|count| count + 1);
                }
            }
        });
        assert!(failures.get() > 0 && fixture.file().blocks(&latchlab_cpu::Native) > BLOCKS);
        fixture.check_file();
    });
}

#[test]
fn clients_that_miss_together_read_the_page_once() {
    for_each_fixture(2, |fixture| {
        let counted = fixture
            .run(CLIENTS, |client| (0..3).for_each(|block| fixture.read(client, block).unwrap()))
            .buffers();
        assert_eq!((counted.misses, counted.hits), (3, 9));
    });
}

#[test]
fn a_read_past_the_end_fails_for_every_waiter_and_the_block_can_still_be_added() {
    for_each_fixture(1, |fixture| {
        fixture.run(CLIENTS, |client| {
            assert_eq!(fixture.read(client, BLOCKS).unwrap_err().kind(), ErrorKind::Corrupt)
        });
        let extension = LwLock::new(LockName::Checkpoint, ());
        fixture.run(1, |client| {
            fixture.extend(client, &extension, &Ring::for_bulk_write(&fixture.pool)).unwrap()
        });
        fixture.check_file();
    });
}

#[test]
fn a_ring_leaves_the_rest_of_the_pool_alone() {
    for_each_fixture(1, |fixture| {
        fixture.run(1, |client| {
            let read_hot_pages = || (0..12).for_each(|block| fixture.read(client, block).unwrap());
            read_hot_pages();
            let ring = Ring::for_bulk_write(&fixture.pool);
            for block in 12..BLOCKS {
                fixture
                    .change(client, client.pin_through(fixture.page(block), Some(&ring)).unwrap())
                    .unwrap();
            }
            read_hot_pages();
            assert_eq!(client.cx.counters.buffers().misses, u64::from(BLOCKS));
        });
        fixture.check_file();
    });
}

#[test]
fn a_page_in_constant_use_outlasts_a_scan() {
    for_each_fixture(1, |fixture| {
        let counters = fixture.run(1, |client| {
            let scan = (1..BLOCKS).cycle().take(400);
            scan.flat_map(|block| [0, block])
                .for_each(|block| fixture.read(client, block).unwrap());
        });
        // A sweep that finds all buffers alike may take it. Ignoring its use would lose it 25 times.
        assert!(counters.buffers().hits >= 397, "{:?}", counters.buffers());
    });
}

#[test]
fn a_pool_that_is_all_pinned_refuses_and_recovers() {
    for_each_fixture(1, |fixture| {
        fixture.run(1, |client| {
            let mut pins: Vec<_> =
                (0..BUFFERS as u32).map(|block| client.pin(fixture.page(block)).unwrap()).collect();
            assert_eq!(fixture.read(client, BLOCKS - 1).unwrap_err().kind(), ErrorKind::Resources);
            pins.pop();
            fixture.read(client, BLOCKS - 1).unwrap();
        });
    });
}

#[test]
fn the_background_writer_cleans_the_next_victims_and_rests_while_there_are_none() {
    for_each_fixture(1, |fixture| {
        fixture.run(1, |client| {
            let change = |block| fixture.change(client, client.pin(fixture.page(block)).unwrap());
            let writes = || client.cx.counters.buffers().writes;
            (0..BUFFERS as u32).for_each(|block| change(block).unwrap());
            assert_eq!(client.clean_ahead().unwrap(), 0);

            // The first sweep ages every buffer, and takes one.
            change(20).unwrap();
            assert_eq!(writes(), 1);
            assert_eq!(client.clean_ahead().unwrap(), BUFFERS as u32 - 1);
            assert_eq!(client.clean_ahead().unwrap(), 0);
            (21..30).for_each(|block| change(block).unwrap());
            assert_eq!(writes(), BUFFERS as u64);
        });
        fixture.check_file();
    });
}

#[test]
fn trying_a_busy_content_lock_gives_the_pin_back() {
    for_each_fixture(1, |fixture| {
        fixture.run(1, |client| {
            let pin = || client.pin(fixture.page(0)).unwrap();
            let refused = pin().shared(|_, _| pin().try_exclusive().err()).unwrap();
            assert!(refused.try_exclusive().is_ok());
        });
    });
}

#[test]
fn only_a_spinlock_pin_locks_the_header_and_has_its_lwlock_on_another_line() {
    for_each_fixture(1, |fixture| {
        fixture.run(1, |client| {
            fixture.read(client, 0).unwrap();
            client.cx.counters.take();
            let pin = client.pin(fixture.page(0)).unwrap();
            let line_of_lock = std::ptr::from_ref(pin.handle().content_lwlock()).addr() / 64;
            let apart = line_of_lock != pin.descriptor.page.address() / 64;
            fixture.change(client, pin).unwrap();
            let headers = lock_counters(&client.cx.counters, "SpinLock:BufferHeader").acquisitions;
            let spins = client.variants.pin == PinKind::HeaderSpinlock;
            assert_eq!(
                (headers, apart),
                if spins { (3, client.variants.lock.uses_lwlocks()) } else { (0, false) }
            );
        });
    });
}

#[test]
fn a_locked_clock_takes_its_lock_once_for_a_whole_sweep_and_an_atomic_one_not_at_all() {
    for_each_fixture(1, |fixture| {
        // The free list serves all but the last, which takes a lap and one step.
        let misses = BUFFERS as u64 + 1;
        let counters = fixture.run(1, |client| {
            (0..misses as u32).for_each(|block| fixture.read(client, block).unwrap());
        });
        let locks = ["LWLock:BufFreelist", "SpinLock:BufferStrategy"]
            .map(|name| lock_counters(&counters, name).acquisitions);
        let expected = match fixture.pool.config.eviction {
            EvictionKind::LockedClock => ([misses, 0], misses),
            EvictionKind::AtomicClock => ([0, misses - 1], misses),
            _ => return,
        };
        fixture.run(1, |client| assert_eq!((locks, fixture.pool.eviction.hand(client)), expected));
    });
}

#[test]
fn a_batched_clock_gives_each_client_64_buffers_at_a_time() {
    for_each_fixture(1, |fixture| {
        let eviction = EvictionKind::BatchedClock;
        let config = BufferConfig { buffers: 256, eviction, ..fixture.pool.config };
        let pool = build(|arena| BufferPool::new(arena, config));
        let [first, second] = [0, 1].map(|id| {
            let cx = Context::new(&fixture.clients, ClientId::new(id), latchlab_cpu::Native);
            BufferClient::new(cx, &pool, &fixture.files, fixture.log.log())
        });
        let claim = |client| pool.eviction.claim(client).unwrap().buffer.index();
        // The free list comes first.
        assert!((0..256).all(|index| claim(&first) == index));
        assert!((0..64).all(|index| (claim(&first), claim(&second)) == (index, 64 + index)));
        assert_eq!((claim(&second), pool.eviction.hand(&first)), (128, 192));
    });
}

#[test]
fn a_content_lock_excludes_writers_and_loses_no_wake_up_while_the_header_is_locked() {
    for_each_fixture(8, |fixture| {
        let (readers, writers) = (Cell::new(0), Cell::new(0));
        // Short runs too: a wake-up can be lost for good only when nobody comes after.
        let rounds = 1 << (fixture.seed % 7);
        let counters = fixture.run(CLIENTS, |client| {
            let hold = |holders: &Cell<u32>| {
                holders.update(|count| count + 1);
                assert!(matches!((readers.get(), writers.get()), (_, 0) | (0, 1)));
                (0..random(client, 4)).for_each(|_| client.cx.cpu.pause());
                holders.update(|count| count - 1);
            };
            for _ in 0..rounds {
                let pin = client.pin(fixture.page(0)).unwrap();
                drop(pin.handle().lock_header());
                match random(client, 4) {
                    0 => pin.shared(|_, _| hold(&readers)),
                    1 => pin.read_and_unpin(|_, _| hold(&readers)),
                    way => {
                        let locked = pin.exclusive();
                        hold(&writers);
                        drop((way == 2).then(|| locked.unlock()));
                    }
                }
            }
        });
        let taken = lock_counters(&counters, "LWLock:BufferContent").acquisitions;
        assert_eq!(taken, rounds * CLIENTS as u64);
    });
}

#[test]
fn only_an_unpin_by_subtraction_passes_a_locked_header() {
    for_each_fixture(1, |fixture| {
        fixture.run(2, |client| {
            let (cpu, pin) = (&client.cx.cpu, client.pin(fixture.page(0)).unwrap());
            cpu.sleep(Duration::from_secs(1 + client.cx.id.index() as u64));
            if client.cx.id.index() == 0 {
                let _header = pin.handle().lock_header();
                return cpu.sleep(Duration::from_secs(5));
            }
            drop(pin);
            assert_eq!(cpu.now().as_secs() == 2, client.variants.pin == PinKind::CasSub);
        });
    });
}

#[test]
fn a_change_to_a_page_of_an_unknown_file_fails_and_a_hint_leaves_it_clean() {
    for_each_fixture(1, |fixture| {
        fixture.run(1, |client| fixture.read(client, 0).unwrap());
        let no_files = FileSet::new(Directory::temporary(&std::env::temp_dir()));
        let cx = Context::new(&fixture.clients, ClientId::new(0), latchlab_cpu::Native);
        let client = BufferClient::new(cx, &fixture.pool, &no_files, fixture.log.log());
        let locked = client.pin(fixture.page(0)).unwrap().exclusive();
        assert!(client.modify([&locked], |[page]| page.set(STAMPS[0], 1)).is_err());
        locked.hints().set_bits(HINTS, 1);
        let is_dirty = locked.pin.descriptor.state(&client.cx.cpu).has(BufferState::DIRTY);
        assert_eq!((locked.page().word(STAMPS[0]), is_dirty), (0, false));
    });
}

#[test]
fn only_a_clients_first_pin_of_a_buffer_is_shared() {
    for_each_fixture(1, |fixture| {
        fixture.run(1, |client| {
            let pin = |block| client.pin(fixture.page(block)).unwrap();
            let shared_pins = |pin: &Pin<'_, Flaky>| pin.descriptor.state(&client.cx.cpu).pins();
            // The pin that reads a page in is a victim's, which is never private.
            (0..12).for_each(|block| drop(pin(block)));
            let (first, second) = (pin(0), pin(0));
            let expected = if fixture.pool.config.pin.reads_unpinned() { 2 } else { 1 };
            assert_eq!(shared_pins(&first), expected);
            drop(first.exclusive());
            assert_eq!(shared_pins(&second), 1);
            // These are more buffers than the private array holds.
            let mut pins: Vec<_> = (0..24).map(|turn| pin(turn % 12)).collect();
            while !pins.is_empty() {
                drop(pins.swap_remove(random(client, pins.len() as u32) as usize));
                assert!(pins.iter().all(|pin| shared_pins(pin) > 0));
            }
        });
    });
}

#[test]
fn scans_nested_to_any_depth_leave_buffers_free() {
    for_each_fixture(1, |fixture| {
        fixture.run(1, |client| {
            let mut scans: Vec<_> = (0..BLOCKS).filter_map(|_| client.scan_pin()).collect();
            assert_eq!(scans.is_empty(), fixture.pool.config.pin.reads_unpinned());
            let mut holding = 0;
            for (block, scan) in (0..).zip(&mut scans) {
                for _ in 0..2 {
                    let (pin, has_arrived) = scan.move_to(fixture.page(block)).unwrap();
                    holding += usize::from(!has_arrived);
                    scan.hold(pin);
                }
            }
            assert_eq!(holding, scans.len().min(MIN_BUFFERS_PER_CLIENT / 2));
        });
    });
}

#[test]
fn a_bulk_read_ring_gives_up_a_buffer_instead_of_flushing_the_wal() {
    for_each_fixture(1, |fixture| {
        fixture.run(1, |client| {
            assert!(client.bulk_read_ring(BUFFERS as u32 / 4).is_none());
            let ring = client.bulk_read_ring(BLOCKS).unwrap();
            let read = |block| client.pin_through(fixture.page(block), Some(&ring)).unwrap();
            let buffers = [0, 1, 2].map(|block| read(block).buffer);
            assert_eq!(buffers[2], buffers[0]);
            let dirty = read(3).exclusive();
            client.modify([&dirty], |[edit]| edit.set(HINTS, 1)).unwrap();
            let dirty = dirty.unlock();
            dirty.page_mut().set_lsn(crate::storage::Lsn(u64::MAX));
            let dirty = { dirty }.buffer;
            assert!((4..10).all(|block| read(block).buffer != dirty));
            assert_eq!(client.cx.counters.buffers().writes, 0);
        });
    });
}

#[test]
fn in_state_alone_skips_a_hint_while_the_page_is_being_written() {
    for_each_fixture(1, |fixture| {
        let (is_flushing, has_tried) = (Cell::new(false), Cell::new(false));
        fixture.run(2, |client| {
            let pin = client.pin(fixture.page(0)).unwrap();
            let hint = || {
                pin.shared(|page, hints| {
                    hints.set_bits(HINTS, 1);
                    page.word(HINTS) == 1
                })
            };
            let await_flag = |flag: &Cell<bool>| {
                while !flag.get() {
                    client.cx.cpu.pause();
                }
            };
            if client.cx.id.index() == 0 {
                let lock = pin.lock_for_flush(true);
                is_flushing.set(true);
                await_flag(&has_tried);
                drop(lock);
            } else {
                await_flag(&is_flushing);
                assert_eq!(hint(), fixture.pool.config.lock != BufferLockKind::InState);
                has_tried.set(true);
                drop(pin.lock_for_flush(true));
                assert!(hint());
            }
        });
    });
}
