//! Parsers for numeric flag values, which may be written `10000`, `10,000`, `10_000` or `10k`.

use std::num::{IntErrorKind, NonZeroUsize};
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex::Regex;

const GROUP_DIGIT_COUNT: usize = 3;

/// A whole number from 1 to `MAX`.
pub fn parse_count<T: From<NonZeroUsize>, const MAX: usize>(text: &str) -> Result<T, String> {
    let count: usize = parse_in_range(text, 1..=MAX as u64)?;
    NonZeroUsize::try_from(count).map(T::from).map_err(|error| error.to_string())
}

/// A whole number from 0 to `MAX`.
pub fn parse_integer<T: TryFrom<u64>, const MAX: u64>(text: &str) -> Result<T, String> {
    parse_in_range(text, 0..=MAX)
}

/// One value of a comma-separated list: a whole number from `MIN` to `MAX`.
pub fn parse_list_item<const MIN: usize, const MAX: usize>(text: &str) -> Result<usize, String> {
    // The list `10,000` would otherwise be the values 10 and 0.
    let digits = text.trim().trim_end_matches(char::is_alphabetic);
    if digits.len() == GROUP_DIGIT_COUNT && digits.starts_with('0') && digits.bytes().all(|byte| byte.is_ascii_digit())
    {
        return Err(format!(
            "`{digits}` looks like the end of a number such as 10,000, but here a comma separates the values of a \
             list; write 10_000 or 10k"
        ));
    }
    parse_in_range(text, MIN as u64..=MAX as u64)
}

/// A number that may have a fraction. Returns `None` if `text` is not a number, and an error for a misplaced comma.
pub fn parse_decimal(text: &str) -> Result<Option<f64>, String> {
    let numeral = Numeral::parse(text)?;
    let plain_text = numeral.map(|Numeral { integer, fraction, exponent }| format!("0{integer}.{fraction}e{exponent}"));
    Ok(plain_text.as_deref().unwrap_or(text.trim()).parse().ok())
}

fn parse_in_range<T: TryFrom<u64>>(text: &str, range: RangeInclusive<u64>) -> Result<T, String> {
    let expectation = format!("expected a whole number from {} to {}", range.start(), range.end());
    let numeral = Numeral::parse(text).map_err(|reason| format!("{reason}; {expectation}"))?;
    let Numeral { integer, fraction, exponent } = numeral.ok_or(&expectation)?;
    // `10.000` is ten in some countries and ten thousand in others.
    if exponent == 0 && !fraction.is_empty() {
        return Err(format!("a decimal point needs a suffix, as in 1.5k; {expectation}"));
    }
    let fraction = fraction.trim_end_matches('0');
    if fraction.len() > exponent {
        return Err(format!("the value has a fraction; {expectation}"));
    }
    let too_large = || format!("the value is too large; {expectation}");
    match format!("{integer}{fraction:0<exponent$}").parse::<u64>() {
        Ok(value) if range.contains(&value) => T::try_from(value).map_err(|_| too_large()),
        Ok(value) if value > *range.end() => Err(too_large()),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Err(too_large()),
        _ => Err(expectation),
    }
}

/// The decimal digits of a number without their separators, and the power of ten that its suffix stands for.
struct Numeral {
    integer: String,
    fraction: String,
    exponent: usize,
}

impl Numeral {
    /// Returns `None` if `text` is not a number, and an error for a misplaced comma.
    fn parse(text: &str) -> Result<Option<Self>, String> {
        static NUMERAL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^\+?([0-9][0-9,]*)(?:\.([0-9]+))? ?([kKmM]?)$").expect("the regex is valid"));
        static GROUPED: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^[1-9][0-9]{0,2}(,[0-9]{3})+$").expect("the regex is valid"));
        let text = text.trim().replace('_', "");
        let Some(captures) = NUMERAL.captures(&text) else { return Ok(None) };
        let [integer, fraction, suffix] = [1, 2, 3].map(|index| captures.get(index).map_or("", |part| part.as_str()));
        if integer.contains(',') && !GROUPED.is_match(integer) {
            return Err("a comma must separate groups of three digits, as in 10,000, and is neither a decimal point \
                        nor a list separator here"
                .into());
        }
        let exponent = match suffix {
            "" => 0,
            "k" | "K" => 3,
            _ => 6,
        };
        Ok(Some(Self { integer: integer.replace(',', ""), fraction: fraction.into(), exponent }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_u64(text: &str) -> Result<u64, String> {
        parse_integer::<u64, { u64::MAX }>(text)
    }

    #[test]
    fn accepts_each_notation() {
        for (text, expected) in [
            ("10000", 10_000),
            ("10,000", 10_000),
            ("10_000", 10_000),
            (" 10k ", 10_000),
            ("10 K", 10_000),
            ("1.5k", 1_500),
            ("1.0010k", 1_001),
            ("0.25M", 250_000),
            ("1,234,567", 1_234_567),
            ("+007", 7),
            ("0", 0),
            ("18,446,744,073,709,551,615", u64::MAX),
        ] {
            assert_eq!(parse_u64(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn explains_each_rejection() {
        for (texts, expected_reason) in [
            (&["1,5", "1,00", "1,0000", "1000,000", "0,500", "10,", "1,5k"][..], "groups of three digits"),
            (&["1.5", "10.000"], "a decimal point needs a suffix"),
            (&["1.2345k"], "has a fraction"),
            (&["18446744073709551616", "18446744073709552k", "99999999999999999999999M"], "too large"),
            (&["", "k", "-1", "1kk", "1e3", "ten", "١٠", ",100", "1.k"], "expected a whole number from 0 to"),
        ] {
            for text in texts {
                let error = parse_u64(text).unwrap_err();
                assert!(error.contains(expected_reason), "{text}: {error}");
            }
        }
    }

    #[test]
    fn a_count_has_both_bounds() {
        assert_eq!(parse_count::<usize, 1_000>("1k"), Ok(1_000));
        assert_eq!(parse_count::<usize, 1_000>("0").unwrap_err(), "expected a whole number from 1 to 1000");
        assert!(parse_count::<usize, 1_000>("1,001").unwrap_err().starts_with("the value is too large"));
    }

    #[test]
    fn a_list_item_is_not_a_group_of_thousands() {
        let parse_item = parse_list_item::<0, 1_000_000>;
        for (text, expected) in [("0", 0), (" 500", 500), ("10_000", 10_000), ("10k", 10_000), ("0.5k", 500)] {
            assert_eq!(parse_item(text), Ok(expected), "{text}");
        }
        for text in ["000", "050", "000k"] {
            assert!(parse_item(text).unwrap_err().contains("a comma separates the values of a list"), "{text}");
        }
    }

    #[test]
    fn a_decimal_keeps_its_fraction() {
        for (text, expected) in [("0.5", 0.5), (".5", 0.5), ("1e3", 1e3), ("2,500.5", 2_500.5), ("1.25k", 1_250.0)] {
            assert_eq!(parse_decimal(text), Ok(Some(expected)), "{text}");
        }
        assert_eq!(parse_decimal("fast"), Ok(None));
        assert!(parse_decimal("0,5").is_err());
    }
}
