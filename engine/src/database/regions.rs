//! Placing the regions of shared memory, and describing them.

use std::io;
use std::ops::Range;

use latchlab_cpu::{Arena, HugePages, LineName, MemoryPolicy, Placement, RegionName, Word};

use super::Database;
use crate::catalog::Table;
use crate::error::{Error, ErrorKind, Result};
use crate::instance::{Capacity, Config, SharedState};
use crate::settings::Settings;
use crate::units::ByteSize;

/// A region that a database would map.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RegionPlan {
    /// What it holds.
    pub name: &'static str,
    /// The region's size.
    pub bytes: u64,
    /// The NUMA policy that the region would get.
    pub policy: MemoryPolicy,
}

/// A region that a database has mapped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RegionInfo {
    /// What it holds.
    pub name: &'static str,
    /// The region's addresses in this process.
    pub addresses: Range<usize>,
    /// The NUMA policy that was requested.
    pub policy: MemoryPolicy,
    /// Why the kernel refused the policy, if it did.
    pub denied: Option<String>,
}

/// Fails if a policy binds a region to a node that cannot be used. If the kernel lists no nodes at
/// all, the check passes: binding then fails, and [`RegionInfo::denied`] reports that.
pub(super) fn refuse_missing_nodes(Placement { nodes, policies, .. }: &Placement) -> Result<()> {
    let is_missing = |policy: &&MemoryPolicy| matches!(policy, MemoryPolicy::Bind(node) if !nodes.is_empty() && !nodes.contains(node));
    policies.iter().find(is_missing).map_or(Ok(()), |policy| Err(Error::invalid(format_args!(
        "{policy} names a node that does not exist, has no memory or is not allowed; choose from {nodes:?}"))))
}

pub(super) fn cannot_map(placement: &Placement, cause: io::Error) -> Error {
    match placement.huge_pages {
        HugePages::Explicit => Error::invalid(format_args!(
            "too few explicit huge pages are free ({cause}); raise vm.nr_hugepages, or set huge_pages=transparent"
        )),
        _ => Error::new(ErrorKind::Resources, format_args!("cannot map shared memory: {cause}")),
    }
}

impl Database {
    /// Computes the regions that a database would map. Fails if the settings are incompatible.
    ///
    /// Follows `CalculateShmemSize` in `storage/ipc/ipci.c`.
    #[doc(alias = "CalculateShmemSize")]
    pub fn regions_needed(settings: &Settings, capacity: &Capacity) -> Result<Vec<RegionPlan>> {
        let config = Config::new(settings, capacity)?;
        let sizes = Arena::measure(&config.placement, |arena| SharedState::new(arena, &config));
        let plan = |(name, bytes): (RegionName, usize)| RegionPlan {
            name: name.as_str(),
            bytes: bytes as u64,
            policy: config.placement.policies[name as usize],
        };
        Ok(sizes.into_iter().map(plan).collect())
    }

    /// The sum of [`regions_needed`](Self::regions_needed).
    pub fn memory_needed(settings: &Settings, capacity: &Capacity) -> Result<ByteSize> {
        Ok(ByteSize(
            Self::regions_needed(settings, capacity)?.iter().map(|region| region.bytes).sum(),
        ))
    }

    /// Names the structures and fields at `addresses`, which must ascend within one cache line.
    #[doc(hidden)]
    pub fn name_line(&self, addresses: &[usize]) -> Option<LineName> {
        let Some(mut line) = self.instance.shared.atlas.name(addresses) else {
            let address = *addresses.first()?;
            return self.tables_and_partitions().find_map(|table| self.name_word(table, address));
        };
        if let Some(page) = line.buffer.map(|buffer| self.instance.shared.pool.page_in(buffer)) {
            let mut files = self.tables_and_partitions();
            if let Some(file) = files.find_map(|table| table.describe_file(page.file())) {
                line.name += &format!(" (block {} of {file})", page.block().0);
            }
        }
        Some(line)
    }

    /// Names a shared word that belongs to a table or to one of its files. Such words lie outside
    /// the regions.
    fn name_word(&self, table: &Table, address: usize) -> Option<LineName> {
        let name = |structure: &str, field: &str, owner: &str| LineName {
            name: format!("{structure}: {field} ({owner})"),
            fields: vec![format!("{structure}.{field}")],
            is_falsely_shared: false,
            buffer: None,
        };
        let is_there = |word: &Word<u64>| word.address() == address;
        let owner = format!("table {}", table.name());
        if let Some((column, _)) = table.schema.serials().find(|it| is_there(&it.1.counter)) {
            return Some(name("serial", table.schema.name_of(column), &owner));
        }
        let relation = table.stored()?;
        let counts = [("garbage", &relation.dead_tuples), ("rows_at_vacuum", &relation.reltuples)];
        if let Some((field, _)) = counts.into_iter().find(|count| is_there(count.1)) {
            return Some(name("relation", field, &owner));
        }
        relation.files().find_map(|file| {
            let field = self.instance.files.get(file).ok()?.field_at(address)?;
            Some(name("file", field, &table.describe_file(file)?))
        })
    }

    /// The node on which its region's policy puts an address, or `None` under first-touch.
    #[doc(hidden)]
    pub fn home_of(&self, address: usize) -> Option<u32> {
        self.regions.iter().find(|region| region.addresses().contains(&address))?.home_of(address)
    }

    /// The database's regions of shared memory.
    pub fn regions(&self) -> Vec<RegionInfo> {
        self.regions
            .iter()
            .map(|region| RegionInfo {
                name: region.name().as_str(),
                addresses: region.addresses(),
                policy: region.policy(),
                denied: region.denied().map(ToString::to_string),
            })
            .collect()
    }
}
