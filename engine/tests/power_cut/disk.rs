//! A disk that forgets, and the `Cpu` that writes to it.
//!
//! Operations reach the real files, which stand for the kernel's cache. Beside them the disk keeps
//! what has been synced, and a list of what has not. A power cut rebuilds the folder from the first,
//! and from a random part of the second.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use latchlab_cpu::{Access, Cpu, Native, Word};
use latchlab_sim::seeded::{Seeded, Simulation};

const SECTOR: usize = 512;
/// Timeouts pass this much faster, so that the workers' naps end within a short run.
const TIMEOUT_DIVISOR: u32 = 100;

/// What goes wrong at the chosen operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It fails, and so does every later one: the process is as good as dead.
    Halt,
    /// As `Halt`, and the power never fails.
    Kill,
    /// It alone fails.
    Error,
}

enum Change {
    Write { offset: usize, bytes: Vec<u8> },
    GrowTo(usize),
    SetLength(usize),
}

impl Change {
    /// Applies the sectors of it that `survives` picks.
    fn apply(&self, file: &mut Vec<u8>, mut survives: impl FnMut() -> bool) {
        match *self {
            Self::Write { mut offset, ref bytes } => {
                let (first, rest) = bytes.split_at(bytes.len().min(SECTOR - offset % SECTOR));
                for piece in std::iter::once(first).chain(rest.chunks(SECTOR)) {
                    if survives() {
                        file.resize(file.len().max(offset + piece.len()), 0);
                        file[offset..][..piece.len()].copy_from_slice(piece);
                    }
                    offset += piece.len();
                }
            }
            Self::GrowTo(length) => {
                let reached = (file.len()..length).step_by(SECTOR).find(|_| !survives());
                file.resize(reached.unwrap_or(length).max(file.len()), 0);
            }
            Self::SetLength(length) if survives() => file.resize(length, 0),
            Self::SetLength(_) => {}
        }
    }
}

/// Changes that are not durable yet, each with the number of its operation.
type Unsynced<T> = Vec<(u64, T)>;

#[derive(Default)]
struct Inode {
    durable: Vec<u8>,
    unsynced: Unsynced<Change>,
}

/// A creation, a rename or a removal, which happens whole or not at all.
struct Relink {
    from: Option<PathBuf>,
    to: Option<(PathBuf, usize)>,
}

impl Relink {
    fn apply(self, names: &mut BTreeMap<PathBuf, usize>) {
        self.from.map(|name| names.remove(&name));
        names.extend(self.to);
    }
}

struct State {
    random: Rng,
    inodes: Vec<Inode>,
    /// From the real inode number of each file that has a name.
    by_number: BTreeMap<u64, usize>,
    names: BTreeMap<PathBuf, usize>,
    relinks: Unsynced<Relink>,
    operations: u64,
    ranges_synced: u64,
    due: Option<(u64, Fault)>,
    struck: Option<Fault>,
}

impl State {
    fn is_dead(&self) -> bool {
        matches!(self.struck, Some(Fault::Halt | Fault::Kill))
    }

    /// Counts an operation, and fails it if that is its fate.
    fn attempt(&mut self) -> io::Result<u64> {
        self.operations += 1;
        let now = self.due.take_if(|(at, _)| *at <= self.operations).map(|(_, fault)| fault);
        self.struck = self.struck.or(now);
        if now.is_some() || self.is_dead() {
            return Err(io::Error::other("the simulated disk failed"));
        }
        Ok(self.operations)
    }

    /// Stops following the file at `path`, whose inode number may then be used again.
    fn forget(&mut self, path: &Path) -> Option<usize> {
        self.by_number.remove(&fs::metadata(path).ok()?.ino())
    }

    fn follow(&mut self, path: &Path, inode: usize) {
        self.by_number.insert(fs::metadata(path).unwrap().ino(), inode);
    }
}

/// The disk under one folder, which starts empty.
pub struct Disk {
    folder: PathBuf,
    state: RefCell<State>,
}

impl Disk {
    pub fn new(folder: &Path, seed: u64) -> Rc<Self> {
        let state = State {
            random: Rng::with_seed(seed),
            inodes: Vec::new(),
            by_number: BTreeMap::new(),
            names: BTreeMap::new(),
            relinks: Vec::new(),
            operations: 0,
            ranges_synced: 0,
            due: None,
            struck: None,
        };
        Rc::new(Self { folder: folder.to_owned(), state: state.into() })
    }

    pub fn under(self: &Rc<Self>, cpu: Seeded) -> DiskCpu {
        DiskCpu { cpu, disk: self.clone() }
    }

    /// Runs one client, with no others.
    pub fn alone<T>(self: &Rc<Self>, seed: u64, client: impl FnOnce(DiskCpu) -> T) -> T {
        let (mut value, mut simulation) = (None, Simulation::new(seed));
        simulation.spawn(|cpu| value = Some(client(self.under(cpu))));
        simulation.run().unwrap();
        value.unwrap()
    }

    /// Lets this many more operations succeed.
    pub fn fail_after(&self, operations: u64, fault: Fault) {
        let state = &mut *self.state.borrow_mut();
        state.due = Some((state.operations + operations + 1, fault));
    }

    pub fn ranges_synced(&self) -> u64 {
        self.state.borrow().ranges_synced
    }

    pub fn has_failed(&self) -> bool {
        self.state.borrow().struck.is_some()
    }

    /// Works again, for a new process. What was unsynced still is.
    pub fn restart(&self) {
        let state = &mut *self.state.borrow_mut();
        (state.due, state.struck) = (None, None);
    }

    /// Drops, keeps or tears each unsynced change. No file may be open.
    pub fn cut_power(&self) {
        let state = &mut *self.state.borrow_mut();
        let random = &mut state.random;
        // In eighths. Cuts that keep nearly all, or nearly nothing, find different faults.
        let mut kept = random.u8(0..=8);
        for (_, relink) in state.relinks.drain(..).filter(|_| random.u8(..8) < kept) {
            relink.apply(&mut state.names);
        }
        for entry in fs::read_dir(&self.folder).unwrap() {
            fs::remove_file(entry.unwrap().path()).unwrap();
        }
        state.by_number.clear();
        let mut old = std::mem::take(&mut state.inodes);
        for (path, inode) in &mut state.names {
            let Inode { mut durable, unsynced } = std::mem::take(&mut old[*inode]);
            kept = random.u8(0..=8);
            for (_, change) in unsynced {
                let (is_kept, is_torn) = (random.u8(..8) < kept, random.u8(..4) == 0);
                change.apply(&mut durable, || is_kept && !(is_torn && random.bool()));
            }
            fs::write(path, &durable).unwrap();
            *inode = state.inodes.len();
            state.by_number.insert(fs::metadata(path).unwrap().ino(), *inode);
            state.inodes.push(Inode { durable, unsynced: Vec::new() });
        }
    }
}

/// A seeded client whose files are on a [`Disk`]. Nameless files are left alone.
#[derive(Clone)]
pub struct DiskCpu {
    pub cpu: Seeded,
    disk: Rc<Disk>,
}

impl DiskCpu {
    /// Does something to the disk at one instant, with time for other clients on each side.
    fn step<T>(&self, operation: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        let stalls = self.cpu.random_below(8) == 0;
        self.cpu.sleep(Duration::from_micros(if stalls { 200 } else { 1 }));
        let result = operation(&mut self.disk.state.borrow_mut());
        self.cpu.sleep(Duration::from_micros(1));
        result
    }

    fn change(
        &self,
        file: &File,
        change: Change,
        really: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        self.step(|state| {
            if let Some(&inode) = state.by_number.get(&file.metadata()?.ino()) {
                let number = state.attempt()?;
                state.inodes[inode].unsynced.push((number, change));
            }
            really()
        })
    }

    /// The number of the last operation before a sync, which need not cover any later one.
    fn begin_sync(&self) -> u64 {
        let covered = self.disk.state.borrow().operations;
        self.cpu.sleep(Duration::from_micros(20));
        covered
    }
}

impl Cpu for DiskCpu {
    fn access(&self, address: usize, bytes: usize, access: Access) {
        self.cpu.access(address, bytes, access);
    }

    fn pause(&self) {
        self.cpu.pause();
    }

    fn wait(&self, word: &Word<u32>, expected: u32, timeout: Option<Duration>) {
        self.cpu.wait(word, expected, timeout.map(|time| time / TIMEOUT_DIVISOR));
    }

    fn wake(&self, word: &Word<u32>) {
        self.cpu.wake(word);
    }

    fn sleep(&self, time: Duration) {
        self.cpu.sleep(time);
    }

    fn now(&self) -> Duration {
        self.cpu.now()
    }

    fn clock_id(&self) -> u64 {
        self.cpu.clock_id()
    }

    fn read_at(&self, file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.cpu.read_at(file, bytes, offset)
    }

    fn write_at(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_mapped(file, bytes, offset, || Native.write_at(file, bytes, offset))
    }

    fn write_mapped(
        &self,
        file: &File,
        bytes: &[u8],
        offset: u64,
        store: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        self.change(file, Change::Write { offset: offset as usize, bytes: bytes.to_vec() }, store)
    }

    fn allocate(&self, file: &File, offset: u64, bytes: u64) -> io::Result<()> {
        let change = Change::GrowTo((offset + bytes) as usize);
        self.change(file, change, || Native.allocate(file, offset, bytes))
    }

    fn set_len(&self, file: &File, bytes: u64) -> io::Result<()> {
        self.change(file, Change::SetLength(bytes as usize), || Native.set_len(file, bytes))
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        let covered = self.begin_sync();
        self.step(|state| {
            let Some(&inode) = state.by_number.get(&file.metadata()?.ino()) else { return Ok(()) };
            let (outcome, is_dead) = (state.attempt(), state.is_dead());
            let Inode { durable, unsynced } = &mut state.inodes[inode];
            // As on Linux, what a failed sync left unwritten is not written by the next.
            if !is_dead {
                for (_, change) in unsynced.extract_if(.., |(number, _)| *number <= covered) {
                    change.apply(durable, || outcome.is_ok() || state.random.bool());
                }
            }
            outcome.map(drop)
        })
    }

    /// Covers only the writes that lie within `offsets`. Another opening's failed sync may have
    /// dropped them, so any earlier fault fails this sync too, as it would on Linux.
    fn sync_range(&self, file: &File, offsets: Range<u64>) -> io::Result<()> {
        self.begin_sync();
        self.step(|state| {
            let Some(&inode) = state.by_number.get(&file.metadata()?.ino()) else { return Ok(()) };
            state.attempt()?;
            if state.struck.is_some() {
                return Err(io::Error::other("the simulated disk failed"));
            }
            let is_within = |change: &Change| matches!(*change, Change::Write { offset, .. } if offsets.contains(&(offset as u64)));
            let Inode { durable, unsynced } = &mut state.inodes[inode];
            for (_, change) in unsynced.extract_if(.., |(_, change)| is_within(change)) {
                change.apply(durable, || true);
            }
            state.ranges_synced += 1;
            Ok(())
        })
    }

    fn create_file(&self, path: &Path) -> io::Result<File> {
        if path.exists() {
            let file = File::options().read(true).write(true).open(path)?;
            return self.set_len(&file, 0).map(|()| file);
        }
        self.step(|state| {
            let (number, file) = (state.attempt()?, Native.create_file(path)?);
            let inode = state.inodes.len();
            state.inodes.push(Inode::default());
            state.follow(path, inode);
            state.relinks.push((number, Relink { from: None, to: Some((path.into(), inode)) }));
            Ok(file)
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.step(|state| {
            let (number, inode) = (state.attempt()?, state.forget(from).unwrap());
            state.forget(to);
            Native.rename(from, to)?;
            state.follow(to, inode);
            let relink = Relink { from: Some(from.into()), to: Some((to.into(), inode)) };
            state.relinks.push((number, relink));
            Ok(())
        })
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.step(|state| {
            let number = state.attempt()?;
            state.forget(path);
            state.relinks.push((number, Relink { from: Some(path.into()), to: None }));
            Native.remove_file(path)
        })
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        assert_eq!(path, self.disk.folder);
        let covered = self.begin_sync();
        self.step(|state| {
            state.attempt()?;
            for (_, relink) in state.relinks.extract_if(.., |(number, _)| *number <= covered) {
                relink.apply(&mut state.names);
            }
            Ok(())
        })
    }
}
