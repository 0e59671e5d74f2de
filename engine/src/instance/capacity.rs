//! How many clients a database has room for.

/// The most clients, active and idle together.
pub const MAX_CLIENTS: usize = 16_384;

/// What shared memory is sized for, besides the settings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Capacity {
    pub(super) active: usize,
    pub(super) idle: usize,
    pub(super) per_node: Option<usize>,
    pub(super) locks_per_client: usize,
    pub(super) nodes: Option<u32>,
}

impl Capacity {
    /// Room for this many clients that run transactions at once.
    pub fn new(active_clients: usize) -> Self {
        Self { active: active_clients, idle: 0, per_node: None, locks_per_client: 64, nodes: None }
    }

    /// Adds room for `idle` more connections, which need no buffers or locks.
    pub fn idle_clients(self, idle: usize) -> Self {
        Self { idle, ..self }
    }

    /// Sets the most active clients that run on any one NUMA node. The default is an even share.
    pub fn clients_per_node(self, most: usize) -> Self {
        Self { per_node: Some(most), ..self }
    }

    /// Sizes shared memory for a modelled machine with this many nodes. The regions' policies then
    /// apply to those nodes, and not to the host's.
    #[doc(hidden)]
    pub fn modelled_nodes(self, nodes: u32) -> Self {
        Self { nodes: Some(nodes), ..self }
    }

    /// Sizes the shared lock table, as PostgreSQL's `max_locks_per_transaction` does. 64 by default.
    pub fn locks_per_client(self, locks_per_client: usize) -> Self {
        Self { locks_per_client, ..self }
    }
}
