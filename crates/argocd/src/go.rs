//! Go's spellings of booleans and durations, which users write in annotations and settings.

use std::time::Duration;

/// The spellings of `strconv.ParseBool`.
pub fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// The spellings of `time.ParseDuration`, such as `1h30m`, `.5s` and `0`. A negative duration
/// reads as zero; [`parse_signed_duration`] keeps the sign.
pub fn parse_duration(text: &str) -> Option<Duration> {
    parse_signed_duration(text).map(|duration| duration.try_into().unwrap_or_default())
}

pub fn parse_signed_duration(text: &str) -> Option<jiff::SignedDuration> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(jiff::SignedDuration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total_ns = 0_i64;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        total_ns = total_ns.checked_add(nanoseconds(number, unit)?)?;
        rest = tail;
        if rest.is_empty() {
            return Some(jiff::SignedDuration::from_nanos(sign * total_ns));
        }
    }
}

fn nanoseconds(number: &str, unit: &str) -> Option<i64> {
    let unit_ns: i64 = match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let whole: i64 = format!("0{whole}").parse().ok()?;
    let fraction: f64 = format!("0.{fraction}").parse().ok()?;
    let fraction_ns = (fraction * unit_ns as f64).round() as i64;
    whole.checked_mul(unit_ns)?.checked_add(fraction_ns)
}

/// As Go prints a duration: `1h0m0s`, `1.5s`, `200ms`.
pub fn format_duration(duration: Duration) -> String {
    let ns = duration.subsec_nanos();
    let seconds = duration.as_secs();
    let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
    let within_minute = Duration::new(seconds % 60, ns).as_nanos() as f64 / 1e9;
    match (seconds, ns) {
        (0, 0) | (1..60, _) => format!("{within_minute}s"),
        (0, ..1_000) => format!("{ns}ns"),
        (0, ..1_000_000) => format!("{}\u{b5}s", f64::from(ns) / 1e3),
        (0, _) => format!("{}ms", f64::from(ns) / 1e6),
        (..3600, _) => format!("{minutes}m{within_minute}s"),
        _ => format!("{hours}h{minutes}m{within_minute}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_and_print_as_in_go() {
        let check = |text, expected: Option<&str>| {
            let printed = parse_duration(text).map(format_duration);
            assert_eq!(printed.as_deref(), expected, "{text}");
        };
        check("0", Some("0s"));
        check("90m", Some("1h30m0s"));
        check("1.5h30.s", Some("1h30m30s"));
        check("+.2s", Some("200ms"));
        check("1500ms", Some("1.5s"));
        check("1500ns", Some("1.5\u{b5}s"));
        check("3m", Some("3m0s"));
        check("-5s", Some("0s"));
        for bad in [
            "", "180", "s", ".s", "1d", "1 s", "1.2.3s", "1s2", "9999999h",
        ] {
            check(bad, None);
        }
    }
}
