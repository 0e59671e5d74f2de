//! Random schemas and scripts, run on PostgreSQL and on latchlab, must leave the same tables.
//!
//! `LATCHLAB_CASES=N` runs seeds 0 to N - 1, and `LATCHLAB_SEED=N` replays one.
//!
//! A case has one right answer: nothing compared depends on the clock, on SQL's `random()` or on
//! the order of a scan, and floating-point numbers are summed only where the sum is exact. An
//! expression cannot fail, since whether it is evaluated at all depends on the plan. Errors come
//! from statements that are put in for the purpose.

mod dice;
mod expression;
mod family;
mod schema;
mod script;
mod server;

use std::env;

use self::dice::Dice;
use self::schema::Schema;
use self::server::Server;
use crate::support::{Desk, Ended};

const CONFIGURATIONS: [&str; 4] = [
    "--preset pg9.4",
    "--preset pg18",
    "--preset pg13 -M simple --set statement_stats=spinlock",
    "--preset tuned --set shared_buffers=1MB",
];

struct Case {
    setup: String,
    script: String,
    /// Prints every table and partition.
    dump: String,
    /// Those that pgbench and latchlab share.
    flags: String,
    configuration: &'static str,
}

impl Case {
    /// Writes the files that its `COPY` statements read into `files`.
    fn generate(seed: u64, files: &Desk) -> Self {
        let dice = Dice::new(seed);
        let schema = Schema::generate(&dice, files);
        Self {
            setup: schema.setup(&dice),
            script: script::generate(&dice, &schema),
            dump: schema.dump(),
            flags: format!("-n -c 1 -t 25 -D fresh=100 --random-seed={seed}"),
            configuration: dice.pick(&CONFIGURATIONS),
        }
    }

    /// Whether it ran to its end, or how the two systems differ.
    fn judge(&self, server: &Server) -> Result<bool, String> {
        let desk = Desk::with_script(&self.script);
        desk.write("setup.sql", &self.setup);
        let reset = "DROP SCHEMA IF EXISTS public, side CASCADE; CREATE SCHEMA public;";
        server.sql(&format!("{reset}\n{}", self.setup));
        let theirs = server.pgbench(&self.script, &self.flags);
        let Self { flags, configuration, .. } = self;
        let ours =
            desk.attempt(&format!("--data-dir data --setup setup.sql {flags} {configuration}"));

        let finished = theirs.code == Some(0);
        if ours.code != Some(if finished { 0 } else { 1 }) {
            let ending = |Ended { code, stderr, .. }| format!("exit {code:?}\n{stderr}");
            return Err(format!("pgbench: {}\nlatchlab: {}", ending(theirs), ending(ours)));
        }
        // After an error too, what was committed before it must be the same.
        let (their_rows, our_rows) = (server.sql(&self.dump), desk.query(&self.dump));
        let (their_rows, our_rows) = (sorted(&their_rows), sorted(&our_rows));
        let places = 0..their_rows.len().max(our_rows.len());
        match places.map(|at| (their_rows.get(at), our_rows.get(at))).find(|(a, b)| a != b) {
            None => Ok(finished),
            Some((a, b)) => Err(format!("PostgreSQL has {a:?}\nlatchlab has   {b:?}")),
        }
    }
}

fn sorted(rows: &str) -> Vec<&str> {
    let mut rows: Vec<_> = rows.lines().collect();
    rows.sort_unstable();
    rows
}

#[test]
#[ignore = "needs PostgreSQL's programs; .ci/run installs them and runs it"]
fn random_scripts_leave_the_same_tables_as_on_postgresql() {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let seeds = match number("LATCHLAB_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("LATCHLAB_CASES").unwrap_or(50),
    };
    let server = Server::start();
    let (mut finished, mut failed, mut different) = (0, 0, Vec::new());
    for seed in seeds {
        let case = Case::generate(seed, server.desk());
        match case.judge(&server) {
            Ok(true) => finished += 1,
            Ok(false) => failed += 1,
            Err(difference) => {
                let Case { setup, script, flags, configuration, .. } = case;
                println!("== LATCHLAB_SEED={seed}: {flags} {configuration}\n{difference}");
                println!("-- setup.sql\n{setup}\n-- script.sql\n{script}");
                different.push(seed);
            }
        }
    }
    println!("{finished} cases ran to their end, and {failed} failed on both sides");
    assert!(different.is_empty(), "these seeds differ: {different:?}");
    assert!(failed <= 3 + finished / 3, "too many cases end early to show much");
}
