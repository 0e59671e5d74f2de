//! The `Cpu` of a modelled thread: each call takes its time, and then does the real thing.

use std::cell::{RefCell, RefMut};
use std::fs::File;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use latchlab_cpu::{Access, Cpu, Native, Ordering, Packed, Word};

use super::account::Expense;
use super::lines::LINE_BYTES;
use super::machine::Costs;
use super::world::{ThreadState, World};
use crate::agenda::{ClientId, Nanos, nanos};
use crate::coroutine::Suspender;

/// The most work that waived sections put off. A loop in one that waits for another thread would
/// otherwise never let that thread run.
const MOST_OWED_NS: Nanos = 50_000;

/// The [`Cpu`] of one thread of a [`Model`](super::Model).
#[derive(Clone)]
pub struct Modelled(Rc<ThreadHandle>);

struct ThreadHandle {
    id: ClientId,
    world: Rc<RefCell<World>>,
    suspender: Rc<Suspender>,
}

impl Modelled {
    pub(super) fn new(id: ClientId, world: Rc<RefCell<World>>) -> Self {
        Self(Rc::new(ThreadHandle { id, world, suspender: Rc::default() }))
    }

    pub(super) fn parts(&self) -> (ClientId, Rc<Suspender>) {
        (self.0.id, self.0.suspender.clone())
    }

    /// How many nanoseconds this thread has spent on `expense`.
    pub fn spent(&self, expense: Expense) -> u64 {
        self.world().threads[self.0.id].account.spent[expense as usize]
    }

    /// Runs `steps`, and counts their time as `expense`, less what they count themselves.
    fn spending<T>(&self, expense: Expense, steps: impl FnOnce() -> T) -> T {
        let uncounted =
            || self.turn().map(|world| world.now - world.threads[self.0.id].account.total());
        let (before, result) = (uncounted(), steps());
        if let Some((before, after)) = before.zip(uncounted()) {
            self.world().threads[self.0.id].account.spend(expense, after.saturating_sub(before));
        }
        result
    }

    fn pay_what_is_owed(&self) {
        let owed = std::mem::take(&mut self.world().threads[self.0.id].account.owed);
        self.tick(|_| owed);
    }

    #[inline(always)]
    fn world(&self) -> RefMut<'_, World> {
        self.0.world.borrow_mut()
    }

    /// Borrows the world if this thread is the running one, and so is charged for its time.
    #[inline(always)]
    fn turn(&self) -> Option<RefMut<'_, World>> {
        Some(self.world()).filter(|world| world.running == Some(self.0.id))
    }

    /// Suspends this thread if another thread is due to run at or before this thread's time.
    #[inline]
    fn let_others_catch_up(&self) {
        if self.world().must_give_way(self.0.id) {
            self.0.suspender.suspend();
        }
    }

    /// Does what [`let_others_catch_up`](Self::let_others_catch_up) does, and also gives up the CPU
    /// if this thread's time slice is over.
    fn check_in(&self) {
        self.let_others_catch_up();
        if self.world().ends_slice(self.0.id) {
            self.spending(Expense::CpuQueue, || self.0.suspender.suspend());
        }
    }

    /// Advances this thread's clock for a step that no other thread can observe.
    #[inline]
    fn tick(&self, time: impl FnOnce(&Costs) -> Nanos) {
        let Some(mut world) = self.turn() else { return };
        world.now += time(&world.costs);
        if world.is_at_limit() {
            drop(world);
            self.check_in();
        }
    }

    /// Charges for a system call. Returns whether this thread is the running one, and so was
    /// charged.
    fn call(&self, time: impl FnOnce(&Costs) -> Nanos) -> bool {
        let Some(mut world) = self.turn() else { return false };
        let time = (time(&world.costs) as f64 * world.kernel.slowdown(self.0.id)) as Nanos;
        world.drain_stores(self.0.id);
        world.now += time;
        world.kernel.system_ns += time;
        drop(world);
        self.check_in();
        true
    }

    fn block(&self, state: ThreadState, time: Option<Duration>) {
        let mut world = self.world();
        let until = time.map(|time| world.now.saturating_add(nanos(time)));
        world.block(self.0.id, state, until);
        drop(world);
        self.0.suspender.suspend();
    }

    /// Charges for an access that the fast path could not serve. The access takes effect when its
    /// cache line arrives, so the thread must not lose its CPU between the fetch and the access.
    #[inline(never)]
    fn miss(&self, address: usize, bytes: usize, access: Access) {
        self.check_in();
        self.world().fetch(self.0.id, address..address + bytes, access);
        self.let_others_catch_up();
        let mut world = self.world();
        world.now += world.time_to_use(access);
    }

    /// Skips the turns of a spin loop that would all hit the cache, by suspending the thread until
    /// the line at `address` changes. Returns the number of turns skipped, which is at most `most`.
    fn park_on(&self, address: usize, most: u32) -> u32 {
        let (id, mut world) = (self.0.id, self.world());
        let (request, turn) =
            (world.request(id, address, Access::Read), world.costs.pause_ns + world.costs.hit_ns);
        let (earliest, latest) =
            (request.now + world.costs.pause_ns, request.now + turn * Nanos::from(most));
        let until = world.lines.start_polling(request).min(latest).min(world.kernel.slice_end(id));
        world.agenda.book(id, until.max(earliest));
        drop(world);
        self.0.suspender.suspend();

        let mut world = self.world();
        world.lines.stop_polling(request);
        world.now = world.now.max(earliest);
        ((world.now - request.now) / turn).clamp(1, most.into()) as u32
    }

    /// Keeps the CPU busy with private work that takes `nanos` on an idle machine with warm caches.
    fn compute(&self, nanos: f64) {
        let mut left = self.world().kernel.warm_up(self.0.id, nanos);
        while left >= 1.0 {
            self.check_in();
            let mut world = self.world();
            let slowdown = world.kernel.slowdown(self.0.id);
            let in_slice = world.kernel.slice_end(self.0.id).saturating_sub(world.now);
            let spent = ((left * slowdown) as Nanos).min(in_slice);
            world.now += spent;
            left -= spent as f64 / slowdown;
        }
    }

    /// Wakes this thread's peer, sleeps, and goes on as that peer once it has a CPU.
    fn hand_over(&self) {
        self.let_others_catch_up();
        self.world().hand_over(self.0.id);
        self.spending(Expense::CpuQueue, || self.0.suspender.suspend());
    }

    fn copy(&self, bytes: usize, call: fn(&Costs) -> Nanos) {
        let time = |costs: &Costs| call(costs) + bytes as Nanos * costs.copy_ns_per_kib / 1024;
        self.spending(Expense::Io, || self.call(time));
    }

    fn flush(
        &self,
        file: Option<&File>,
        really: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        if self.call(|costs| costs.call_ns) {
            let time = {
                let World { disk, now, costs, .. } = &mut *self.world();
                disk.flush(file, *now, costs) - *now
            };
            self.spending(Expense::Io, || {
                self.block(ThreadState::Flushing, Some(Duration::from_nanos(time)))
            });
        }
        if self.world().disk.is_real { really() } else { Ok(()) }
    }
}

impl Cpu for Modelled {
    #[inline(never)]
    fn access(&self, address: usize, bytes: usize, access: Access) {
        let Some(mut world) = self.turn().filter(|_| bytes > 0) else { return };
        let World { threads, costs, .. } = &mut *world;
        let account = &mut threads[self.0.id].account;
        if account.waived_sections > 0 {
            account.owed += costs.hit_ns.max(1);
            let is_due = account.owed > MOST_OWED_NS;
            drop(world);
            if is_due {
                self.pay_what_is_owed();
            }
            return;
        }
        let is_one_line = address % LINE_BYTES + bytes <= LINE_BYTES;
        if !(is_one_line && world.try_hit(self.0.id, address, access)) {
            drop(world);
            self.miss(address, bytes, access);
        }
    }

    #[inline]
    fn fence(&self, order: Ordering) {
        if order == Ordering::SeqCst {
            self.turn().into_iter().for_each(|mut world| world.drain_stores(self.0.id));
            self.tick(|costs| costs.atomic_ns);
        }
    }

    fn has_light_fence(&self) -> bool {
        true
    }

    /// A heavy fence costs as much as a wake. The interrupts that it sends to other CPUs are not
    /// modelled.
    fn heavy_fence(&self) {
        self.call(|costs| costs.call_ns + costs.wake_ns);
    }

    fn pause(&self) {
        self.tick(|costs| costs.pause_ns);
    }

    fn poll_while<T: Packed + Into<u64>>(&self, word: &Word<T>, mask: T, limit: u32) -> u32 {
        let mut turns = 0;
        while turns < limit && word.get(self).into() & mask.into() != 0 {
            turns += self.park_on(word.address(), limit - turns);
        }
        turns
    }

    fn awaits(&self, what: &'static str) {
        let Some(mut world) = self.turn() else { return };
        world.threads[self.0.id].awaits = what;
        world.threads[self.0.id].account.waits += 1;
    }

    fn ends_wait(&self) {
        self.turn().into_iter().for_each(|mut world| world.threads[self.0.id].account.waits -= 1);
    }

    #[inline]
    fn enter_section(&self, name: &'static str) {
        if let Some(mut world) = self.turn().filter(|it| it.lines.waiver.covers_section(name)) {
            world.threads[self.0.id].account.waived_sections += 1;
        }
    }

    #[inline]
    fn leave_section(&self, name: &'static str) {
        let Some(mut world) = self.turn().filter(|it| it.lines.waiver.covers_section(name)) else {
            return;
        };
        let sections = &mut world.threads[self.0.id].account.waived_sections;
        *sections -= 1;
        if *sections == 0 {
            drop(world);
            self.pay_what_is_owed();
        }
    }

    fn wait(&self, word: &Word<u32>, expected: u32, timeout: Option<Duration>) {
        assert!(self.call(|costs| costs.call_ns), "a modelled thread waited outside a session");
        if word.peek() == expected {
            self.spending(Expense::Idle, || {
                self.block(ThreadState::Waiting(word.address()), timeout)
            });
        }
    }

    fn wake(&self, word: &Word<u32>) {
        self.call(|costs| costs.call_ns);
        self.world().wake(word.address());
    }

    fn sleep(&self, time: Duration) {
        assert!(self.call(|costs| costs.call_ns), "a modelled thread slept outside a session");
        let time = time.min(self.world().longest_sleep);
        self.spending(Expense::Idle, || self.block(ThreadState::Asleep, Some(time)));
    }

    fn give_way(&self) {
        if self.call(|costs| costs.call_ns) {
            self.world().kernel.cut_slice(self.0.id);
            self.check_in();
        }
    }

    fn work(&self, time: Duration) {
        let Some(mut world) = self.turn() else { return };
        let spread = world.costs.work_spread * (2.0 * world.random.f64() - 1.0);
        world.threads[self.0.id].first_level.clear();
        drop(world);
        self.compute(nanos(time) as f64 * (1.0 + spread));
    }

    #[inline]
    fn execute(&self, instructions: u32) {
        let Some(mut world) = self.turn().filter(|world| world.is_server) else { return };
        let nanos = (u64::from(instructions) * world.costs.instruction_ps) as f64 / 1000.0;
        let slowdown = world.kernel.slowdown(self.0.id) * world.kernel.cold_slowdown(self.0.id);
        let World { now, threads, .. } = &mut *world;
        let account = &mut threads[self.0.id].account;
        *if account.waived_sections > 0 { &mut account.owed } else { now } +=
            (nanos * slowdown) as Nanos;
    }

    fn processed(&self, rows: u64) {
        self.tick(|costs| rows * costs.copy_ns);
    }

    /// Leaves the thread waiting for a wake that never comes, which the session reports.
    fn spins_in_vain(&self) {
        let Some(mut world) = self.turn() else { return };
        let awaits = &mut world.threads[self.0.id].awaits;
        *awaits = if awaits.is_empty() { "a spinlock" } else { awaits };
        drop(world);
        self.block(ThreadState::Waiting(0), None);
    }

    fn round_trip(&self) {
        let Some(world) = self.turn().filter(|world| world.is_server) else { return };
        let nanos = world.costs.client_ns as f64;
        drop(world);
        self.hand_over();
        self.spending(Expense::Idle, || self.compute(nanos));
        self.hand_over();
    }

    fn now(&self) -> Duration {
        self.tick(|costs| costs.clock_ns);
        Duration::from_nanos(self.world().now)
    }

    fn clock_id(&self) -> u64 {
        self.world().clock_id
    }

    fn peek_time(&self) -> Duration {
        Duration::from_nanos(self.world().now)
    }

    fn node(&self) -> u32 {
        let world = self.world();
        if self.0.id < world.threads.len() { world.kernel.socket_of(self.0.id) as u32 } else { 0 }
    }

    fn read_at(&self, file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.copy(bytes.len(), |costs| costs.read_ns);
        Native.read_at(file, bytes, offset)
    }

    fn write_at(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.copy(bytes.len(), |costs| costs.write_ns);
        self.world().disk.note_write(file, bytes.len());
        Native.write_at(file, bytes, offset)
    }

    /// Costs the copy, and a call of `write` for each new page, which the kernel must supply.
    fn write_mapped(
        &self,
        file: &File,
        bytes: &[u8],
        offset: u64,
        store: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        const PAGE_BYTES: u64 = 4096;
        let length = bytes.len() as u64;
        self.tick(|costs| length * costs.copy_ns_per_kib / 1024);
        for _ in offset.div_ceil(PAGE_BYTES)..(offset + length).div_ceil(PAGE_BYTES) {
            self.copy(0, |costs| costs.write_ns);
        }
        self.world().disk.note_write(file, bytes.len());
        store()
    }

    fn allocate(&self, file: &File, offset: u64, bytes: u64) -> io::Result<()> {
        self.call(|costs| costs.write_ns);
        Native.allocate(file, offset, bytes)
    }

    fn deallocate(&self, file: &File, offset: u64, bytes: u64) {
        self.call(|costs| costs.write_ns);
        Native.deallocate(file, offset, bytes);
    }

    fn set_len(&self, file: &File, bytes: u64) -> io::Result<()> {
        self.call(|costs| costs.write_ns);
        Native.set_len(file, bytes)
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        self.flush(Some(file), || Native.sync(file))
    }

    fn sync_range(&self, file: &File, offsets: std::ops::Range<u64>) -> io::Result<()> {
        let bytes = (offsets.end - offsets.start) as usize;
        self.world().disk.forget(file);
        self.world().disk.note_write(file, bytes);
        self.flush(Some(file), || Native.sync_range(file, offsets))
    }

    fn create_file(&self, path: &Path) -> io::Result<File> {
        self.call(|costs| costs.write_ns);
        Native.create_file(path).inspect(|file| self.world().disk.forget(file))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.call(|costs| costs.write_ns);
        Native.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.call(|costs| costs.write_ns);
        Native.remove_file(path)
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        self.flush(None, || Native.sync_directory(path))
    }
}
