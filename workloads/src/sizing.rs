//! Fits a plan to the machine, or refuses it, before anything is allocated.

use std::fs;

use latchlab_engine::{
    ByteSize, Capacity, Database, HugePages, MIN_BUFFERS_PER_CLIENT, MemoryPolicy, PAGE_BYTES,
    Settings,
};
use latchlab_numa::host;
use latchlab_numa::model::Model;

use crate::driver::STACK_BYTES;
use crate::error::{Error, Result};
use crate::filesystem::Filesystem;
use crate::placement::{NodeRooms, Placement};
use crate::plan::Plan;
use crate::setup_sql::SetupSql;
use crate::store::{Location, StoredData};
use crate::workload::Workload;

const MB: u64 = 1 << 20;
const SMALLEST_AUTO_POOL: u64 = 128 * MB;
/// An automatic `max_wal_size` is not lowered below this, or a run would measure little but
/// checkpoints.
const SMALLEST_AUTO_LOG: u64 = 32 * MB;
/// Memory outside the regions: for the process, and for each client.
const PROCESS_MEMORY: u64 = 64 * MB;
const CLIENT_MEMORY: u64 = 128 << 10;
/// File descriptors for the standard streams, pgbench's small tables and the engine's own files.
const BASE_FILES: u64 = 24;
/// A thread maps its stack and its signal stack, each with a guard page.
const MAPPINGS_PER_THREAD: u64 = 4;
/// A modelled thread has no signal stack.
const MAPPINGS_PER_COROUTINE: u64 = 2;
const BASE_MAPPINGS: u64 = 1024;
/// The C library maps an arena for each further thread that allocates, up to a limit.
const ARENA_BYTES: u64 = 64 * MB;
const ARENAS_PER_CPU: u64 = 8;

/// The memory, disk space, file descriptors and mappings that are available to a run.
#[derive(Clone, Copy)]
pub(crate) struct FreeResources {
    memory: u64,
    /// What `ulimit -v` leaves. `memory` is no more than this.
    address_space: u64,
    disk: u64,
    /// Whether files take memory too, as on tmpfs.
    files_in_memory: bool,
    open_files: u64,
    mappings: u64,
}

impl FreeResources {
    /// Reads the machine's free resources. Also returns the file system that holds `location`.
    pub fn read(location: &Location) -> Result<(Self, Filesystem)> {
        let (folder, knob) = (location.path(), location.knob());
        let unusable = |cause: std::io::Error| {
            Error::Refused(format!("cannot keep data in {} ({knob}): {cause}", folder.display()))
        };
        if matches!(location, Location::Temporary(_))
            && !fs::metadata(folder).map_err(unusable)?.is_dir()
        {
            return Err(unusable(std::io::ErrorKind::NotADirectory.into()));
        }
        let filesystem = Filesystem::of(folder).map_err(unusable)?;
        let unknown = |what, cause| Error::Failed(format!("cannot read {what}: {cause}"));
        let mappings = fs::read_to_string("/proc/sys/vm/max_map_count");
        let room = Self {
            memory: host::memory_available().map_err(|cause| unknown("the free memory", cause))?,
            address_space: host::address_space_available().unwrap_or(u64::MAX),
            disk: host::disk_available(folder).map_err(unusable)?,
            files_in_memory: filesystem.in_memory,
            open_files: host::raise_open_file_limit()
                .map_err(|cause| unknown("the limit on open files", cause))?,
            mappings: mappings.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(u64::MAX),
        };
        Ok((room, filesystem))
    }

    /// Sets aside the address space that the plan's threads map, though they use little of it.
    fn less_threads(self, plan: &Plan) -> Result<Self> {
        let threads = plan.active_clients() as u64;
        let cpus = std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u64);
        let arenas =
            if plan.machine.is_some() { 0 } else { (threads - 1).min(ARENAS_PER_CPU * cpus) };
        let mapped = threads * (STACK_BYTES as u64 + CLIENT_MEMORY) + arenas * ARENA_BYTES;
        let Some(address_space) = self.address_space.checked_sub(mapped) else {
            return Err(Error::TooLarge(format!(
                "the threads of {threads} clients need {} of address space, and {} is left; raise \
                 `ulimit -v`, or use fewer clients",
                ByteSize(mapped),
                ByteSize(self.address_space),
            )));
        };
        Ok(Self { address_space, memory: self.memory.min(address_space), ..self })
    }
}

/// A plan's sizes on this machine.
pub(crate) struct Sizes {
    /// The plan's settings, with `shared_buffers` resolved, and `max_wal_size` too if the disk is
    /// small.
    pub settings: Settings,
    pub capacity: Capacity,
    /// The plan's workload, with the limit of `bulk-insert` lowered to what the disk holds.
    pub workload: Workload,
    /// How many such runs the host has room for at once, with half of each resource to spare.
    pub side_by_side: usize,
}

impl Sizes {
    /// Fits the plan to `room`, or refuses it. `loaded` is the size of pgbench's tables once
    /// loaded.
    pub fn fit(
        plan: &Plan,
        store: &StoredData,
        loaded: ByteSize,
        room: FreeResources,
        placement: &Placement,
    ) -> Result<Self> {
        let mut workload = Workload::new(plan, store.layout)?;
        let (clients, partitions) = (plan.active_clients(), store.layout.partitions);
        // A script may lock every table that SQL has made.
        let made = plan.setup.as_ref().map_or(0, SetupSql::new_locks);
        let others = made + if plan.has_script_file() { store.files } else { 0 };
        let capacity = Capacity::new(clients)
            .idle_clients(plan.idle)
            .locks_per_client(64 + 3 * partitions as usize + others);
        let capacity = placement.spread(capacity);
        let mut settings = placement.applicable(&plan.settings)?;
        // Validate the settings first, so that the error names a bad setting and not a size derived
        // from it.
        Database::memory_needed(&with_pool(&settings, smallest_pool(plan))?, &capacity)?;

        // Kept data already occupies its disk space.
        let mut files = loaded.0.saturating_sub(store.bytes.0);
        if store.is_restored && plan.writes() {
            // A restored database writes its pages beside those of the image.
            files += loaded.0;
        }
        if let Some(bulk) = &workload.bulk {
            // When the limit is reached, each client may still be in a transaction, with partly
            // filled pages of its own.
            let transaction = bulk.rows * bulk.row_bytes()?;
            let open_pages = bulk.rows.min(partitions.max(1).into()) * PAGE_BYTES as u64;
            files += clients as u64 * (transaction + open_pages);
        }
        let mut log = 0;
        if plan.setup.is_some() || plan.writes() {
            let space = if room.files_in_memory { room.disk.min(room.memory) } else { room.disk };
            log = fit_log(&mut settings, &capacity, space.saturating_sub(files))?;
            files += log;
        }
        if files > room.disk {
            let for_log = if log > 0 {
                format!(", {} of it for the log", ByteSize(log))
            } else {
                String::new()
            };
            return Err(Error::TooLarge(format!(
                "this run needs {} of disk{for_log}, and {} has {} free; \
                 make the run smaller, or point {} at a larger disk",
                ByteSize(files),
                plan.location.path().display(),
                ByteSize(room.disk),
                plan.location.knob(),
            )));
        }

        let data = loaded.max(store.bytes);
        let room = room.less_threads(plan)?;
        let (settings, memory) =
            fit_memory(plan, &settings, &capacity, data, files, room, &placement.rooms)?;
        if let Some(bulk) = &mut workload.bulk {
            let mut spare = room.disk - files;
            if room.files_in_memory {
                spare = spare.min(room.memory - memory);
            }
            // Leave half the spare space for pages that are added ahead of need, and for other
            // programs. Kept rows count towards the limit, and need none of the spare space.
            let most = spare / 2 + (data.0 - loaded.0);
            bulk.limit = ByteSize(bulk.limit.0.min((most / MB).max(1) * MB));
        }
        let [open_files, mappings] = require_handles(plan, store, &workload, room)?;
        let disk = files + workload.bulk.map_or(0, |bulk| bulk.limit.0);
        let needs = [memory, disk, open_files, mappings];
        let free = [room.memory, room.disk, room.open_files, room.mappings];
        let fitting = free.into_iter().zip(needs).map(|(free, need)| free / 2 / need.max(1));
        let side_by_side = fitting.min().unwrap_or(1).max(1) as usize;
        Ok(Self { settings, capacity, workload, side_by_side })
    }
}

/// Lowers an automatic `max_wal_size` towards a quarter of `spare`, and returns the WAL's size on
/// disk.
fn fit_log(settings: &mut Settings, capacity: &Capacity, spare: u64) -> Result<u64> {
    let mut size = Database::log_size(settings, capacity)?.0;
    let is_auto = settings.get("max_wal_size").is_some_and(|value| value == "auto");
    while is_auto && size > spare / 4 && size / 2 >= SMALLEST_AUTO_LOG {
        let mut halved = settings.clone();
        halved.set("max_wal_size", &format!("{}MB", size / 2 / MB))?;
        match Database::log_size(&halved, capacity) {
            Ok(smaller) if smaller.0 < size => (*settings, size) = (halved, smaller.0),
            // This number of clients needs a larger WAL than the halved size.
            _ => break,
        }
    }
    Ok(size)
}

fn smallest_pool(plan: &Plan) -> u64 {
    ((plan.active_clients() * MIN_BUFFERS_PER_CLIENT * PAGE_BYTES) as u64).next_multiple_of(MB)
}

/// The settings, with `auto_pool` bytes in place of `shared_buffers=auto`.
fn with_pool(settings: &Settings, auto_pool: u64) -> Result<Settings> {
    let mut settings = settings.clone();
    if settings.shared_buffers().is_none() {
        settings.set("shared_buffers", &format!("{}MB", auto_pool.div_ceil(MB)))?;
    }
    Ok(settings)
}

/// Resolves `shared_buffers`. Returns the settings, and the memory that the run needs with them.
fn fit_memory(
    plan: &Plan,
    settings: &Settings,
    capacity: &Capacity,
    data: ByteSize,
    files: u64,
    room: FreeResources,
    nodes: &NodeRooms,
) -> Result<(Settings, u64)> {
    let files = if room.files_in_memory { files } else { 0 };

    let smallest = smallest_pool(plan);
    let (pages, is_auto) = (settings.huge_pages(), settings.shared_buffers().is_none());
    // Explicit huge pages are set aside already, and are no part of the available memory.
    let is_apart = pages == HugePages::Explicit;
    let most = if is_apart { u64::MAX } else { room.memory };
    let mut pool = (data.0 + data.0 / 4).max(SMALLEST_AUTO_POOL).min(most).max(smallest);
    // A lack of memory on one node shrinks the buffer pool only this far, because a tiny pool would
    // change what the run measures.
    let smallest_placed = smallest.max(SMALLEST_AUTO_POOL);
    loop {
        let settings = with_pool(settings, pool)?;
        let placed = Database::regions_needed(&settings, capacity)?;
        // A modelled machine's policies do not apply to the host's nodes.
        let on_host =
            |policy| if plan.machine.is_some() { MemoryPolicy::FirstTouch } else { policy };
        let placed: Vec<_> =
            placed.iter().map(|region| (on_host(region.policy), region.bytes)).collect();
        let regions = ByteSize(if is_apart { 0 } else { placed.iter().map(|each| each.1).sum() });
        let model = plan.machine.as_ref().map_or(0, |_| Model::overhead(regions.0));
        let private = PROCESS_MEMORY + plan.active_clients() as u64 * CLIENT_MEMORY + model;
        let needed = regions.0 + private + files;
        // An automatic pool leaves the kernel some memory for the pages on their way to disk.
        if is_auto && !is_apart && pool > smallest && needed > room.memory - room.memory / 8 {
            pool = (pool - pool / 16).max(smallest);
        } else if is_auto
            && pool > smallest_placed
            && nodes.with_margin().require(&placed, pages).is_err()
        {
            pool = (pool - pool / 16).max(smallest_placed);
        } else if needed <= room.memory {
            nodes.require(&placed, pages)?;
            return Ok((settings, needed));
        } else {
            let in_files = match files {
                0 => String::new(),
                _ => format!(
                    ", {} of files, since {} is in memory",
                    ByteSize(files),
                    plan.location.knob()
                ),
            };
            let within = match room.memory == room.address_space {
                true => " in the address space that `ulimit -v` allows",
                false => "",
            };
            return Err(Error::TooLarge(format!(
                "this run needs {} of memory ({regions} shared, {} private{in_files}), and {} is \
                 available{within}; lower shared_buffers, the scale or the number of clients",
                ByteSize(needed),
                ByteSize(private),
                ByteSize(room.memory),
            )));
        }
    }
}

/// Returns the file descriptors and the memory mappings that the run needs, or refuses it.
fn require_handles(
    plan: &Plan,
    store: &StoredData,
    workload: &Workload,
    room: FreeResources,
) -> Result<[u64; 2]> {
    let bulk_tables = workload.bulk.map_or(0, |bulk| bulk.tables as u64);
    let per_table = u64::from(store.layout.partitions.max(1));
    let in_image = if store.is_restored { 3 * per_table + BASE_FILES } else { 0 };
    let clients = plan.active_clients();
    let syncs_alone = plan.settings.get("wal_streams").is_some_and(|value| value == "independent");
    let for_clients = if syncs_alone { clients as u64 } else { 0 };
    let open_files = BASE_FILES
        + in_image
        + for_clients
        + (per_table * (3 + 2 * bulk_tables)).max(store.files as u64);
    if open_files > room.open_files {
        return Err(Error::Failed(format!(
            "this run needs {open_files} file descriptors, and the limit is {}; \
             raise `ulimit -Hn`, or use fewer partitions, tables or independent streams",
            room.open_files
        )));
    }
    // A thread that starts but cannot map its signal stack aborts the process.
    let each = if plan.machine.is_some() { MAPPINGS_PER_COROUTINE } else { MAPPINGS_PER_THREAD };
    let mappings = BASE_MAPPINGS + clients as u64 * each;
    if mappings > room.mappings {
        return Err(Error::Failed(format!(
            "the threads of {clients} clients need {mappings} memory mappings, and the limit is {}; \
             raise vm.max_map_count",
            room.mappings
        )));
    }
    Ok([open_files, mappings])
}

#[cfg(test)]
mod tests {
    use latchlab_numa::residence::NodeRoom;

    use super::*;
    use crate::script::Builtin;

    const GB: u64 = 1 << 30;
    const LARGE: FreeResources = FreeResources {
        memory: 64 * GB,
        address_space: u64::MAX,
        disk: 1000 * GB,
        files_in_memory: false,
        open_files: 1024,
        mappings: 65_530,
    };

    fn fit(plan: &Plan, data: u64, room: FreeResources) -> Result<Sizes> {
        Sizes::fit(plan, &StoredData::find(plan)?, ByteSize(data), room, &Placement::default())
    }

    fn pool(plan: &Plan, data: u64, room: FreeResources) -> u64 {
        fit(plan, data, room).unwrap().settings.shared_buffers().unwrap().0
    }

    fn error(plan: &Plan, data: u64, room: FreeResources) -> String {
        fit(plan, data, room).err().expect("the plan fits").to_string()
    }

    #[test]
    fn an_automatic_pool_follows_the_data_the_clients_and_the_memory() {
        let plan = Plan::default();
        assert_eq!(pool(&plan, 16 * MB, LARGE), 128 * MB);
        assert_eq!(pool(&plan, 4 * GB, LARGE), 5 * GB);
        assert_eq!(pool(&Plan { clients: 4096, ..plan.clone() }, MB, LARGE), 512 * MB);
        let squeezed = pool(&plan, 4 * GB, FreeResources { memory: GB, ..LARGE });
        assert!((640 * MB..896 * MB).contains(&squeezed), "{squeezed}");
    }

    #[test]
    fn each_independent_stream_needs_a_file_descriptor() {
        let mut plan = Plan { clients: 2000, ..Plan::default() };
        assert!(fit(&plan, MB, LARGE).is_ok());
        plan.settings.set("wal_streams", "independent").unwrap();
        assert!(error(&plan, MB, LARGE).contains("file descriptors"));
    }

    #[test]
    fn a_chosen_pool_is_refused_rather_than_shrunk() {
        let mut plan = Plan::default();
        plan.settings.set("shared_buffers", "2GB").unwrap();
        assert_eq!(pool(&plan, MB, LARGE), 2 * GB);
        assert!(error(&plan, MB, FreeResources { memory: GB, ..LARGE }).contains("of memory"));
    }

    #[test]
    fn a_node_or_the_explicit_pages_bound_an_automatic_pool() {
        let pool = |setting, value, available, free_huge_pages, memory| {
            let (mut plan, mut placement) = (Plan::default(), Placement::default());
            plan.settings.set(setting, value).unwrap();
            let node = NodeRoom { available_bytes: Some(available), free_huge_pages };
            placement.rooms = NodeRooms { nodes: vec![(0, node)], free_huge_pages };
            let (store, room) =
                (StoredData::find(&plan).unwrap(), FreeResources { memory, ..LARGE });
            let sizes = Sizes::fit(&plan, &store, ByteSize(4 * GB), room, &placement);
            sizes.ok().map(|sizes| sizes.settings.shared_buffers().unwrap().0)
        };
        assert!((640 * MB..896 * MB).contains(&pool("memory", "bind:0", GB, 0, 64 * GB).unwrap()));
        assert_eq!(pool("memory", "bind:0", 100 * MB, 0, 64 * GB), None);
        assert_eq!(pool("huge_pages", "explicit", 0, 4096, 100 * MB), Some(5 * GB));
        assert_eq!(pool("huge_pages", "explicit", GB, 10, 64 * GB), None);
    }

    #[test]
    fn files_in_memory_count_as_memory() {
        let room = FreeResources { memory: GB, files_in_memory: true, ..LARGE };
        assert!(error(&Plan::default(), 2 * GB, room).contains("TMPDIR is in memory"));
    }

    #[test]
    fn a_small_disk_lowers_the_limit_and_a_smaller_one_refuses() {
        let plan = Plan { scripts: vec![Builtin::BulkInsert.into()], ..Plan::default() };
        let limit = |room| fit(&plan, 16 * MB, room).unwrap().workload.bulk.unwrap().limit.0;
        assert_eq!(limit(LARGE), 8 * GB);
        assert!((400 * MB..512 * MB).contains(&limit(FreeResources { disk: GB, ..LARGE })));
        assert!(limit(FreeResources { memory: GB, files_in_memory: true, ..LARGE }) < 512 * MB);
        assert!(
            error(&plan, 16 * MB, FreeResources { disk: 16 * MB, ..LARGE }).contains("of disk")
        );
    }

    #[test]
    fn a_small_disk_lowers_an_automatic_log_and_refuses_a_chosen_one() {
        let mut plan = Plan { scripts: vec![Builtin::TpcbLike.into()], ..Plan::default() };
        let small = FreeResources { disk: 600 * MB, ..LARGE };
        let log = |room| fit(&plan, 16 * MB, room).unwrap().settings.get("max_wal_size").unwrap();
        assert_eq!([log(LARGE), log(small)], ["auto", "128MB"]);
        plan.settings.set("max_wal_size", "1GB").unwrap();
        assert!(error(&plan, 16 * MB, small).contains("1GB of it for the log"));
        plan.scripts = vec![Builtin::SelectOnly.into()];
        assert!(fit(&plan, 16 * MB, small).is_ok());
    }

    #[test]
    fn kept_data_needs_a_pool_and_no_more_disk() {
        let plan = Plan::default();
        let store = StoredData { bytes: ByteSize(4 * GB), ..StoredData::find(&plan).unwrap() };
        let sizes = Sizes::fit(
            &plan,
            &store,
            ByteSize(GB),
            FreeResources { disk: MB, ..LARGE },
            &Placement::default(),
        )
        .unwrap();
        assert_eq!(sizes.settings.shared_buffers(), Some(ByteSize(5 * GB)));
    }

    #[test]
    fn more_threads_than_the_kernel_can_map_are_an_error() {
        let plan = Plan { clients: 16_384, ..Plan::default() };
        assert!(error(&plan, MB, LARGE).contains("vm.max_map_count"));
        assert!(fit(&plan, MB, FreeResources { mappings: 1 << 20, ..LARGE }).is_ok());
        let machine = crate::Machine::builtins().into_iter().next();
        assert!(fit(&Plan { machine, ..plan }, MB, LARGE).is_ok());
    }
}
