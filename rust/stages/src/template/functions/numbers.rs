//! sprig's arithmetic. Integers wrap around, as Go's do.

use super::Arity::{AtLeast, Exactly};
use super::{Args, Function, Host, Value, ok};
use crate::budget::{Outcome, VALUE_BYTES};

pub(super) const ALL: &[Function] = &[
    ("int int64", Exactly(1), |_, a| ok(a.at(0).to_int())),
    ("atoi", Exactly(1), |_, a| ok(a.text(0)?.parse::<i64>().unwrap_or(0))),
    ("float64", Exactly(1), |_, a| ok(a.at(0).to_float())),
    ("add", AtLeast(0), |_, a| integers(a, i64::wrapping_add)),
    ("add1", Exactly(1), |_, a| ok(a.at(0).to_int().wrapping_add(1))),
    ("sub", Exactly(2), |_, a| integers(a, i64::wrapping_sub)),
    ("mul", AtLeast(1), |_, a| integers(a, i64::wrapping_mul)),
    ("div", Exactly(2), |_, a| divide(a, i64::checked_div)),
    ("mod", Exactly(2), |_, a| divide(a, i64::checked_rem)),
    ("max biggest", AtLeast(1), |_, a| integers(a, i64::max)),
    ("min", AtLeast(1), |_, a| integers(a, i64::min)),
    ("addf", AtLeast(0), |_, a| floats(a, |x, y| x + y)),
    ("add1f", Exactly(1), |_, a| ok(a.at(0).to_float() + 1.0)),
    ("subf", AtLeast(1), |_, a| floats(a, |x, y| x - y)),
    ("mulf", AtLeast(1), |_, a| floats(a, |x, y| x * y)),
    ("divf", AtLeast(1), |_, a| floats(a, |x, y| x / y)),
    ("maxf", AtLeast(1), |_, a| floats(a, f64::max)),
    ("minf", AtLeast(1), |_, a| floats(a, f64::min)),
    ("floor", Exactly(1), |_, a| ok(a.at(0).to_float().floor())),
    ("ceil", Exactly(1), |_, a| ok(a.at(0).to_float().ceil())),
    ("round", AtLeast(2), |_, a| {
        let scale = 10_f64.powf(a.int(1)? as f64);
        ok((a.at(0).to_float() * scale).round() / scale)
    }),
    ("randInt", Exactly(2), |h, a| match a.int(0)?..a.int(1)? {
        range if range.is_empty() => Err("the range is empty".into()),
        range => ok(h.random.i64(range)),
    }),
    ("until", Exactly(1), |h, a| {
        Ok(steps(h, 0, a.int(0)?, a.int(0)?.signum())?.into_iter().collect())
    }),
    ("untilStep", Exactly(3), |h, a| {
        Ok(steps(h, a.int(0)?, a.int(1)?, a.int(2)?)?.into_iter().collect())
    }),
    ("seq", AtLeast(1), |h, a| {
        let (first, last) = (if a.0.len() > 1 { a.int(0)? } else { 1 }, a.int(a.0.len() - 1)?);
        let direction = if last < first { -1 } else { 1 };
        let numbers = steps(
            h,
            first,
            last.saturating_add(direction),
            if a.0.len() > 2 { a.int(1)? } else { direction },
        )?;
        ok(numbers.iter().map(i64::to_string).collect::<Vec<_>>().join(" "))
    }),
];

fn integers(arguments: Args<'_>, combine: fn(i64, i64) -> i64) -> Outcome<Value> {
    ok(arguments.0.iter().map(Value::to_int).reduce(combine).unwrap_or(0))
}

fn divide(arguments: Args<'_>, by: fn(i64, i64) -> Option<i64>) -> Outcome<Value> {
    ok(by(arguments.at(0).to_int(), arguments.at(1).to_int()).ok_or("division by zero")?)
}

/// sprig computes in decimal, so that 0.1 + 0.2 is 0.3. Fifteen digits give the same.
fn floats(arguments: Args<'_>, combine: fn(f64, f64) -> f64) -> Outcome<Value> {
    let result = arguments.0.iter().map(Value::to_float).reduce(combine).unwrap_or(0.0);
    if !result.is_finite() {
        return Err("the result is not a number".into());
    }
    ok(format!("{result:.14e}").parse().unwrap_or(result))
}

fn steps(host: &Host<'_>, from: i64, until: i64, step: i64) -> Outcome<Vec<i64>> {
    if step == 0 || (until > from) != (step > 0) {
        return Ok(Vec::new());
    }
    let count = from.abs_diff(until).div_ceil(step.unsigned_abs()) as usize;
    host.budget.spend(count.saturating_mul(VALUE_BYTES))?;
    Ok(std::iter::successors(Some(from), |it| it.checked_add(step)).take(count).collect())
}
