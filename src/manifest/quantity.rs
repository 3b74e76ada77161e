//! Kubernetes' quantities, such as `1Gi` and `500m`, as numbers that can be compared.

use serde_json::Value;

/// In billionths, which is as fine as Kubernetes counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Quantity(u128);

impl Quantity {
    /// None for what is not a quantity, and for a negative one.
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Self::parse(text),
            Value::Number(number) => Self::parse(&number.to_string()),
            _ => None,
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('+').unwrap_or(text);
        let (number, suffix) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let place = |suffixes: &[&str]| (0_u8..).zip(suffixes).find(|(_, it)| **it == suffix).map(|(at, _)| at);
        let binary = place(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]);
        let exponent = match (binary, place(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"])) {
            (Some(_), _) => 0,
            (_, Some(at)) => 3 * i64::from(at) - 9,
            _ => suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(),
        };
        let exponent = exponent + 9 - i64::try_from(fraction.len()).ok()?;
        let scale = 10_u128.checked_pow(exponent.unsigned_abs().try_into().ok()?)?;
        let digits = digits.checked_mul(1 << (10 * binary.unwrap_or(0)))?;
        if exponent < 0 { Some(Self(digits.div_ceil(scale))) } else { digits.checked_mul(scale).map(Self) }
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Ordering::{Equal, Less};

    use super::*;
    use crate::testing::yaml;

    #[test]
    fn quantities_compare_by_value() {
        for (a, b, expected) in [
            ("1Gi", "1024Mi", Equal),
            ("1.5Gi", "1536Mi", Equal),
            ("1073741824", "1Gi", Equal),
            ("0.5", "500m", Equal),
            ("'1e3'", "1k", Equal),
            ("1E", "'1E18'", Equal),
            ("0.1n", "1n", Equal),
            ("1G", "1Gi", Less),
            ("9Gi", "10Gi", Less),
            ("900Gi", "1Ti", Less),
            ("7Ei", "8Ei", Less),
        ] {
            let [first, second] = [a, b].map(|text| Quantity::of(&yaml(text)).expect(text));
            assert_eq!(first.cmp(&second), expected, "{a} {b}");
        }
    }

    #[test]
    fn other_text_is_no_quantity() {
        for text in ["", "Gi", ".", "1GB", "1.2.3", "-1", "1 Gi", "1e", "1e99", "1e-2147483648", "1é"] {
            assert_eq!(Quantity::parse(text), None, "{text}");
        }
    }
}
