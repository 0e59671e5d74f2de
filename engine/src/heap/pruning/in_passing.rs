//! `pruning=in-passing`: PostgreSQL 8.3 and later.
//!
//! A client that reads a page that is nine tenths full, or on which an update found no room, prunes
//! the whole page. An update prunes nothing itself.

use super::{PruneWhen, PruningVariant};
use crate::mechanism::Variant;
use crate::storage::PAGE_BYTES;

#[derive(Clone, Copy)]
pub struct InPassing;

impl Variant for InPassing {
    const NAME: &'static str = "in-passing";
    const SUMMARY: &'static str = "a reader prunes a page that is nine tenths full (PostgreSQL)";
}

impl PruningVariant for InPassing {
    fn when_reading(self) -> PruneWhen {
        PruneWhen {
            overflowed: true,
            free_bytes_below: PAGE_BYTES / 10,
            versions_above: usize::MAX,
        }
    }
}
