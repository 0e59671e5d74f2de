//! Seeded interleavings of creating and reading multixacts, with checkpoints and crashes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use latchlab_cpu::Native;
use latchlab_sim::seeded::seeds;

use super::pages::OFFSETS_PER_PAGE;
use super::*;
use crate::storage::PageImage;
use crate::sync::LwLockKind;
use crate::sync::testing::{lock_counters, rotate};
use crate::txn::tests::{CLIENTS, CONFIG, Cx, Fixture};
use crate::txn::{TxnFiles, XidStatus};
use crate::wal::Record;
use crate::wal::testing::TestLog;

type Created = BTreeMap<MultiXactId, Vec<MultiXactMember>>;

/// A fixture that has reserved, and never used, the ids and the members' room before `start`.
fn fixture_from(seed: u64, start: MultiXactCheckpoint) -> Fixture {
    let fixture = without_files(seed, start);
    let [_, offsets, members] = fixture.files.kept();
    for (file, used, per_page) in [
        (offsets, start.next_id.0 - 1, OFFSETS_PER_PAGE),
        (members, start.next_offset, MEMBERS_PER_PAGE),
    ] {
        if used > 0 {
            file.write(&Native, used / per_page, &PageImage::ZERO).unwrap();
        }
    }
    fixture
}

fn without_files(seed: u64, start: MultiXactCheckpoint) -> Fixture {
    let mut turn = seed;
    let multixacts = MultiXactConfig { start, tracks_oldest: seed % 3 != 2, ..CONFIG.multixacts };
    let config = TxnConfig { clog: rotate(&mut turn), multixacts, ..CONFIG };
    Fixture::new(seed, rotate::<LwLockKind>(&mut turn), config)
}

/// A start just before the end of an offsets page, and just before offsets need more than 31 bits.
const NEAR_LIMITS: MultiXactCheckpoint = MultiXactCheckpoint {
    next_id: MultiXactId(OFFSETS_PER_PAGE - 20),
    next_offset: (1 << 31) - 3000,
    ..MultiXactCheckpoint::EMPTY
};
const NEAR_A_PAGE_END: MultiXactCheckpoint = MultiXactCheckpoint { next_offset: 0, ..NEAR_LIMITS };

fn sharers(xids: std::ops::Range<u64>) -> Vec<MultiXactMember> {
    xids.map(|xid| MultiXactMember { xid: Xid(xid), status: MemberStatus::ForShare }).collect()
}

/// Members that sometimes fill more than a page, and whose xids sometimes leap far ahead.
fn random_members(cx: &Cx<'_>) -> Vec<MultiXactMember> {
    use MemberStatus::*;
    let random = |bound| cx.cpu.random_below(bound);
    let first = if random(8) == 0 { random(1 << 60) } else { (1 << 36) - 1000 + random(2000) };
    let count = if random(16) == 0 { 1 + random(2000) } else { 1 + random(5) };
    let mut members = sharers(first..first + count);
    for member in &mut members {
        member.status = [ForKeyShare, ForShare, ForNoKeyUpdate, ForUpdate][random(4) as usize];
    }
    members[0].status = [ForKeyShare, NoKeyUpdate, Update][random(3) as usize];
    members.reverse();
    members
}

fn create(cx: &Cx<'_>, client: &TxnClient<'_>, members: &mut [MultiXactMember]) -> MultiXactId {
    client.create_multixact(cx, &WalClient::new(client.log, cx.id), members).unwrap()
}

fn read(cx: &Cx<'_>, client: &TxnClient<'_>, multi: MultiXactId) -> Result<Vec<MultiXactMember>> {
    let mut members = sharers(3..4);
    client.multixact_members(cx, multi, false, &mut members).map(|()| members)
}

fn end(cx: &Cx<'_>, client: &TxnClient<'_>) {
    client.begin(cx);
    client.end(cx, &WalClient::new(client.log, cx.id), XidStatus::Committed).unwrap();
}

/// Creates some multixacts, and reserves some ids that it never logs, as a client that is killed.
fn create_some(cx: &Cx<'_>, client: &TxnClient<'_>, created: &RefCell<Created>) {
    for _ in 0..10 {
        let mut members = random_members(cx);
        if cx.cpu.random_below(5) == 0 {
            client.reserve_multixact(cx, &members).unwrap();
        }
        let multi = create(cx, client, &mut members);
        let cached = created.borrow_mut().insert(multi, members.clone());
        assert!(cached.is_none_or(|cached| cached == members), "{multi:?} was reused");
    }
}

#[test]
fn every_client_reads_the_members_that_were_stored() {
    for seed in seeds(12) {
        let (fixture, created) = (fixture_from(seed, NEAR_LIMITS), RefCell::default());
        let counters = fixture.run(CLIENTS, |cx| {
            fixture.connected(cx, |client| {
                create_some(cx, client, &created);
                let known: Created = created.borrow().clone();
                for (multi, members) in known.into_iter().skip(cx.id.index()).step_by(3) {
                    assert_eq!(read(cx, client, multi).unwrap(), members, "seed {seed}");
                }
                client.verify_multixacts(cx).unwrap();
            })
        });
        let members = counters.slru().find(|slru| slru.name == "multixact_member").unwrap();
        assert!(members.hits > 0 && members.misses > 0, "{members:?}");
    }
}

fn contents(files: &TxnFiles) -> [Vec<u8>; 3] {
    files.kept().map(|kept| {
        let mut bytes = vec![0; kept.bytes().unwrap() as usize];
        kept.file().read_exact_at(&mut bytes, 0).unwrap();
        bytes
    })
}

/// Replays the WAL that `crashed` has written from `redo` on, over SLRU files that hold `disk`.
fn recover(crashed: &Fixture, start: MultiXactCheckpoint, redo: Lsn, disk: &[Vec<u8>]) -> Fixture {
    let fixture = without_files(crashed.seed, start);
    for (kept, bytes) in fixture.files.kept().into_iter().zip(disk) {
        kept.file().write_all_at(bytes, 0).unwrap();
    }
    fixture.run(1, |cx| {
        fixture.connected(cx, |client| {
            let mut reader = crashed.log.reader(redo, TestLog::EPOCH);
            while let Some((_, Record::MultiXact(record))) = reader.next(&cx.cpu).unwrap() {
                client.redo_multixact(cx, record).unwrap();
            }
        })
    });
    fixture
}

/// The power cut drops every write to the SLRUs' files that followed the checkpoint.
#[test]
fn a_multixact_is_either_in_the_checkpoint_or_replayed() {
    for seed in seeds(40) {
        let (fixture, created) =
            (fixture_from(seed, NEAR_A_PAGE_END), RefCell::<Created>::default());
        let (saved, log) = (RefCell::new(None), fixture.log.log());
        fixture.run(CLIENTS, |cx| {
            fixture.connected(cx, |client| {
                create_some(cx, client, &created);
                if saved.borrow().is_none() {
                    saved.replace(Some(None));
                    let redo = log.begin_checkpoint(cx);
                    let (_, start) = client.checkpoint(cx, false).unwrap();
                    saved.replace(Some(Some((start, redo, contents(&fixture.files)))));
                }
                log.flush(cx, log.inserted(cx)).unwrap();
            })
        });
        let (start, redo, disk) = saved.into_inner().flatten().unwrap();
        let recovered = recover(&fixture, start, redo, &disk);
        recovered.run(1, |cx| {
            recovered.connected(cx, |client| {
                create_some(cx, client, &created);
                for (multi, members) in created.take() {
                    assert_eq!(read(cx, client, multi).unwrap(), members, "seed {seed}");
                }
                client.verify_multixacts(cx).unwrap();
            })
        });
    }
}

/// The kill drops the WAL that was not written yet, and keeps every write to the SLRUs' files.
#[test]
fn no_member_reaches_its_file_before_its_record() {
    let fixture = fixture_from(0, MultiXactCheckpoint::EMPTY);
    fixture.run(1, |cx| {
        fixture.connected(cx, |client| {
            // Each multixact starts a page, and the third evicts the first.
            for first in [1 << 40, 2 << 40, 3 << 40] {
                create(cx, client, &mut sharers(first..first + 2));
            }
        })
    });
    let disk = contents(&fixture.files);
    assert!(!disk[2].is_empty());
    let recovered = recover(&fixture, MultiXactCheckpoint::EMPTY, Lsn(0), &disk);
    recovered.run(1, |cx| {
        recovered.connected(cx, |client| {
            assert!(create(cx, client, &mut sharers(5..7)) > MultiXactId::FIRST);
            let first = read(cx, client, MultiXactId::FIRST).unwrap();
            assert_eq!(first, sharers(1 << 40..(1 << 40) + 2));
        })
    });
}

#[test]
fn a_lock_only_multixact_is_skipped_only_once_its_members_have_ended() {
    let skipped = Cell::new(0);
    for seed in seeds(12).map(|seed| seed * 3) {
        let next_id = MultiXactId((1 << 32) - 10);
        let fixture =
            fixture_from(seed, MultiXactCheckpoint { next_id, ..MultiXactCheckpoint::EMPTY });
        // Each multixact, and whether its creator is still in the same transaction.
        let created = RefCell::new(BTreeMap::new());
        fixture.run(CLIENTS, |cx| {
            fixture.connected(cx, |client| {
                for _ in 0..8 {
                    client.set_oldest_member(cx);
                    let own = create(cx, client, &mut sharers(5..7));
                    created.borrow_mut().insert(own, true);
                    let (known, mut members) = (created.borrow().clone(), Vec::new());
                    for &multi in known.keys().rev().take(12) {
                        client.multixact_members(cx, multi, true, &mut members).unwrap();
                        assert!(!(members.is_empty() && created.borrow()[&multi]), "seed {seed}");
                        skipped.update(|count| count + u32::from(members.is_empty()));
                    }
                    created.borrow_mut().insert(own, false);
                    end(cx, client);
                }
            })
        });
    }
    assert!(skipped.get() > 0);
}

#[test]
fn the_cache_spares_the_locks_until_the_transaction_ends() {
    let fixture = fixture_from(0, MultiXactCheckpoint::EMPTY);
    let counters = fixture.run(1, |cx| {
        fixture.connected(cx, |client| {
            let mut members = sharers(5..8);
            (0..3).for_each(|_| client.set_oldest_member(cx));
            let multi = create(cx, client, &mut members);
            members.reverse();
            assert_eq!(create(cx, client, &mut members), multi);
            assert_eq!(read(cx, client, multi).unwrap(), members);
            end(cx, client);
            assert_eq!(read(cx, client, multi).unwrap(), members);
        })
    });
    let multixact_gen = lock_counters(&counters, "LWLock:MultiXactGen");
    assert_eq!((multixact_gen.shared, multixact_gen.exclusive), (2, 2));
    // One of the three starts the first page.
    assert_eq!(lock_counters(&counters, "LWLock:MultiXactOffsetSLRU").exclusive, 3);
}

#[test]
fn bad_members_and_unknown_ids_are_errors() {
    let fixture = fixture_from(0, MultiXactCheckpoint::EMPTY);
    fixture.run(1, |cx| {
        fixture.connected(cx, |client| {
            let updaters =
                [5, 6].map(|xid| MultiXactMember { xid: Xid(xid), status: MemberStatus::Update });
            let distant = [sharers(5..6), sharers(1 << 40..(1 << 40) + 1)].concat();
            for mut members in [Vec::new(), updaters.into(), distant] {
                let wal = WalClient::new(client.log, cx.id);
                let refused = client.create_multixact(cx, &wal, &mut members).unwrap_err();
                assert_eq!(refused.kind(), ErrorKind::Invalid);
            }
            let (gap, _) = client.reserve_multixact(cx, &sharers(5..7)).unwrap();
            for multi in [MultiXactId(0), gap, MultiXactId(2), MultiXactId(u64::MAX)] {
                assert_eq!(read(cx, client, multi).unwrap_err().kind(), ErrorKind::Corrupt);
            }
        })
    });
}

#[test]
fn damage_in_either_file_is_named() {
    let (fixture, start) = (fixture_from(0, MultiXactCheckpoint::EMPTY), Cell::new(None));
    fixture.run(1, |cx| {
        fixture.connected(cx, |client| {
            create(cx, client, &mut sharers(5..7));
            start.set(Some((client.checkpoint(cx, false).unwrap().1, client.log.inserted(cx))));
        })
    });
    let (start, redo) = start.get().unwrap();
    let flip: fn(&mut [u8]) = |bytes| bytes[9] ^= 1;
    let zero: fn(&mut [u8]) = |bytes| bytes.fill(0);
    // The first sector has the entries, and the last has the word that completes their values.
    let (first, last) = (0..512, 8192..8704);
    for (file, name, sector, damage) in [
        (1, "the offsets", first.clone(), flip),
        (1, "the offsets", last.clone(), zero),
        (2, "the members", first.clone(), flip),
        (2, "the members", first, zero),
        (2, "the members", last, zero),
    ] {
        let mut disk = contents(&fixture.files);
        damage(&mut disk[file][sector]);
        let damaged = recover(&fixture, start, redo, &disk);
        damaged.run(1, |cx| {
            damaged.connected(cx, |client| {
                let error = client.verify_multixacts(cx).unwrap_err();
                assert!(error.kind() == ErrorKind::Corrupt && error.to_string().contains(name));
                assert_eq!(read(cx, client, MultiXactId::FIRST).unwrap_err().kind(), error.kind());
            })
        });
    }
}
