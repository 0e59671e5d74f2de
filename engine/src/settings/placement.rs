//! The settings that place threads and memory.

use std::str::FromStr;

use latchlab_cpu::{Affinity, HugePages, MemoryPolicy, RegionName};

use super::Settings;
use super::value::SettingValue;
use crate::error::{Error, Result, unknown_name};

/// For a name that is merely misspelt, suggests the right one.
fn parse<T: SettingValue + FromStr<Err = String>>(text: &str) -> Result<T> {
    text.parse().map_err(|cause: String| {
        let near = unknown_name("value", text, T::values().into_iter().map(|(name, _)| name));
        if near.to_string().contains("did you mean") && !text.contains(':') {
            near
        } else {
            Error::invalid(cause)
        }
    })
}

impl SettingValue for Affinity {
    const SYNTAX: Option<&'static str> = Some("cpus:LIST, such as cpus:0-3,8");

    fn values() -> Vec<(&'static str, &'static str)> {
        vec![
            ("none", "wherever the kernel likes"),
            ("compact", "as close together as they fit"),
            ("scatter", "as far apart as they fit"),
            ("node", "each within one node, taking the nodes in turn"),
        ]
    }

    fn parse(text: &str) -> Result<Self> {
        parse(text)
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl SettingValue for MemoryPolicy {
    const SYNTAX: Option<&'static str> = Some("bind:NODE");

    fn values() -> Vec<(&'static str, &'static str)> {
        vec![
            ("first-touch", "the node that starts the engine, unless the kernel moves it"),
            ("interleave", "all nodes in turn, a page at a time"),
            ("partitioned", "each node has a slice of the buffers, and its clients' slots"),
        ]
    }

    fn parse(text: &str) -> Result<Self> {
        parse(text)
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl SettingValue for HugePages {
    fn values() -> Vec<(&'static str, &'static str)> {
        vec![
            ("transparent", "huge where the kernel can manage it"),
            ("off", "small pages"),
            ("explicit", "from the pool in vm.nr_hugepages"),
        ]
    }

    fn parse(text: &str) -> Result<Self> {
        parse(text)
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

/// One region's policy, if it is not that of `memory`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Override(pub Option<MemoryPolicy>);

impl SettingValue for Override {
    const SYNTAX: Option<&'static str> = Some("any value of memory");

    fn values() -> Vec<(&'static str, &'static str)> {
        vec![("default", "as memory says")]
    }

    fn parse(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("default") {
            Ok(Self(None))
        } else {
            parse(text).map(Some).map(Self)
        }
    }

    fn show(&self) -> String {
        self.0.map_or("default".into(), |policy| policy.to_string())
    }
}

impl Settings {
    /// Where clients are to run. The engine starts no client, so applying this is up to its user.
    pub fn affinity(&self) -> &Affinity {
        &self.affinity
    }

    /// The size of the regions' pages.
    pub fn huge_pages(&self) -> HugePages {
        self.huge_pages
    }

    /// In the order of [`RegionName::ALL`].
    pub(crate) fn memory_policies(&self) -> [MemoryPolicy; RegionName::ALL.len()] {
        [
            self.memory_buffers,
            self.memory_descriptors,
            self.memory_mapping,
            self.memory_procarray,
            self.memory_clog,
            self.memory_locks,
            self.memory_wal,
            self.memory_statements,
        ]
        .map(|Override(policy)| policy.unwrap_or(self.memory))
    }
}
