//! Seeded interleavings over a small buffer and a small ring.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use latchlab_cpu::Native;

use super::testing::TestLog;
use super::*;
use crate::error::ErrorKind;
use crate::mechanism::Choice;
use crate::storage::{FileId, Xid};
use crate::sync::testing::{Flaky, build, lwlocks_and_seeds, rotate, run_clients};
use crate::sync::{Clients, Counters, LwLockKind};

/// Not a multiple of the buffer, so the two wrap at different places.
const RING_BYTES: u64 = 200_008;
const SMALL: WalConfig = WalConfig { ring_bytes: RING_BYTES, ..TestLog::CONFIG };

type Cx<'a> = Context<'a, Flaky>;
/// Commit records, by their ends.
type Commits = BTreeMap<Lsn, Vec<Xid>>;

struct Fixture {
    seed: u64,
    clients: Clients,
    log: TestLog,
    failures_in_100: u64,
    inserted: RefCell<Commits>,
}

impl Fixture {
    fn new(seed: u64, lwlock: LwLockKind, log: TestLog) -> Self {
        let clients = build(|arena| Clients::new(arena, 32, lwlock));
        Self { seed, clients, log, failures_in_100: 0, inserted: RefCell::default() }
    }

    fn plain(log: TestLog) -> Self {
        Self::new(0, LwLockKind::Atomic, log)
    }

    fn run(&self, count: usize, client: impl Fn(&Cx<'_>, &WalClient<'_>)) -> Counters {
        let total = RefCell::new(Counters::default());
        run_clients(self.seed, &self.clients, count, |cx| {
            let progress = self.log.progress.clone();
            let cpu = Flaky::new(&cx.cpu, self.failures_in_100)
                .watched_by(move |file, io| assert!(progress.note(file, &io)));
            let cx = Context::new(&self.clients, cx.id, cpu);
            client(&cx, &WalClient::new(self.log.log(), cx.id));
            *total.borrow_mut() += &cx.counters;
        });
        total.into_inner()
    }

    fn commit(&self, cx: &Cx<'_>, wal: &WalClient<'_>, ids: u64) -> Result<Lsn> {
        let first = random(cx, 1 << 60);
        let ids: Vec<_> = (first..first + ids).map(Xid).collect();
        let end = wal.log_commit(cx, &ids)?;
        assert!(self.inserted.borrow_mut().insert(end, ids).is_none());
        Ok(end)
    }

    /// What was inserted after `from`, and up to `to`.
    fn inserted_between(&self, from: Lsn, to: Lsn) -> Commits {
        let mut commits = self.inserted.borrow().clone();
        commits.retain(|&end, _| from < end && end <= to);
        commits
    }
}

fn for_each_fixture(seeds: u64, config: WalConfig, mut test: impl FnMut(Fixture)) {
    for (lwlock, seed) in lwlocks_and_seeds(seeds) {
        let reserve = rotate(&mut { seed });
        let insert_locks = [1, 2, 8][seed as usize % 3];
        let progress = ProgressKind::ALL[(seed + seed / 3) as usize % 3];
        println!("{lwlock:?}, {reserve:?}, {progress:?}, {insert_locks} locks");
        let log = TestLog::new(WalConfig { reserve, insert_locks, progress, ..config });
        test(Fixture::new(seed, lwlock, log));
    }
}

fn random(cx: &Cx<'_>, bound: u64) -> u64 {
    cx.cpu.cpu.random_below(bound)
}

fn acquisitions(counters: &Counters, name: &str) -> u64 {
    counters.locks().find(|lock| lock.name == name).map_or(0, |lock| lock.acquisitions)
}

/// Mostly a few xids, and now and then more than the buffer holds.
fn random_length(cx: &Cx<'_>) -> u64 {
    1 + random(cx, if random(cx, 6) == 0 { 3000 } else { 40 })
}

fn read_back(log: &TestLog, from: Lsn, epoch: u32) -> Commits {
    let (mut reader, mut commits) = (log.reader(from, epoch), Commits::new());
    while let Some((end, record)) = reader.next(&Native).unwrap() {
        let Record::Commit(ids) = record else { panic!("{record:?} was never inserted") };
        commits.insert(end, ids.to_vec());
    }
    commits
}

#[test]
fn concurrent_records_read_back_exactly_across_many_laps() {
    for_each_fixture(60, SMALL, |fixture| {
        let (log, recycled) = (fixture.log.log(), Cell::new(Lsn(0)));
        let found = RefCell::new(Commits::new());
        let collect =
            || found.borrow_mut().extend(read_back(&fixture.log, recycled.get(), TestLog::EPOCH));
        let finished = Cell::new(0);
        let counters = fixture.run(6, |cx, wal| {
            while cx.id.index() == 0 && finished.get() < 5 {
                let redo = log.begin_checkpoint(cx);
                log.flush(cx, redo).unwrap();
                if redo > recycled.get() {
                    collect();
                }
                log.recycle(cx, redo);
                recycled.set(redo);
                WalWriter::default().round(log, cx).unwrap();
                cx.cpu.sleep(Duration::from_micros(500));
            }
            let mut left = if cx.id.index() == 0 { 0 } else { 80 };
            while left > 0 {
                match fixture.commit(cx, wal, random_length(cx)) {
                    Ok(end) if random(cx, 4) == 0 => {
                        log.flush(cx, end).unwrap();
                        assert!(fixture.log.progress.synced() >= end);
                    }
                    Ok(_) => {}
                    Err(error) => {
                        assert_eq!(error.kind(), ErrorKind::Resources);
                        cx.cpu.sleep(Duration::from_micros(500));
                        continue;
                    }
                }
                left -= 1;
            }
            finished.update(|count| count + 1);
        });
        fixture.run(1, |cx, _| log.flush(cx, log.inserted(cx)).unwrap());
        collect();
        assert!(found == fixture.inserted);
        assert_eq!(Lsn(counters.wal().bytes), log.flushed(&Native));
        assert!(counters.wal().bytes > 2 * RING_BYTES);
    });
}

#[test]
fn committers_share_flushes() {
    for_each_fixture(5, SMALL, |fixture| {
        let counters = fixture.run(32, |cx, wal| {
            for _ in 0..10 {
                wal.log.flush(cx, fixture.commit(cx, wal, 1).unwrap()).unwrap();
            }
        });
        assert!((10..=320 / 5).contains(&counters.wal().flushes), "{:?}", counters.wal());
    });
}

#[test]
fn a_lone_commit_takes_each_lock_as_often_as_in_postgresql() {
    let fixture = Fixture::plain(TestLog::new(SMALL));
    let counters = fixture.run(1, |cx, wal| {
        let end = fixture.commit(cx, wal, 1).unwrap();
        (0..2).for_each(|_| wal.log.flush(cx, end).unwrap());
    });
    let names =
        ["LWLock:WALInsert", "SpinLock:WALInsertPos", "LWLock:WALWrite", "SpinLock:WALInfo"];
    assert_eq!(names.map(|name| acquisitions(&counters, name)), [1, 2, 1, 2]);
    assert_eq!((counters.wal().bytes, counters.wal().flushes), (24, 1));
}

#[test]
fn each_kind_of_record_reads_back() {
    let fixture = Fixture::plain(TestLog::new(SMALL));
    let (ids, files) = ([Xid(1 << 40), Xid(7)], [FileId(3), FileId(u32::MAX)]);
    fixture.run(1, |cx, wal| {
        wal.log_commit(cx, &ids).unwrap();
        wal.log_new_xids(cx, Xid(9)).unwrap();
        wal.log.flush(cx, wal.log_truncate(cx, &files).unwrap()).unwrap();
        assert!(!wal.take_logged_pages());
    });
    let mut reader = fixture.log.reader(Lsn(0), TestLog::EPOCH);
    assert_eq!(reader.next(&Native).unwrap(), Some((Lsn(32), Record::Commit(&ids))));
    assert_eq!(reader.next(&Native).unwrap(), Some((Lsn(56), Record::NewXids(Xid(9)))));
    assert_eq!(reader.next(&Native).unwrap(), Some((Lsn(88), Record::Truncate(&files))));
    assert_eq!(reader.next(&Native).unwrap(), None);
}

/// A flushed log of `count` records, each of `ids(n)` ids.
fn filled(count: u64, ids: impl Fn(u64) -> u64) -> Fixture {
    let fixture = Fixture::plain(TestLog::new(SMALL));
    fixture.run(1, |cx, wal| {
        (0..count).for_each(|n| _ = fixture.commit(cx, wal, ids(n)).unwrap());
        wal.log.flush(cx, wal.log.inserted(cx)).unwrap();
    });
    fixture
}

#[test]
fn a_log_damaged_or_cut_at_any_word_yields_the_records_before_it() {
    let fixture = filled(20, |n| 1 + n % 7);
    let (raw, end) = (&fixture.log.raw, fixture.log.log().flushed(&Native));
    for offset in (0..end.0 / 8).rev().map(|word| word * 8) {
        let prefix = fixture.inserted_between(Lsn(0), Lsn(offset));
        let mut word = [0; 8];
        raw.read_exact_at(&mut word, offset).unwrap();
        for damaged in (0..64).map(|bit| u64::from_le_bytes(word) ^ 1 << bit).chain([0, !0]) {
            raw.write_all_at(&damaged.to_le_bytes(), offset).unwrap();
            assert_eq!(read_back(&fixture.log, Lsn(0), TestLog::EPOCH), prefix);
        }
        raw.write_all_at(&word, offset).unwrap();
        raw.set_len(offset + offset / 8 % 8).unwrap();
        assert_eq!(read_back(&fixture.log, Lsn(0), TestLog::EPOCH), prefix);
    }
}

#[test]
fn records_that_outlived_a_torn_one_stay_dead() {
    let before = filled(10, |_| 1);
    before.log.raw.write_all_at(&[0; 8], 24).unwrap();
    let after = Fixture::plain(before.log.reopen());
    after.log.start_at(Lsn(24), TestLog::EPOCH + 1);
    // This record ends just where an intact one of the last epoch begins.
    after.run(1, |cx, wal| wal.log.flush(cx, after.commit(cx, wal, 1).unwrap()).unwrap());
    assert_eq!(read_back(&after.log, Lsn(24), TestLog::EPOCH + 1), *after.inserted.borrow());
    assert_eq!(read_back(&after.log, Lsn(48), TestLog::EPOCH).len(), 8);
}

#[test]
fn a_full_ring_refuses_records_until_it_is_recycled_and_its_old_lap_stays_dead() {
    let fixture = Fixture::plain(TestLog::new(WalConfig { ring_bytes: 100 * 800, ..SMALL }));
    fixture.run(1, |cx, wal| {
        let (log, commit) = (wal.log, || fixture.commit(cx, wal, 98));
        let pressure = || (log.wants_checkpoint(&cx.cpu), log.is_crowded(&cx.cpu));
        for (records, expected) in [(38, (false, false)), (5, (true, false)), (35, (true, true))] {
            (0..records).for_each(|_| _ = commit().unwrap());
            assert_eq!(pressure(), expected);
        }
        (78..100).for_each(|_| _ = commit().unwrap());
        let error = commit().unwrap_err();
        assert!(error.kind() == ErrorKind::Resources && error.to_string().contains("max_wal_size"));

        let redo = log.begin_checkpoint(cx);
        log.flush(cx, redo).unwrap();
        assert_eq!(read_back(&fixture.log, Lsn(0), TestLog::EPOCH).len(), 100);
        log.recycle(cx, redo);
        assert_eq!(pressure(), (false, false));
        log.flush(cx, commit().unwrap()).unwrap();
        assert_eq!(read_back(&fixture.log, redo, TestLog::EPOCH).len(), 1);
    });
}

#[test]
fn after_a_failed_write_or_sync_nothing_is_acknowledged() {
    for_each_fixture(100, TestLog::CONFIG, |fixture| {
        let fixture = Fixture { failures_in_100: 4, ..fixture };
        let (failed, acknowledged) = (Cell::new(false), Cell::new(Lsn(0)));
        fixture.run(5, |cx, wal| {
            let error = loop {
                let too_late = failed.get();
                let end = fixture.commit(cx, wal, random_length(cx));
                match end.and_then(|end| wal.log.flush(cx, end).map(|()| end)) {
                    Ok(end) => acknowledged.update(|latest| latest.max(end)),
                    Err(error) => break error,
                }
                assert!(!too_late && acknowledged.get() <= fixture.log.progress.synced());
            };
            failed.set(true);
            assert!(error.kind() == ErrorKind::Io && error.to_string().contains("flaky"));
            assert!(
                wal.log.flush(cx, Lsn(0)).is_err()
                    && WalWriter::default().round(wal.log, cx).is_err()
            );
        });
        let mut found = read_back(&fixture.log, Lsn(0), TestLog::EPOCH);
        found.retain(|&end, _| end <= acknowledged.get());
        assert!(found == fixture.inserted_between(Lsn(0), acknowledged.get()));
    });
}

#[test]
fn the_log_writer_flushes_what_was_requested_and_otherwise_rests() {
    let fixture = Fixture::plain(TestLog::new(SMALL));
    let counters = fixture.run(1, |cx, wal| {
        let end = fixture.commit(cx, wal, 1).unwrap();
        let mut writer = WalWriter::default();
        writer.round(wal.log, cx).unwrap();
        assert_eq!(wal.log.flushed(&cx.cpu), Lsn(0));
        wal.log.request_flush(cx, end);
        (0..2).for_each(|_| writer.round(wal.log, cx).unwrap());
        assert_eq!(fixture.log.progress.synced(), end);
    });
    assert_eq!(counters.wal().flushes, 1);
}

#[test]
fn the_file_is_filled_a_little_ahead_and_only_for_the_sake_of_syncs() {
    for (fsync, ring_bytes, expected) in
        [(true, 1 << 30, 24 + (256 << 10)), (true, RING_BYTES, RING_BYTES), (false, 1 << 30, 2400)]
    {
        let config = WalConfig { fsync, ring_bytes, ..SMALL };
        let fixture = Fixture::plain(TestLog::unstarted(config, tempfile::tempfile().unwrap()));
        fixture.log.start_at(Lsn(0), TestLog::EPOCH);
        fixture.run(1, |cx, wal| {
            (0..100).for_each(|_| wal.log.flush(cx, fixture.commit(cx, wal, 1).unwrap()).unwrap());
        });
        assert_eq!(fixture.log.raw.metadata().unwrap().len(), expected);
        assert_eq!(fixture.log.progress.synced() > Lsn(0), fsync);
        assert_eq!(read_back(&fixture.log, Lsn(0), TestLog::EPOCH), *fixture.inserted.borrow());
    }
}

#[test]
fn a_flush_past_the_end_is_refused_except_in_recovery() {
    let fixture = filled(1, |_| 1);
    fixture.run(1, |cx, wal| {
        assert_eq!(wal.log.flush(cx, Lsn(32)).unwrap_err().kind(), ErrorKind::Corrupt);
    });
    let recovering = Fixture::plain(fixture.log.reopen());
    recovering.run(1, |cx, wal| {
        wal.log.flush(cx, Lsn(32)).unwrap();
        assert_eq!(recovering.commit(cx, wal, 1).unwrap_err().kind(), ErrorKind::Invalid);
    });
}

#[test]
fn racing_records_fill_the_ring_to_its_last_word_and_no_further() {
    const RING: u64 = 4000;
    for_each_fixture(120, WalConfig { ring_bytes: RING, ..SMALL }, |fixture| {
        let log = fixture.log.log();
        fixture.run(5, |cx, wal| {
            // Large records overshoot while small ones still fit.
            for ids in [RING / 8, 59, 59, RING / 8, 1] {
                _ = fixture.commit(cx, wal, ids);
                let end = log.inserted(cx);
                assert!(end <= Lsn(RING));
                log.flush(cx, end).unwrap();
            }
            while fixture.commit(cx, wal, 1).is_ok() {
                assert!(fixture.commit(cx, wal, RING / 8 - 1).is_err());
            }
            assert_eq!(log.inserted(cx), Lsn(RING));
            log.flush(cx, Lsn(RING)).unwrap();
        });
        assert!(read_back(&fixture.log, Lsn(0), TestLog::EPOCH) == *fixture.inserted.borrow());
    });
}

#[test]
fn an_atomic_reservation_takes_no_spinlock() {
    let (reserve, progress) = (ReserveKind::AtomicReserve, ProgressKind::LockFree);
    let fixture = Fixture::plain(TestLog::new(WalConfig { reserve, progress, ..SMALL }));
    let counters =
        fixture.run(1, |cx, wal| wal.log.flush(cx, fixture.commit(cx, wal, 1).unwrap()).unwrap());
    let names: Vec<_> = counters.locks().map(|lock| lock.name).collect();
    assert_eq!(names, ["LWLock:WALInsert", "LWLock:WALWrite"]);
}

#[test]
fn a_new_page_takes_the_mapping_lock_unless_the_wal_writer_has_mapped_it() {
    // Each record fills one page. The buffer has two, which are mapped at the start.
    for (flushes, has_writer, expected) in
        [(false, false, [16, 8]), (true, false, [8, 10]), (true, true, [0, 10])]
    {
        let (fixture, by_inserter) = (Fixture::plain(TestLog::new(SMALL)), RefCell::default());
        fixture.run(1, |cx, wal| {
            let mut total = Counters::default();
            for _ in 0..10 {
                let end = fixture.commit(cx, wal, PAGE_WORDS as u64 - 2).unwrap();
                wal.log.flush(cx, if flushes { end } else { Lsn(0) }).unwrap();
                total += &cx.counters.take();
                if has_writer {
                    WalWriter::default().round(wal.log, cx).unwrap();
                    assert_eq!(acquisitions(&cx.counters.take(), "LWLock:WALBufMapping"), 1);
                }
            }
            by_inserter.replace(total);
        });
        let names = ["LWLock:WALBufMapping", "LWLock:WALWrite"];
        assert_eq!(names.map(|name| acquisitions(&by_inserter.borrow(), name)), expected);
    }
}

#[test]
fn from_17_a_flush_of_insertions_known_to_be_finished_skips_the_reservation_spinlock() {
    for (progress, expected) in [(ProgressKind::Locked, 1), (ProgressKind::AtomicResults, 0)] {
        let fixture = Fixture::plain(TestLog::new(WalConfig { progress, ..SMALL }));
        let counters = fixture.run(1, |cx, wal| {
            let [first, second] = [1, 1].map(|ids| fixture.commit(cx, wal, ids).unwrap());
            wal.log.write_up_to(cx, first).unwrap();
            cx.counters.take();
            wal.log.flush(cx, second).unwrap();
        });
        assert_eq!(acquisitions(&counters, "SpinLock:WALInsertPos"), expected);
    }
}

#[test]
fn an_asynchronous_commit_wakes_the_wal_writer_when_postgresql_would() {
    use ProgressKind::{AtomicResults, LockFree, Locked};
    for (progress, idle_ms, pages, wakes) in [
        (Locked, 10, 0, false),
        (Locked, 10, 1, true),
        (AtomicResults, 10, 127, false),
        (AtomicResults, 10, 128, true),
        (AtomicResults, 12_010, 0, true),
        (LockFree, 12_010, 31, false),
        (LockFree, 10, 32, true),
    ] {
        let config = WalConfig { progress, buffer_bytes: 2 << 20, ..TestLog::CONFIG };
        let (fixture, is_over) = (Fixture::plain(TestLog::new(config)), Cell::new(false));
        fixture.run(2, |cx, wal| {
            let mut writer = WalWriter::default();
            while cx.id.index() == 0 && !is_over.get() {
                writer.sleep(wal.log, &cx.cpu);
                writer.round(wal.log, cx).unwrap();
            }
            if cx.id.index() == 1 {
                cx.cpu.sleep(Duration::from_millis(idle_ms));
                let end = fixture.commit(cx, wal, 1 + pages * PAGE_WORDS as u64).unwrap();
                wal.log.request_flush(cx, end);
                cx.cpu.sleep(Duration::from_millis(100));
                assert_eq!(wal.log.flushed(&cx.cpu) > Lsn(0), wakes, "{progress:?}, {pages}");
                cx.cpu.sleep(Duration::from_millis(600));
                assert_eq!(wal.log.flushed(&cx.cpu), end);
                is_over.set(true);
            }
        });
    }
}

#[test]
fn commit_delay_lets_later_commits_share_a_flush_if_there_are_siblings_and_syncs() {
    for &progress in ProgressKind::ALL {
        for (fsync, active, expected) in [(true, 3, 1), (true, 2, 4), (false, 3, 4)] {
            let (commit_delay, commit_siblings) = (Duration::from_millis(100), 3);
            let config = WalConfig { progress, fsync, commit_delay, commit_siblings, ..SMALL };
            let fixture = Fixture::plain(TestLog::new(config));
            let counters = fixture.run(4, |cx, wal| {
                cx.cpu.sleep(Duration::from_millis(20) * cx.id.index() as u32);
                let end = fixture.commit(cx, wal, 1).unwrap();
                wal.log.flush_commit(cx, end, |least| active >= least).unwrap();
            });
            assert_eq!(counters.wal().flushes, expected, "{progress:?}");
        }
    }
}
