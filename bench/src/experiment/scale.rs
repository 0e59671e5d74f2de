//! Fits a comparison's scale to the host. Data that was meant to fit the buffer pool still fits it,
//! and data that was meant to exceed the pool still exceeds it.

use latchlab_engine::ByteSize;
use latchlab_workloads::{Error, Plan};

use crate::compare::Sweep;
use crate::compare::layer::{Layer, POOL, SCALE};
use crate::exit::Failure;

const MB: u64 = 1 << 20;
/// The most data that a comparison gets without `-s`. Every run restores, reads and checks all the
/// data, and above this size those steps take nearly all the time.
const MOST_DATA: ByteSize = ByteSize(5 << 30);

/// Returns a plan for each arm that runs latchlab's engine, at each client count.
pub fn plans(sweep: &Sweep) -> impl Iterator<Item = Plan> {
    let own = sweep.arms.iter().filter_map(|arm| arm.plan());
    own.flat_map(|plan| {
        sweep.clients.iter().map(|&clients| {
            let mut plan = plan.clone();
            plan.clients = clients;
            plan
        })
    })
}

/// Refuses a plan that no machine could run.
pub fn check_plan(plan: &Plan) -> Result<(), Failure> {
    match latchlab_workloads::fit(plan) {
        Err(refusal @ Error::Refused(_)) => Err(refusal.into()),
        _ => Ok(()),
    }
}

/// The scale and buffer pool size that all arms on latchlab's engine share.
#[derive(Clone, Copy, PartialEq)]
struct Size {
    scale: u64,
    /// The size of the buffer pool, or `None` for `auto`.
    pool: Option<ByteSize>,
}

impl Size {
    /// Returns `None` if the arms differ in size, because the sizes are then the subject of the
    /// comparison and must not change.
    fn of(sweep: &Sweep) -> Option<Self> {
        let size = |plan: Plan| Self {
            scale: plan.scale.unwrap_or(1),
            pool: plan.settings.shared_buffers(),
        };
        let mut sizes = plans(sweep).map(size);
        let first = sizes.next()?;
        sizes.all(|size| size == first).then_some(first)
    }

    fn data(self) -> Result<ByteSize, Failure> {
        let unit = latchlab_workloads::fit(&Plan::default())?.data;
        Ok(ByteSize(unit.0.saturating_mul(self.scale)))
    }

    fn is_beyond_pool(self) -> Result<bool, Failure> {
        let data = self.data()?;
        Ok(self.pool.is_some_and(|pool| data > pool))
    }
}

/// Builds a comparison with the `given` flags, and reduces its scale and buffer pool if the host
/// requires it. A scale or pool size in `given` is never changed.
pub fn fit(
    given: &Layer,
    build: impl Fn(&Layer) -> Result<Sweep, Failure>,
) -> Result<Sweep, Failure> {
    let whole = build(given)?;
    let written = Size::of(&build(&given.without(&[SCALE]))?);
    let Some((written, asked)) = written.zip(Size::of(&whole)) else { return as_it_is(whole) };
    let beyond_pool = written.is_beyond_pool()?;
    let resize = |scale: u64, share: f64| -> Result<Sweep, Failure> {
        let with = |flags: String| build(&given.under(&Layer::parse(&flags)?));
        let Some(pool) = written.pool.filter(|_| !given.decides(POOL)) else {
            return with(format!("-s {scale}"));
        };
        let mut megabytes = ((pool.0 as f64 * share) as u64).div_ceil(MB);
        // The engine refuses a pool that is too small for its clients.
        loop {
            let sweep = with(format!("-s {scale} --set {POOL}={megabytes}MB"))?;
            if megabytes * MB >= pool.0 || plans(&sweep).all(|plan| check_plan(&plan).is_ok()) {
                return Ok(sweep);
            }
            megabytes += megabytes / 4 + 1;
        }
    };

    if given.decides(SCALE) {
        if !beyond_pool || given.decides(POOL) {
            return as_it_is(whole);
        }
        let mut sweep = resize(asked.scale, asked.scale as f64 / written.scale as f64)?;
        if let Some(size @ Size { pool: Some(pool), .. }) = Size::of(&sweep) {
            sweep.notes.push(if size.is_beyond_pool()? {
                format!(
                    "The pool follows the given scale to {pool}, so that the data stays beyond it."
                )
            } else {
                format!(
                    "At the given scale the data is NOT beyond the pool: these clients need {pool}."
                )
            });
        }
        return as_it_is(sweep);
    }

    let Some(reason) = obstacle(&whole, written)? else { return Ok(whole) };
    for divisor in (0..5).flat_map(|power| [2, 5, 10].map(|step| step * 10u64.pow(power))) {
        let mut sweep = resize(written.scale.div_ceil(divisor), 1.0 / divisor as f64)?;
        let Some(size) = Size::of(&sweep) else { break };
        if size.is_beyond_pool()? == beyond_pool && obstacle(&sweep, size)?.is_none() {
            sweep.notes.push(reduction(written, size, &reason));
            return Ok(sweep);
        }
    }
    // No smaller size would be the same comparison, so it runs at its full size if the host can
    // hold it.
    as_it_is(whole)
}

fn as_it_is(sweep: Sweep) -> Result<Sweep, Failure> {
    plans(&sweep).try_for_each(|plan| latchlab_workloads::fit(&plan).map(drop))?;
    Ok(sweep)
}

/// Returns the reason not to run a comparison at this size, if there is one.
fn obstacle(sweep: &Sweep, size: Size) -> Result<Option<String>, Failure> {
    let data = size.data()?;
    for mut plan in plans(sweep) {
        // Free memory varies, and a pool that only just fits now would be refused in a later run.
        if let Some(ByteSize(pool)) = size.pool {
            plan.settings.set(POOL, &format!("{}MB", (pool + pool / 8).div_ceil(MB)))?;
        }
        let problem = match latchlab_workloads::fit(&plan) {
            Err(Error::TooLarge(_)) => "would not fit the host's memory or disk",
            Err(error) => return Err(error.into()),
            Ok(fit) if size.pool.is_none() && fit.shared_buffers < fit.data => {
                "would not fit the largest pool that the host can hold"
            }
            Ok(_) if data > MOST_DATA => {
                "would take too long to restore for every run (-s insists on a scale)"
            }
            Ok(_) => continue,
        };
        let pool = size.pool.map_or(String::new(), |pool| format!(" with a pool of {pool}"));
        return Ok(Some(format!("{data} of data{pool} {problem}")));
    }
    Ok(None)
}

fn reduction(from: Size, to: Size, reason: &str) -> String {
    let scale =
        (from.scale != to.scale).then(|| format!("the scale from {} to {}", from.scale, to.scale));
    let pools = from.pool.zip(to.pool).filter(|(from, to)| from != to);
    let pool = pools.map(|(from, to)| format!("the pool from {from} to {to}"));
    let changes: Vec<_> = scale.into_iter().chain(pool).collect();
    format!("This comparison is reduced, {}, because {reason}.", changes.join(" and "))
}
