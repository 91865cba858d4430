//! Go's own functions, and sprig's for defaults and types.

use std::cmp::Ordering;
use std::sync::LazyLock;

use super::Arity::{AtLeast, Exactly};
use super::{Args, Function, Host, Value, ok};
use crate::budget::Outcome;

pub(super) const ALL: &[Function] = &[
    ("not", Exactly(1), |_, a| ok(!a.at(0).is_true())),
    ("len", Exactly(1), |_, a| {
        a.at(0).len().map_or_else(
            || a.at(0).mismatch("a list, map or string"),
            |it| ok(it.cast_signed() as i64),
        )
    }),
    ("index", AtLeast(1), |_, a| {
        a.from(1).iter().try_fold(a.at(0).clone(), |item, key| index(&item, key))
    }),
    ("eq", AtLeast(2), |_, a| equals_any(a).map(Value::Bool)),
    ("ne", Exactly(2), |_, a| ok(!equals_any(a)?)),
    ("lt", Exactly(2), |_, a| ok(order(a)?.is_lt())),
    ("le", Exactly(2), |_, a| ok(order(a)?.is_le())),
    ("gt", Exactly(2), |_, a| ok(order(a)?.is_gt())),
    ("ge", Exactly(2), |_, a| ok(order(a)?.is_ge())),
    ("print", AtLeast(0), |_, a| ok(print(a))),
    ("println", AtLeast(0), |_, a| {
        ok(a.0.iter().map(Value::to_string).collect::<Vec<_>>().join(" ") + "\n")
    }),
    ("printf", AtLeast(1), printf),
    ("html", AtLeast(0), |_, a| ok(gotmpl::html_escape(&print(a)))),
    ("js", AtLeast(0), |_, a| ok(gotmpl::js_escape(&print(a)))),
    ("urlquery", AtLeast(0), |_, a| ok(gotmpl::url_encode(&print(a)))),
    ("default", AtLeast(1), |_, a| {
        ok(a.0.get(1).filter(|it| it.is_true()).unwrap_or(a.at(0)).clone())
    }),
    ("empty", Exactly(1), |_, a| ok(!a.at(0).is_true())),
    ("coalesce", AtLeast(0), |_, a| {
        ok(a.0.iter().find(|it| it.is_true()).cloned().unwrap_or_default())
    }),
    ("all", AtLeast(0), |_, a| ok(a.0.iter().all(Value::is_true))),
    ("any", AtLeast(0), |_, a| ok(a.0.iter().any(Value::is_true))),
    ("ternary", Exactly(3), |_, a| match a.at(2) {
        Value::Bool(truth) => ok(a.at(usize::from(!truth)).clone()),
        other => other.mismatch("true or false"),
    }),
    ("fail", Exactly(1), |_, a| Err(a.text(0)?.chars().take(300).collect())),
    ("kindOf", Exactly(1), |_, a| ok(a.at(0).kind())),
    ("kindIs", Exactly(2), |_, a| ok(a.text(0)? == a.at(1).kind())),
    ("typeOf", Exactly(1), |_, a| ok(type_name(a.at(0)))),
    ("typeIs typeIsLike", Exactly(2), |_, a| ok(a.text(0)? == type_name(a.at(1)))),
    ("deepEqual", Exactly(2), |_, a| ok(a.at(0) == a.at(1))),
    ("deepCopy", Exactly(1), |_, a| ok(a.at(0).deep_copy())),
];

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Nil => "<nil>",
        Value::Number(_) => "json.Number",
        Value::List(_) => "[]interface {}",
        Value::Map(_) => "map[string]interface {}",
        Value::Time(_) => "time.Time",
        other => other.kind(),
    }
}

fn index(item: &Value, key: &Value) -> Outcome<Value> {
    let found = match (item, key) {
        (Value::Map(fields), Value::Text(key)) => {
            return ok(fields.borrow().get(key).cloned().unwrap_or_default());
        }
        (Value::List(items), Value::Int(at)) => {
            usize::try_from(*at).ok().and_then(|at| items.get(at).cloned())
        }
        (Value::Text(text), Value::Int(at)) => usize::try_from(*at)
            .ok()
            .and_then(|at| text.as_bytes().get(at))
            .map(|byte| i64::from(*byte).into()),
        (Value::Map(_), _) => return key.mismatch("a string key"),
        (Value::List(_) | Value::Text(_), _) => return key.mismatch("an integer position"),
        _ => return item.mismatch("a list, map or string"),
    };
    found.ok_or_else(|| format!("index out of range: {key}"))
}

fn equals_any(arguments: Args<'_>) -> Outcome<bool> {
    let first = arguments.at(0);
    for other in arguments.from(1) {
        let equal = match (first, other) {
            (Value::Nil, _) | (_, Value::Nil) | (Value::Bool(_), Value::Bool(_)) => first == other,
            _ => order(Args(&[first.clone(), other.clone()]))?.is_eq(),
        };
        if equal {
            return Ok(true);
        }
    }
    Ok(false)
}

fn order(arguments: Args<'_>) -> Outcome<Ordering> {
    match (arguments.at(0), arguments.at(1)) {
        (Value::Int(left), Value::Int(right)) => Ok(left.cmp(right)),
        (Value::Float(left), Value::Float(right)) => Ok(left.total_cmp(right)),
        (Value::Text(left) | Value::Number(left), Value::Text(right) | Value::Number(right)) => {
            Ok(left.cmp(right))
        }
        (Value::Number(_), _) | (_, Value::Number(_)) => {
            Err("an object's numbers compare as strings; convert one with `int` first".into())
        }
        (left, right) => Err(format!("cannot compare {} with {}", left.kind(), right.kind())),
    }
}

/// A space goes between neighbours of which neither is a string.
fn print(arguments: Args<'_>) -> String {
    let mut text = String::new();
    for (position, value) in arguments.0.iter().enumerate() {
        if position > 0 && value.as_text().or(arguments.at(position - 1).as_text()).is_none() {
            text.push(' ');
        }
        text.push_str(&value.to_string());
    }
    text
}

/// gotmpl has Go's verbs, and offers them only through a template.
fn printf(host: &mut Host<'_>, arguments: Args<'_>) -> Outcome<Value> {
    static CALLERS: LazyLock<Vec<gotmpl::Template>> = LazyLock::new(|| {
        let sources = (0..32).scan(String::from("{{printf"), |call, position| {
            *call = format!("{call} (index . {position})");
            Some(format!("{call}}}}}"))
        });
        sources.filter_map(|source| gotmpl::Template::new("").parse(&source).ok()).collect()
    });
    let widest = arguments.0.iter().map(|it| it.to_string().len()).max().unwrap_or(0);
    let largest =
        arguments.0.iter().map(|it| it.to_int().unsigned_abs() as usize).max().unwrap_or(0);
    for verb in arguments.text(0)?.split('%').skip(1) {
        let flags = verb.split(char::is_alphabetic).next().unwrap_or_default();
        let widths =
            flags.split(|it: char| !it.is_ascii_digit()).filter(|digits| !digits.is_empty());
        let padding = widths.map(|digits| digits.parse().unwrap_or(usize::MAX)).max().unwrap_or(0);
        host.budget.spend(padding.max(widest).max(if flags.contains('*') {
            largest
        } else {
            0
        }))?;
    }
    let caller = CALLERS.get(arguments.0.len() - 1).ok_or("takes at most 32 arguments")?;
    let values = gotmpl::Value::List(arguments.0.iter().map(for_gotmpl).collect());
    caller.execute_to_string(&values).map(Value::from).map_err(|error| error.to_string())
}

fn for_gotmpl(value: &Value) -> gotmpl::Value {
    match value {
        Value::Nil => gotmpl::Value::Nil,
        Value::Bool(truth) => gotmpl::Value::Bool(*truth),
        Value::Int(number) => gotmpl::Value::Int(*number),
        Value::Float(number) => gotmpl::Value::Float(*number),
        Value::List(items) => gotmpl::Value::List(items.iter().map(for_gotmpl).collect()),
        other => gotmpl::Value::String(other.to_string().into()),
    }
}
