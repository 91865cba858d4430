//! jq and CEL behind one face.

mod cel;
mod cel_typed;
mod jq;
mod jq_meter;
mod recent;

use std::cell::OnceCell;

use serde_json::Value;

use crate::budget::{Outcome, on_large_stack};
use crate::reach;

const MAX_LENGTH: usize = 4096;
const MAX_BRACKETS: usize = 32;

const NO_NUMBER: &str = "the result is neither a number nor a Quantity";

/// A result that can stand in a metric.
#[derive(Debug, Clone, PartialEq)]
pub enum Plain {
    /// A number, or a truth as 0 or 1.
    Number(f64),
    /// A string.
    Text(String),
}

/// What matters of one result.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Scalar {
    Text(String),
    Bool(bool),
    Int(i64),
    Float(f64),
    Seconds(f64),
    Other,
}

impl Scalar {
    /// The text that a selector's values are compared with.
    pub fn text(&self) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.clone()),
            Self::Bool(truth) => Some(truth.to_string()),
            Self::Int(number) => Some(number.to_string()),
            _ => None,
        }
    }
}

/// One object in the forms that the languages need, each made at most once.
pub(crate) struct Views<'a> {
    object: &'a Value,
    now: f64,
    seed: u64,
    jq: [OnceCell<jaq_json::Val>; 2],
    cel: OnceCell<cel::Scope>,
}

impl<'a> Views<'a> {
    pub fn new(object: &'a Value, now: f64, seed: u64) -> Self {
        Self { object, now, seed, jq: Default::default(), cel: OnceCell::new() }
    }
}

enum Language {
    /// With the keys that lead to all that it can read, and its results unless they age.
    Jq(jq::Query, Vec<String>, Option<recent::Recent>),
    Cel(cel::Program),
}

/// A compiled expression.
pub struct Expression {
    language: Language,
    /// Whether it can read the object's managed fields.
    pub reads_managed_fields: bool,
}

impl std::fmt::Debug for Expression {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(if self.is_cel() { "CEL" } else { "jq" })
    }
}

impl Expression {
    /// Compiles a jq query.
    pub fn jq(source: &str) -> Outcome<Self> {
        check_size(source)?;
        let (query, keys) =
            (on_large_stack(|| jq::Query::compile(source))?, reach::jq_keys(source));
        let reads_managed_fields = reach::has_managed_fields(&keys);
        let recent = (!source.contains("now")).then(recent::Recent::default);
        Ok(Self { language: Language::Jq(query, keys, recent), reads_managed_fields })
    }

    /// Compiles a CEL expression. `typed` is for pods and nodes, which kwok gives CEL as structs.
    /// It sees the object as `self`, or those of its fields that `variables` names.
    pub fn cel(source: &str, typed: bool, variables: Vec<String>) -> Outcome<Self> {
        check_size(source)?;
        let reads_managed_fields = !variables.is_empty() || reach::cel_reads_managed_fields(source);
        let program = on_large_stack(|| cel::Program::compile(source, typed, variables))?;
        Ok(Self { language: Language::Cel(program), reads_managed_fields })
    }

    /// The result, which must be one number.
    pub fn number(&self, object: &Value, now: f64, seed: u64) -> Outcome<f64> {
        match self.plain(&Views::new(object, now, seed))? {
            Plain::Number(number) => Ok(number),
            Plain::Text(_) => Err(NO_NUMBER.into()),
        }
    }

    /// The result of each. They share one conversion of the object, and so their variables.
    pub fn evaluate_all<'a>(
        all: impl Iterator<Item = &'a Self>,
        object: &Value,
        now: f64,
        seed: u64,
    ) -> Vec<Outcome<Plain>> {
        let views = Views::new(object, now, seed);
        all.map(|it| it.plain(&views)).collect()
    }

    fn plain(&self, views: &Views<'_>) -> Outcome<Plain> {
        match &self.evaluate(views, false)?[..] {
            [Scalar::Float(number)] => Ok(Plain::Number(*number)),
            [Scalar::Int(number)] => Ok(Plain::Number(*number as f64)),
            [Scalar::Bool(truth)] => Ok(Plain::Number((*truth).into())),
            [Scalar::Text(text)] => Ok(Plain::Text(text.clone())),
            _ => Err(NO_NUMBER.into()),
        }
    }

    pub(crate) fn is_cel(&self) -> bool {
        matches!(self.language, Language::Cel(_))
    }

    /// With `floats`, jq sees the object's integers as floats, as it does in kwok.
    pub(crate) fn evaluate(&self, views: &Views<'_>, floats: bool) -> Outcome<Vec<Scalar>> {
        match &self.language {
            Language::Jq(query, keys, recent) if !keys.is_empty() => {
                let run = || query.run(jq::convert_along(views.object, keys, floats), views.now);
                match (recent, recent::at_the_end_of(keys, views.object)) {
                    (Some(recent), Some(input)) => recent.get_or_run(input, floats, run),
                    _ => run(),
                }
            }
            Language::Jq(query, ..) => {
                let input =
                    views.jq[usize::from(floats)].get_or_init(|| jq::convert(views.object, floats));
                query.run(input.clone(), views.now)
            }
            Language::Cel(program) => {
                let scope =
                    views.cel.get_or_init(|| program.scope(views.object, views.now, views.seed));
                program.run(scope).map(|result| vec![result])
            }
        }
    }
}

/// The length bounds how deep a parser can go.
fn check_size(source: &str) -> Outcome<()> {
    if source.len() > MAX_LENGTH {
        return Err(format!("longer than the limit of {MAX_LENGTH} bytes"));
    }
    let mut open = 0_usize;
    for byte in source.bytes() {
        open = (open + usize::from(b"([{".contains(&byte)))
            .saturating_sub(b")]}".contains(&byte).into());
        if open > MAX_BRACKETS {
            return Err(format!("nested deeper than the limit of {MAX_BRACKETS} brackets"));
        }
    }
    Ok(())
}
