//! Snapshots against commits and the xmin horizon, and the abort watermark against a reader that
//! learns of the abort.

use std::rc::Rc;

use latchlab_cpu::Arena;
use latchlab_cpu::Ordering::{Acquire, Release, SeqCst};

use super::clog::loom_tests::{one_word_clog, track_first_word};
use super::procarray::ProcArray;
use super::*;
use crate::lock::{ExtensionLockKind, LockClient, LockConfig, LockManager, WeakLockKind};
use crate::mechanism::Choice;
use crate::storage::Lsn;
use crate::sync::model::Weaken;
use crate::sync::{ClientId, Clients, Context, LwLockKind};
use crate::wal::model::{PageModel, SMALL_WAL, check_pages, empty_wal_file};
use crate::wal::{Log, LogFile, Wal, WalClient};

const READER: usize = 0;
const WRITER: usize = 1;

const CONFIG: TxnConfig = TxnConfig {
    clients: 2,
    next_xid: Xid::FIRST,
    snapshot: SnapshotKind::UnlockedReuse,
    xid_range: 1,
    csn_clock: false,
    group_clear: false,
    clog: ClogKind::Granular,
    clog_buffers: 2,
    subtrans_buffers: 2,
    multixacts: MultiXactConfig::SMALL,
    log_aborts: false,
    sync_rep_lock: false,
    abort_watermark: true,
    old_snapshot: None,
    synchronous_commit: true,
    yield_every: 0,
};

fn proc_array(config: TxnConfig) -> Rc<(Clients, ProcArray)> {
    let construct = |arena: &mut Arena| {
        (Clients::new(arena, 2, LwLockKind::Atomic), ProcArray::new(arena, config))
    };
    Rc::new(Arena::build(construct).unwrap().0)
}

fn horizon(cpu: PageModel, (clients, array): &(Clients, ProcArray)) -> Xid {
    array.snapshots.horizon(array, &Context::new(clients, ClientId::new(READER), cpu))
}

fn take(array: &ProcArray, cx: &Context<'_, PageModel>, snapshot: &mut Snapshot) {
    array.snapshots.take(array, cx, array.snapshots.xmin(cx.id, array.proc(cx.id)), snapshot);
}

fn reuse_against_commit(snapshot: SnapshotKind, weaken: Weaken) {
    let config = TxnConfig { snapshot, ..CONFIG };
    check_pages(weaken, 2, move |cpu| {
        let shared = proc_array(config);
        let (clients, array) = &*shared;
        let [reader, writer] =
            [READER, WRITER].map(|id| Context::new(clients, ClientId::new(id), cpu.clone()));
        array.join(&reader);
        array.join(&writer);
        let xid = array.snapshots.assign_xid(array, &writer, |_| Ok(())).unwrap();
        let mut snapshot = Snapshot::default();
        take(array, &reader, &mut snapshot);
        array.snapshots.xmin(reader.id, array.proc(reader.id)).store(&cpu, 0, Release);

        let pruner = cpu.spawn(&shared, move |cpu, (clients, array)| {
            let writer = Context::new(clients, ClientId::new(WRITER), cpu);
            array.snapshots.end_transaction(array, &writer, xid);
            array.snapshots.horizon(array, &writer)
        });
        take(array, &reader, &mut snapshot);
        assert!(pruner.join().unwrap() <= snapshot.xmin(), "the horizon passed a live snapshot");
    });
}

#[test]
fn the_horizon_never_passes_a_reused_snapshot() {
    SnapshotKind::ALL.iter().for_each(|&kind| reuse_against_commit(kind, Weaken::Nothing));
}

#[test]
#[should_panic(expected = "the horizon passed a live snapshot")]
fn unlocked_reuse_without_its_fences_fails() {
    reuse_against_commit(SnapshotKind::UnlockedReuse, Weaken::Fences(SeqCst));
}

#[test]
#[should_panic(expected = "the horizon passed a live snapshot")]
fn the_csn_ring_without_its_fences_fails() {
    reuse_against_commit(SnapshotKind::CsnRing, Weaken::Fences(SeqCst));
}

fn assignment_against_horizon(snapshot: SnapshotKind, weaken: Weaken) {
    check_pages(weaken, 2, move |cpu| {
        let config = TxnConfig { snapshot, ..CONFIG };
        let shared = proc_array(config);
        let (clients, array) = &*shared;
        let writer = Context::new(clients, ClientId::new(WRITER), cpu.clone());
        array.join(&writer);
        let pruner = cpu.spawn(&shared, horizon);
        let xid = array.snapshots.assign_xid(array, &writer, |_| Ok(())).unwrap();
        assert!(pruner.join().unwrap() <= xid, "the horizon passed a running xid");
    });
}

#[test]
fn the_horizon_never_passes_an_xid_that_is_being_assigned() {
    SnapshotKind::ALL.iter().for_each(|&kind| assignment_against_horizon(kind, Weaken::Nothing));
}

#[test]
#[should_panic(expected = "the horizon passed a running xid")]
fn the_csn_ring_without_its_acquires_fails() {
    assignment_against_horizon(SnapshotKind::CsnRing, Weaken::Acquires);
}

/// A client ends a transaction and begins another with a spare xid, which the scan may take away.
fn spare_xid_against_horizon(weaken: Weaken) {
    check_pages(weaken, 2, move |cpu| {
        let config = TxnConfig { snapshot: SnapshotKind::CsnRing, xid_range: 3, ..CONFIG };
        let shared = proc_array(config);
        let (clients, array) = &*shared;
        let writer = Context::new(clients, ClientId::new(WRITER), cpu.clone());
        array.join(&writer);
        let assign = || array.snapshots.assign_xid(array, &writer, |_| Ok(())).unwrap();
        // The first xid shows that the client is busy, so the second comes with spare ones.
        let unlist = || array.proc(writer.id).xid.store(&cpu, 0, Release);
        assign();
        unlist();
        let pruner = cpu.spawn(&shared, horizon);
        assign();
        unlist();
        let xid = assign();
        assert!(pruner.join().unwrap() <= xid, "the horizon passed a spare xid");
    });
}

#[test]
fn the_horizon_never_passes_a_spare_xid_that_is_used() {
    spare_xid_against_horizon(Weaken::Nothing);
}

#[test]
#[should_panic(expected = "the horizon passed a spare xid")]
fn spare_xids_without_their_acquires_fail() {
    spare_xid_against_horizon(Weaken::Acquires);
}

/// All that a [`TxnClient`] needs.
struct TxnFixture {
    clients: Clients,
    locks: LockManager,
    shared: Transactions,
    files: TxnFiles,
    wal: Wal,
    wal_file: LogFile,
}

impl TxnFixture {
    fn new(arena: &mut Arena, config: TxnConfig) -> Self {
        let lock_config = LockConfig {
            partitions: 16,
            deadlock_timeout: std::time::Duration::from_secs(1),
            clients: CONFIG.clients,
            locks: 2,
            fast_path_slots: 16,
            weak: WeakLockKind::FastPathOnly,
            extension: ExtensionLockKind::Heavyweight,
            extension_slots: 1,
            lazy_transaction_locks: false,
        };
        Self {
            clients: Clients::new(arena, CONFIG.clients, LwLockKind::Atomic),
            locks: LockManager::new(arena, lock_config),
            shared: Transactions {
                procs: ProcArray::new(arena, config),
                clog: one_word_clog(arena, CONFIG.clog),
                subtrans: subtrans::cache(arena, CONFIG),
                multixacts: multixact::MultiXacts::new(arena, CONFIG),
                sync_rep: None,
                log_aborts: CONFIG.log_aborts,
                watermark: watermark::AbortWatermark::new(arena, CONFIG),
                old_snapshots: None,
                synchronous_commit: CONFIG.synchronous_commit,
                yield_every: CONFIG.yield_every,
            },
            files: TxnFiles::temporary(Xid::FIRST),
            wal: Wal::new(arena, SMALL_WAL),
            wal_file: empty_wal_file(),
        }
    }

    fn connect(&self, id: usize, cpu: PageModel) -> (Context<'_, PageModel>, TxnClient<'_>) {
        let cx = Context::new(&self.clients, ClientId::new(id), cpu);
        let (locks, log) =
            (LockClient::new(&self.locks, cx.id), Log { wal: &self.wal, file: &self.wal_file });
        let client = TxnClient::join(&cx, &self.shared, &self.files, locks, log);
        (cx, client)
    }
}

/// A transaction draws its CSN while a reader takes a snapshot and asks about that transaction.
fn csn_against_snapshot(csn_clock: bool, weaken: Weaken) {
    check_pages(weaken, 2, move |cpu| {
        let config = TxnConfig { snapshot: SnapshotKind::CsnRing, csn_clock, ..CONFIG };
        let fixture = Rc::new(Arena::build(|arena| TxnFixture::new(arena, config)).unwrap().0);
        let ((cx, writer), array) = (fixture.connect(WRITER, cpu), &fixture.shared.procs);
        let assign = || array.snapshots.assign_xid(array, &cx, |_| Ok(())).unwrap();
        let end = |xid| array.snapshots.announce_end(&writer.slrus(&cx), &[xid]).unwrap();
        // After a first CSN, the second changes no shared word but its own entry.
        end(assign());
        let xid = assign();

        let reader = cx.cpu.spawn(&fixture, move |cpu, fixture| {
            let cx = Context::new(&fixture.clients, ClientId::new(READER), cpu);
            let (array, mut snapshot) = (&fixture.shared.procs, Snapshot::default());
            take(array, &cx, &mut snapshot);
            (array.snapshots.was_running_unlocked(&cx.cpu, &snapshot, xid), snapshot)
        });
        end(xid);
        let mut later = Snapshot::default();
        take(array, &cx, &mut later);
        let was_running = |snapshot| array.snapshots.was_running_unlocked(&cx.cpu, snapshot, xid);
        assert_eq!(was_running(&later), Some(false), "a snapshot missed an earlier commit");
        let (answer, snapshot) = reader.join().unwrap();
        assert!(answer.is_none() || answer == was_running(&snapshot), "a snapshot changed");
    });
}

#[test]
fn a_snapshot_keeps_its_answer_on_a_commit_under_either_source_of_csns() {
    [false, true].into_iter().for_each(|clock| csn_against_snapshot(clock, Weaken::Nothing));
}

#[test]
#[should_panic(expected = "a snapshot changed")]
fn a_clock_that_does_not_order_the_loads_after_it_fails() {
    csn_against_snapshot(true, Weaken::Acquires);
}

/// One way for a reader to learn that an xid has ended.
type HasEnded = fn(&TxnClient<'_>, &Context<'_, PageModel>, Xid) -> bool;

fn ended_in_snapshot(client: &TxnClient<'_>, cx: &Context<'_, PageModel>, xid: Xid) -> bool {
    let mut snapshot = Snapshot::default();
    client.take_snapshot(cx, &mut snapshot);
    snapshot.progress_of(xid) == XidProgress::Ended
}

/// This is how `is_running` learns of the abort of a subtransaction that overflowed its `PGPROC`.
fn aborted_in_clog(client: &TxnClient<'_>, cx: &Context<'_, PageModel>, xid: Xid) -> bool {
    client.clog(cx).status(xid).unwrap().0 == XidStatus::Aborted && !cx.cpu.read_stale()
}

fn abort_against_reader(has_ended: HasEnded, weaken: Weaken) {
    check_pages(weaken, 2, move |cpu| {
        let fixture = Rc::new(Arena::build(|arena| TxnFixture::new(arena, CONFIG)).unwrap().0);
        let (cx, writer) = fixture.connect(WRITER, cpu);
        writer.log.start_at(&cx, Lsn(0), 1).unwrap();
        let wal = WalClient::new(writer.log, cx.id);
        writer.begin(&cx);
        let xid = writer.writer_xid(&cx, &wal).unwrap();
        track_first_word(writer.clog(&cx));

        let reader = cx.cpu.spawn(&fixture, move |cpu, fixture| {
            let (cx, reader) = fixture.connect(READER, cpu);
            has_ended(&reader, &cx, xid) && reader.surely_committed(&cx.cpu, xid)
        });
        writer.end(&cx, &wal, XidStatus::Aborted).unwrap();
        assert!(!reader.join().unwrap(), "an abort was taken for a commit");
    });
}

#[test]
fn whoever_learns_of_an_abort_sees_the_watermark_above_it() {
    abort_against_reader(ended_in_snapshot, Weaken::Nothing);
    abort_against_reader(aborted_in_clog, Weaken::Nothing);
}

#[test]
#[should_panic(expected = "an abort was taken for a commit")]
fn the_watermark_without_the_aborters_fence_fails() {
    abort_against_reader(aborted_in_clog, Weaken::Fences(Release));
}

#[test]
#[should_panic(expected = "an abort was taken for a commit")]
fn the_watermark_without_the_readers_fence_fails() {
    abort_against_reader(aborted_in_clog, Weaken::Fences(Acquire));
}

#[test]
#[should_panic(expected = "an abort was taken for a commit")]
fn the_watermark_without_a_snapshots_acquires_fails() {
    abort_against_reader(ended_in_snapshot, Weaken::Acquires);
}
