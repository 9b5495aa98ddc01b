//! The usual `process_*` series, where there is a `/proc`.

use std::fs::read_to_string;

use super::scrape::Metric::{self, Counter, Gauge};
use super::scrape::Scrape;

const CPU: Metric = Counter("process_cpu_seconds", "User and system time");
const RESIDENT: Metric = Gauge("process_resident_memory_bytes", "Resident memory");

/// `USER_HZ`, which Linux fixes for programs whatever its own timer does.
const TICKS_A_SECOND: f64 = 100.0;

pub(super) fn export(scrape: &mut Scrape) {
    if let Some(seconds) = read_to_string("/proc/self/stat")
        .ok()
        .and_then(|it| cpu_seconds(&it))
    {
        scrape.set(CPU, Vec::new(), seconds);
    }
    if let Some(bytes) = read_to_string("/proc/self/status")
        .ok()
        .and_then(|it| resident(&it))
    {
        scrape.set(RESIDENT, Vec::new(), bytes);
    }
}

/// Fields 14 and 15. The second, the program's name, may hold spaces and brackets.
fn cpu_seconds(stat: &str) -> Option<f64> {
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(
        times
            .map(|ticks| ticks.parse::<f64>().ok())
            .sum::<Option<f64>>()?
            / TICKS_A_SECOND,
    )
}

fn resident(status: &str) -> Option<u64> {
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_memory_are_read_from_proc() {
        assert_eq!(
            cpu_seconds("7 (a b) c) S 1 7 7 0 -1 4194304 90 0 0 0 250 50 9 9"),
            Some(3.0)
        );
        assert_eq!(resident("VmHWM:\t 9 kB\nVmRSS:\t   2 kB\n"), Some(2048));
    }
}
