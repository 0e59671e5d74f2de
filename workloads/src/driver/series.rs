//! Many runs on the same data, each with a fresh engine.

use std::sync::atomic::AtomicBool;

use latchlab_engine::{ByteSize, Image};

use super::audit::Audit;
use super::setup::{Footing, Setup};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::layout::Layout;
use crate::outcome::Outcome;
use crate::pgbench::Tables;
use crate::plan::Plan;
use crate::setup_sql::SetupSql;
use crate::store::{Location, Store};

/// Runs plans as [`run`](crate::run) does, but loads their data only once.
#[derive(Default)]
pub struct Series {
    /// The most recently used last.
    loaded: Vec<Loaded>,
}

/// Arms may differ in their data, and then take turns with a few images.
const MOST_IMAGES: usize = 4;

struct Loaded {
    recipe: Recipe,
    image: Image,
    audit: Audit,
}

/// All that decides what a load leaves.
#[derive(PartialEq)]
struct Recipe {
    layout: Layout,
    setup: Option<SetupSql>,
    /// The setup then sees the model's date.
    is_modelled: bool,
    first_xid: Option<String>,
    location: Location,
}

/// The sizes that a plan would have in a [`Series`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Fit {
    /// The buffer pool, with `auto` resolved.
    pub shared_buffers: ByteSize,
    /// The loaded tables and their indexes.
    pub data: ByteSize,
}

/// Makes every refusal that a run of the plan in a [`Series`] would, and allocates nothing.
pub fn fit(plan: &Plan) -> Result<Fit> {
    let Footing { store, sizes, .. } = footing(plan, false)?;
    Ok(Fit {
        shared_buffers: sizes.settings.shared_buffers().unwrap_or_default(),
        data: Tables::new(&store.layout).size()?,
    })
}

fn footing(plan: &Plan, is_loaded: bool) -> Result<Footing<'_>> {
    if !matches!(plan.location, Location::Temporary(_)) {
        return Err(Error::Refused("the runs of a comparison cannot keep their data".into()));
    }
    let mut store = Store { is_restored: true, ..Store::find(plan)? };
    if is_loaded {
        store.bytes = Tables::new(&store.layout).size()?;
    }
    Footing::new(plan, store)
}

impl Series {
    /// Runs one plan, on its data as that was just after loading.
    pub fn run(
        &mut self,
        plan: &Plan,
        cancel: &AtomicBool,
        observer: &mut dyn FnMut(Event),
    ) -> Result<Outcome> {
        let recipe = Recipe {
            layout: Layout::new(plan),
            setup: plan.setup.clone(),
            is_modelled: plan.machine.is_some(),
            first_xid: plan.settings.get("first_xid"),
            location: plan.location.clone(),
        };
        let mut loaded = match self.loaded.iter().position(|loaded| loaded.recipe == recipe) {
            Some(position) => self.loaded.remove(position),
            None => {
                // Make room by forgetting data that earlier plans used.
                while !self.loaded.is_empty()
                    && (self.loaded.len() >= MOST_IMAGES || fit(plan).is_err())
                {
                    self.loaded.remove(0);
                }
                let footing = footing(plan, false)?;
                observer(Event::Loading(0.0));
                let mut setup = Setup { database: footing.open()?, footing };
                let audit = setup.load(cancel, observer)?;
                if audit.skipped {
                    return setup.measure(audit, cancel, observer);
                }
                Loaded { recipe, image: setup.database.into_image()?, audit }
            }
        };
        let outcome = self.footing_beside_images(plan).and_then(|footing| {
            let database = loaded.image.restore(
                plan.location.path(),
                &footing.sizes.settings,
                &footing.sizes.capacity,
            )?;
            let mut setup = Setup { footing, database };
            let audit = setup.ready(loaded.audit.clone(), cancel)?;
            setup.measure(audit, cancel, observer)
        });
        self.loaded.push(loaded);
        outcome
    }

    /// Gives up the other images if the plan needs their disk.
    fn footing_beside_images<'a>(&mut self, plan: &'a Plan) -> Result<Footing<'a>> {
        footing(plan, true).or_else(|_| {
            self.loaded.clear();
            footing(plan, true)
        })
    }
}
