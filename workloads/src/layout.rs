//! The shape of the loaded data. Kept data records its layout, and a later run must agree with it.

use latchlab_engine::{Partitioning, TableSpec};
use serde::{Deserialize, Serialize};

use crate::plan::{PartitionMethod, Plan};

/// The properties that are fixed when the data is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Layout {
    /// pgbench's scale factor.
    pub scale: u64,
    /// The number of partitions, or 0.
    pub partitions: u32,
    /// How the partitions divide the rows, if there are partitions.
    pub partition_method: Option<PartitionMethod>,
    /// Whether changes to the tables bypass the WAL.
    pub unlogged_tables: bool,
    /// Whether the tables have pgbench's foreign keys.
    #[serde(default)]
    pub foreign_keys: bool,
}

impl Layout {
    /// The layout that the plan asks for, with defaults for whatever the plan leaves out.
    pub(crate) fn new(plan: &Plan) -> Self {
        let partitions = plan.partitions.unwrap_or(0);
        let method = plan.partition_method.unwrap_or(PartitionMethod::Range);
        Self {
            scale: plan.scale.unwrap_or(1),
            partitions,
            partition_method: (partitions > 0).then_some(method),
            unlogged_tables: plan.unlogged_tables,
            foreign_keys: plan.foreign_keys,
        }
    }

    /// Describes the first difference between this layout and what the plan asks for, if there is
    /// one.
    pub(crate) fn conflict_with(&self, plan: &Plan) -> Option<String> {
        if let Some(asked) = plan.scale.filter(|&asked| asked != self.scale) {
            return Some(format!("scale {}, not {asked}", self.scale));
        }
        if let Some(asked) = plan.partitions.filter(|&asked| asked != self.partitions) {
            return Some(format!("{} partitions, not {asked}", self.partitions));
        }
        match self.partition_method.zip(plan.partition_method) {
            Some((kept, asked)) if kept != asked => {
                Some(format!("partitions by {}, not by {}", kept.name(), asked.name()))
            }
            _ if plan.unlogged_tables && !self.unlogged_tables => {
                Some("logged tables, not unlogged ones".into())
            }
            _ if plan.foreign_keys && !self.foreign_keys => Some("no foreign keys".into()),
            _ => None,
        }
    }

    /// Starts a table definition, which is unlogged if the layout says so.
    pub(crate) fn table(&self, name: &str) -> TableSpec {
        let spec = TableSpec::new(name);
        if self.unlogged_tables { spec.unlogged() } else { spec }
    }

    /// Partitions a table on `aid`, for keys from 1 to `keys`.
    ///
    /// Follows pgbench's `createPartitions` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "createPartitions")]
    pub(crate) fn partitioned(&self, spec: TableSpec, keys: i64) -> TableSpec {
        let partitioning = match self.partition_method {
            None => return spec,
            Some(PartitionMethod::Hash) => Partitioning::Hash(self.partitions),
            Some(PartitionMethod::Range) => {
                let count = i64::from(self.partitions);
                let width = (keys + count - 1) / count;
                Partitioning::Range((1..count).map(|below| below * width + 1).collect())
            }
        };
        spec.partition_by("aid", partitioning)
    }
}
