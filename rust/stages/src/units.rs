//! Go's durations and times, and Kubernetes quantities.

use chrono::{DateTime, FixedOffset, Timelike, Utc};

const NANOSECONDS: [(&str, f64); 8] = [
    ("ns", 1.0),
    ("us", 1e3),
    ("\u{b5}s", 1e3),
    ("\u{3bc}s", 1e3),
    ("ms", 1e6),
    ("s", 1e9),
    ("m", 6e10),
    ("h", 3.6e12),
];

fn is_numeric(character: char) -> bool {
    character.is_ascii_digit() || character == '.'
}

/// The seconds in a duration such as `-1h30m`.
pub(crate) fn parse_duration(text: &str) -> Option<f64> {
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0.0);
    }
    let mut total = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|it| !is_numeric(it))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        total += number.parse::<f64>().ok()? * NANOSECONDS.iter().find(|it| it.0 == unit)?.1;
        if tail.is_empty() {
            return (total <= i64::MAX as f64).then_some(sign * total / 1e9);
        }
        rest = tail;
    }
}

/// Whole seconds as Go prints them: `1h2m3s`.
pub(crate) fn format_duration(seconds: i64) -> String {
    let (sign, all) = (if seconds < 0 { "-" } else { "" }, seconds.unsigned_abs());
    match (all / 3600, all / 60 % 60, all % 60) {
        (0, 0, s) => format!("{sign}{s}s"),
        (0, m, s) => format!("{sign}{m}m{s}s"),
        (h, m, s) => format!("{sign}{h}h{m}m{s}s"),
    }
}

pub(crate) fn parse_quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(|it: char| it.is_ascii_alphabetic());
    let factor = match &text.as_bytes()[number.len()..] {
        [] => 1.0,
        [letter, b'i'] => 1024_f64.powf(b" KMGTPE".iter().position(|it| it == letter)? as f64),
        [letter] => 1000_f64.powf(b"num kMGTPE".iter().position(|it| it == letter)? as f64 - 3.0),
        _ => return None,
    };
    // Rounded to billionths, so that 100m equals 0.1.
    Some((number.parse::<f64>().ok()? * factor * 1e9).round() / 1e9)
}

pub(crate) fn time_at(seconds: f64) -> DateTime<FixedOffset> {
    let time = DateTime::<Utc>::from_timestamp_micros((seconds * 1e6).round() as i64);
    time.unwrap_or_default().fixed_offset()
}

pub(crate) fn seconds_of(time: DateTime<FixedOffset>) -> f64 {
    time.timestamp_micros() as f64 / 1e6
}

/// Go's `RFC3339Nano`, which drops trailing zeros.
pub(crate) fn format_time(time: DateTime<FixedOffset>) -> String {
    let fraction = format!(".{:09}", time.nanosecond());
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{}{fraction}Z", time.to_utc().format("%Y-%m-%dT%H:%M:%S"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_follow_go() {
        assert_eq!(parse_duration("1h30m"), Some(5400.0));
        assert_eq!(parse_duration("-1.5s"), Some(-1.5));
        assert_eq!(parse_duration("0"), Some(0.0));
        for bad in ["", "5", "s", "1d", "1s5", "1..s", "-", "9999999h"] {
            assert_eq!(parse_duration(bad), None, "{bad}");
        }
    }

    #[test]
    fn quantities_compare_by_value() {
        assert_eq!(parse_quantity("100m"), parse_quantity("0.1"));
        assert_eq!(parse_quantity("1Gi"), Some(1_073_741_824.0));
        assert_eq!(parse_quantity("1e3"), parse_quantity("1k"));
        assert_eq!(parse_quantity("1GB"), None);
    }
}
