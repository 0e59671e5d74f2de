use std::cell::Cell;
use std::sync::Arc;

use latchlab_cpu::Ordering::{Acquire, Relaxed, Release};
use latchlab_cpu::{Access, Arena, Atlas, Cpu, Region, RegionName, Shared, Word, fields};

use super::*;

const MICROSECOND: Duration = Duration::from_micros(1);

/// Two sockets of four cores. CPUs 8 to 15 are the siblings of 0 to 7.
fn machine(more: &str) -> Machine {
    let text = format!(
        "layout = {{ sockets = 2, l3_groups_per_socket = 2, cores_per_l3_group = 2, threads_per_core = 2 }}
        lines = {{ same_l3_ns = 40, same_socket_ns = 90, cross_socket_ns = 200 }}
        {more}"
    );
    Machine::parse(&text, "test").unwrap()
}

/// The same machine, with another value for one figure.
fn changed(figure: &str, value: f64) -> Machine {
    let change = |line: &str| match line.split_once(" = ") {
        Some((name, _)) if name == figure => format!("{name} = {value}\n"),
        _ => format!("{line}\n"),
    };
    Machine::parse(&machine("").to_string().lines().map(change).collect::<String>(), "test")
        .unwrap()
}

struct Bench<T> {
    model: Model,
    data: Shared<T>,
    atlas: Atlas,
    _regions: Vec<Arc<Region>>,
}

#[derive(Default)]
#[repr(C)]
struct Pair<Gap> {
    left: Word<u32>,
    gap: Gap,
    right: Word<u32>,
}

impl<Gap: Default + Sync> Bench<Pair<Gap>> {
    fn new(machine: &Machine, seed: u64) -> Self {
        let label = RegionName::Locks.label("pair");
        let label = label.unrelated_fields(fields!(Pair<Gap> { left, right }));
        let ((data, atlas), regions) =
            Arena::build(|arena| (arena.one(label.clone(), Pair::default), arena.atlas())).unwrap();
        let model = Model::new(machine, seed, &[regions[0].addresses()]);
        Self { model, data, atlas, _regions: regions }
    }

    /// Runs a thread on each of these CPUs. Returns the time from the first start to the last end.
    fn try_run(&self, cpus: &[u32], body: impl Fn(usize, &Modelled)) -> Result<Duration, Stuck> {
        let (start, end) = (Cell::new(Duration::MAX), Cell::new(Duration::ZERO));
        let mut session = Session::new(&self.model);
        for (number, &on) in cpus.iter().enumerate() {
            let (cpu, body, start, end) =
                (self.model.thread(format!("t{number}"), &[on]), &body, &start, &end);
            session
                .spawn(&cpu.clone(), Role::Client, move || {
                    start.set(start.get().min(cpu.now()));
                    body(number, &cpu);
                    end.set(end.get().max(cpu.now()));
                })
                .unwrap();
        }
        while session.unfinished(Role::Client) > 0 {
            session.advance(Duration::MAX)?;
        }
        Ok(end.get() - start.get())
    }

    fn run(&self, cpus: &[u32], body: impl Fn(usize, &Modelled)) -> f64 {
        self.try_run(cpus, body).unwrap().div_duration_f64(MICROSECOND)
    }

    /// Two threads on two sockets count, each in a field of its own.
    fn count_apart(&self) -> f64 {
        let time = self.run(&[0, 4], |number, cpu| {
            for _ in 0..1000 {
                [&self.data.left, &self.data.right][number].fetch_add(cpu, 1, Relaxed);
                cpu.work(MICROSECOND / 10);
            }
        });
        assert_eq!((self.data.left.peek(), self.data.right.peek()), (1000, 1000));
        time
    }

    /// Every CPU counts under a spinlock, which it waits for with `poll`.
    fn count_under_lock(&self, poll: impl Fn(&Modelled, &Word<u32>)) -> f64 {
        let Pair { left: lock, right: count, .. } = &*self.data;
        let time = self.run(&Vec::from_iter(0..16), |_, cpu| {
            for _ in 0..500 {
                while lock.swap(cpu, 1, Acquire) != 0 {
                    poll(cpu, lock);
                }
                count.modify(cpu, |count| count + 1);
                lock.store(cpu, 0, Release);
                cpu.work(MICROSECOND);
            }
        });
        assert_eq!(count.peek(), 16 * 500);
        time
    }
}

fn plain() -> Bench<Pair<()>> {
    Bench::new(&machine("core.work_spread = 0"), 1)
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found / expected - 1.0).abs() <= share, "{found} is not near {expected}");
}

#[test]
fn two_counters_on_one_line_are_named_and_padding_removes_the_line() {
    let (packed, padded) = (plain(), Bench::<Pair<[u64; 16]>>::new(&machine(""), 1));
    assert!(packed.count_apart() > 2.0 * padded.count_apart());
    assert_eq!(padded.model.traffic(10), (0, Vec::new()));

    let (transfers, lines) = packed.model.traffic(10);
    let [line] = &lines[..] else { panic!("{lines:?}") };
    assert!(transfers > 1000 && line.transfers == transfers && line.cross_socket == transfers);
    let name = packed.atlas.name(&line.addresses).unwrap();
    assert_eq!((&*name.name, name.is_falsely_shared), ("pair: left, right", true));
    assert_eq!(name.fields, ["pair.left", "pair.right"]);
}

#[test]
fn a_transfer_takes_as_long_as_the_cores_are_far_apart() {
    for (other, nanos) in [(8, 1 + 25), (1, 41), (2, 91), (4, 201)] {
        let bench = plain();
        bench.run(&[0], |_, cpu| bench.data.left.set(cpu, 1));
        let micros = bench.run(&[other], |_, cpu| assert_eq!(bench.data.left.get(cpu), 1));
        // With one reading of the clock. A sibling pays only for a refill.
        assert_eq!((micros * 1000.0).round() as u32, nanos + 25, "CPU {other}");
    }
}

#[test]
fn the_transfers_of_one_line_queue() {
    let bench = plain();
    bench.run(&[7], |_, cpu| bench.data.left.set(cpu, 1));
    let micros = bench.run(&[0, 4, 1, 5], |_, cpu| _ = bench.data.left.fetch_add(cpu, 1, Relaxed));
    assert_near(micros, 4.0 * 0.2, 0.05);
}

#[test]
fn a_line_that_is_only_read_never_moves() {
    let bench = plain();
    bench.run(&[0, 4], |_, cpu| assert_eq!(bench.data.left.get(cpu), 0));
    assert_eq!(bench.model.traffic(1).0, 0);
}

#[test]
fn parking_on_a_line_agrees_with_polling_it() {
    let parked = plain().count_under_lock(|cpu, lock| _ = cpu.poll_while(lock, 1, 1000));
    let polled = plain().count_under_lock(|cpu, lock| {
        while lock.get(cpu) != 0 {
            cpu.pause();
        }
    });
    assert_near(parked, polled, 0.08);
}

#[test]
fn a_seed_repeats_a_run_and_another_does_not() {
    let run = |seed| {
        let bench = Bench::<Pair<()>>::new(&machine(""), seed);
        (
            bench.count_under_lock(|cpu, lock| _ = cpu.poll_while(lock, 1, 100)),
            bench.model.traffic(0).0,
        )
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn work_is_slower_beside_a_sibling_and_waits_for_a_shared_cpu() {
    let time = |cpus: &[u32]| plain().run(cpus, |_, cpu| cpu.work(10_000 * MICROSECOND));
    assert_near(time(&[0, 1]), 10_000.0, 0.001);
    assert_near(time(&[0, 8]), 14_900.0, 0.001);
    assert_near(time(&[0, 0, 0]), 30_000.0, 0.001);
}

#[test]
fn threads_that_share_a_cpu_take_turns() {
    let (bench, ends) = (plain(), RefCell::new(Vec::new()));
    bench.run(&[0, 0], |_, cpu| {
        cpu.work(30_001 * MICROSECOND);
        let now = cpu.now();
        ends.borrow_mut().push(now);
    });
    assert!(ends.borrow()[1] - ends.borrow()[0] <= 3100 * MICROSECOND);
}

#[test]
fn a_wake_costs_more_after_a_long_sleep() {
    let latency = |asleep: u32| {
        let bench = plain();
        let time = bench.run(&[0, 1], |number, cpu| match number {
            0 => cpu.wait(&bench.data.left, 0, None),
            _ => {
                cpu.work(asleep * MICROSECOND);
                cpu.wake(&bench.data.left);
            }
        });
        time - f64::from(asleep)
    };
    assert_near(latency(100), 1.5 + 3.0 + 1.5, 0.02);
    assert_near(latency(300), 1.5 + 40.0 + 1.5, 0.02);
}

#[test]
fn flushes_queue_and_take_no_cpu() {
    let (bench, file) = (plain(), tempfile::tempfile().unwrap());
    assert_near(bench.run(&[0, 1, 2], |_, cpu| cpu.sync(&file).unwrap()), 3.0 * 200.0 + 43.0, 0.01);
    let CpuTime { user, system } = bench.model.cpu_time();
    assert!(user + system < 20 * MICROSECOND);
}

#[test]
fn waiting_for_ever_ends_with_who_waits_for_what_and_the_seed() {
    let bench = Bench::<Pair<()>>::new(&machine(""), 77);
    let stuck = bench.try_run(&[0, 1, 2], |number, cpu| {
        cpu.awaits(["this", "that"][number % 2]);
        cpu.wait(&bench.data.left, 0, None);
    });
    let message = stuck.unwrap_err().to_string();
    assert!(
        message
            .ends_with("seed 77, every client waits for ever\n  for that: t1\n  for this: t0, t2"),
        "{message}"
    );
}

#[test]
fn a_helper_that_only_naps_does_not_hide_that_clients_are_stuck() {
    let bench = plain();
    let [client, helper] = ["client", "helper"].map(|name| bench.model.thread(name.into(), &[]));
    let mut session = Session::new(&bench.model);
    session.spawn(&client, Role::Client, || client.wait(&bench.data.left, 0, None)).unwrap();
    session
        .spawn(&helper, Role::Helper, || {
            (0..1000).for_each(|_| helper.wait(&bench.data.right, 0, Some(Duration::from_secs(1))));
        })
        .unwrap();
    while session.advance(Duration::MAX).is_ok() {}
    assert_eq!(session.unfinished(Role::Helper), 1);
}

#[test]
fn rounds_fall_on_both_sides_of_the_figures() {
    let costs = |round| machine("").for_round(round).costs();
    let figures = [0, 1].map(|round| (costs(round).cross_socket_ns, costs(round).retention_ns));
    assert_eq!(figures, [(220, 14), (180, 26)]);
    assert!((2..100).all(|round| (180..=220).contains(&costs(round).cross_socket_ns)));
}

#[test]
fn a_load_takes_a_written_line_along_so_that_the_write_after_it_hits() {
    for (migration, transfers) in [(0.0, 2), (1.0, 1)] {
        let bench = Bench::<Pair<()>>::new(&changed("migration", migration), 1);
        bench.run(&[0], |_, cpu| bench.data.left.set(cpu, 1));
        bench.run(&[4], |_, cpu| _ = bench.data.left.modify(cpu, |count| count + 1));
        assert_eq!(bench.model.traffic(0).0, transfers);
    }
}

#[test]
fn a_contended_line_crosses_sockets_less_where_near_cores_go_first() {
    let crossing = |near_first| {
        let bench = Bench::<Pair<()>>::new(&changed("near_first", near_first), 1);
        bench.run(&Vec::from_iter(0..8), |_, cpu| {
            for _ in 0..1000 {
                bench.data.left.fetch_add(cpu, 1, Relaxed);
                cpu.work(MICROSECOND / 20);
            }
        });
        bench.model.traffic(1).1[0].cross_socket
    };
    let (unfair, fair) = (crossing(1.0), crossing(0.0));
    assert!(unfair * 3 < fair * 2, "{unfair}, {fair}");
}

#[test]
fn a_thread_that_shares_its_cpu_finds_the_caches_cold() {
    let time = |cpus: &[u32]| {
        plain().run(cpus, |_, cpu| {
            for _ in 0..100 {
                cpu.work(100 * MICROSECOND);
                cpu.give_way();
            }
        }) / cpus.len() as f64
    };
    let [alone, few, many] = [&[0][..], &[0; 3], &[0; 300]].map(time);
    assert!(alone * 1.1 < few && few * 1.1 < many, "{alone}, {few}, {many}");
}

#[test]
fn only_a_server_pays_for_instructions_and_round_trips() {
    let time = |is_server: bool, body: fn(&Modelled)| {
        let bench = plain();
        is_server.then(|| bench.model.stand_for_server());
        bench.run(&[0], |_, cpu| body(cpu))
    };
    assert_near(time(true, |cpu| cpu.execute(10_000)), 3.3, 0.01);
    // The client's own time, and two wakes of an idle CPU with a switch each.
    assert_near(time(true, Modelled::round_trip), 7.0 + 2.0 * (3.0 + 1.5), 0.01);
    assert!(time(false, |cpu| cpu.execute(10_000)) + time(false, Modelled::round_trip) < 0.1);
}

/// Threads on `cpus` each read their own `bytes` of memory twice. Returns the microseconds that
/// took, and the misses.
fn scan(machine: &Machine, cpus: &[u32], bytes: usize, home: Option<u32>) -> (f64, [u64; 2]) {
    let (start, mut bench) = (1 << 40, plain());
    bench.model =
        Model::new(machine, 1, std::slice::from_ref(&(start..start + bytes * cpus.len())));
    bench.model.place(|_| home);
    let time = bench.run(cpus, |number, cpu| {
        for offset in (0..2 * bytes).step_by(64) {
            cpu.access(start + number * bytes + offset % bytes, 8, Access::Read);
        }
    });
    let region = &bench.model.memory()[0];
    (time, [region.local_misses, region.remote_misses])
}

#[test]
fn a_line_comes_from_its_home_node_until_the_l3_cache_holds_it() {
    let (machine, lines) = (changed("l3_kib", 1024.0), 1024);
    assert_eq!(scan(&machine, &[0], 64 * lines, Some(0)).1, [lines as u64, 0]);
    assert_eq!(scan(&machine, &[0], 64 * lines, Some(1)).1, [0, lines as u64]);
    assert_eq!(scan(&machine, &[0, 4], 64 * lines, None).1, [2 * lines as u64, 0]);
    // Eight times the cache's size.
    assert_eq!(scan(&machine, &[0], 8 << 20, Some(0)).1, [2 * (8 << 20) / 64, 0]);
}

#[test]
fn nodes_and_links_carry_no_more_than_their_bandwidth() {
    for (figure, cpus) in [("node_gb_per_s", [0, 1, 2, 3]), ("link_gb_per_s", [4, 5, 6, 7])] {
        let (micros, [local, remote]) = scan(&changed(figure, 1.0), &cpus, 16 << 10, Some(0));
        assert_near((local + remote) as f64 * 64.0 / 1000.0 / micros, 1.0, 0.05);
    }
}
