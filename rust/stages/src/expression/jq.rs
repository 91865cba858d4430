//! jq, through jaq, with gojq's extras added and everything that reaches outside removed.

use jaq_core::load::parse::{Def, Term};
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Filter, Vars};
use jaq_json::{Num, Val};
use serde_json::Value;

use super::Scalar;
use super::jq_meter::{self, Meter, Metered};
use crate::budget::{Outcome, contained};

const MAIN: &str = "_main";
const REMOVED: [&str; 11] = [
    "env",
    "halt",
    "halt_error",
    "debug",
    "debug_empty",
    "stderr",
    "stderr_empty",
    "now",
    "range",
    "localtime",
    "strflocaltime",
];
/// The native `range` would escape the count of steps, and jaq's `join` prints nulls.
const EARLY: &str = r"
    def range($from; $to; $by):
        def up: if . < $to then ., (. + $by | up) else {}[] end;
        def down: if . > $to then ., (. + $by | down) else {}[] end;
        $from | if $by > 0 then up elif $by < 0 then down else {}[] end;
    def range($from; $to): range($from; $to; 1);
    def range($to): range(0; $to; 1);
";
const LATE: &str = r#"
    def env: {};
    def debug: .;
    def join($glue): reduce .[] as $item (null;
        (if . == null then "" else . + $glue end) + ($item | if . == null then "" else tostring end)
    ) // "";
    def IN(source): . as $item | any(source; . == $item);
    def IN(items; source): any(items == source; .);
    def INDEX(items; key): reduce items as $item ({}; .[$item | key | tostring] = $item);
    def INDEX(key): INDEX(.[]; key);
    def leaf_paths: paths(scalars);
"#;

pub(super) struct Query(Filter<Metered>);

impl Query {
    pub fn compile(source: &str) -> Outcome<Self> {
        let arena = Arena::default();
        let file = |code| File { code, path: () };
        let Some(body) = load::parse(source, |parser| parser.term()) else {
            return Err(describe(source, Loader::new([]).load(&arena, file(source)).err()));
        };
        let own = |code| load::parse(code, |parser| parser.defs()).expect("our own jq parses");
        let library = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
        let kept = library.filter(|definition| !REMOVED.contains(&definition.name));
        let mut definitions: Vec<Def<&str, Term<&str>>> =
            own(EARLY).into_iter().chain(kept).chain(own(LATE)).collect();
        // As a definition, because only those can be handed over already parsed and metered.
        definitions.push(Def { name: MAIN, args: vec!["$ENV"], body });
        for definition in &mut definitions {
            jq_meter::instrument(&mut definition.body, 0)?;
        }
        let natives = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
        let natives =
            natives.filter(|native| !REMOVED.contains(&native.0)).chain(jq_meter::natives());
        let modules = Loader::new(definitions).load(&arena, file("_main({})"));
        let modules = modules.map_err(|errors| describe(source, Some(errors)))?;
        Compiler::default().with_funs(natives).compile(modules).map(Self).map_err(|errors| {
            let mut unknown = errors.iter().flat_map(|(_, names)| names);
            unknown.next().map_or_else(String::new, |(name, kind)| {
                format!("unknown {} {name:?}", kind.as_str())
            })
        })
    }

    /// The results that are not null.
    pub fn run(&self, input: Val, now: f64) -> Outcome<Vec<Scalar>> {
        let meter = Meter::new(now);
        contained(|| {
            let context = Ctx::<Metered>::new((&self.0.lut, &meter).into(), Vars::new([]));
            let mut scalars = Vec::new();
            for result in self.0.id.run((context, input)) {
                match result.map_err(jaq_core::Exn::get_err) {
                    Ok(Val::Null) => {}
                    Ok(value) => scalars.push(scalar(&value, &meter)?),
                    Err(Err(_)) => return Err("it halted".to_owned()),
                    Err(Ok(error)) => {
                        let message = error.to_string();
                        // Everyday Stages rely on this error, to mean "not there yet".
                        let absent = message.starts_with("cannot use null as iterable");
                        return if absent { Ok(Vec::new()) } else { Err(message) };
                    }
                }
            }
            Ok(scalars)
        })
    }
}

fn scalar(value: &Val, meter: &Meter) -> Outcome<Scalar> {
    Ok(match value {
        Val::Bool(truth) => Scalar::Bool(*truth),
        Val::Num(Num::Int(number)) => Scalar::Int(*number as i64),
        Val::Num(number) => number.to_string().parse().map_or(Scalar::Other, Scalar::Float),
        Val::TStr(bytes) => {
            meter.budget.spend(bytes.len())?;
            Scalar::Text(String::from_utf8_lossy(bytes).into_owned())
        }
        _ => Scalar::Other,
    })
}

fn describe(source: &str, errors: Option<load::Errors<&str, ()>>) -> String {
    let found = errors.into_iter().flatten().find_map(|(_, error)| match error {
        load::Error::Lex(errors) => {
            errors.first().map(|(wanted, at)| (wanted.as_str().to_owned(), *at))
        }
        load::Error::Parse(errors) => {
            errors.first().map(|(wanted, at)| (wanted.as_str().to_owned(), *at))
        }
        load::Error::Io(_) => None,
    });
    match found {
        Some((wanted, "")) => format!("not valid jq: expected {wanted} at the end of {source:?}"),
        Some((wanted, at)) => format!("not valid jq: expected {wanted} at {at:?}"),
        None => "not valid jq: modules and imports are not allowed".into(),
    }
}

pub(super) fn convert(value: &Value, floats: bool) -> Val {
    match value {
        Value::Null => Val::Null,
        Value::Bool(truth) => Val::Bool(*truth),
        Value::Number(number) => Val::Num(match number.as_i64() {
            Some(whole) if !floats => Num::from_integral(whole),
            _ => Num::Float(number.as_f64().unwrap_or_default()),
        }),
        Value::String(text) => text.clone().into(),
        Value::Array(items) => items.iter().map(|item| convert(item, floats)).collect(),
        Value::Object(fields) => Val::obj(
            fields.iter().map(|(key, item)| (key.clone().into(), convert(item, floats))).collect(),
        ),
    }
}

/// The same, without the fields that lie off the way of these keys.
pub(super) fn convert_along(value: &Value, keys: &[String], floats: bool) -> Val {
    let (Value::Object(fields), [key, rest @ ..]) = (value, keys) else {
        return convert(value, floats);
    };
    let found = fields.get(key).map(|item| (key.clone().into(), convert_along(item, rest, floats)));
    Val::obj(found.into_iter().collect())
}
