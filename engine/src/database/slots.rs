//! Giving a new client its slot and its way to each layer.

use latchlab_cpu::Ordering::{Acquire, Release};
use latchlab_cpu::{Cpu, Word};

use super::Database;
use crate::backend::Backend;
use crate::buffer::BufferClient;
use crate::error::{Error, ErrorKind, Result};
use crate::lock::LockClient;
use crate::sync::{ClientId, Context};
use crate::txn::TxnClient;

impl Database {
    pub(crate) fn attach<C: Cpu>(&self, cpu: C) -> Result<Backend<'_, C>> {
        self.attach_on(cpu, self.placement.nodes.len())
    }

    /// Prefers a slot of the node at `position`. Those past the last node belong to none.
    pub(super) fn attach_on<C: Cpu>(&self, cpu: C, position: usize) -> Result<Backend<'_, C>> {
        let (shared, first) = (&self.shared, position * self.placement.slots_per_node);
        let claim = |slot: &Word<bool>| !slot.get(&cpu) && !slot.swap(&cpu, true, Acquire);
        let mut slots = (first..shared.connected.len()).chain(0..first);
        let slot = slots.find(|&slot| claim(&shared.connected[slot])).ok_or_else(|| {
            Error::new(
                ErrorKind::Resources,
                "too many connections; open the database with a larger capacity",
            )
        })?;
        let cx = Context::new(&shared.clients, ClientId::new(slot), cpu);
        let txn = TxnClient::join(
            &cx,
            &shared.transactions,
            &self.txn_files,
            LockClient::new(&shared.locks, cx.id),
            self.log(),
        );
        cx.counters.take();
        Ok(Backend {
            buffers: BufferClient::new(cx, &shared.pool, &self.files, self.log()),
            txn,
            prunes: self.settings.pruning.when_reading(),
            victim_search: self.settings.extension_batch.victim_search(),
        })
    }

    /// The client must have no transaction open.
    pub(super) fn detach<C: Cpu>(&self, backend: &Backend<'_, C>) {
        let cx = backend.cx();
        backend.txn.leave(cx);
        self.shared.connected[cx.id.index()].store(&cx.cpu, false, Release);
    }
}
