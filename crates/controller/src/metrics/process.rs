//! The usual `process_*` series, where there is a `/proc`.

use std::fs::{read_dir, read_to_string};

use super::scrape::Metric::{Counter, Gauge};
use super::scrape::Scrape;

/// `USER_HZ`, which Linux fixes for programs whatever its own timer does.
const TICKS_A_SECOND: f64 = 100.0;

pub(super) fn export(scrape: &mut Scrape) {
    let stat = read_to_string("/proc/self/stat").unwrap_or_default();
    let booted = number_in("/proc/stat", "btime");
    let started = booted
        .zip(field(&stat, 22))
        .map(|(booted, ticks)| booted + ticks / TICKS_A_SECOND);
    let open = read_dir("/proc/self/fd").ok().map(|it| it.count() as f64);
    for (metric, value) in [
        (
            Counter("process_cpu_seconds", "User and system time"),
            cpu_seconds(),
        ),
        (
            Gauge("process_resident_memory_bytes", "Resident memory"),
            resident_bytes().map(|it| it as f64),
        ),
        (
            Gauge("process_virtual_memory_bytes", "Virtual memory"),
            field(&stat, 23),
        ),
        (Gauge("process_threads", "Threads"), field(&stat, 20)),
        (
            Gauge(
                "process_start_time_seconds",
                "When it started, in Unix time",
            ),
            started,
        ),
        (Gauge("process_open_fds", "Open file descriptors"), open),
        (
            Gauge("process_max_fds", "Their limit"),
            number_in("/proc/self/limits", "Max open files"),
        ),
    ] {
        if let Some(value) = value {
            scrape.set(metric, Vec::new(), value);
        }
    }
}

pub(crate) fn cpu_seconds() -> Option<f64> {
    let stat = read_to_string("/proc/self/stat").ok()?;
    Some((field(&stat, 14)? + field(&stat, 15)?) / TICKS_A_SECOND)
}

pub(crate) fn resident_bytes() -> Option<u64> {
    Some(number_in("/proc/self/status", "VmRSS:")? as u64 * 1024)
}

/// Counted from 1, as in proc(5). The second, the program's name, may hold spaces and brackets.
fn field(stat: &str, number: usize) -> Option<f64> {
    stat.rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(number - 3)?
        .parse()
        .ok()
}

fn number_in(path: &str, label: &str) -> Option<f64> {
    number_after(&read_to_string(path).ok()?, label)
}

fn number_after(text: &str, label: &str) -> Option<f64> {
    let line = text.lines().find_map(|line| line.strip_prefix(label))?;
    line.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_memory_are_read_from_proc() {
        let stat = "7 (a b) c) S 1 7 7 0 -1 4194304 90 0 0 0 250 50 9 9";
        assert_eq!(
            [14, 15, 30].map(|it| field(stat, it)),
            [Some(250.0), Some(50.0), None]
        );
        assert_eq!(
            number_after("VmHWM:\t 9 kB\nVmRSS:\t   2 kB\n", "VmRSS:"),
            Some(2.0)
        );
    }
}
