//! The buffer pool: finding and pinning a page, and evicting one.

mod support;

use criterion::Criterion;
use latchlab_engine::internals::{load_numbers, read_pages};
use latchlab_engine::{PAGE_BYTES, TableSpec};
use support::{Case, TABLE, Variant, each, pool_pages, variants};

fn main() {
    support::run(&[hit, miss]);
}

/// A table with one row in each page.
fn table_of(variant: &Variant, pages: u32) -> Case<'_, ()> {
    let filler = "x".repeat(PAGE_BYTES / 2);
    Case::new(variant, move |db| load_numbers(db, TableSpec::new(TABLE), pages.into(), &filler))
}

fn hit(criterion: &mut Criterion) {
    for (name, pages) in [("buffers/hot-page", 1), ("buffers/hit", 512)] {
        for variant in variants(&[each("buffer_mapping"), each("buffer_pin"), each("buffer_lock")])
        {
            table_of(&variant.with_pool(8), pages)
                .check(|round| assert_eq!(round.counters.buffers().hits, round.iterations))
                .run(criterion, name, |client| {
                    read_pages(&client.connection, client.table(), pages, client.share.clone())
                });
        }
    }
}

fn miss(criterion: &mut Criterion) {
    const POOL_MB: usize = 2;
    let pages = 4 * pool_pages(POOL_MB) as u32;
    for variant in variants(&[each("buffer_mapping"), each("buffer_eviction")]) {
        table_of(&variant.with_pool(POOL_MB), pages)
            .check(|round| {
                let buffers = round.counters.buffers();
                assert_eq!(buffers.hits + buffers.misses, round.iterations);
                assert!(buffers.misses > 0);
            })
            .run(criterion, "buffers/miss", |client| {
                read_pages(&client.connection, client.table(), pages, client.share.clone())
            });
    }
}
