//! Logged pages: random edits, hints and checkpoints, then a crash that tears every page written
//! since the last checkpoint's sync.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use latchlab_cpu::{Cpu, Native};
use latchlab_sim::seeded::seeds;

use super::descriptor::BufferState;
use super::*;
use crate::error::{ErrorKind, Result};
use crate::storage::{
    Block, DataFile, Directory, FileId, FileSet, HEADER_WORDS, Lsn, PAGE_BYTES, PAGE_WORDS,
};
use crate::sync::testing::{Flaky, Io, build, lock_counters, rotate, run_clients};
use crate::sync::{Clients, Context, LwLockKind};
use crate::wal::testing::TestLog;
use crate::wal::{HintImages, Record, WalConfig};

const CLIENTS: usize = 4;
const BLOCKS: u32 = 24;
/// Edits never set this bit, and comparisons ignore it.
const HINT: u64 = 1 << 63;

type Client<'a> = BufferClient<'a, Flaky>;
type Words = [u64; PAGE_WORDS];

/// The data file, as its writes show it.
#[derive(Default)]
struct Disk {
    file: Option<File>,
    unsynced: BTreeSet<u64>,
}

struct Fixture {
    seed: u64,
    clients: Clients,
    pool: BufferPool,
    log: TestLog,
    files: FileSet,
    file: FileId,
    failures_in_100: u64,
    disk: Rc<RefCell<Disk>>,
    /// Where the last complete checkpoint began.
    redo: Cell<Lsn>,
    model: RefCell<Vec<Words>>,
}

fn pool(seed: u64) -> BufferPool {
    let turn = &mut { seed };
    let config = BufferConfig {
        io_locks: false,
        buffers: 16,
        active_clients: CLIENTS,
        partitions: 4,
        mapping: rotate(turn),
        pin: rotate(turn),
        lock: rotate(turn),
        eviction: rotate(turn),
        write_combine: 1,
        queues_syncs: true,
    };
    build(|arena| BufferPool::new(arena, config))
}

fn random(client: &Client<'_>, bound: usize) -> usize {
    client.cx.cpu.cpu.random_below(bound as u64) as usize
}

/// Makes the same random changes to a page and to its model.
fn edit_randomly(client: &Client<'_>, page: &mut PageEdit<'_, Flaky>, model: &mut Words) {
    for _ in 0..random(client, 5) {
        let count = random(client, [3, 3, 30, PAGE_WORDS - HEADER_WORDS][random(client, 4)]);
        let start = || HEADER_WORDS + random(client, PAGE_WORDS - HEADER_WORDS - count + 1);
        let (from, to) = (start(), start());
        let values: Vec<_> = (0..count).map(|_| random(client, 8) as u64).collect();
        match random(client, 5) {
            0 => {
                page.zero(to, count);
                model[to..to + count].fill(0);
            }
            1 => {
                page.move_words(from, to, count);
                model.copy_within(from..from + count, to);
            }
            way => {
                let singly = if way == 2 { count.min(4) } else { 0 };
                (0..singly).for_each(|word| page.set(to + word, values[word]));
                page.copy_in(to + singly, &values[singly..]);
                model[to..to + count].copy_from_slice(&values);
            }
        }
    }
}

impl Fixture {
    /// Some seeds leave the images of hinted pages to checkpoints.
    fn new(seed: u64, ring_bytes: u64) -> Self {
        let hint_images = if seed % 3 == 1 { HintImages::AtCheckpoint } else { HintImages::AtOnce };
        let compresses = seed % 2 == 1;
        Self::with_wal(seed, WalConfig { ring_bytes, compresses, hint_images, ..TestLog::CONFIG })
    }

    fn with_wal(seed: u64, config: WalConfig) -> Self {
        let mut files = FileSet::new(Directory::temporary(&std::env::temp_dir()));
        let file = files.create(&Native, "the test's table").unwrap();
        files.get(file).unwrap().grow(&Native, BLOCKS).unwrap();
        files.start_logging(file);
        Self {
            seed,
            clients: build(|arena| Clients::new(arena, CLIENTS, LwLockKind::Atomic)),
            pool: pool(seed),
            log: TestLog::new(config),
            files,
            file,
            failures_in_100: 0,
            disk: Rc::default(),
            redo: Cell::default(),
            model: RefCell::new(vec![[0; PAGE_WORDS]; BLOCKS as usize]),
        }
    }

    fn file(&self) -> &DataFile {
        self.files.get(self.file).unwrap()
    }

    /// Also checks that no page reaches the file before its log is synced.
    fn run(&self, count: usize, client: impl Fn(&Client<'_>)) {
        let is_recovering = self.log.log().flushed(&Native) == Lsn(u64::MAX);
        run_clients(self.seed, &self.clients, count, |cx| {
            let (log, disk) = (self.log.progress.clone(), self.disk.clone());
            let cpu = Flaky::new(&cx.cpu, self.failures_in_100).watched_by(move |file, io| {
                if let (false, Io::Write { bytes, offset }) = (log.note(file, &io), io) {
                    let lsn = Lsn(u64::from_le_bytes(*bytes.first_chunk().unwrap()));
                    assert!(is_recovering || lsn <= log.synced(), "a page overtook its log");
                    let mut disk = disk.borrow_mut();
                    disk.file.get_or_insert_with(|| file.try_clone().unwrap());
                    disk.unsynced.insert(offset);
                }
            });
            let cx = Context::new(&self.clients, cx.id, cpu);
            client(&BufferClient::new(cx, &self.pool, &self.files, self.log.log()));
        });
    }

    fn lock<'a>(&self, client: &'a Client<'_>, block: usize) -> Result<Exclusive<'a, Flaky>> {
        Ok(client.pin(self.file().page(Block(block as u32)))?.exclusive())
    }

    /// `blocks` are in order.
    fn edit<const N: usize>(&self, client: &Client<'_>, blocks: [usize; N]) -> Result<()> {
        let locked: Vec<_> =
            blocks.iter().map(|&block| self.lock(client, block)).collect::<Result<_>>()?;
        client.modify::<N, _>(std::array::from_fn(|index| &locked[index]), |pages| {
            for (page, block) in pages.iter_mut().zip(blocks) {
                let mut model = self.model.borrow()[block];
                edit_randomly(client, page, &mut model);
                self.model.borrow_mut()[block] = model;
            }
        })
    }

    fn hint(&self, client: &Client<'_>, block: usize) -> Result<()> {
        let word = HEADER_WORDS + random(client, PAGE_WORDS - HEADER_WORDS);
        let pin = client.pin(self.file().page(Block(block as u32)))?;
        pin.shared(|_, hints| hints.set_bits(word, HINT));
        Ok(())
    }

    fn checkpoint(&self, client: &Client<'_>) -> Result<()> {
        client.keep_hints();
        let redo = client.wal.log.begin_checkpoint(&client.cx);
        client.wal.log.flush(&client.cx, redo)?;
        client.write_all()?;
        self.disk.borrow_mut().unsynced.clear();
        self.redo.set(redo);
        client.wal.log.recycle(&client.cx, redo);
        Ok(())
    }

    /// One step on the first `blocks` pages. The first client is the checkpointer.
    fn operate(&self, client: &Client<'_>, blocks: usize) -> Result<()> {
        let block = random(client, blocks - 2);
        match random(client, 8) {
            0 if client.cx.id.index() == 0 => self.checkpoint(client),
            0 => client.clean_ahead().map(drop),
            1 => self.edit(client, [block, block + 1, block + 2]),
            2..5 => self.hint(client, block),
            _ => self.edit(client, [block]),
        }
    }

    /// Tears the pages that are not synced, loses the pool, and replays the log.
    fn crash_and_recover(self) -> Self {
        self.tear_unsynced_pages();
        self.kill_and_recover().unwrap()
    }

    fn tear_unsynced_pages(&self) {
        let disk = self.disk.take();
        for offset in disk.unsynced {
            let half = offset + PAGE_BYTES as u64 / 2;
            disk.file.as_ref().unwrap().write_all_at(&[0xdd; 512], half).unwrap();
        }
    }

    /// Loses the pool, and replays the log.
    fn kill_and_recover(self) -> Result<Self> {
        let outcome = RefCell::new(Ok(()));
        let after =
            Self { pool: pool(self.seed), log: self.log.reopen(), failures_in_100: 0, ..self };
        after.run(1, |client| {
            let mut reader = after.log.reader(after.redo.get(), TestLog::EPOCH);
            while let Some((end, record)) = reader.next(&Native).unwrap() {
                let Record::Pages(pages) = record else { panic!("{record:?} was never logged") };
                if let Err(error) = client.redo(end, pages) {
                    return drop(outcome.replace(Err(error)));
                }
            }
        });
        outcome.into_inner().map(|()| after)
    }

    fn assert_pages_match_the_model(&self) {
        self.run(1, |client| {
            for (block, model) in self.model.borrow().iter().enumerate() {
                let mut words = [0; PAGE_WORDS];
                self.lock(client, block).unwrap().page().copy_out(0, &mut words);
                let words = words.map(|word| word & !HINT);
                assert!(words[HEADER_WORDS..] == model[HEADER_WORDS..], "block {block} differs");
            }
        });
    }

    fn flush_log(&self) {
        let log = self.log.log();
        self.run(1, |client| log.flush(&client.cx, log.inserted(&client.cx)).unwrap());
    }

    fn dirty_buffers(&self) -> usize {
        self.pool
            .descriptors
            .iter()
            .filter(|buffer| buffer.state(&Native).has(BufferState::DIRTY))
            .count()
    }
}

#[test]
fn replay_rebuilds_every_page_whatever_was_torn() {
    for seed in seeds(60) {
        let fixture = Fixture::new(seed, 1 << 30);
        fixture.run(CLIENTS, |client| {
            (0..40).for_each(|_| fixture.operate(client, BLOCKS as usize).unwrap());
        });
        fixture.flush_log();
        // The second crash comes in the wake of recovery, which has written pages too.
        let recovered = fixture.crash_and_recover();
        recovered.assert_pages_match_the_model();
        recovered.crash_and_recover().assert_pages_match_the_model();
    }
}

#[test]
fn edits_and_hints_that_race_with_a_checkpoint_leave_an_image() {
    const ROUNDS: u64 = 1000;
    for seed in seeds(4) {
        let mut fixture = Fixture::new(seed, 200_000);
        for round in 0..ROUNDS {
            fixture.seed = seed.wrapping_mul(ROUNDS).wrapping_add(round);
            // Clean pages, whose images are in the log until the next checkpoint.
            fixture.run(1, |client| {
                fixture.edit(client, [0, 1]).unwrap();
                client.write_all().unwrap();
            });
            fixture.run(CLIENTS, |client| {
                (0..random(client, 20)).for_each(|_| client.cx.cpu.pause());
                match client.cx.id.index() {
                    0 => fixture.checkpoint(client).unwrap(),
                    1 => fixture.edit(client, [1]).unwrap(),
                    _ => fixture.hint(client, 0).unwrap(),
                }
            });
            fixture.run(1, |client| client.write_all().unwrap());

            let mut imaged = BTreeSet::new();
            let mut reader = fixture.log.reader(fixture.redo.get(), TestLog::EPOCH);
            while let Some((_, Record::Pages(record))) = reader.next(&Native).unwrap() {
                for page in record.pages() {
                    let is_first = imaged.insert(u64::from(page.id.block().0) * PAGE_BYTES as u64);
                    assert!(page.from_zeros || !is_first, "seed {seed}: no image before a change");
                }
            }
            let tearable = &fixture.disk.borrow().unsynced;
            assert!(tearable.is_subset(&imaged), "seed {seed}: no image of a written page");
        }
    }
}

#[test]
fn replay_grows_a_file_that_lost_its_end() {
    let fixture = Fixture::new(0, 1 << 30);
    fixture.run(1, |client| fixture.edit(client, [3, BLOCKS as usize - 1]).unwrap());
    fixture.flush_log();
    fixture.file().clear(&Native).unwrap();
    fixture.crash_and_recover().assert_pages_match_the_model();
}

#[test]
fn only_a_first_change_or_hint_after_a_checkpoint_logs_an_image() {
    const SMALL: u64 = 2 + 2 + 1 + 2;
    const IMAGE: u64 = 2 + 2 + 1 + 500;
    let mut fixture = Fixture::new(0, 1 << 30);
    let unlogged = fixture.files.create(&Native, "an unlogged table").unwrap();
    fixture.files.get(unlogged).unwrap().grow(&Native, 1).unwrap();
    fixture.run(1, |client| {
        let logged = || (client.cx.counters.take().wal().bytes / 8, client.wal.take_logged_pages());
        let lock =
            |file| client.pin(client.files.get(file).unwrap().page(Block(0))).unwrap().exclusive();
        let change = |file| {
            client
                .modify([&lock(file)], |[page]| (10..12).for_each(|word| page.set(word, 1)))
                .unwrap();
            logged()
        };
        let hint = || {
            lock(fixture.file).hints().set_bits(10, HINT);
            logged()
        };
        assert_eq!(change(unlogged), (0, false));
        assert_eq!(change(fixture.file), (SMALL, true));
        client.modify([&lock(fixture.file)], |[page]| page.copy_in(10, &[1; 500])).unwrap();
        fixture.checkpoint(client).unwrap();
        logged();
        assert_eq!([change(fixture.file), change(fixture.file)], [(IMAGE, true), (SMALL, true)]);
        client.write_all().unwrap();
        assert_eq!((hint(), fixture.dirty_buffers()), ((0, false), 1));
        fixture.checkpoint(client).unwrap();
        assert_eq!(
            [hint(), hint(), change(fixture.file)],
            [(IMAGE, false), (0, false), (SMALL, true)]
        );
    });
}

#[test]
fn a_full_log_refuses_a_change_before_it_is_made_and_lets_hints_go_unkept() {
    for seed in seeds(10) {
        let fixture = Fixture::new(seed, 100_000);
        fixture.run(1, |client| {
            let error = (0..).find_map(|step| fixture.edit(client, [step % 8]).err()).unwrap();
            assert_eq!(error.kind(), ErrorKind::Resources);
            client.write_all().unwrap();
            client.wal.log.begin_checkpoint(&client.cx);
            fixture.hint(client, 0).unwrap();
            assert_eq!(fixture.dirty_buffers(), 0);
            fixture.checkpoint(client).unwrap();
            fixture.edit(client, [0]).unwrap();
        });
        fixture.flush_log();
        fixture.crash_and_recover().assert_pages_match_the_model();
    }
}

#[test]
fn after_a_failed_page_write_or_extension_no_change_is_taken() {
    let extend = |client: &Client<'_>, file| {
        client.append(file, client.blank_buffers(1, None).unwrap(), || ()).map(drop)
    };
    for extends in [false, true] {
        let fixture = Fixture::new(0, 1 << 30);
        fixture.run(1, |client| fixture.edit(client, [0]).unwrap());
        fixture.flush_log();
        let failing = Fixture { failures_in_100: 100, ..fixture };
        failing.run(1, |client| {
            let failed = if extends { extend(client, failing.file) } else { client.write_all() };
            assert_eq!(failed.unwrap_err().kind(), ErrorKind::Io);
        });
        let mended = Fixture { failures_in_100: 0, ..failing };
        mended.run(1, |client| {
            let error = mended.edit(client, [0]).unwrap_err();
            assert!(error.to_string().contains("the test's table"), "{error}");
            assert!(mended.checkpoint(client).is_err() && client.write_all().is_err());
        });
        mended.crash_and_recover().assert_pages_match_the_model();
    }
}

const NO_IMAGES: WalConfig = WalConfig { full_page_writes: false, ..TestLog::CONFIG };

#[test]
fn without_images_replay_after_a_kill_applies_each_change_once() {
    for seed in seeds(30) {
        let hint_images = [HintImages::AtOnce, HintImages::Never][seed as usize % 2];
        let fixture = Fixture::with_wal(seed, WalConfig { hint_images, ..NO_IMAGES });
        fixture.run(CLIENTS, |client| {
            (0..40).for_each(|_| fixture.operate(client, BLOCKS as usize).unwrap());
        });
        fixture.flush_log();
        let recovered = fixture.kill_and_recover().unwrap();
        recovered.assert_pages_match_the_model();
        recovered.kill_and_recover().unwrap().assert_pages_match_the_model();
    }
}

#[test]
fn without_images_replay_skips_a_move_that_a_page_has_and_names_a_torn_page() {
    let fixture = Fixture::with_wal(0, NO_IMAGES);
    fixture.run(1, |client| {
        let lock = || fixture.lock(client, 5).unwrap();
        client.modify([&lock()], |[page]| page.copy_in(10, &[1, 2, 3])).unwrap();
        fixture.checkpoint(client).unwrap();
        client.cx.counters.take();
        client.modify([&lock()], |[page]| page.move_words(10, 11, 3)).unwrap();
        assert_eq!(client.cx.counters.wal().bytes, 8 * (2 + 2 + 1));
        client.write_all().unwrap();
    });
    fixture.model.borrow_mut()[5][10..14].copy_from_slice(&[1, 1, 2, 3]);
    let recovered = fixture.kill_and_recover().unwrap();
    recovered.assert_pages_match_the_model();
    recovered.tear_unsynced_pages();
    let error = recovered.kill_and_recover().err().unwrap();
    assert!(error.kind() == ErrorKind::Corrupt && error.to_string().contains("block 5 of"));
}

#[test]
fn without_checksums_a_hint_logs_nothing_and_a_checkpoint_keeps_it() {
    let config = WalConfig { hint_images: HintImages::AtCheckpoint, ..TestLog::CONFIG };
    let fixture = Fixture::with_wal(0, config);
    fixture.run(1, |client| {
        fixture.edit(client, [0]).and_then(|()| fixture.checkpoint(client)).unwrap();
        let locked = fixture.lock(client, 0).unwrap();
        client.cx.counters.take();
        (10..12).for_each(|word| locked.hints().set_bits(word, HINT));
        locked.hints().lsn();
        let counters = client.cx.counters.take();
        let locks: Vec<_> = counters.locks().map(|lock| (lock.name, lock.acquisitions)).collect();
        assert_eq!((locks, fixture.dirty_buffers()), (vec![("SpinLock:BufferHeader", 1)], 0));
        drop(locked);
        fixture.checkpoint(client).unwrap();
        assert!(client.cx.counters.wal().bytes > 0);
    });
    let mut image = crate::storage::PageImage::ZERO;
    fixture.file().read(&Native, Block(0), &mut image).unwrap();
    assert_eq!(image.0[11] & HINT, HINT);
}

#[test]
fn a_queued_request_gets_its_file_synced_even_after_the_queue_has_filled() {
    let mut fixture = Fixture::new(0, 1 << 30);
    let others = [(); 20].map(|()| fixture.files.create(&Native, "another table").unwrap());
    others.iter().for_each(|&file| fixture.files.start_logging(file));
    fixture.run(1, |client| {
        let syncs = Rc::new(Cell::new(0));
        let counted = syncs.clone();
        let watched =
            Flaky::new(&client.cx.cpu.cpu, 0).watched_by(move |_, _| counted.update(|n| n + 1));
        let sync_all = || {
            client.absorb_sync_requests();
            client.files.iter().for_each(|file| file.sync(&watched).unwrap());
            syncs.take()
        };
        assert_eq!([sync_all(), sync_all()], [21, 0]);
        // The queue holds 16 requests.
        for files in [1, 3, 20] {
            client.cx.counters.take();
            for &file in others[..files].iter().cycle().take(40) {
                client
                    .append(file, client.blank_buffers(1, None).unwrap(), || ())
                    .map(drop)
                    .unwrap();
            }
            let counters = client.cx.counters.take();
            assert_eq!(lock_counters(&counters, "LWLock:CheckpointerComm").acquisitions, 40);
            assert_eq!(sync_all(), files);
        }
    });
}
