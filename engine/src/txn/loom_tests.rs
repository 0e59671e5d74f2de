//! A snapshot's reuse against a commit and the horizon that follows it.

use std::rc::Rc;

use latchlab_cpu::Arena;
use latchlab_cpu::Ordering::{Release, SeqCst};

use super::procarray::ProcArray;
use super::*;
use crate::mechanism::Choice;
use crate::sync::model::{Model, Weaken, check};
use crate::sync::{ClientId, Clients, Context, LwLockKind};

const READER: usize = 0;
const WRITER: usize = 1;

fn take(array: &ProcArray, cx: &Context<'_, Model>, snapshot: &mut Snapshot) {
    array.snapshots.take(array, cx, array.snapshots.xmin(cx.id, array.proc(cx.id)), snapshot);
}

fn reuse_against_commit(snapshot: SnapshotKind, weaken: Weaken) {
    let config = TxnConfig {
        clients: 2,
        next_xid: Xid::FIRST,
        snapshot,
        group_clear: false,
        clog: ClogKind::ALL[0],
        clog_buffers: 4,
        abort_watermark: false,
        age_limit: None,
        synchronous_commit: true,
        yield_every: 0,
    };
    check(weaken, 2, move |cpu| {
        let construct = |arena: &mut Arena| {
            (Clients::new(arena, 2, LwLockKind::Atomic), ProcArray::new(arena, config))
        };
        let shared = Rc::new(Arena::build(construct).unwrap().0);
        let (clients, array) = &*shared;
        let [reader, writer] =
            [READER, WRITER].map(|id| Context::new(clients, ClientId::new(id), cpu.clone()));
        array.join(&reader);
        array.join(&writer);
        let xid = array.assign_xid(&writer, |_| Ok(())).unwrap();
        let mut snapshot = Snapshot::default();
        take(array, &reader, &mut snapshot);
        array.snapshots.xmin(reader.id, array.proc(reader.id)).store(&cpu, 0, Release);

        let pruner = cpu.spawn(&shared, move |cpu, (clients, array)| {
            let writer = Context::new(clients, ClientId::new(WRITER), cpu);
            array.complete(&writer, xid);
            array.horizon(&writer)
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
