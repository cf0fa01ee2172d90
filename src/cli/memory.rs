//! How much memory a node may use, and how its default budgets share that.
//!
//! A container or a systemd unit limits memory through a control group. The limit that counts is the lowest on the way
//! from the process's own group up to the root.

use henge_sql::EngineOptions;
use std::fs;
use std::path::{Path, PathBuf};

pub const MEBIBYTE: usize = 1 << 20;
const CACHE_BYTES_MAX: usize = 448 * MEBIBYTE;
/// For the program itself, its threads, and the buffers of its log and connections.
const PROGRAM_BYTES: usize = 64 * MEBIBYTE;
/// While a transaction commits, the log and the store hold about this many copies of its writes, and no budget
/// counts them.
const COPIES_IN_A_COMMIT: usize = 4;
/// Room for the copies of four of the largest transactions at once.
const COMMIT_BYTES_MAX: usize = 4 * COPIES_IN_A_COMMIT * 512 * MEBIBYTE;
/// However little is left, ordinary statements can run.
const TOTAL_BYTES_MIN: usize = 16 * MEBIBYTE;

/// In bytes.
#[derive(Debug)]
pub struct Budgets {
    pub cache: usize,
    /// For all queries and transactions together.
    pub total: usize,
    pub query: usize,
    pub transaction: usize,
}

impl Budgets {
    /// Shares out `available` bytes, around a cache whose size the user may have set.
    pub fn within(available: usize, cache: Option<usize>) -> Self {
        let cache = cache.unwrap_or((available / 8).min(CACHE_BYTES_MAX));
        let left = available.saturating_sub(cache + write_buffer_bytes(cache) + PROGRAM_BYTES);

        // Where memory is short, all of the total could be committing at once. Where it is plenty, the copies need
        // only their fixed room, and a quarter stays free for parsing, small statements and the allocator's waste.
        let if_short = left / (1 + COPIES_IN_A_COMMIT);
        let if_plenty = (left / 4 * 3).saturating_sub(COMMIT_BYTES_MAX);
        let total = if_short.max(if_plenty).max(TOTAL_BYTES_MIN);

        let usual = EngineOptions::default();
        let (query, transaction) = (usual.query_memory_bytes.min(total), usual.transaction_memory_bytes.min(total));
        Self { cache, total, query, transaction }
    }
}

/// What storage gives RocksDB's write buffers beside a cache of this size.
fn write_buffer_bytes(cache: usize) -> usize {
    (cache / 8 * 3).clamp(24 * MEBIBYTE, 160 * MEBIBYTE)
}

/// The machine's memory, or the limit on this process if that is lower.
pub fn available_bytes() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let read = |name| fs::read_to_string(Path::new("/proc/self").join(name)).unwrap_or_default();
    let limit = cgroup_limit(&read("cgroup"), &read("mountinfo"));
    system.total_memory().min(limit.unwrap_or(u64::MAX)) as usize
}

/// Takes the text of `/proc/self/cgroup` and of `/proc/self/mountinfo`.
fn cgroup_limit(memberships: &str, mounts: &str) -> Option<u64> {
    let mut limits = Vec::new();
    for mount in mounts.lines().filter_map(Mount::parse) {
        let Some(group) = mount.own_group(memberships) else { continue };
        for directory in group.ancestors().take_while(|directory| directory.starts_with(&mount.point)) {
            limits.extend(limits_of(directory));
        }
    }
    limits.into_iter().min()
}

/// A file that is missing, or says `max`, sets no limit.
fn limits_of(group: &Path) -> Vec<u64> {
    let read = |name| fs::read_to_string(group.join(name)).unwrap_or_default();
    // Past `memory.high` the kernel all but stops the process, so that is a limit too.
    let files = ["memory.max", "memory.high", "memory.limit_in_bytes"].map(read);
    // Version 1 also tells the limit of ancestors that a container cannot see.
    let statistics = read("memory.stat");
    let inherited = statistics.lines().find_map(|line| line.strip_prefix("hierarchical_memory_limit "));
    files.iter().map(String::as_str).chain(inherited).filter_map(|text| text.trim().parse().ok()).collect()
}

/// A mounted hierarchy of control groups that may limit memory.
struct Mount {
    is_version_2: bool,
    /// The group that is seen at the mount point. In a container it may be the container's.
    root: PathBuf,
    point: PathBuf,
}

impl Mount {
    /// Reads a line such as `40 36 0:36 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory`.
    fn parse(line: &str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let is_version_2 = match Vec::from_iter(file_system.split(' '))[..] {
            ["cgroup2", ..] => true,
            ["cgroup", _, options] if has_memory(options) => false,
            _ => return None,
        };
        let mut paths = mount.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\"));
        Some(Self { is_version_2, root: paths.next()?.into(), point: paths.next()?.into() })
    }

    /// The directory of this process's group. Its line is such as `4:memory:/a/b`, or in version 2 `0::/a/b`.
    fn own_group(&self, memberships: &str) -> Option<PathBuf> {
        let group = memberships.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            let is_this_hierarchy = if self.is_version_2 { controllers.is_empty() } else { has_memory(controllers) };
            is_this_hierarchy.then_some(group)
        })?;
        Some(self.point.join(Path::new(group).strip_prefix(&self.root).ok()?))
    }
}

fn has_memory(controllers: &str) -> bool {
    controllers.split(',').any(|name| name == "memory")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `mount` is a line of `mountinfo`, with `@` for the mount point.
    fn limit(membership: &str, mount: &str, files: &[(&str, &str)]) -> Option<u64> {
        let point = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = point.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        cgroup_limit(membership, &mount.replace('@', point.path().to_str().unwrap()))
    }

    #[test]
    fn the_lowest_limit_of_the_group_and_its_ancestors_counts() {
        let (own, mount) = ("0::/system.slice/henge.service\n", "30 24 0:26 / @ rw shared:4 - cgroup2 cgroup2 rw");
        let (unit, slice) = ("system.slice/henge.service/memory.max", "system.slice/memory.max");
        assert_eq!(limit(own, mount, &[(unit, "500"), (slice, "900")]), Some(500));
        assert_eq!(limit(own, mount, &[(unit, "max"), (slice, "900"), ("user.slice/memory.max", "1")]), Some(900));
        assert_eq!(limit(own, mount, &[(unit, "500"), ("system.slice/memory.high", "400")]), Some(400));
        assert_eq!(limit(own, mount, &[(unit, "max")]), None);
        assert_eq!(limit("0::/\n", mount, &[("memory.max", "700")]), Some(700));
    }

    #[test]
    fn version_1_is_read_on_a_host_and_in_a_container() {
        let own = "5:cpu:/other\n4:blkio,memory:/docker/abc\n0::/\n";
        let mount = |root: &str| format!("40 36 0:36 {root} @ rw - cgroup cgroup rw,blkio,memory");
        let files =
            [("docker/abc/memory.limit_in_bytes", "9223372036854771712"), ("docker/memory.limit_in_bytes", "8")];
        assert_eq!(limit(own, &mount("/"), &files), Some(8));
        assert_eq!(limit(own, &mount("/docker/abc"), &[("memory.limit_in_bytes", "600")]), Some(600));
        let files = [("memory.limit_in_bytes", "600"), ("memory.stat", "rss 1\nhierarchical_memory_limit 300")];
        assert_eq!(limit(own, &mount("/docker/abc"), &files), Some(300));
    }

    #[test]
    fn the_default_budgets_fit_whatever_is_available() {
        for available in [192, 256, 512, 1024, 2048, 4096, 65_536].map(|mebibytes| mebibytes * MEBIBYTE) {
            let budgets = Budgets::within(available, None);
            let write_buffers = write_buffer_bytes(budgets.cache);
            let copies = COMMIT_BYTES_MAX.min(COPIES_IN_A_COMMIT * budgets.total);
            assert!(PROGRAM_BYTES + budgets.cache + write_buffers + budgets.total + copies <= available, "{budgets:?}");
            assert!(budgets.query <= budgets.total && budgets.transaction <= budgets.total, "{budgets:?}");
        }
        let large = Budgets::within(65_536 * MEBIBYTE, None);
        assert_eq!([large.cache, large.query, large.transaction].map(|bytes| bytes / MEBIBYTE), [448, 256, 3072]);
        assert_eq!(Budgets::within(2048 * MEBIBYTE, Some(1024 * MEBIBYTE)).total, 160 * MEBIBYTE);
    }
}
