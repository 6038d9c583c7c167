//! Kubernetes quantities, parsed exactly and without floats.

use std::{fmt, str::FromStr};

use crate::printable::quoted;
use smallvec::SmallVec;

/// An amount in thousandths, which is as fine as the API server stores resources.
/// Parsing rounds away from zero and clamps to ±`i64::MAX` units, so sums cannot overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Quantity {
    pub millis: i128,
}

const MAX_MILLIS: i128 = i64::MAX as i128 * 1000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum QuantityError {
    #[error("{} is not a quantity such as 2, 500m or 1.5Gi", quoted(.0))]
    Malformed(String),
    #[error("{} is negative", quoted(.0))]
    Negative(String),
}

impl Quantity {
    /// Whole units, rounded away from zero.
    pub fn units(self) -> i128 {
        self.millis.signum() * self.millis.unsigned_abs().div_ceil(1000) as i128
    }

    /// Stricter than Kubernetes, which reads `Gi` as 0: what a person asks for has a digit and is not negative.
    pub fn parse_request(text: &str) -> Result<Self, QuantityError> {
        let quantity: Self = text.parse()?;
        let number = text.trim_start_matches([' ', '+', '-', '.']);
        if !number.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(QuantityError::Malformed(text.into()));
        }
        if quantity.millis < 0 {
            Err(QuantityError::Negative(text.into()))
        } else {
            Ok(quantity)
        }
    }
}

/// In the largest binary unit that divides it, or else as a plain number or in thousandths.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [
            ("Ti", 1000 << 40),
            ("Gi", 1000 << 30),
            ("Mi", 1000 << 20),
            ("", 1000),
        ];
        let (suffix, size) = units
            .into_iter()
            .find(|(_, size)| self.millis.abs() >= *size && self.millis % size == 0)
            .unwrap_or(("m", 1));
        write!(f, "{}{suffix}", self.millis / size)
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        parse(text.trim_matches(' ')).ok_or_else(|| QuantityError::Malformed(text.into()))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let sign = if text.bytes().next()? == b'-' { -1 } else { 1 };
    let (whole, rest) = split_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
    let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    let (tens, twos) = powers(suffix)?;
    let digits = multiply(whole.bytes().chain(fraction.bytes()), 1 << twos);
    let millis = shift(
        &digits,
        tens.saturating_add(3).saturating_sub(fraction.len() as i64),
    );
    Some(Quantity {
        millis: sign * millis,
    })
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The powers of ten and of two that a suffix stands for.
fn powers(suffix: &str) -> Option<(i64, u32)> {
    Some(match suffix {
        "n" => (-9, 0),
        "u" => (-6, 0),
        "m" => (-3, 0),
        "" => (0, 0),
        "k" => (3, 0),
        "M" => (6, 0),
        "G" => (9, 0),
        "T" => (12, 0),
        "P" => (15, 0),
        "E" => (18, 0),
        "Ki" => (0, 10),
        "Mi" => (0, 20),
        "Gi" => (0, 30),
        "Ti" => (0, 40),
        "Pi" => (0, 50),
        "Ei" => (0, 60),
        _ => (suffix.strip_prefix(['e', 'E'])?.parse().ok()?, 0),
    })
}

/// Long multiplication, exact for any number of digits. The product comes least significant digit first.
fn multiply(ascii: impl DoubleEndedIterator<Item = u8>, factor: u64) -> SmallVec<[u8; 48]> {
    let mut digits = ascii.rev().peekable();
    let mut product = SmallVec::new();
    let mut carry = 0;
    while digits.peek().is_some() || carry > 0 {
        carry += digits
            .next()
            .map_or(0, |digit| u64::from(digit - b'0') * factor);
        product.push((carry % 10) as u8);
        carry /= 10;
    }
    product
}

/// `digits` times ten to `exponent`, rounded up and clamped.
fn shift(digits: &[u8], exponent: i64) -> i128 {
    let (dropped, kept) =
        digits.split_at(exponent.min(0).unsigned_abs().min(digits.len() as u64) as usize);
    let value = kept.iter().rev().fold(0, |value, &digit| {
        (value * 10 + i128::from(digit)).min(MAX_MILLIS)
    });
    let value = value + i128::from(dropped.iter().any(|&digit| digit != 0));
    value
        .saturating_mul(10_i128.pow(exponent.clamp(0, 30) as u32))
        .min(MAX_MILLIS)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn millis(text: &str) -> i128 {
        text.parse::<Quantity>().unwrap().millis
    }

    #[test]
    fn agrees_with_the_api_server_on_every_recorded_case() {
        let cases: Vec<Value> =
            serde_json::from_str(include_str!("../../tests/cases/quantities.json")).unwrap();
        assert!(cases.len() > 80);
        for case in cases {
            let parsed = case["text"].as_str().unwrap().parse::<Quantity>();
            assert_eq!(parsed.is_ok(), case["valid"], "{case}");
            let Ok(quantity) = parsed else { continue };
            let expected = |key: &str, max: i128| {
                case[key]
                    .as_str()
                    .unwrap()
                    .parse::<i128>()
                    .unwrap()
                    .clamp(-max, max)
            };
            assert_eq!(quantity.millis, expected("milli", MAX_MILLIS), "{case}");
            assert_eq!(
                quantity.units(),
                expected("units", i64::MAX.into()),
                "{case}"
            );
        }
    }

    #[test]
    fn extreme_exponents_and_lengths_are_clamped_or_rounded() {
        assert_eq!(millis("1e9223372036854775807"), MAX_MILLIS);
        assert_eq!(millis("1e-9223372036854775808"), 1);
        assert_eq!(millis("0e1000"), 0);
        assert_eq!(
            millis(&format!("1.{}1Ei", "0".repeat(10_000))),
            (1000 << 60) + 1
        );
    }

    #[test]
    fn a_request_needs_a_digit_and_no_minus() {
        for text in ["Gi", ".", "+", "e3", "-1", "-1m"] {
            assert!(Quantity::parse_request(text).is_err(), "{text}");
        }
        assert_eq!(Quantity::parse_request(".5"), Ok(Quantity { millis: 500 }));
    }

    #[test]
    fn random_decimals_equal_plain_integer_arithmetic() {
        let suffixes = [
            ("n", 1, 10_u128.pow(9)),
            ("m", 1, 1000),
            ("", 1, 1),
            ("M", 1_000_000, 1),
            ("Gi", 1 << 30, 1),
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let whole = rng.u128(..1_000_000);
            let fraction = rng.u128(..100_000);
            let (suffix, times, over) = rng.choice(suffixes).unwrap();
            let text = format!("{whole}.{fraction:05}{suffix}");
            let expected = ((whole * 100_000 + fraction) * 1000 * times).div_ceil(100_000 * over);
            assert_eq!(millis(&text), expected as i128, "{text}");
        }
    }
}
