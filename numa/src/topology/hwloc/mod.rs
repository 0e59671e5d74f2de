//! The only code that calls `hwloc2`.
//!
//! Parts of that crate are unsound. Never ask it for NUMA node objects or for an object's name,
//! and never format an object. Its bitmaps point into the topology, so copy them at once.

#[cfg(hwloc_archive)]
mod archive;
mod synthetic;
mod xml;

use std::collections::HashMap;
use std::env;

use hwloc2::{Bitmap, ObjectType, Topology, TopologyObject};

use super::{Cpu, Description, Node, Processors};

/// These make hwloc prefer another source to a description, or hide that it could not load one.
const OVERRIDES: [&str; 3] = ["HWLOC_FSROOT", "HWLOC_CPUID_PATH", "HWLOC_THISSYSTEM"];

/// Returns hwloc's view of the allowed CPUs, or `None` if hwloc misses some of them or may be
/// looking at another machine.
pub(super) fn this_machine(allowed: &[u32]) -> Option<Processors> {
    if overriding_variable().is_some() {
        return None;
    }
    let mut found = processors(&Topology::new().filter(is_this_machine)?);
    found.cpus.retain(|cpu| allowed.contains(&cpu.id));
    (found.cpus.len() == allowed.len()).then_some(found)
}

/// The machine that hwloc finds in the environment, which must hold `description`.
pub(super) fn described(description: &Description) -> Result<(Processors, Vec<Node>), String> {
    if let Some(variable) = overriding_variable() {
        return Err(format!("{variable} is set as well; unset it"));
    }
    // hwloc silently replaces a description that it cannot load with the real machine.
    let load = |remedy: &str| {
        let topology = Topology::new().filter(|topology| !is_this_machine(topology));
        topology.ok_or_else(|| format!("hwloc does not accept it; {remedy}"))
    };
    let (topology, nodes) = match description {
        Description::XmlFile(path) => {
            let nodes = xml::nodes(path)?;
            (load(xml::REMEDY)?, nodes)
        }
        Description::Synthetic(text) => {
            synthetic::check_size(text)?;
            let topology = load("write it like \"pack:2 numa:2 l3:2 core:4 pu:2\"")?;
            let nodes = synthetic::nodes(text, &topology);
            (topology, nodes)
        }
    };
    let found = processors(&topology);
    if found.cpus.is_empty() { Err("it has no CPUs".into()) } else { Ok((found, nodes)) }
}

fn overriding_variable() -> Option<&'static str> {
    OVERRIDES.into_iter().find(|variable| env::var_os(variable).is_some())
}

/// Tells the real machine from a described one: hwloc offers to bind threads only on the machine
/// that it runs on.
fn is_this_machine(topology: &Topology) -> bool {
    topology.support().cpu().set_current_thread()
}

fn processors(topology: &Topology) -> Processors {
    let [sockets, l3_groups, cores] = [ObjectType::Package, ObjectType::L3Cache, ObjectType::Core]
        .map(|level| lowest_of_group(&objects(topology, level)));
    let cpus = objects(topology, ObjectType::PU).into_iter().map(|unit| {
        let id = unit.os_index();
        Cpu {
            id,
            socket: sockets.get(&id).copied().unwrap_or(0),
            node: None,
            l3: l3_groups.get(&id).copied(),
            core: cores.get(&id).copied().unwrap_or(id),
        }
    });
    let caches = objects(topology, ObjectType::L3Cache);
    let sizes = caches.iter().filter_map(|cache| Some(cache.cache_attributes()?.size()));
    Processors { cpus: cpus.collect(), largest_l3_bytes: sizes.max().filter(|&size| size > 0) }
}

/// Maps each CPU to the lowest one that shares its object. Objects' own indexes are not unique.
fn lowest_of_group(objects: &[&TopologyObject]) -> HashMap<u32, u32> {
    let mut lowest = HashMap::new();
    for object in objects {
        let cpus = members(object.cpuset());
        lowest.extend(cpus.iter().map(|&cpu| (cpu, cpus[0])));
    }
    lowest
}

/// Returns the objects of one level, or an empty list if the machine lacks that level.
fn objects(topology: &Topology, level: ObjectType) -> Vec<&TopologyObject> {
    topology.objects_with_type(&level).unwrap_or_default()
}

fn members(set: Option<Bitmap>) -> Vec<u32> {
    set.into_iter().flatten().collect()
}
