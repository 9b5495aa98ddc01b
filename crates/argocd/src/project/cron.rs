//! The five-field cron dialect of sync windows.

use jiff::civil::Date;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{Timestamp, ToSpan};

/// Stock looks this far for the next firing.
const HORIZON_DAYS: usize = 6 * 366;

const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

/// Lists, ranges, steps, names and `?`, after an optional `CRON_TZ=Zone`. No `@daily`, and Sunday
/// is only 0.
#[derive(Debug)]
pub(super) struct Schedule {
    minutes: Field,
    hours: Field,
    days: Field,
    months: Field,
    weekdays: Field,
    zone: TimeZone,
}

#[derive(Clone, Copy, Debug, Default)]
struct Field {
    bits: u64,
    /// Written as `*`, which changes how the two day fields combine.
    is_star: bool,
}

impl Schedule {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (zone, fields) = match text.strip_prefix("TZ=").or(text.strip_prefix("CRON_TZ=")) {
            Some(rest) => {
                let (name, fields) = rest.split_once(' ').unwrap_or((rest, ""));
                let zone = time_zone(name).ok_or_else(|| format!("unknown time zone {name}"))?;
                (zone, fields)
            }
            None => (TimeZone::UTC, text),
        };
        let fields: Vec<_> = fields.split_whitespace().collect();
        let [minutes, hours, days, months, weekdays] = fields[..] else {
            let (count, fields) = (fields.len(), fields.join(" "));
            return Err(format!(
                "expected exactly 5 fields, found {count}: [{fields}]"
            ));
        };
        Ok(Self {
            minutes: Field::parse(minutes, 0, 59, &[])?,
            hours: Field::parse(hours, 0, 23, &[])?,
            days: Field::parse(days, 1, 31, &[])?,
            months: Field::parse(months, 1, 12, &MONTHS)?,
            weekdays: Field::parse(weekdays, 0, 6, &WEEKDAYS)?,
            zone,
        })
    }

    /// The first firing strictly after `after`, or `None` for a schedule such as 30 February.
    pub fn next_after(&self, after: Timestamp) -> Option<Timestamp> {
        let dates = self.zone.to_datetime(after).date().series(1.day());
        (dates.take(HORIZON_DAYS).filter(|date| self.fires_on(*date)))
            .find_map(|date| self.firings(date).filter(|at| *at > after).min())
    }

    fn fires_on(&self, date: Date) -> bool {
        let by_day = self.days.has(date.day());
        let by_weekday = self.weekdays.has(date.weekday().to_sunday_zero_offset());
        let needs_both = self.days.is_star || self.weekdays.is_star;
        self.months.has(date.month())
            && if needs_both {
                by_day && by_weekday
            } else {
                by_day || by_weekday
            }
    }

    /// A time that the clocks skip does not fire, and one that they repeat fires twice.
    fn firings(&self, date: Date) -> impl Iterator<Item = Timestamp> {
        let times = self.hours.values().flat_map(move |hour| {
            (self.minutes.values()).map(move |minute| date.at(hour, minute, 0, 0))
        });
        times.flat_map(|time| {
            let offsets = match self.zone.to_ambiguous_timestamp(time).offset() {
                AmbiguousOffset::Unambiguous { offset } => [Some(offset), None],
                AmbiguousOffset::Fold { before, after } => [Some(before), Some(after)],
                AmbiguousOffset::Gap { .. } => [None, None],
            };
            (offsets.into_iter().flatten()).filter_map(move |offset| offset.to_timestamp(time).ok())
        })
    }
}

impl Field {
    fn parse(text: &str, min: usize, max: usize, names: &[&str]) -> Result<Self, String> {
        let mut field = Self::default();
        for item in text.split(',').filter(|item| !item.is_empty()) {
            let malformed = || format!("{item} is not a value or rising range from {min} to {max}");
            let value = |word: &str| {
                let named = names
                    .iter()
                    .position(|name| name.eq_ignore_ascii_case(word));
                (named.map(|index| index + min).or(word.parse().ok())).ok_or_else(malformed)
            };
            let (range, step) = match item.split_once('/') {
                Some((range, step)) => (range, Some(step.parse().map_err(|_| malformed())?)),
                None => (item, None),
            };
            let is_star = matches!(range.split('-').next(), Some("*" | "?"));
            let (first, last) = match range.split_once('-') {
                _ if is_star => (min, max),
                Some((first, last)) => (value(first)?, value(last)?),
                None if step.is_some() => (value(range)?, max),
                None => (value(range)?, value(range)?),
            };
            let step = step.unwrap_or(1);
            if first < min || last > max || first > last || step == 0 {
                return Err(malformed());
            }
            field.is_star |= is_star && step == 1;
            field.bits |= (first..=last)
                .step_by(step)
                .fold(0, |bits, n| bits | 1 << n);
        }
        Ok(field)
    }

    fn has(self, value: i8) -> bool {
        self.bits >> value & 1 == 1
    }

    fn values(self) -> impl Iterator<Item = i8> {
        (0..60).filter(move |value| self.has(*value))
    }
}

/// Go's names: exact in case, and empty for UTC. A pod's local zone is UTC.
pub(super) fn time_zone(name: &str) -> Option<TimeZone> {
    match name {
        "" | "UTC" | "Local" => Some(TimeZone::UTC),
        _ => (TimeZone::get(name).ok()).filter(|zone| zone.iana_name() == Some(name)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_firing_is_found() {
        // A Thursday.
        let after = "2026-01-01T10:00:00Z".parse().unwrap();
        let check = |text, expected: Option<&str>| {
            let next = Schedule::parse(text).unwrap().next_after(after);
            let next = next.map(|at| at.strftime("%F %R").to_string());
            assert_eq!(next.as_deref(), expected, "{text}");
        };
        check("* * * * *", Some("2026-01-01 10:01"));
        check("0 10 ? * ?", Some("2026-01-02 10:00"));
        check("50/5 9-23/7 * * *", Some("2026-01-01 16:50"));
        check("0 0 * FEB,mar Mon-wed", Some("2026-02-02 00:00"));
        check("0 0 13 * sat", Some("2026-01-03 00:00"));
        check("0 0 */10 * sun", Some("2026-01-04 00:00"));
        check("0 0 29 2 *", Some("2028-02-29 00:00"));
        check("0 0 30 2 *", None);
        check("CRON_TZ=Asia/Tokyo 0 9 * * *", Some("2026-01-02 00:00"));
    }

    #[test]
    fn other_dialects_are_refused() {
        for text in [
            "",
            "@daily",
            "0 0 * * 7",
            "0 0 L * *",
            "* * * * * *",
            "*/0 * * * *",
            "5-1 * * * *",
            "TZ=UTC",
        ] {
            assert!(Schedule::parse(text).is_err(), "{text}");
        }
    }
}
