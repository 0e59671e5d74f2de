use tempfile::TempDir;

use super::*;

const V2_MOUNT: (&str, &str) =
    ("proc/self/mountinfo", "30 24 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");

/// A machine with 1,024,000 bytes available, and a process that has mapped 10,240.
fn machine(files: &[(&str, &str)]) -> TempDir {
    let root = TempDir::new().unwrap();
    let common = [
        ("proc/meminfo", "MemTotal: 4000 kB\nMemFree: 1 kB\nMemAvailable:    1000 kB\n"),
        ("proc/self/status", "Name:\tx\nVmSize:\t  10 kB\n"),
    ];
    for (path, text) in common.iter().chain(files) {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}

fn limits(files: &[(&str, &str)]) -> (u64, Option<f64>) {
    let root = machine(files);
    (memory_available_under(root.path(), u64::MAX).unwrap(), cgroup::cpu_quota(root.path()))
}

#[test]
fn without_limits_the_machine_decides() {
    assert_eq!(limits(&[]), (1_024_000, None));
}

#[test]
fn the_address_space_limit_counts_what_is_mapped() {
    assert_eq!(memory_available_under(machine(&[]).path(), 11_000).unwrap(), 760);
}

#[test]
fn the_tightest_ancestor_counts_and_page_cache_is_free() {
    let files = [
        V2_MOUNT,
        ("proc/self/cgroup", "0::/a/b/c\n"),
        ("cg/a/b/c/memory.max", "max\n"),
        ("cg/a/b/c/cpu.max", "max 100000\n"),
        ("cg/a/b/memory.max", "8000\n"),
        ("cg/a/b/cpu.max", "400000 100000\n"),
        ("cg/a/memory.max", "9000\n"),
        ("cg/a/memory.current", "7000\n"),
        ("cg/a/memory.stat", "file 6000\nshmem 3000\ninactive_file 2000\nactive_file 1000\n"),
        ("cg/a/cpu.max", "150000 100000\n"),
    ];
    assert_eq!(limits(&files), (5000, Some(1.5)));
}

#[test]
fn a_group_past_its_throttling_limit_has_nothing_left() {
    let files = [
        V2_MOUNT,
        ("proc/self/cgroup", "0::/\n"),
        ("cg/memory.max", "9000\n"),
        ("cg/memory.high", "5000\n"),
        ("cg/memory.current", "5001\n"),
    ];
    assert_eq!(limits(&files), (0, None));
}

#[test]
fn a_version_1_container_sees_its_own_group_at_the_mount_point() {
    let mounts = "1 0 0:1 /box /cg/set rw - cgroup cgroup rw,cpuset\n\
                  2 0 0:2 /box /cg/c\\040pu rw - cgroup cgroup rw,cpu,cpuacct\n\
                  3 0 0:3 /box /cg/memory rw - cgroup cgroup rw,memory\n";
    let files = [
        ("proc/self/mountinfo", mounts),
        ("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/box/job\n3:memory:/box\n0::/\n"),
        ("cg/memory/memory.limit_in_bytes", "9000\n"),
        ("cg/memory/memory.usage_in_bytes", "4000\n"),
        ("cg/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n"),
        ("cg/c pu/cpu.cfs_quota_us", "-1\n"),
        ("cg/c pu/cpu.cfs_period_us", "100000\n"),
        ("cg/c pu/job/cpu.cfs_quota_us", "50000\n"),
        ("cg/c pu/job/cpu.cfs_period_us", "100000\n"),
    ];
    assert_eq!(limits(&files), (5500, Some(0.5)));
}

#[test]
fn throttling_is_summed_over_ancestors_in_the_unit_of_each_version() {
    let throttled = |files: &[_]| cgroup::throttled_time(machine(files).path());
    assert_eq!(throttled(&[]), Duration::ZERO);
    let version_2 = [
        V2_MOUNT,
        ("proc/self/cgroup", "0::/a/b\n"),
        ("cg/a/b/cpu.stat", "usage_usec 9\nnr_throttled 7\nthrottled_usec 2000\n"),
        ("cg/a/cpu.stat", "nr_throttled 1\nthrottled_usec 3000\n"),
        ("cg/a/other/cpu.stat", "throttled_usec 50000\n"),
        ("cg/cpu.stat", "usage_usec 99\n"),
    ];
    assert_eq!(throttled(&version_2), Duration::from_millis(5));
    let version_1 = [
        ("proc/self/mountinfo", "2 0 0:2 / /cg rw - cgroup cgroup rw,cpu,cpuacct\n"),
        ("proc/self/cgroup", "4:cpu,cpuacct:/job\n"),
        ("cg/job/cpu.stat", "nr_periods 9\nnr_throttled 7\nthrottled_time 6000000000\n"),
    ];
    assert_eq!(throttled(&version_1), Duration::from_secs(6));
}

#[test]
fn a_missing_figure_is_named() {
    let root = machine(&[("proc/meminfo", "MemTotal: 1 kB\n")]);
    let error = memory_available_under(root.path(), u64::MAX).unwrap_err().to_string();
    assert!(error.ends_with("proc/meminfo: no number after `MemAvailable:`"), "{error}");
}

#[test]
fn this_host_answers() {
    let touched = std::hint::black_box(vec![1u8; 32 << 20]);
    assert!(peak_memory().unwrap() >= touched.len() as u64);
    assert!(memory_available().unwrap() > 0);
    assert!(disk_available(&TempDir::new().unwrap().path().join("not/yet")).unwrap() > 0);
    assert!(allowed_cpus().unwrap().len() >= std::thread::available_parallelism().unwrap().get());
    assert_eq!(raise_open_file_limit().unwrap(), getrlimit(Resource::RLIMIT_NOFILE).unwrap().0);
    let time = process_cpu_time();
    assert!(time.user + time.system > Duration::ZERO);
}
