//! The functions that a template may call, one table per family.

mod builtin;
mod collections;
mod dates;
mod kwok;
mod numbers;
mod text;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use fastrand::Rng;

pub(super) use dates::time_method;

use super::value::{Fields, Value};
use super::{Facts, NodeImages};
use crate::budget::{Budget, Outcome};

/// What functions may use besides their arguments.
pub(super) struct Host<'a> {
    pub facts: &'a Facts,
    pub node_images: NodeImages<'a>,
    pub budget: Budget,
    pub random: Rng,
    pub needed_node: Option<String>,
}

/// A call's arguments. A piped value is the last.
#[derive(Clone, Copy)]
struct Args<'a>(&'a [Value]);

/// Its names, how many arguments it takes, and its body.
type Function = (&'static str, Arity, fn(&mut Host<'_>, Args<'_>) -> Outcome<Value>);

#[derive(Clone, Copy)]
enum Arity {
    Exactly(usize),
    AtLeast(usize),
}

static BY_NAME: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
    let tables = [builtin::ALL, kwok::ALL, text::ALL, numbers::ALL, collections::ALL, dates::ALL];
    let functions = tables.into_iter().flatten();
    functions.flat_map(|function| function.0.split(' ').map(move |name| (name, function))).collect()
});

/// sprig's `must` twins differ only in reporting errors, which all of ours do.
fn find(name: &str) -> Option<&'static Function> {
    BY_NAME.get(name).copied().or_else(|| {
        let (first, rest) = name.strip_prefix("must")?.split_at_checked(1)?;
        BY_NAME.get(&*(first.to_lowercase() + rest)).copied()
    })
}

pub(super) fn check_name(name: &str, kind: &str) -> Outcome<()> {
    match name {
        "and" | "or" => Ok(()),
        "env" | "expandenv" | "getHostByName" => Err(format!(
            "function {name:?} is not allowed: a Stage cannot reach outside its object"
        )),
        "NodeImages" if kind != "Node" => {
            Err("function \"NodeImages\" is only for Stages of nodes".into())
        }
        _ if find(name).is_none() => Err(format!("unknown function {name:?}")),
        _ if name.starts_with("PodIP") && kind != "Pod" => {
            Err(format!("function {name:?} is only for Stages of pods"))
        }
        _ => Ok(()),
    }
}

pub(super) fn call(name: &str, host: &mut Host<'_>, arguments: &[Value]) -> Outcome<Value> {
    let (_, arity, body) = find(name).ok_or_else(|| format!("{name} needs an argument"))?;
    let mut checked = || {
        match (*arity, arguments.len()) {
            (Arity::Exactly(wanted), got) if got != wanted => {
                return Err(format!("takes {wanted} arguments, got {got}"));
            }
            (Arity::AtLeast(wanted), got) if got < wanted => {
                return Err(format!("takes {wanted} or more arguments, got {got}"));
            }
            _ => {}
        }
        // These only look, and are given the whole object inside loops.
        if matches!(name, "index" | "len" | "not" | "default" | "empty" | "hasKey" | "get") {
            return body(host, Args(arguments));
        }
        arguments.iter().try_for_each(|argument| argument.weigh(&host.budget, 0))?;
        let result = body(host, Args(arguments))?;
        result.weigh(&host.budget, 0).map(|()| result)
    };
    checked().map_err(|problem| format!("{name}: {problem}"))
}

impl<'a> Args<'a> {
    fn at(self, position: usize) -> &'a Value {
        &self.0[position]
    }

    fn from(self, position: usize) -> &'a [Value] {
        &self.0[position..]
    }

    fn text(self, position: usize) -> Outcome<&'a str> {
        self.at(position).as_text().map_or_else(|| self.at(position).mismatch("a string"), Ok)
    }

    fn int(self, position: usize) -> Outcome<i64> {
        match self.at(position) {
            value @ (Value::Int(_) | Value::Number(_)) => Ok(value.to_int()),
            other => other.mismatch("an integer"),
        }
    }

    fn count(self, position: usize) -> Outcome<usize> {
        usize::try_from(self.int(position)?).map_err(|_| "the count is negative".into())
    }

    fn list(self, position: usize) -> Outcome<&'a [Value]> {
        if let Value::List(items) = self.at(position) {
            Ok(items)
        } else {
            self.at(position).mismatch("a list")
        }
    }

    /// A missing map counts as an empty one.
    fn map(self, position: usize) -> Outcome<Rc<RefCell<Fields>>> {
        match self.at(position) {
            Value::Map(fields) => Ok(fields.clone()),
            Value::Nil => Ok(Rc::default()),
            other => other.mismatch("a map"),
        }
    }
}

/// Wraps a result, so that table rows stay on one line.
#[allow(clippy::unnecessary_wraps)]
fn ok(value: impl Into<Value>) -> Outcome<Value> {
    Ok(value.into())
}
