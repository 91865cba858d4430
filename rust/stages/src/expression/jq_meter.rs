//! Holds jq to the budget. jaq has no limits of its own, but it asks for its table of filters at
//! every step, which is where steps and stack are counted. Going over unwinds to the caller.

use std::panic::resume_unwind;

use jaq_core::data::HasLut;
use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::native::{Fun, bome, run, v};
use jaq_core::ops::Math;
use jaq_core::path::Part;
use jaq_core::{DataT, Lut};
use jaq_json::{Num, Val};

use crate::budget::{Budget, Outcome, VALUE_BYTES, deeper};

const MAX_STACK_BYTES: usize = 512 << 10;

pub(super) struct Meter {
    pub budget: Budget,
    now: f64,
    stack_start: usize,
}

fn stack_position() -> usize {
    let marker = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

impl Meter {
    pub fn new(now: f64) -> Self {
        Self { budget: Budget::default(), now, stack_start: stack_position() }
    }

    fn weigh(&self, value: &Val, depth: usize) -> Outcome<()> {
        self.budget.spend(VALUE_BYTES + length(value))?;
        match value {
            Val::Arr(items) => items.iter().try_for_each(|item| self.weigh(item, deeper(depth)?)),
            Val::Obj(fields) => fields.iter().try_for_each(|(key, item)| {
                self.weigh(key, deeper(depth)?)?;
                self.weigh(item, depth + 1)
            }),
            // Squaring doubles a big integer's digits, and costs far more than copying them.
            Val::Num(Num::BigInt(number)) => self.budget.step(number.bits() as usize),
            _ => Ok(()),
        }
    }
}

fn length(value: &Val) -> usize {
    if let Val::TStr(bytes) | Val::BStr(bytes) = value { bytes.len() } else { 0 }
}

/// jaq's JSON parser recurses without a limit. It allows comments.
fn check_nesting(text: &[u8]) -> Outcome<()> {
    let (mut depth, mut bytes) = (0, text.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'[' | b'{' => depth = deeper(depth)?,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'#' => _ = bytes.find(|it| **it == b'\n'),
            b'"' => {
                while bytes.find(|it| b"\"\\".contains(it)) == Some(&b'\\') {
                    bytes.next();
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// Unwinding, unlike an error, cannot be caught by the query's own `try`.
fn enforce(outcome: Outcome<()>) {
    if let Err(reason) = outcome {
        resume_unwind(Box::new(reason));
    }
}

pub(super) struct Metered;

#[derive(Clone)]
pub(super) struct Data<'a>(&'a Lut<Metered>, &'a Meter);

impl<'a> From<(&'a Lut<Metered>, &'a Meter)> for Data<'a> {
    fn from((table, meter): (&'a Lut<Metered>, &'a Meter)) -> Self {
        Self(table, meter)
    }
}

impl DataT for Metered {
    type V<'a> = Val;
    type Data<'a> = Data<'a>;
}

impl<'a> HasLut<'a, Metered> for Data<'a> {
    fn lut(&self) -> &'a Lut<Metered> {
        enforce(self.1.budget.step(1));
        if stack_position().abs_diff(self.1.stack_start) > MAX_STACK_BYTES {
            enforce(Err("over the budget for recursion".into()));
        }
        self.0
    }
}

pub(super) fn natives() -> [Fun<Metered>; 4] {
    [
        run::<Metered>(("now", v(0), |(context, _)| {
            bome(Ok(Val::Num(Num::Float(context.data().1.now))))
        })),
        run::<Metered>(("_weigh", v(0), |(context, value)| {
            enforce(context.data().1.weigh(&value, 0));
            bome(Ok(value))
        })),
        run::<Metered>(("_shallow", v(0), |(_, value)| {
            if let Val::TStr(text) | Val::BStr(text) = &value {
                enforce(check_nesting(text));
            }
            bome(Ok(value))
        })),
        run::<Metered>(("_multiply", v(2), |(mut context, _)| {
            let (right, left) = (context.pop_var(), context.pop_var());
            for (text, times) in [(&left, &right), (&right, &left)] {
                if let Val::Num(times) = times {
                    let times = times.as_isize().map_or(usize::MAX, isize::unsigned_abs);
                    enforce(context.data().1.budget.spend(length(text).saturating_mul(times)));
                }
            }
            bome(left * right)
        })),
    ]
}

/// Has every term that can build a larger value weighed, and `*` checked before it repeats text.
pub(super) fn instrument(term: &mut Term<&str>, depth: usize) -> Outcome<()> {
    children(term).into_iter().try_for_each(|child| instrument(child, deeper(depth)?))?;
    if matches!(term, Term::Call("fromjson", _)) {
        let (check, parse) = (Term::Call("_shallow", Vec::new()), std::mem::take(term));
        *term = Term::BinOp(Box::new(check), BinaryOp::Pipe(None), Box::new(parse));
    }
    let grows = match term {
        Term::Arr(Some(_)) | Term::Obj(_) => true,
        Term::Str(format, parts) => {
            format.is_some() || parts.iter().any(|it| matches!(it, StrPart::Term(_)))
        }
        Term::BinOp(_, BinaryOp::Math(operator), _) => matches!(operator, Math::Add | Math::Mul),
        Term::BinOp(_, operator, _) => matches!(
            operator,
            BinaryOp::UpdateMath(_) | BinaryOp::Assign | BinaryOp::Update | BinaryOp::UpdateAlt
        ),
        Term::Call(name, _) => ["tojson", "explode"].contains(name) || name.starts_with('@'),
        _ => false,
    };
    if grows {
        let join = |left, operator, right| Term::BinOp(Box::new(left), operator, Box::new(right));
        let checked = match std::mem::take(term) {
            Term::BinOp(left, BinaryOp::Math(Math::Mul), right) => {
                Term::Call("_multiply", vec![*left, *right])
            }
            Term::BinOp(path, BinaryOp::UpdateMath(Math::Mul), right) => {
                let product = Term::Call("_multiply", vec![Term::Id, Term::Var("$_times")]);
                let bind = BinaryOp::Pipe(Some(Pattern::Var("$_times")));
                join(*right, bind, join(*path, BinaryOp::Update, product))
            }
            other => other,
        };
        *term = join(checked, BinaryOp::Pipe(None), Term::Call("_weigh", Vec::new()));
    }
    Ok(())
}

fn children<'a, 's>(term: &'a mut Term<&'s str>) -> Vec<&'a mut Term<&'s str>> {
    match term {
        Term::Str(_, parts) => (parts.iter_mut())
            .filter_map(|part| if let StrPart::Term(inner) = part { Some(inner) } else { None })
            .collect(),
        Term::Arr(Some(inner)) | Term::Neg(inner) | Term::Label(_, inner) => vec![inner],
        Term::Obj(fields) => fields
            .iter_mut()
            .flat_map(|(key, value)| [Some(key), value.as_mut()])
            .flatten()
            .collect(),
        Term::BinOp(left, _, right) => vec![left, right],
        Term::Fold(_, source, _, rest) => rest.iter_mut().chain([&mut **source]).collect(),
        Term::TryCatch(body, handler) => {
            handler.iter_mut().chain([body]).map(|it| &mut **it).collect()
        }
        Term::IfThenElse(branches, otherwise) => {
            let tested = branches.iter_mut().flat_map(|(test, then)| [test, then]);
            tested.chain(otherwise.as_deref_mut()).collect()
        }
        Term::Def(definitions, rest) => {
            definitions.iter_mut().map(|it| &mut it.body).chain([&mut **rest]).collect()
        }
        Term::Call(_, arguments) => arguments.iter_mut().collect(),
        Term::Path(head, path) => {
            let parts = path.0.iter_mut().flat_map(|(part, _)| match part {
                Part::Index(index) => [Some(index), None],
                Part::Range(from, to) => [from.as_mut(), to.as_mut()],
            });
            parts.flatten().chain([&mut **head]).collect()
        }
        Term::Id
        | Term::Recurse
        | Term::Num(_)
        | Term::Arr(None)
        | Term::Break(_)
        | Term::Var(_) => Vec::new(),
    }
}
