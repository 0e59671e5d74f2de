//! An inserter's copy into the WAL buffer, against a flusher that waits for insertions.

use std::rc::Rc;

use super::model::{PageModel, SMALL_WAL, check_pages, empty_wal_file};
use super::*;
use crate::mechanism::Choice;
use crate::storage::{Page, Xid};
use crate::sync::model::Weaken;
use crate::sync::{ClientId, Clients, LwLockKind};

const XID: Xid = Xid(42);
/// A commit record of one xid: its header, any link, and its body.
const RECORD_WORDS: usize = 3;
const EPOCH: u32 = 1;

/// Two clients' shared memory, and an empty WAL that accepts records.
fn started_wal(cpu: &PageModel, config: WalConfig) -> Rc<(Clients, Wal, LogFile)> {
    let construct = |arena: &mut Arena| {
        (Clients::new(arena, 2, LwLockKind::Atomic), Wal::new(arena, config), empty_wal_file())
    };
    let shared = Rc::new(Arena::build(construct).unwrap().0);
    let (clients, wal, file) = &*shared;
    let cx = Context::new(clients, ClientId::new(0), cpu.clone());
    Log { wal, file }.start_at(&cx, Lsn(0), EPOCH).unwrap();
    shared
}

/// One client inserts a commit record. Another flushes all the WAL that it finds reserved, which
/// may include that record before it has been copied.
fn insert_against_flush(reserve: ReserveKind, weaken: Weaken) {
    check_pages(weaken, 3, move |cpu| {
        let config = WalConfig { reserve, ..SMALL_WAL };
        let shared = started_wal(&cpu, config);
        let (clients, wal, file) = &*shared;
        let (cx, log) = (Context::new(clients, ClientId::new(0), cpu), Log { wal, file });
        cx.cpu.track(Page::new(&wal.buffer[0], &cx.cpu), 0..RECORD_WORDS);

        let flusher = cx.cpu.spawn(&shared, |cpu: PageModel, (clients, wal, file)| {
            let (cx, log) = (Context::new(clients, ClientId::new(1), cpu), Log { wal, file });
            log.flush(&cx, log.inserted(&cx)).map(|()| cx.cpu.read_stale())
        });
        let end = WalClient::new(log, cx.id).log_commit(&cx, &[XID]);
        let (read_stale, end) = (flusher.join().unwrap().unwrap(), end.unwrap());

        if log.flushed(&cx.cpu) > Lsn(0) {
            let mut reader = LogReader::new(file, config.ring_bytes, Lsn(0), EPOCH);
            let is_whole = reader.next(&cx.cpu).unwrap() == Some((end, Record::Commit(&[XID])));
            assert!(is_whole && !read_stale, "an unfinished copy was flushed");
        }
    });
}

#[test]
fn a_flush_writes_only_finished_copies() {
    ReserveKind::ALL.iter().for_each(|&kind| insert_against_flush(kind, Weaken::Nothing));
}

#[test]
#[should_panic(expected = "an unfinished copy was flushed")]
fn an_insertion_without_its_releases_fails() {
    insert_against_flush(ReserveKind::AtomicReserve, Weaken::Releases);
}

#[test]
#[should_panic(expected = "an unfinished copy was flushed")]
fn a_flush_without_its_acquires_fails() {
    insert_against_flush(ReserveKind::AtomicReserve, Weaken::Acquires);
}

/// One client inserts a record into its stream, while another begins a checkpoint.
fn insert_against_cut(weaken: Weaken) {
    check_pages(weaken, 3, move |cpu| {
        let layout = StreamLayout::new(SMALL_WAL.ring_bytes, 2, false);
        let streams = StreamConfig {
            layout,
            clients: 2,
            is_mapped: false,
            has_one_clock: false,
            is_independent: false,
        };
        let config = WalConfig { streams: Some(streams), ..SMALL_WAL };
        let shared = started_wal(&cpu, config);
        let (clients, wal, file) = &*shared;
        let (cx, log) = (Context::new(clients, ClientId::new(0), cpu), Log { wal, file });

        let checkpointer = cx.cpu.spawn(&shared, |cpu: PageModel, (clients, wal, file)| {
            Log { wal, file }.begin_checkpoint(&Context::new(clients, ClientId::new(1), cpu))
        });
        let lsn = WalClient::new(log, cx.id).log_commit(&cx, &[XID]).unwrap();
        let redo = checkpointer.join().unwrap();
        let later = WalClient::new(log, cx.id).log_commit(&cx, &[XID]).unwrap();
        let mut reader =
            StreamReader::new(&cx.cpu, (file, config.ring_bytes), layout, redo, EPOCH).unwrap();
        let replayed = std::iter::from_fn(|| Some(reader.next(&cx.cpu).unwrap()?.0));
        let expected = [lsn, later].into_iter().filter(|&lsn| lsn > redo);
        assert!(replayed.eq(expected), "a record is on the wrong side of the redo pointer");
    });
}

#[test]
fn a_cut_puts_each_record_of_a_stream_on_one_side() {
    insert_against_cut(Weaken::Nothing);
}

#[test]
#[should_panic(expected = "a record is on the wrong side of the redo pointer")]
fn a_cut_without_its_fences_fails() {
    insert_against_cut(Weaken::Fences(latchlab_cpu::Ordering::SeqCst));
}
