//! The catalog: the tables, their indexes and partitions, and the files that hold them.
//!
//! The catalog changes only while no client is connected, so clients read it with no lock.

mod alter;
mod foreign_key;
mod oid;
mod partition;
mod record;
mod spec;
mod table;

pub use foreign_key::{ForeignKey, ReferentialAction, ResolvedKey, RiTrigger, install_triggers};
pub use oid::Oids;
pub use partition::{PartitionBound, Partitioning};
pub use record::CatalogRecord;
pub use spec::TableSpec;
pub use table::{Index, Relation, Table};
