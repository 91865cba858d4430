//! sprig's list and dict functions. `set`, `unset` and `merge` change their dict in place.

use super::Arity::{AtLeast, Exactly};
use super::{Args, Fields, Function, Host, Value, ok};
use crate::budget::Outcome;

pub(super) const ALL: &[Function] = &[
    ("list tuple", AtLeast(0), |_, a| list(a.0)),
    ("first", Exactly(1), |_, a| ok(a.list(0)?.first().cloned().unwrap_or_default())),
    ("last", Exactly(1), |_, a| ok(a.list(0)?.last().cloned().unwrap_or_default())),
    ("rest", Exactly(1), |_, a| list(a.list(0)?.iter().skip(1))),
    ("initial", Exactly(1), |_, a| list(a.list(0)?.iter().rev().skip(1).rev())),
    ("append push", Exactly(2), |_, a| list(a.list(0)?.iter().chain(a.from(1)))),
    ("prepend", Exactly(2), |_, a| list(a.from(1).iter().chain(a.list(0)?))),
    ("concat", AtLeast(0), |_, a| {
        list(&(0..a.0.len()).map(|at| a.list(at)).collect::<Outcome<Vec<_>>>()?.concat())
    }),
    ("reverse", Exactly(1), |_, a| list(a.list(0)?.iter().rev())),
    ("uniq", Exactly(1), |h, a| {
        let items = a.list(0)?;
        h.budget.spend(items.len().saturating_mul(items.len()))?;
        list(
            items
                .iter()
                .enumerate()
                .filter(|(at, item)| !items[..*at].contains(item))
                .map(|(_, item)| item),
        )
    }),
    ("without", AtLeast(1), |_, a| {
        list(a.list(0)?.iter().filter(|item| !a.from(1).contains(item)))
    }),
    ("has", Exactly(2), |_, a| ok(*a.at(1) != Value::Nil && a.list(1)?.contains(a.at(0)))),
    ("compact", Exactly(1), |_, a| list(a.list(0)?.iter().filter(|item| item.is_true()))),
    ("slice", AtLeast(1), |_, a| {
        let items = a.list(0)?;
        let bound = |at: usize, otherwise| {
            a.0.get(at).map_or(otherwise, |it| usize::try_from(it.to_int()).unwrap_or(usize::MAX))
        };
        if items.is_empty() {
            return Ok(Value::Nil);
        }
        list(items.get(bound(1, 0)..bound(2, items.len())).ok_or("the bounds are out of range")?)
    }),
    ("chunk", Exactly(2), |_, a| a.list(1)?.chunks(a.count(0)?.max(1)).map(list).collect()),
    ("dict", AtLeast(0), |_, a| {
        let pairs = a
            .0
            .chunks(2)
            .map(|pair| (pair[0].to_string().into(), pair.get(1).cloned().unwrap_or("".into())));
        Ok(Value::map(pairs))
    }),
    ("get", Exactly(2), |_, a| {
        ok(a.map(0)?.borrow().get(a.text(1)?).cloned().unwrap_or("".into()))
    }),
    ("hasKey", Exactly(2), |_, a| ok(a.map(0)?.borrow().contains_key(a.text(1)?))),
    ("set", Exactly(3), set),
    ("unset", Exactly(2), |_, a| {
        a.map(0)?.borrow_mut().remove(a.text(1)?);
        ok(a.at(0).clone())
    }),
    ("keys", AtLeast(0), |_, a| {
        Ok(maps(a, 0)?.into_iter().flat_map(Fields::into_keys).map(Value::Text).collect())
    }),
    ("values", Exactly(1), |_, a| list(a.map(0)?.borrow().values())),
    ("pluck", AtLeast(1), |_, a| {
        let key = a.text(0)?;
        list(maps(a, 1)?.iter().filter_map(|fields| fields.get(key)))
    }),
    ("pick", AtLeast(1), |_, a| keep(a, true)),
    ("omit", AtLeast(1), |_, a| keep(a, false)),
    ("dig", AtLeast(3), |_, a| {
        let (mut found, fallback) = (a.at(a.0.len() - 1).clone(), a.at(a.0.len() - 2));
        for position in 0..a.0.len() - 2 {
            let Some(next) = Args(&[found]).map(0)?.borrow().get(a.text(position)?).cloned() else {
                return ok(fallback.clone());
            };
            found = next;
        }
        ok(found)
    }),
    ("merge", AtLeast(1), |_, a| merge_all(a, false)),
    ("mergeOverwrite", AtLeast(1), |_, a| merge_all(a, true)),
];

fn list<'a>(items: impl IntoIterator<Item = &'a Value>) -> Outcome<Value> {
    ok(items.into_iter().cloned().collect::<Value>())
}

fn maps(arguments: Args<'_>, first: usize) -> Outcome<Vec<Fields>> {
    (first..arguments.0.len())
        .map(|position| Ok(arguments.map(position)?.borrow().clone()))
        .collect()
}

fn set(host: &mut Host<'_>, arguments: Args<'_>) -> Outcome<Value> {
    let (fields, key) = (arguments.map(0)?, arguments.text(1)?);
    fields.borrow_mut().insert(key.into(), arguments.at(2).clone());
    let result = Value::Map(fields.clone());
    // A dict that holds itself has no end, and would never be freed.
    result.weigh(&host.budget, 0).inspect_err(|_| _ = fields.borrow_mut().remove(key))?;
    Ok(result)
}

fn keep(arguments: Args<'_>, named: bool) -> Outcome<Value> {
    let fields = arguments.map(0)?.borrow().clone();
    let is_named = |key: &str| arguments.from(1).iter().any(|name| name.as_text() == Some(key));
    Ok(Value::map(fields.into_iter().filter(|(key, _)| is_named(key) == named)))
}

fn merge_all(arguments: Args<'_>, overwrite: bool) -> Outcome<Value> {
    let target = Value::Map(arguments.map(0)?);
    // Copies, so that the result shares nothing with its sources and cannot hold itself.
    let sources: Vec<_> = arguments.from(1).iter().map(Value::deep_copy).collect();
    for position in 0..sources.len() {
        merge(&target, Args(&sources).map(position)?.take(), overwrite);
    }
    Ok(target)
}

fn merge(target: &Value, source: Fields, overwrite: bool) {
    let Value::Map(fields) = target else { return };
    for (key, new) in source {
        let old = fields.borrow().get(&key).cloned().unwrap_or_default();
        match (&old, &new) {
            (Value::Map(_), Value::Map(inner)) => merge(&old, inner.take(), overwrite),
            _ if overwrite || !old.is_true() => _ = fields.borrow_mut().insert(key, new),
            _ => {}
        }
    }
}
