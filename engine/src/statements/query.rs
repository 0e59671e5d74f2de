//! What identifies a statement, and how it reaches the engine.

use std::str::FromStr;

use crc_fast::{CrcAlgorithm, checksum};
use latchlab_cpu::packed_newtype;

use crate::error::{Error, Result, unknown_name};
use crate::sync::HashKey;

/// Identifies a query. Statements that differ only in their constants have the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueryId(pub(super) u64);
packed_newtype!(QueryId, u64);

impl QueryId {
    /// The id that no query has. A zeroed word holds it.
    pub(super) const NONE: Self = Self(0);

    #[inline(always)]
    pub(super) fn key(self) -> HashKey {
        HashKey::new([self.0, 0])
    }
}

/// A statement, as the statistics know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Query {
    id: QueryId,
    has_constants: bool,
    is_planned: bool,
}

impl Query {
    /// Makes a query from normalised text, which has `$1`, `$2` and so on for its constants and
    /// parameters.
    pub fn new(normalised: &str) -> Self {
        let in_name = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
        let has_constants = normalised.match_indices('$').any(|(at, _)| {
            !normalised[..at].ends_with(in_name)
                && normalised[at + 1..].starts_with(|c: char| c.is_ascii_digit())
        });
        let hash = checksum(CrcAlgorithm::Crc64Nvme, normalised.as_bytes());
        let is_copy = normalised.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("copy"));
        Self { id: QueryId(hash.max(1)), has_constants, is_planned: !is_copy }
    }

    /// Returns the query's id: a hash of its text, which is the same in every process.
    pub fn id(&self) -> QueryId {
        self.id
    }

    /// Whether PostgreSQL would plan the query. `COPY` is a utility statement, which has no plan.
    #[inline(always)]
    pub(crate) fn is_planned(&self) -> bool {
        self.is_planned
    }

    /// Whether the query's text holds constants when it is sent by [`Protocol::Simple`].
    pub(crate) fn has_constants(&self) -> bool {
        self.has_constants
    }
}

/// How a connection's statements would reach a PostgreSQL backend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// As text, to be analysed and planned each time.
    Simple,
    /// Prepared once, and run on a generic plan.
    #[default]
    Prepared,
    /// With parameters apart from the text, which is analysed and planned each time.
    Extended,
}

impl Protocol {
    /// Returns the protocol's name, as pgbench's `-M` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Simple => "simple",
            Self::Prepared => "prepared",
            Self::Extended => "extended",
        }
    }
}

impl FromStr for Protocol {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let all = [Self::Simple, Self::Extended, Self::Prepared];
        let protocol = all.into_iter().find(|protocol| protocol.name().eq_ignore_ascii_case(name));
        protocol.ok_or_else(|| unknown_name("protocol", name, all.map(Self::name)))
    }
}
