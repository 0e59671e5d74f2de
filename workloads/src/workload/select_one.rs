//! `SELECT 1`: a statement's snapshots and statistics, with no table.

use latchlab_engine::{CachedPlan, Connection, Cpu, Query, Result};

use super::recorder::Recorder;

pub(super) struct SelectOne(Query);

impl SelectOne {
    pub fn new() -> Self {
        Self(Query::new("SELECT $1"))
    }

    #[inline]
    pub fn transact<C: Cpu>(
        &self,
        connection: &mut Connection<'_, C>,
        recorder: &mut impl Recorder,
    ) -> Result<()> {
        recorder
            .execute(connection, (&self.0, &mut CachedPlan::new(false)), |_| Ok(()), |_| Ok(1))
            .map(drop)
    }
}
