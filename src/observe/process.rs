//! The CPU time and memory of this process.

use rustix::time::{ClockId, clock_gettime};

/// User and system time of all threads.
pub fn read_cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Returns a `field` of `/proc/self/status`, such as `VmRSS`. Only Linux has it.
pub fn read_memory_bytes(field: &str) -> Option<u64> {
    if cfg!(not(target_os = "linux")) {
        return None;
    }
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    let kibibytes: u64 = value.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}
