//! Seeded interleavings of streams in a small ring, and what is read back from them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use latchlab_cpu::Native;
use latchlab_sim::seeded::seeds;

use super::testing::TestLog;
use super::*;
use crate::error::ErrorKind;
use crate::storage::{Block, FileId, Page, PageId, Xid};
use crate::sync::testing::{build, run_clients};
use crate::sync::{ClientId, Clients, LwLockKind};

const CLIENTS: usize = 4;
const EXTENT_BYTES: u64 = 16 << 10;
const RING_BYTES: u64 = 20 * EXTENT_BYTES;

/// Commits can stand alone, but only after [`WalClient::flush_commit`].
fn streams(fsync: bool, is_mapped: bool) -> (TestLog, Clients) {
    let layout = StreamLayout { extent_bytes: EXTENT_BYTES, is_sealed: fsync };
    let streams = Some(StreamConfig {
        layout,
        clients: CLIENTS,
        is_mapped,
        has_one_clock: false,
        is_independent: fsync,
    });
    let config = WalConfig { streams, ring_bytes: RING_BYTES, fsync, ..TestLog::CONFIG };
    (TestLog::new(config), build(|arena| Clients::new(arena, CLIENTS, LwLockKind::Atomic)))
}

/// The LSN, the first xid and the number of xids of each record that recovery would replay.
fn read_back(log: &TestLog, redo: Lsn) -> Vec<(Lsn, Xid, usize)> {
    let (layout, file) = (log.log().stream_layout().unwrap(), (&log.file, RING_BYTES));
    let mut reader = StreamReader::new(&Native, file, layout, redo, TestLog::EPOCH).unwrap();
    let mut found = Vec::new();
    while let Some((lsn, record)) = reader.next(&Native).unwrap() {
        match record {
            Record::Commit(xids) | Record::Abort(xids) => found.push((lsn, xids[0], xids.len())),
            Record::NewXids(xid) => found.push((lsn, xid, 0)),
            Record::Pages(_) | Record::Truncate(_) => found.push((lsn, Xid::NONE, 0)),
            _ => panic!("{record:?} was never inserted"),
        }
    }
    assert!(found.is_sorted_by_key(|it| it.0) && found.iter().all(|it| it.0 <= reader.end()));
    found
}

fn first_xids(log: &TestLog) -> Vec<u64> {
    read_back(log, Lsn(0)).into_iter().map(|it| it.1.0).collect()
}

/// Runs `work` with a context and a `WalClient` for each of two clients, which take turns.
fn in_turns(
    (log, clients): &(TestLog, Clients),
    work: impl FnOnce([(Context<'_, Native>, WalClient<'_>); 2]),
) {
    let client = |id| (Context::new(clients, id, Native), WalClient::new(log.log(), id));
    work([0, 1].map(ClientId::new).map(client));
}

#[test]
fn every_record_since_the_redo_pointer_reads_back_across_many_laps() {
    for seed in seeds(24) {
        let (log, clients) = streams(seed % 2 == 0, seed % 4 < 2);
        let (inserted, finished) = (RefCell::new(BTreeMap::new()), Cell::new(0));
        let (recycled, next_xid) = (Cell::new(Lsn(0)), Cell::new(1));
        run_clients(seed, &clients, CLIENTS, |cx| {
            let (wal, mut is_last) = (WalClient::new(log.log(), cx.id), false);
            while cx.id.index() == 0 && !is_last {
                is_last = finished.get() == CLIENTS - 1;
                let redo = wal.log.begin_checkpoint(cx);
                wal.log.flush(cx, redo).unwrap();
                let found = read_back(&log, recycled.replace(redo));
                // A client may be just about to note a record that it has inserted.
                while found.iter().any(|it| !inserted.borrow().contains_key(&it.1)) {
                    cx.cpu.pause();
                }
                let expected = inserted
                    .borrow_mut()
                    .extract_if(.., |_, it: &mut (Lsn, usize)| it.0 <= redo)
                    .collect::<Vec<_>>();
                let found = found.into_iter().filter(|it| it.0 <= redo);
                let found = BTreeMap::from_iter(found.map(|(lsn, xid, count)| (xid, (lsn, count))));
                assert_eq!(Vec::from_iter(found), expected);
                wal.log.recycle(cx, redo);
                cx.cpu.sleep(Duration::from_micros(100));
            }
            let mut left = if cx.id.index() == 0 { 0 } else { 100 };
            while left > 0 {
                // Now and then a record needs a run of several extents.
                let most = if cx.cpu.random_below(6) == 0 { 6000 } else { 40 };
                let xids = vec![
                    Xid(next_xid.replace(next_xid.get() + 1));
                    1 + cx.cpu.random_below(most) as usize
                ];
                match wal.log_commit(cx, &xids) {
                    Ok(lsn) => {
                        inserted.borrow_mut().insert(xids[0], (lsn, xids.len()));
                        left -= 1;
                        if left % 5 == 0 {
                            wal.log.flush(cx, lsn).unwrap();
                        }
                    }
                    Err(error) => {
                        assert_eq!(error.kind(), ErrorKind::Resources);
                        cx.cpu.sleep(Duration::from_micros(100));
                    }
                }
            }
            finished.update(|count| count + 1);
        });
        assert!(inserted.borrow().is_empty() && recycled.get().0 > 3 * RING_BYTES);
    }
}

#[test]
fn replay_stops_at_the_last_cut_that_is_whole_in_every_stream() {
    let fixture = streams(true, true);
    in_turns(&fixture, |[(cx, first), (other_cx, second)]| {
        first.log_commit(&cx, &[Xid(1)]).unwrap();
        assert!(first_xids(&fixture.0).is_empty());
        first.log.flush(&cx, second.log_commit(&other_cx, &[Xid(2)]).unwrap()).unwrap();
        first.log_commit(&cx, &[Xid(3)]).unwrap();
        first.log.flush(&cx, second.log_commit(&other_cx, &[Xid(4)]).unwrap()).unwrap();
        first.log_commit(&cx, &[Xid(5)]).unwrap();
    });
    assert_eq!(first_xids(&fixture.0), [1, 2, 3, 4]);
    // The record of xid 3 is lost. That of xid 4 is whole, but may have depended on it.
    fixture.0.raw.write_all_at(&[0xFF], EXTENT_BYTES + 6 * WORD_BYTES).unwrap();
    assert_eq!(first_xids(&fixture.0), [1, 2]);
}

#[test]
fn a_commit_syncs_alone_unless_it_depends_on_an_unflushed_record_of_another_stream() {
    let (fixture, frames) = (streams(true, true), [Frame::default(), Frame::default()]);
    in_turns(&fixture, |clients| {
        let change = |client: usize, block: usize| {
            let ((cx, wal), page) = (&clients[client], Page::new(&frames[block], &Native));
            let id = PageId::new(FileId(1), Block(block as u32));
            page.raise_lsn(wal.try_log_image(cx, id, page).unwrap());
        };
        let ((cx, wal), last_xid) = (&clients[0], Cell::new(0));
        let commits_alone = || {
            last_xid.update(|xid| xid + 1);
            let end = wal.log_commit(cx, &[Xid(last_xid.get())]).unwrap();
            wal.flush_commit(cx, end, |_| false).unwrap();
            assert!(first_xids(&fixture.0).contains(&last_xid.get()));
            wal.log.flushed(&Native) < end
        };
        assert!(!commits_alone(), "the first in its run");
        [(0, 0), (0, 0), (1, 1)].into_iter().for_each(|(client, block)| change(client, block));
        assert!(commits_alone(), "on its own page");
        change(0, 0);
        assert_eq!(first_xids(&fixture.0), [1, 0, 0, 2], "what no commit needs is not replayed");
        change(0, 1);
        assert!(!commits_alone(), "after another's change");
        change(1, 0);
        wal.log.flush(cx, Page::new(&frames[0], &Native).lsn()).unwrap();
        change(0, 0);
        assert!(commits_alone(), "after another's flushed change");
        clients[1].1.log_new_xids(&clients[1].0, Xid(99)).unwrap();
        assert!(!commits_alone() && commits_alone(), "after a record that all may need");
        wal.depend_on_all();
        assert!(!commits_alone(), "after a vacuum");
        wal.log_abort(cx, &[Xid(98); EXTENT_BYTES as usize / 8]).unwrap();
        assert!(!commits_alone() && commits_alone(), "in a new run");
    });
}

#[test]
fn the_wal_goes_on_above_a_lone_commit_whose_lsn_a_lost_stream_had_raised() {
    let fixture = streams(true, true);
    in_turns(&fixture, |[(cx, first), (other_cx, second)]| {
        let commit = |xid| first.flush_commit(&cx, first.log_commit(&cx, &[Xid(xid)])?, |_| false);
        commit(1).unwrap();
        (0..500).for_each(|_| _ = second.log_commit(&other_cx, &[Xid(9)]).unwrap());
        second.log.wal.streams.as_ref().unwrap().order_after_all(second.log, &other_cx);
        commit(2).unwrap();
    });
    fixture.0.raw.write_all_at(&[0; EXTENT_BYTES as usize], 2 * EXTENT_BYTES).unwrap();
    assert_eq!(first_xids(&fixture.0), [1, 2]);
}

#[test]
fn records_that_share_no_page_with_their_dependants_still_replay_in_order() {
    let fixture = streams(false, true);
    in_turns(&fixture, |[(cx, first), (other_cx, second)]| {
        (1..4).for_each(|xid| _ = first.log_commit(&cx, &[Xid(xid)]).unwrap());
        first.log_new_xids(&cx, Xid(4)).unwrap();
        (5..8).for_each(|xid| _ = second.log_commit(&other_cx, &[Xid(xid)]).unwrap());
        first.log_truncate(&cx, &[]).unwrap();
        second.log_commit(&other_cx, &[Xid(8)]).unwrap();
    });
    assert_eq!(first_xids(&fixture.0), [1, 2, 3, 4, 5, 6, 7, 0, 8]);
}

#[test]
fn damage_before_a_record_that_must_be_replayed_is_reported() {
    // The words of the file to damage: a marker, a record, both, and the seal.
    let run = EXTENT_BYTES / WORD_BYTES;
    for (words, fsync, is_harmless) in [
        (&[run][..], false, true),
        (&[run + 6], false, false),
        (&[run + 6], true, false),
        (&[run, run + 1], false, false),
        (&[1], true, false),
    ] {
        let fixture = streams(fsync, true);
        in_turns(&fixture, |[(cx, wal), _]| {
            for xid in 1..5 {
                wal.log.flush(&cx, wal.log_commit(&cx, &[Xid(xid)]).unwrap()).unwrap();
            }
        });
        let log = &fixture.0;
        words.iter().for_each(|word| log.raw.write_all_at(&[0xFF], word * WORD_BYTES).unwrap());
        if is_harmless {
            assert_eq!(first_xids(log), [1, 2, 3, 4]);
            continue;
        }
        let (layout, file) = (log.log().stream_layout().unwrap(), (&log.file, RING_BYTES));
        let reader = StreamReader::new(&Native, file, layout, Lsn(0), TestLog::EPOCH);
        assert_eq!(reader.err().map(|error| error.kind()), Some(ErrorKind::Corrupt), "{words:?}");
    }
}
