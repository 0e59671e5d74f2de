//! Where threads and regions are asked to live.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use crate::region::RegionName;

/// The most CPUs that Linux supports.
const CPU_LIMIT: u32 = 8192;

/// Which CPUs clients run on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Affinity {
    /// Clients are not pinned, so the kernel chooses their CPUs.
    #[default]
    None,
    /// Clients are pinned as close together as they fit.
    Compact,
    /// Clients are pinned as far apart as they fit.
    Scatter,
    /// Each client may use any CPU of one node, and the clients take the nodes in turn.
    Node,
    /// Clients are pinned to these CPUs, in this order.
    Cpus(Vec<u32>),
}

/// Which nodes hold a region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryPolicy {
    /// The node of the thread that opens the database, unless the kernel moves the pages.
    #[default]
    FirstTouch,
    /// All nodes in turn, a page at a time.
    Interleave,
    /// The node with this number.
    Bind(u32),
    /// Each node holds a slice of the buffers, and the slots of its own clients. The rest is
    /// interleaved.
    Partitioned,
}

/// The size of the regions' pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum HugePages {
    /// Transparent huge pages, where the kernel can provide them.
    #[default]
    Transparent,
    /// Small pages only.
    Off,
    /// Huge pages from the pool that an administrator has reserved.
    Explicit,
}

/// Parses the names of an enum's plain variants, in any case, and prints them.
macro_rules! names {
    ($kind:ident { $($variant:ident = $name:literal),+ } $(, $other:ident = $prefix:literal $hint:literal, $parse:expr, $show:expr)?) => {
        impl FromStr for $kind {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.to_ascii_lowercase().as_str() {
                    $($name => Ok(Self::$variant),)+
                    $(other if other.starts_with($prefix) => $parse(&other[$prefix.len()..]).map(Self::$other),)?
                    _ => Err(format!("unknown value \"{text}\"; choose from {}", [$($name,)+ $(concat!($prefix, $hint))?].join(", "))),
                }
            }
        }

        impl fmt::Display for $kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant => f.pad($name),)+
                    $(Self::$other(value) => f.pad(&format!("{}{}", $prefix, $show(value))),)?
                }
            }
        }
    };
}

names!(Affinity { None = "none", Compact = "compact", Scatter = "scatter", Node = "node" }, Cpus = "cpus:" "LIST", parse_cpus, Ranges);
names!(MemoryPolicy { FirstTouch = "first-touch", Interleave = "interleave", Partitioned = "partitioned" }, Bind = "bind:" "NODE", parse_node, u32::to_string);
names!(HugePages { Transparent = "transparent", Off = "off", Explicit = "explicit" });

fn parse_node(text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| format!("\"{text}\" is not a node's number"))
}

/// Parses a list of CPUs as `taskset -c` takes it. A `+` also separates items, for use where a
/// comma would end the whole value.
fn parse_cpus(text: &str) -> Result<Vec<u32>, String> {
    let mut cpus = Vec::new();
    for item in text.split([',', '+']) {
        let number = |text: &str| text.trim().parse().ok().filter(|&cpu: &u32| cpu < CPU_LIMIT);
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match number(first).zip(number(last)) {
            Some((first, last)) if first <= last && cpus.len() < 2 * CPU_LIMIT as usize => {
                cpus.extend(first..=last)
            }
            _ => {
                return Err(format!(
                    "\"{text}\" is not a list of CPUs below {CPU_LIMIT}, such as 0-3,8"
                ));
            }
        }
    }
    Ok(cpus)
}

/// Shows numbers in their own order, with each ascending run as a range: `0-3,8`.
pub struct Ranges<'a>(pub &'a [u32]);

impl fmt::Display for Ranges<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.pad(&runs.collect::<Vec<_>>().join(","))
    }
}

/// How an [`Arena`](crate::Arena) places its regions.
#[derive(Clone, Default)]
pub struct Placement {
    /// The nodes that may hold memory.
    pub nodes: Vec<u32>,
    /// The policy of each region, indexed by [`RegionName`].
    pub policies: [MemoryPolicy; RegionName::ALL.len()],
    /// The page size, which is the same for all regions.
    pub huge_pages: HugePages,
    /// How many client slots belong to each node. The nodes' slots come first in each array.
    pub slots_per_node: usize,
    /// Whether the nodes are those of a modelled machine, so that the kernel is asked for nothing.
    pub is_modelled: bool,
}

impl Placement {
    /// Returns a node's position in `nodes`. A node without memory is given the position of another
    /// node.
    pub fn position_of(&self, node: u32) -> usize {
        let position = self.nodes.iter().position(|&each| each == node);
        position.unwrap_or(node as usize % self.nodes.len().max(1))
    }

    /// Each node's slice of the buffers. Slices are whole huge pages where that costs little balance.
    pub fn slices(&self, buffers: usize) -> Vec<Range<usize>> {
        const BUFFERS_PER_HUGE_PAGE: usize = 256;
        let count = self.nodes.len().clamp(1, buffers.max(1));
        let unit =
            if buffers / count >= 8 * BUFFERS_PER_HUGE_PAGE { BUFFERS_PER_HUGE_PAGE } else { 1 };
        let start = |node: usize| {
            if node == count { buffers } else { buffers * node / count / unit * unit }
        };
        (0..count).map(|node| start(node)..start(node + 1)).collect()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn values_print_as_they_parse() {
        assert_eq!("CPUS:4, 0-2+9".parse(), Ok(Affinity::Cpus(vec![4, 0, 1, 2, 9])));
        assert_eq!(Affinity::Cpus(vec![4, 0, 1, 2, 9]).to_string(), "cpus:4,0-2,9");
        assert_eq!("bind:3".parse::<MemoryPolicy>().unwrap().to_string(), "bind:3");
        for bad in ["cpus:", "cpus:3-1", "cpus:0-99999999", "cpus:-1", "tight"] {
            assert!(bad.parse::<Affinity>().is_err(), "{bad}");
        }
        assert!("bind".parse::<MemoryPolicy>().unwrap_err().contains("bind:NODE"));
    }

    #[test]
    fn slices_cover_the_pool_and_large_ones_start_on_huge_pages() {
        let placement = Placement { nodes: vec![0, 2, 5], ..Placement::default() };
        assert_eq!(placement.slices(16), [0..5, 5..10, 10..16]);
        assert_eq!(placement.slices(10_000), [0..3328, 3328..6656, 6656..10_000]);
        assert_eq!([5, 4].map(|node| placement.position_of(node)), [2, 1]);
    }
}
