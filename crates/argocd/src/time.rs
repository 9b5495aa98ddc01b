//! Wall-clock time as Kubernetes stores it.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

/// An instant in whole seconds, written as RFC 3339 in UTC. Fractions are cut on the way in, so a
/// value compares equal to itself after a trip through the API server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Time(Timestamp);

impl Time {
    pub fn now() -> Self {
        Timestamp::now().into()
    }

    /// Saturates outside the years -9999 to 9999.
    pub fn from_unix(seconds: i64) -> Self {
        let seconds = seconds.clamp(Timestamp::MIN.as_second(), Timestamp::MAX.as_second());
        Self(Timestamp::from_second(seconds).unwrap_or_default())
    }

    /// Reads RFC 3339 as strictly as Go does, because an annotation in this form approves deletions.
    pub fn parse(text: &str) -> Option<Self> {
        const SHAPE: &[u8] = b"0000-00-00T00:00:00";
        let fits = |(byte, shape): (&u8, &u8)| match shape {
            b'0' => byte.is_ascii_digit(),
            _ => byte == shape,
        };
        let bytes = text.as_bytes();
        let has_offset = matches!(bytes, [.., b'Z'] | [.., b'+' | b'-', _, _, b':', _, _]);
        let is_rfc3339 = has_offset && bytes.iter().zip(SHAPE).all(fits);
        let timestamp: Timestamp = text.parse().ok().filter(|_| is_rfc3339)?;
        Some(timestamp.into())
    }

    pub fn unix(self) -> i64 {
        self.0.as_second()
    }

    pub fn timestamp(self) -> Timestamp {
        self.0
    }

    /// Zero if `earlier` is in fact later, as it can be when another machine's clock wrote it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_secs((self.unix() - earlier.unix()).try_into().unwrap_or(0))
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self::from_unix(timestamp.as_second())
    }
}

/// Saturates, and cuts fractions of a second.
impl std::ops::Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_unix(self.unix().saturating_add_unsigned(duration.as_secs()))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Timestamp::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rfc_3339_is_read() {
        let check = |text, expected: Option<&str>| {
            let printed = Time::parse(text).map(|time| time.to_string());
            assert_eq!(printed.as_deref(), expected, "{text}");
        };
        check("2026-01-02T03:04:05Z", Some("2026-01-02T03:04:05Z"));
        check("2026-01-02T03:04:05.9+01:00", Some("2026-01-02T02:04:05Z"));
        check("2026-01-02 03:04:05Z", None);
        check("2026-01-02T03:04Z", None);
        check("2026-01-02T03:04:05", None);
        check("2026-01-02T03:04:05+0100", None);
        check("yes", None);
    }

    #[test]
    fn arithmetic_saturates() {
        let time = Time::from_unix(100);
        assert_eq!(time.since(Time::from_unix(200)), Duration::ZERO);
        assert_eq!(time + Duration::MAX, Time::from_unix(i64::MAX));
    }
}
