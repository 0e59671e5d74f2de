use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use latchlab_cpu::Ordering::{Acquire, Relaxed, Release};
use latchlab_cpu::{Cpu, Word};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// Runs `count` clients, each given its number.
fn run(seed: u64, count: usize, client: impl Fn(usize, Seeded)) -> Result<Outcome, Stuck> {
    let mut simulation = Simulation::new(seed);
    simulation.set_step_limit(1_000_000);
    let client = &client;
    for id in 0..count {
        simulation.spawn(move |cpu| client(id, cpu));
    }
    simulation.run()
}

/// A lock whose guard, like the engine's, calls the `Cpu` when it is dropped.
struct Guard<'a>(&'a Word<u32>, &'a Seeded);

fn lock<'a>(word: &'a Word<u32>, cpu: &'a Seeded) -> Guard<'a> {
    while word.swap(cpu, 1, Acquire) == 1 {
        cpu.wait(word, 1, None);
    }
    Guard(word, cpu)
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.store(self.1, 0, Release);
        self.1.wake(self.0);
    }
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn a_seed_replays_exactly_at_any_address_and_seeds_differ() {
    let history = |seed, word: &Word<u32>| {
        let order = RefCell::new(Vec::new());
        let outcome = run(seed, 4, |id, cpu| {
            for _ in 0..50 {
                let _guard = lock(word, &cpu);
                order.borrow_mut().push(id);
            }
        });
        (outcome.unwrap(), order.into_inner())
    };
    let words = [Word::new(0), Word::new(0)];
    let (mut traces, mut orders) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..20 {
        let (outcome, order) = history(seed, &words[0]);
        assert_eq!((outcome, order.clone()), history(seed, &words[1]));
        assert!(traces.insert(outcome.trace) && orders.insert(order));
    }
}

#[test]
fn an_unlocked_counter_loses_updates_and_a_locked_one_does_not() {
    let total = |seed, locked: bool| {
        let (word, counter) = (Word::new(0), Word::new(0u32));
        let client = |_, cpu: Seeded| {
            for _ in 0..20 {
                let _guard = locked.then(|| lock(&word, &cpu));
                counter.modify(&cpu, |count| count + 1);
            }
        };
        run(seed, 3, client).unwrap();
        counter.peek()
    };
    assert!((0..50).filter(|&seed| total(seed, false) < 60).count() > 40);
    assert!((0..50).all(|seed| total(seed, true) == 60));
}

#[test]
fn some_stalls_span_thousands_of_another_clients_steps() {
    let finds_long_stall = |seed| {
        let (progress, found) = (Word::new(0u32), Cell::new(false));
        let client = |id, cpu: Seeded| {
            for _ in 0..20_000 {
                let before = progress.peek();
                found.set(
                    progress.fetch_add(&cpu, id as u32, Relaxed) - before > 2000 || found.get(),
                );
            }
        };
        run(seed, 2, client).unwrap();
        found.get()
    };
    assert!((0..20).filter(|&seed| finds_long_stall(seed)).count() >= 10);
}

#[test]
fn a_lost_wake_up_is_reported() {
    let attempt = |seed| {
        let (ready, bell) = (Word::new(false), Word::new(0));
        run(seed, 2, |id, cpu| {
            if id == 0 {
                ready.set(&cpu, true);
                cpu.wake(&bell);
            }
            while !ready.get(&cpu) {
                cpu.wait(&bell, 0, None);
            }
        })
    };
    let stuck = (0..100).find_map(|seed| attempt(seed).err()).unwrap();
    assert_eq!(stuck.to_string(), format!("under seed {}, clients [1] wait for ever", stuck.seed));
}

#[test]
fn a_livelock_passes_the_step_limit() {
    let never = Word::new(false);
    let stuck = run(7, 2, |id, cpu| while id == 1 && !never.get(&cpu) {}).unwrap_err();
    assert_eq!(stuck.to_string(), "under seed 7, clients [1] had not finished after 1000000 steps");
}

#[test]
fn sleeps_and_timeouts_advance_the_clock_and_some_waits_end_early() {
    let waits_in_full = |seed| {
        let word = Word::new(0);
        let client = |_, cpu: Seeded| {
            cpu.sleep(SECOND);
            assert!(cpu.now() >= SECOND);
            cpu.wait(&word, 1, None);
            cpu.wait(&word, 0, Some(10 * SECOND));
        };
        let seconds = run(seed, 1, client).unwrap().time.as_secs();
        assert!(seconds == 1 || seconds == 11);
        seconds == 11
    };
    assert!((150..200).contains(&(0..200).filter(|&seed| waits_in_full(seed)).count()));
}

#[test]
fn a_wake_cancels_the_timeout_and_does_not_end_a_sleep() {
    for seed in seeds(50) {
        let word = Word::new(0);
        let client = |id, cpu: Seeded| match id {
            0 => {
                while word.get(&cpu) == 0 {
                    cpu.wait(&word, 0, Some(3 * SECOND));
                }
                cpu.sleep(5 * SECOND);
            }
            _ => {
                cpu.sleep(id as u32 * SECOND);
                word.set(&cpu, 1);
                cpu.wake(&word);
            }
        };
        assert_eq!(run(seed, 3, client).unwrap().time.as_secs(), 6);
    }
}

#[test]
fn file_operations_are_real_and_take_microseconds() {
    let file = tempfile::tempfile().unwrap();
    let client = |_, cpu: Seeded| {
        let mut bytes = [9; 4];
        cpu.allocate(&file, 0, 8).unwrap();
        cpu.write_at(&file, &[1, 2], 1).unwrap();
        cpu.set_len(&file, 4).unwrap();
        cpu.read_at(&file, &mut bytes, 0).unwrap();
        assert_eq!(bytes, [0, 1, 2, 0]);
        assert!(cpu.read_at(&file, &mut bytes, 1).is_err());
    };
    assert!(run(0, 1, client).unwrap().time >= Duration::from_micros(10));
}

#[test]
#[should_panic(expected = "client 0 panicked under seed 3: on purpose")]
fn a_panic_unwinds_through_guards_that_wait_and_leaves_other_clients_alone() {
    let word = Word::new(0);
    let _ = run(3, 3, |id, cpu| {
        if id == 0 {
            let _cleanup = OnDrop(|| drop(lock(&word, &cpu)));
            cpu.sleep(SECOND / 2);
            panic!("on purpose");
        }
        let _must_not_run = OnDrop(|| panic!("a bystander was unwound"));
        let guard = lock(&word, &cpu);
        cpu.sleep(SECOND);
        drop(guard);
        cpu.sleep(100 * SECOND);
    });
}

#[test]
#[should_panic(expected = "could not finish unwinding: under seed 4, clients [0] wait for ever")]
fn a_panic_is_reported_even_if_its_unwinding_never_ends() {
    let held = Word::new(1);
    let _ = run(4, 1, |_, cpu| {
        let _cleanup = OnDrop(|| drop(lock(&held, &cpu)));
        panic!("on purpose");
    });
}

#[test]
#[should_panic(expected = "outside its own client")]
fn a_cpu_that_escapes_its_client_is_refused() {
    let escaped = Cell::new(None);
    run(0, 1, |_, cpu| escaped.set(Some(cpu))).unwrap();
    escaped.take().unwrap().pause();
}
