//! Kubernetes' resource quantities, such as `500m` and `1.5Gi`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde_json::Value;

const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// Kubernetes rounds anything finer than this power of ten away from zero.
const FINEST_EXPONENT: i32 = -9;

/// The text is not a number with a known suffix, or has more than 38 significant digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a quantity is a number with an optional suffix, such as 500m, 1.5Gi or 12e6")]
pub struct QuantityError;

/// An exact amount that remembers its notation. It displays in canonical form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quantity {
    /// The amount is `digits` × 10^`exponent`, and `digits` does not end in a zero.
    digits: i128,
    exponent: i32,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Notation {
    Decimal,
    Binary,
    Scientific,
}

impl Quantity {
    /// Reads a JSON string or number.
    pub fn from_json(value: &Value) -> Result<Self, QuantityError> {
        match value {
            Value::String(text) => text.trim().parse(),
            Value::Number(number) => number.to_string().parse(),
            _ => Err(QuantityError),
        }
    }

    /// The spelling that an API server stores for `text`. That is the canonical form, except for
    /// a few spellings that Kubernetes takes for canonical and keeps, such as `1.500` and `+1Gi`.
    pub fn stored_spelling(text: &str) -> Result<Cow<'_, str>, QuantityError> {
        let spelling = Spelling::split(text)?;
        if spelling.is_kept() {
            return Ok(text.into());
        }
        Ok(spelling.amount()?.to_string().into())
    }

    /// Whole units, rounded away from zero and saturating.
    pub fn value(&self) -> i64 {
        self.in_units_of(0)
    }

    /// Thousandths, rounded away from zero and saturating.
    pub fn milli_value(&self) -> i64 {
        self.in_units_of(-3)
    }

    /// Whether [`Self::milli_value`] has to round.
    pub fn is_finer_than_milli(&self) -> bool {
        self.exponent < -3
    }

    fn in_units_of(&self, exponent: i32) -> i64 {
        shift(self.digits, self.exponent - exponent)
            .and_then(|units| i64::try_from(units).ok())
            .unwrap_or(if self.digits < 0 { i64::MIN } else { i64::MAX })
    }
}

/// `digits` × 10^`places`, rounded away from zero. `None` on overflow.
fn shift(digits: i128, places: i32) -> Option<i128> {
    match 10_i128.checked_pow(places.unsigned_abs()) {
        Some(factor) if places >= 0 => digits.checked_mul(factor),
        Some(factor) => Some(digits / factor + (digits % factor).signum()),
        None if places >= 0 => None,
        None => Some(digits.signum()),
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        Spelling::split(text)?.amount()
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.notation == Notation::Binary && self.exponent >= 0 && self.value().abs() >= 1024 {
            let amount = self.value();
            let steps = amount.trailing_zeros() / 10;
            let suffix = BINARY_SUFFIXES[steps as usize];
            return write!(f, "{}{suffix}", amount >> (10 * steps));
        }
        let padding = self.exponent.rem_euclid(3);
        let exponent = self.exponent - padding;
        write!(f, "{}{}", self.digits, &"00"[..padding as usize])?;
        match DECIMAL_SUFFIXES.get(((exponent - FINEST_EXPONENT) / 3) as usize) {
            Some(suffix) if exponent == 0 || self.notation != Notation::Scientific => {
                f.write_str(suffix)
            }
            _ => write!(f, "e{exponent}"),
        }
    }
}

/// The parts of a quantity as written.
struct Spelling<'a> {
    negative: bool,
    /// Without leading zeros.
    whole: &'a str,
    fraction: &'a str,
    notation: Notation,
    /// A power of 1024 in binary notation, otherwise of ten.
    power: i32,
}

impl<'a> Spelling<'a> {
    fn split(text: &'a str) -> Result<Self, QuantityError> {
        if text.is_empty() {
            return Err(QuantityError);
        }
        let leading_digits =
            |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (whole, rest) = leading_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), leading_digits);
        let place_in = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
        let (notation, power) = if let Some(place) = place_in(&DECIMAL_SUFFIXES) {
            (Notation::Decimal, FINEST_EXPONENT + 3 * place as i32)
        } else if let Some(place) = place_in(&BINARY_SUFFIXES) {
            (Notation::Binary, place as i32)
        } else {
            let power = suffix.strip_prefix(['e', 'E']).ok_or(QuantityError)?;
            let power: i16 = power.parse().map_err(|_| QuantityError)?;
            (Notation::Scientific, power.into())
        };
        if fraction.len() > i16::MAX as usize {
            return Err(QuantityError);
        }
        Ok(Self {
            negative: text.starts_with('-'),
            whole: whole.trim_start_matches('0'),
            fraction,
            notation,
            power,
        })
    }

    fn digits(&self) -> Option<i128> {
        let mut written = self.whole.bytes().chain(self.fraction.bytes());
        written.try_fold(0_i128, |sum, digit| {
            sum.checked_mul(10)?.checked_add((digit - b'0').into())
        })
    }

    fn is_kept(&self) -> bool {
        let Some(digits) = self.digits().filter(|_| !self.whole.is_empty()) else {
            return false;
        };
        if self.notation == Notation::Binary {
            let fits = self.whole.len() + 3 * self.power as usize <= 14;
            return fits && self.fraction.is_empty() && digits % 8 != 0;
        }
        let exponent = self.power - self.fraction.len() as i32;
        let fits = self.whole.len() + self.fraction.len() <= 18 && exponent >= FINEST_EXPONENT;
        fits && exponent % 3 == 0 && digits % 1000 != 0
    }

    fn amount(&self) -> Result<Quantity, QuantityError> {
        let mut digits = self.digits().ok_or(QuantityError)?;
        let mut exponent = -(self.fraction.len() as i32);
        if self.notation == Notation::Binary {
            digits = digits
                .checked_mul(1 << (10 * self.power))
                .ok_or(QuantityError)?;
            if shift(digits, exponent).is_some_and(|units| units > i64::MAX.into()) {
                (digits, exponent) = (i64::MAX.into(), 0);
            }
        } else {
            exponent += self.power;
        }
        if exponent < FINEST_EXPONENT {
            digits = shift(digits, exponent - FINEST_EXPONENT).ok_or(QuantityError)?;
            exponent = FINEST_EXPONENT;
        }
        if digits == 0 {
            exponent = 0;
        }
        while digits != 0 && digits % 10 == 0 {
            digits /= 10;
            exponent += 1;
        }
        Ok(Quantity {
            digits: if self.negative { -digits } else { digits },
            exponent,
            notation: self.notation,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_are_stored_as_an_api_server_spells_them() {
        for (written, stored) in [
            ("0.5", "500m"),
            (".1", "100m"),
            ("1000m", "1"),
            ("1000", "1k"),
            ("1500", "1500"),
            ("1.5", "1500m"),
            ("0Gi", "0"),
            ("1024Mi", "1Gi"),
            ("1.5Gi", "1536Mi"),
            ("0.1Gi", "107374182400m"),
            ("0.5Ki", "512"),
            ("-2048Ki", "-2Mi"),
            ("1000Mi", "1000Mi"),
            ("16Ei", "9223372036854775807"),
            ("12e4", "120e3"),
            ("10e-1", "1"),
            ("0.1n", "1n"),
            ("1.500", "1.500"),
            ("+1Gi", "+1Gi"),
            ("1E3", "1E3"),
        ] {
            assert_eq!(Quantity::stored_spelling(written), Ok(stored.into()));
        }
    }

    #[test]
    fn amounts_round_away_from_zero_and_saturate() {
        for (written, value, milli) in [
            (json!("250m"), 1, 250),
            (json!("-1500u"), -1, -2),
            (json!("2Ki"), 2048, 2_048_000),
            (json!(1.5), 2, 1500),
            (json!("1e99"), i64::MAX, i64::MAX),
            (json!("0e99"), 0, 0),
        ] {
            let quantity = Quantity::from_json(&written).unwrap();
            assert_eq!((quantity.value(), quantity.milli_value()), (value, milli));
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in [
            "",
            "1gb",
            "1K",
            "1 Gi",
            "1e",
            "1e99999",
            "é",
            &"9".repeat(40),
        ] {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError), "{text}");
        }
    }
}
