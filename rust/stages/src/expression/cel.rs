//! CEL, with kwok's functions, and with calls woven in that hold it to the budget.

use std::sync::{Arc, LazyLock, Mutex};

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::extractors::{Arguments, This};
use cel::objects::Key;
use cel::{Context, Env, ExecutionError, IdedExpr, ResolveResult, Value};
use fastrand::Rng;

use super::{Scalar, cel_typed};
use crate::budget::{Budget, Outcome, VALUE_BYTES, contained, deeper};
use crate::units::{parse_quantity, seconds_of, time_at};

static ENVIRONMENT: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(Env::default().with_optional_support(true).with_stdlib()));

const FUNCTIONS: &str = "size contains startsWith endsWith matches string bytes double int uint bool \
    dyn type duration timestamp getFullYear getMonth getDayOfYear getDayOfMonth getDate getDayOfWeek \
    getHours getMinutes getSeconds getMilliseconds Now Rand SinceSecond UnixSecond Quantity";
/// These ask a pod or a node for a figure that the caller has put under its key `@figures`.
const FIGURES: &str = "Usage CumulativeUsage StartedContainersTotal startedContainersTotal";
const TYPES: &str = "bool bytes double int uint string list map type null_type google";

pub(super) struct Program {
    expression: IdedExpr,
    typed: bool,
    /// The object's fields that are variables. With none, the whole object is `self`.
    variables: Vec<String>,
}

/// The variables and the functions.
pub(super) struct Scope {
    context: Context<'static, 'static>,
    budget: Arc<Mutex<Budget>>,
}

impl Program {
    pub fn compile(source: &str, typed: bool, variables: Vec<String>) -> Outcome<Self> {
        let mut expression = cel::parser::Parser::new().parse(source).map_err(|errors| {
            format!("not valid CEL: {}", errors.to_string().lines().next().unwrap_or_default())
        })?;
        let mut bound = if variables.is_empty() { vec!["self".into()] } else { variables.clone() };
        instrument(&mut expression, typed, &mut bound, 0)?;
        Ok(Self { expression, typed, variables })
    }

    pub fn scope(&self, object: &serde_json::Value, now: f64, seed: u64) -> Scope {
        let mut context = Context::with_env(ENVIRONMENT.clone());
        if self.variables.is_empty() {
            context.add_variable_from_value("self", cel_typed::convert(object, "", self.typed));
        }
        for name in &self.variables {
            let value = cel_typed::convert(&object[name], "", self.typed);
            context.add_variable_from_value(name, value);
        }
        let (budget, random) =
            (Arc::new(Mutex::new(Budget::default())), Mutex::new(Rng::with_seed(!seed)));
        let meter = budget.clone();
        let added = [
            context.add_function("Now", move || -> ResolveResult {
                Ok(Value::Timestamp(time_at(now)))
            }),
            context.add_function("Rand", move || random.lock().map_or(0.0, |mut it| it.f64())),
            context.add_function("UnixSecond", |This(time): This<Value>| {
                unix_second(&time).map(Value::Float)
            }),
            context.add_function("SinceSecond", move |This(object): This<Value>| {
                unix_second(&cel_typed::creation_time(&object))
                    .map(|created| Value::Float(now - created))
            }),
            context.add_function("Quantity", |This(text): This<Arc<String>>| {
                parse_quantity(&text).map(Value::Float).ok_or_else(|| failure("not a quantity"))
            }),
            context.add_function("_figure", |Arguments(given): Arguments| figure(&given)),
            context.add_function("_times", |Arguments(pair): Arguments| {
                cel_typed::scale(&pair, false)
            }),
            context
                .add_function("_over", |Arguments(pair): Arguments| cel_typed::scale(&pair, true)),
            context.add_function("_weigh", move |value: Value| {
                let budget = meter.lock().map_err(failure)?;
                weigh(&value, &budget, 0).map(|()| value).map_err(failure)
            }),
        ];
        debug_assert!(added.iter().all(Result::is_ok));
        Scope { context, budget }
    }

    pub fn run(&self, scope: &Scope) -> Outcome<Scalar> {
        let result = contained(|| {
            scope.context.resolve(&self.expression).map_err(|error| error.to_string())
        });
        // `||` and `exists` swallow errors, the budget's among them.
        let used = scope.budget.lock().map(|mut it| std::mem::take(&mut *it)).unwrap_or_default();
        used.step(0).and(used.spend(0))?;
        Ok(match result? {
            Value::Bool(truth) => Scalar::Bool(truth),
            Value::Int(number) => Scalar::Int(number),
            Value::UInt(number) => Scalar::Int(number.cast_signed()),
            Value::Float(number) => Scalar::Float(number),
            Value::String(text) => Scalar::Text(text.to_string()),
            Value::Duration(duration) => Scalar::Seconds(duration.as_seconds_f64()),
            _ => Scalar::Other,
        })
    }
}

fn failure(reason: impl ToString) -> ExecutionError {
    ExecutionError::function_error("kwokfast", reason)
}

fn unix_second(time: &Value) -> Result<f64, ExecutionError> {
    if let Value::Timestamp(time) = time {
        Ok(seconds_of(*time))
    } else {
        Err(failure("not a time"))
    }
}

/// Takes an object, and then the words of its figure's key.
fn figure(given: &[Value]) -> ResolveResult {
    let field = |value: &Value, name: &str| match value {
        Value::Map(map) => map.get(&Key::from(name)).cloned(),
        _ => None,
    };
    let words = given.iter().skip(1).map(|word| match word {
        Value::String(text) => Ok(text.as_str()),
        _ => Err(failure("an argument is not a string")),
    });
    let key = words.collect::<Result<Vec<_>, _>>()?.join(" ");
    let figures = given.first().and_then(|object| field(object, "@figures"));
    figures.and_then(|it| field(&it, &key)).ok_or_else(|| failure(format!("no figure: {key}")))
}

/// Turns `a.Usage(b)` into `_figure(a, "Usage", b)`, and kwok's older names into today's.
fn rewrite_kwoks_calls(call: &mut CallExpr, known: impl Fn(&str, &str) -> bool) {
    let with_id = |expr| IdedExpr { id: 0, expr };
    if call.func_name == "now" {
        call.func_name = "Now".into();
    } else if known(FIGURES, &call.func_name) {
        let mut name = std::mem::replace(&mut call.func_name, "_figure".into());
        name[..1].make_ascii_uppercase();
        let mut object = call.target.take().map(|it| *it);
        if name == "StartedContainersTotal" {
            // It is given the node or its name, and only the page's own node is known.
            (object, call.args) = (Some(with_id(Expr::Ident("node".into()))), Vec::new());
        }
        let name = with_id(Expr::Literal(LiteralValue::String(name.into())));
        call.args.splice(0..0, object.into_iter().chain([name]));
    }
}

fn weigh(value: &Value, budget: &Budget, depth: usize) -> Outcome<()> {
    budget.step(usize::from(depth <= 1))?;
    budget.spend(VALUE_BYTES)?;
    match value {
        Value::String(text) => budget.spend(text.len()),
        Value::Bytes(bytes) => budget.spend(bytes.len()),
        Value::List(items) => items.iter().try_for_each(|item| weigh(item, budget, deeper(depth)?)),
        Value::Map(map) => {
            map.map.values().try_for_each(|item| weigh(item, budget, deeper(depth)?))
        }
        _ => Ok(()),
    }
}

fn wrap_in_weigh(node: &mut IdedExpr) {
    let args = vec![std::mem::take(node)];
    node.expr = Expr::Call(CallExpr { func_name: "_weigh".into(), target: None, args });
}

/// Refuses unknown names, and weighs every range that is looped over and every sum.
fn instrument(
    node: &mut IdedExpr,
    typed: bool,
    bound: &mut Vec<String>,
    depth: usize,
) -> Outcome<()> {
    let known = |names: &str, name: &str| names.split_whitespace().any(|it| it == name);
    let outer = bound.len();
    if let (Expr::Call(call), true) = (&mut node.expr, bound[0] != "self") {
        rewrite_kwoks_calls(call, known);
    }
    let children: Vec<&mut IdedExpr> = match &mut node.expr {
        Expr::Ident(name) if !bound.contains(name) && !known(TYPES, name) => {
            return Err(format!("unknown name {name:?}; expected `{}`", bound.join("`, `")));
        }
        Expr::Call(call)
            if call.func_name.starts_with(char::is_alphabetic)
                && !known(FUNCTIONS, &call.func_name) =>
        {
            return Err(format!("unknown function {:?}", call.func_name));
        }
        Expr::Call(call) => call.args.iter_mut().chain(call.target.as_deref_mut()).collect(),
        Expr::Select(select) => vec![&mut select.operand],
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => (map.entries.iter_mut())
            .flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(pair) => vec![&mut pair.key, &mut pair.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            })
            .collect(),
        Expr::Comprehension(it) => {
            bound.extend(
                [it.iter_var.clone(), it.accu_var.clone()].into_iter().chain(it.iter_var2.clone()),
            );
            vec![&mut it.iter_range, &mut it.loop_cond, &mut it.loop_step]
        }
        _ => Vec::new(),
    };
    children.into_iter().try_for_each(|child| instrument(child, typed, bound, deeper(depth)?))?;
    bound.truncate(outer);
    match &mut node.expr {
        Expr::Comprehension(it) => wrap_in_weigh(&mut it.iter_range),
        Expr::Call(call) if call.func_name == operators::ADD => {
            // The library knows its own accumulators by their shape, so those stay as they are.
            match &call.args[0].expr {
                Expr::Ident(name) if name.starts_with(['@', '_']) => {
                    if let Expr::List(appended) = &mut call.args[1].expr {
                        appended.elements.iter_mut().for_each(wrap_in_weigh);
                    }
                }
                _ => wrap_in_weigh(node),
            }
        }
        Expr::Call(call) if call.func_name == operators::MULTIPLY => {
            call.func_name = "_times".into();
        }
        Expr::Call(call) if call.func_name == operators::DIVIDE => call.func_name = "_over".into(),
        Expr::Select(_) if typed => cel_typed::default_to_zero(node),
        _ => {}
    }
    Ok(())
}
