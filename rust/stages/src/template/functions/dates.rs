//! sprig's date functions, and the methods of a time. All times are shown in UTC.

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, TimeDelta};

use super::Arity::Exactly;
use super::{Args, Function, Host, Value, ok};
use crate::budget::Outcome;
use crate::units::{format_duration, parse_duration, time_at};

type Time = DateTime<FixedOffset>;

/// The parts of Go's reference time, each before any that is a prefix of it, and their strftime.
const LAYOUT: [(&str, &str); 29] = [
    ("January", "%B"),
    ("Jan", "%b"),
    ("Monday", "%A"),
    ("Mon", "%a"),
    ("MST", "UTC"),
    ("2006", "%Y"),
    ("Z07:00", "Z"),
    ("Z0700", "Z"),
    ("-07:00", "%:z"),
    ("-0700", "%z"),
    (".000000000", "%.9f"),
    (".000000", "%.6f"),
    (".000", "%.3f"),
    (".999999999", "%.f"),
    ("002", "%j"),
    ("01", "%m"),
    ("02", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
    ("15", "%H"),
    ("_2", "%e"),
    ("1", "%-m"),
    ("2", "%-d"),
    ("3", "%-I"),
    ("PM", "%p"),
    ("pm", "%P"),
    ("%", "%%"),
];

pub(super) const ALL: &[Function] = &[
    ("now", Exactly(0), |h, _| Ok(Value::Time(time_at(h.facts.now)))),
    ("date", Exactly(2), |h, a| format(time_or_now(h, a.at(1)), a.text(0)?)),
    ("dateInZone date_in_zone", Exactly(3), |h, a| match a.text(2)? {
        "" | "UTC" | "Local" => format(time_or_now(h, a.at(1)), a.text(0)?),
        _ => Err("the only zone is UTC".into()),
    }),
    ("htmlDate", Exactly(1), |h, a| format(time_or_now(h, a.at(0)), "2006-01-02")),
    ("dateModify date_modify", Exactly(2), |_, a| {
        let seconds = parse_duration(a.text(0)?).ok_or("not a duration")?;
        shift(time(a.at(1))?, (seconds * 1e9).round() as i64)
    }),
    ("toDate", Exactly(2), |_, a| {
        parse(a.text(0)?, a.text(1)?)
            .map(Value::Time)
            .ok_or_else(|| "the text does not fit the layout".into())
    }),
    ("unixEpoch", Exactly(1), |_, a| ok(time(a.at(0))?.timestamp().to_string())),
    ("ago", Exactly(1), |h, a| {
        ok(format_duration(
            (time_at(h.facts.now) - time_or_now(h, a.at(0))).as_seconds_f64().round() as i64,
        ))
    }),
    ("duration", Exactly(1), |_, a| ok(format_duration(a.at(0).to_int()))),
];

pub(in crate::template) fn time_method(
    time: Time,
    name: &str,
    arguments: &[Value],
) -> Outcome<Value> {
    match (name, arguments.len()) {
        ("UTC" | "Local", 0) => Ok(Value::Time(time)),
        ("Unix", 0) => ok(time.timestamp()),
        ("UnixMilli", 0) => ok(time.timestamp_millis()),
        ("UnixNano", 0) => ok(time.timestamp_nanos_opt().unwrap_or_default()),
        ("Format", 1) => format(time, Args(arguments).text(0)?),
        ("Add", 1) => shift(time, Args(arguments).int(0)?),
        _ => Err(format!("a time has no method {name} with {} arguments", arguments.len())),
    }
}

fn time(value: &Value) -> Outcome<Time> {
    if let Value::Time(time) = value { Ok(*time) } else { value.mismatch("a time") }
}

fn time_or_now(host: &Host<'_>, value: &Value) -> Time {
    match value {
        Value::Time(time) => *time,
        Value::Int(seconds) => time_at(*seconds as f64),
        _ => time_at(host.facts.now),
    }
}

fn shift(time: Time, nanoseconds: i64) -> Outcome<Value> {
    let shifted = time.checked_add_signed(TimeDelta::nanoseconds(nanoseconds));
    shifted.map(Value::Time).ok_or_else(|| "the time is out of range".into())
}

fn strftime(mut layout: &str) -> String {
    let mut pattern = String::new();
    while let Some(first) = layout.chars().next() {
        let literal = &layout[..first.len_utf8()];
        let (part, code) = LAYOUT
            .into_iter()
            .find(|(part, _)| layout.starts_with(part))
            .unwrap_or((literal, literal));
        pattern.push_str(code);
        layout = &layout[part.len()..];
    }
    pattern
}

fn format(time: Time, layout: &str) -> Outcome<Value> {
    ok(time.to_utc().format(&strftime(layout)).to_string())
}

fn parse(layout: &str, text: &str) -> Option<Time> {
    let pattern = strftime(layout);
    let zoned =
        DateTime::parse_from_rfc3339(text).or_else(|_| DateTime::parse_from_str(text, &pattern));
    zoned.ok().or_else(|| {
        let day = || NaiveDate::parse_from_str(text, &pattern).map(NaiveDateTime::from);
        let plain = NaiveDateTime::parse_from_str(text, &pattern).or_else(|_| day());
        Some(plain.ok()?.and_utc().fixed_offset())
    })
}
